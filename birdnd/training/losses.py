"""Losses that tolerate wrong labels, each written once for K classes.

A loss maps log-probabilities [..., K] to L(y) for every class y, also [..., K].
"""

import math

import torch
from torch import Tensor

from birdnd.settings import (
    FocalSettings,
    LossSettings,
    LqSettings,
    LsoftSettings,
    NnpuSettings,
    TwoPartSettings,
)

# What reverse cross-entropy takes for the log of a target of 0.
RCE_LOG_ZERO = math.log(1e-4)
# Negative losses are measured down from the loss at this probability.
LOG_P_FLOOR = math.log(1e-7)
# With gamma below 1, (1 - p)^gamma has an infinite slope at p = 1.
LEAST_DOUBT = 1e-12
NORMALISED = {"nce": "ce", "nfl": "focal", "nmae": "mae", "nrce": "rce"}
NEGATIVE = {"nnce": "ce", "nnfl": "focal"}


def class_losses(log_p: Tensor, loss: LossSettings) -> Tensor:
    """For nnPU, the loss that its risk is built from."""
    match loss:
        case LqSettings(q=q):
            # expm1 keeps (1 - p^q) / q exact as q goes to 0.
            return -torch.expm1(q * log_p) / q
        case LsoftSettings(beta=beta):
            entropy = -(log_p.exp() * log_p).sum(dim=-1, keepdim=True)
            return -beta * log_p + (1 - beta) * entropy
        case FocalSettings(name=name, gamma=gamma):
            return _part(name, log_p, gamma)
        case TwoPartSettings(active=active, passive=passive, gamma=gamma):
            return loss.alpha * _part(active, log_p, gamma) + loss.beta * _part(
                passive, log_p, gamma
            )
        case NnpuSettings(base=base):
            return _part(base, log_p)
    return _part(loss.name, log_p)


def _part(name: str, log_p: Tensor, gamma: float = 0) -> Tensor:
    if name in NORMALISED:
        return _normalised(_part(NORMALISED[name], log_p, gamma))
    if name in NEGATIVE:
        worst = _part(NEGATIVE[name], log_p.new_full((), LOG_P_FLOOR), gamma)
        return 1 - _normalised(worst - _part(NEGATIVE[name], log_p.clamp(min=LOG_P_FLOOR), gamma))
    if name == "ce":
        return -log_p
    doubt = -torch.expm1(log_p)
    if name == "focal":
        return -(doubt.clamp(min=LEAST_DOUBT) ** gamma) * log_p
    return doubt * {"mae": 1, "rce": -RCE_LOG_ZERO}[name]


def _normalised(losses: Tensor) -> Tensor:
    return losses / losses.sum(dim=-1, keepdim=True)


def binary_losses(logits: Tensor, loss: LossSettings) -> tuple[Tensor, Tensor]:
    """Each logit as a choice of two classes: its loss if present, and its loss if absent.

    A two-class softmax is this on the difference of its logits.
    """
    log_p = torch.nn.functional.logsigmoid(torch.stack([logits, -logits], dim=-1).float())
    if_present, if_absent = class_losses(log_p, loss).unbind(dim=-1)
    return if_present, if_absent


def nnpu_risk(
    as_positive: Tensor, as_negative: Tensor, unlabelled: Tensor, prior: Tensor
) -> Tensor:
    """The non-negative risk of unlabelled items, of which the share `prior` are positive.

    The first two are the labelled positives' mean loss when taken either way, and the third is
    that of the unlabelled when taken as negative.
    """
    positives, negatives = prior * as_positive, unlabelled - prior * as_negative
    # A negative risk is overfitting. The value leaves it out, and the gradient steps against it.
    return torch.where(
        negatives < 0, (positives + negatives).detach() - negatives, positives + negatives
    )
