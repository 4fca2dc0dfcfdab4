"""Cross-entropy, and losses that are bounded, normalised or bootstrapped against wrong labels."""

import math
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from birdnd.training.losses.loss import Loss
from birdnd.values import NonNegative

# What reverse cross-entropy takes for the log of a target of 0.
RCE_LOG_ZERO = math.log(1e-4)
# Negative losses are measured down from the loss at this probability.
LOG_P_FLOOR = math.log(1e-7)
# With gamma below 1, (1 - p)^gamma has an infinite slope at p = 1.
LEAST_DOUBT = 1e-12
NORMALISED = {"nce": "ce", "nfl": "focal", "nmae": "mae", "nrce": "rce"}
NEGATIVE = {"nnce": "ce", "nnfl": "focal"}


class Elementary(Loss):
    name: Literal["ce", "mae", "rce", "nce", "nmae", "nrce"]

    def __call__(self, log_p: Tensor) -> Tensor:
        return elementary(self.name, log_p)


class Focal(Loss):
    name: Literal["focal", "nfl"]
    gamma: NonNegative

    def __call__(self, log_p: Tensor) -> Tensor:
        return elementary(self.name, log_p, self.gamma)


class Lq(Loss):
    q: Annotated[float, Field(gt=0, le=1)]

    def __call__(self, log_p: Tensor) -> Tensor:
        # expm1 keeps (1 - p^q) / q exact as q goes to 0.
        return -torch.expm1(self.q * log_p) / self.q


class Lsoft(Loss):
    beta: Annotated[float, Field(gt=0, le=1)]

    def __call__(self, log_p: Tensor) -> Tensor:
        entropy = -(log_p.exp() * log_p).sum(dim=-1, keepdim=True)
        return -self.beta * log_p + (1 - self.beta) * entropy


class TwoPart(Loss):
    """alpha * active + beta * passive. `gamma` is for the focal parts."""

    active: Literal["nce", "nfl"]
    passive: str
    alpha: NonNegative
    beta: NonNegative
    gamma: NonNegative

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.alpha + self.beta:
            raise ValueError("loss.alpha or loss.beta must be above 0")
        return self

    def __call__(self, log_p: Tensor) -> Tensor:
        active, passive = (
            elementary(each, log_p, self.gamma) for each in (self.active, self.passive)
        )
        return self.alpha * active + self.beta * passive


class ActivePassive(TwoPart):
    passive: Literal["mae", "rce", "nmae", "nrce"]


class ActiveNegative(TwoPart):
    passive: Literal["nnce", "nnfl"]
    delta: NonNegative

    def penalty(self, network: nn.Module) -> Tensor:
        return self.delta * torch.stack([each.abs().sum() for each in network.parameters()]).sum()


def elementary(name: str, log_p: Tensor, gamma: float = 0) -> Tensor:
    if name in NORMALISED:
        return _normalised(elementary(NORMALISED[name], log_p, gamma))
    if name in NEGATIVE:
        worst = elementary(NEGATIVE[name], log_p.new_full((), LOG_P_FLOOR), gamma)
        return 1 - _normalised(
            worst - elementary(NEGATIVE[name], log_p.clamp(min=LOG_P_FLOOR), gamma)
        )
    if name == "ce":
        return -log_p
    doubt = -torch.expm1(log_p)
    if name == "focal":
        return -(doubt.clamp(min=LEAST_DOUBT) ** gamma) * log_p
    return doubt * {"mae": 1, "rce": -RCE_LOG_ZERO}[name]


def _normalised(losses: Tensor) -> Tensor:
    return losses / losses.sum(dim=-1, keepdim=True)
