"""What a gate changes on validation, against the same classifier without one."""

import numpy as np

from birdnd.arrays import Flags, Floats
from birdnd.nocall.validation import Evidence, Kind
from birdnd.report.metrics import bootstrap_interval, row_f1, weighted_auc


def f1_change(evidence: Evidence, calls: Flags, ungated: Flags) -> tuple[float, float, float]:
    """The change in row F1 and its 95% interval, from resampling whole recordings."""
    changes = row_f1(evidence.truth, calls) - row_f1(evidence.truth, ungated)
    low, high = bootstrap_interval(changes, evidence.weights, evidence.recording)
    return float(np.average(changes, weights=evidence.weights)), low, high


def share_gone(evidence: Evidence, calls: Flags, ungated: Flags, right: bool) -> float | None:
    """The share of the right, or of the wrong, calls in `ungated` that `calls` lacks."""
    after, before = (
        (each & (evidence.truth == right)).sum(axis=1) @ evidence.weights
        for each in (calls, ungated)
    )
    return float(1 - after / before) if before else None


def nocall_auc(evidence: Evidence) -> float | None:
    """How well the detectors tell nocall from birds or, without any, the best species score."""
    present = evidence.outlier[:, ~np.isnan(evidence.outlier).any(axis=0)]
    scores: Floats = present.min(axis=1) if present.size else -evidence.logits.max(axis=1)
    return weighted_auc(evidence.kind != Kind.BIRD, scores, evidence.weights)
