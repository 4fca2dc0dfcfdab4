"""Putting the folds' detectors on the scale of the final one, so that cutoffs carry over."""

from collections.abc import Sequence

import numpy as np
import torch

from birdnd.arrays import Floats
from birdnd.decision.scopes import Scope, is_normal
from birdnd.decision.validation import Validation
from birdnd.devices import upload
from birdnd.models.networks import Network
from birdnd.runs.finished import Run
from birdnd.training.calibration import SyntheticNegatives, false_level
from birdnd.training.frames import FrameStore
from birdnd.training.refit import trained_classifier

# On real nocall, the median brought ArcFace's networks closer together than the tail did.
MEDIAN = 0.5
DETECTOR_SETS = 150
# Those of the last classifier, since the detectors of all its groups need the same.
_last_features: dict[str, Floats] = {}


def fold_offsets(
    final: Network,
    parent: Run | None,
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
    theirs = joined.logits[negatives.chosen]
    if parent:
        with torch.inference_mode():
            ours = final(upload(_features(parent, negatives, store), store.device)).cpu().numpy()
    else:
        ours = negatives.scored_by(final)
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


def _features(parent: Run, negatives: SyntheticNegatives, store: FrameStore) -> Floats:
    if (weights := parent.result.weights_digest or parent.name) not in _last_features:
        _last_features.clear()
        classifier = trained_classifier(parent, store.device)
        _last_features[weights] = negatives.scored_by(classifier.features)
    return _last_features[weights]
