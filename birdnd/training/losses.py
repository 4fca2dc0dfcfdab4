"""Losses that tolerate wrong labels, each written once for K classes.

A loss maps log-probabilities [..., K] to L(y) for every class y, also [..., K].
"""

import torch
from torch import Tensor

from birdnd.settings import CrossEntropySettings, LossSettings, LqSettings, LsoftSettings


def class_losses(log_p: Tensor, loss: LossSettings) -> Tensor:
    match loss:
        case CrossEntropySettings():
            return -log_p
        case LqSettings(q=q):
            # expm1 keeps (1 - p^q) / q exact as q goes to 0.
            return -torch.expm1(q * log_p) / q
        case LsoftSettings(beta=beta):
            entropy = -(log_p.exp() * log_p).sum(dim=-1, keepdim=True)
            return -beta * log_p + (1 - beta) * entropy


def soft_target_loss(log_p: Tensor, target: Tensor, loss: LossSettings) -> Tensor:
    """The sum of t_y L(y). log_p and target: [..., K]; result: [...]."""
    return (target * class_losses(log_p, loss)).sum(dim=-1)


def binary_loss(logits: Tensor, target: Tensor, loss: LossSettings) -> Tensor:
    """Each logit as a choice of two classes. A two-class softmax is this on the difference.

    A NaN target is unknown, and costs nothing.
    """
    log_p = torch.nn.functional.logsigmoid(torch.stack([logits, -logits], dim=-1).float())
    return soft_target_loss(log_p, torch.stack([target, 1 - target], dim=-1).nan_to_num(), loss)
