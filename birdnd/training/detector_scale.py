"""Putting the folds' detectors on the scale of the final one, so that cutoffs carry over."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from birdnd.nocall.methods import Scope, is_normal
from birdnd.nocall.validation import Validation
from birdnd.training.calibration import Probe, false_level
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
    """What to add to each fold's outlier logits, for it to score its strangers as `final` does."""
    probe = Probe(store, DETECTOR_SETS)
    joined, own = Validation.joined(folds), is_normal(probe.source, scopes)
    foreign = ~own.all(axis=1)
    if not foreign.any():
        return ()
    theirs, ours = joined.logits[probe.chosen], probe.scored_by(final)
    offsets = []
    for fold in folds:
        rows = np.flatnonzero(foreign & (joined.fold[probe.chosen] == fold.fold[0]))
        # The probe's level is for logits of presence, and these are of absence.
        levels = [
            false_level(-each[rows], own[rows], MEDIAN) if len(rows) else 0
            for each in (theirs, ours)
        ]
        offsets.append(levels[0] - levels[1])
    return tuple(offsets)
