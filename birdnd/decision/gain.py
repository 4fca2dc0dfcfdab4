"""What a gate changes on validation, against the same classifier without one."""

import numpy as np

from birdnd.arrays import Flags, Floats
from birdnd.decision.validation import Kind, TuningSet
from birdnd.metrics import bootstrap_interval, row_f1, weighted_auc


def f1_change(tuning_set: TuningSet, calls: Flags, ungated: Flags) -> tuple[float, float, float]:
    """The change in row F1 and its 95% interval, from resampling whole recordings."""
    changes = row_f1(tuning_set.truth, calls) - row_f1(tuning_set.truth, ungated)
    low, high = bootstrap_interval(changes, tuning_set.weights, tuning_set.recording)
    return float(np.average(changes, weights=tuning_set.weights)), low, high


def share_gone(tuning_set: TuningSet, calls: Flags, ungated: Flags, right: bool) -> float | None:
    """The share of the right, or of the wrong, calls in `ungated` that `calls` lacks."""
    after, before = (
        (each & (tuning_set.truth == right)).sum(axis=1) @ tuning_set.weights
        for each in (calls, ungated)
    )
    return float(1 - after / before) if before else None


def nocall_auc(tuning_set: TuningSet) -> float | None:
    """How well the detectors tell nocall from birds or, without any, the best species score."""
    present = tuning_set.outlier[:, ~np.isnan(tuning_set.outlier).any(axis=0)]
    scores: Floats = present.min(axis=1) if present.size else -tuning_set.logits.max(axis=1)
    return weighted_auc(tuning_set.kind != Kind.BIRD, scores, tuning_set.weights)
