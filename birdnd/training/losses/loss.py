"""What a loss is. configs/loss names the built-in ones."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from birdnd.components import Plugin
from birdnd.errors import InputError
from birdnd.values import Share


class BinaryTerms(NamedTuple):
    """A batch as choices of present or absent, each [window, output].

    `if_present` and `if_absent` are the loss either way, and `present` and `absent` how far each
    holds. A positive counts `weight` times. In the `unlisted` windows, absent is only assumed.
    `memory` is a number that lasts from step to step, and through a checkpoint.
    """

    logits: Tensor
    if_present: Tensor
    if_absent: Tensor
    present: Tensor
    absent: Tensor
    weight: Tensor
    unlisted: Tensor
    memory: Tensor


class Loss(Plugin):
    """Positives weigh (negatives / positives)^`balance` times as much as negatives."""

    balance: Share = 0
    uses_unlabelled: ClassVar[bool] = False

    def __call__(self, log_p: Tensor) -> Tensor:
        """From log-probabilities [..., class] to the loss if each class were right, same shape."""
        raise InputError(f"The loss {self.name} needs a method __call__(self, log_p). Add it.")

    def try_out(self) -> None:
        log_p = torch.tensor([[0.1, 0.9], [0.5, 0.5], [0.8, 0.2]]).log()
        losses = self(log_p)
        if getattr(losses, "shape", None) != log_p.shape or not losses.isfinite().all():
            raise InputError(
                f"The loss {self.name} must return finite numbers in the shape of log_p, which is "
                "one for each class. birdnd takes the mean."
            )

    def binary(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each logit as a choice of two classes: its loss if present, and its loss if absent."""
        log_p = nn.functional.logsigmoid(torch.stack([logits, -logits], dim=-1).float())
        if_present, if_absent = self(log_p).unbind(dim=-1)
        return if_present, if_absent

    def risk(self, terms: BinaryTerms) -> Tensor:
        """The one number for a batch."""
        positives = terms.weight * terms.present * terms.if_present
        return (positives + terms.absent * terms.if_absent).mean()

    def penalty(self, network: nn.Module) -> Tensor | float:
        """Added for the weights themselves."""
        return 0
