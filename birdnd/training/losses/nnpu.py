"""Non-negative positive-unlabelled learning: a missing label is unknown, and not absent."""

from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from birdnd.training.losses.loss import BinaryTerms, Loss
from birdnd.training.losses.robust import elementary

PRIOR_SMOOTHING = 0.02
# An estimated prior feeds on itself, so it would otherwise collapse to 0 or run away to 1.
# The floor is relative to the share of labelled positives, which falls with the species count.
LEAST_PRIOR_RATIO, MOST_PRIOR = 0.1, 0.5


class Nnpu(Loss):
    """`prior` is the share of positives among the unlabelled. None estimates it."""

    base: Literal["ce", "mae"]
    prior: Annotated[float, Field(gt=0, lt=1)] | None
    uses_unlabelled: ClassVar[bool] = True

    def __call__(self, log_p: Tensor) -> Tensor:
        return elementary(self.base, log_p)

    def risk(self, terms: BinaryTerms) -> Tensor:
        unlabelled = terms.absent * terms.unlisted[:, None]
        risk = nnpu_risk(
            terms.weight * _mean(terms.if_present, terms.present),
            _mean(terms.if_absent, terms.present),
            _mean(terms.if_absent, unlabelled),
            self._prior(terms, unlabelled),
        )
        known = super().risk(terms._replace(absent=terms.absent - unlabelled))
        return known + unlabelled.mean() * risk

    def _prior(self, terms: BinaryTerms, unlabelled: Tensor) -> Tensor:
        if self.prior:
            return terms.memory.fill_(self.prior)
        terms.memory.lerp_(_mean(terms.logits >= 0, unlabelled), PRIOR_SMOOTHING)
        return terms.memory.maximum(LEAST_PRIOR_RATIO * terms.present.mean()).clamp(max=MOST_PRIOR)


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


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
