"""Putting the folds' detectors on the scale of the final one, so that cutoffs carry over."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from birdnd.decision.scopes import Scope, is_normal
from birdnd.decision.validation import Validation
from birdnd.training.calibration import SyntheticNegatives, false_level
from birdnd.training.frames import FrameStore

# On real nocall, the median brought ArcFace's networks closer together than the tail did.
MEDIAN = 0.5
DETECTOR_SETS = 150


def fold_offsets(
    final: Callable[[Tensor], Tensor],
    scopes: Sequence[Scope],
    folds: Sequence[Validation],
    store: FrameStore,
) -> tuple[float, ...]:
    """What to add to each fold's logits, for it to score synthetic negatives as `final` does."""
    negatives = SyntheticNegatives(store, DETECTOR_SETS)
    joined, own = Validation.joined(folds), is_normal(negatives.source, scopes)
    foreign = ~own.all(axis=1)
    if not foreign.any():
        return ()
    theirs, ours = joined.logits[negatives.chosen], negatives.scored_by(final)
    offsets = []
    for fold in folds:
        rows = np.flatnonzero(foreign & (joined.fold[negatives.chosen] == fold.fold[0]))
        # That level is for logits of presence, and these are of absence.
        levels = [
            false_level(-each[rows], own[rows], MEDIAN) if len(rows) else 0
            for each in (theirs, ours)
        ]
        offsets.append(levels[0] - levels[1])
    return tuple(offsets)
