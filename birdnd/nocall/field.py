"""Thresholds for field audio, where far more windows are nocall than in a competition's test."""

import numpy as np

from birdnd.nocall.decision import Decision, gated_logits
from birdnd.nocall.sweep import Tally, best_f1_threshold
from birdnd.nocall.validation import Evidence, Kind

# Where nearly all is nocall, a weak model scores best by calling next to nothing, and every species
# would then seem absent. So this share of the birds that were found must stay found.
LEAST_KEPT = 0.6
# In logits. Without real nocall audio the rise rests on disguised birds, which can sound just like
# another species. On real corpora it stayed under this.
MOST_UNPROVEN_RISE = 1.5


def for_field(evidence: Evidence, decision: Decision) -> Decision:
    """With all thresholds raised alike, for the best row F1 under the weights of `evidence`."""
    rows, species = np.nonzero(evidence.calls(decision))
    logits = gated_logits(evidence.logits, evidence.outlier, evidence.group_of, decision.rule)
    margins = logits[rows, species] - np.array(decision.thresholds)[species]
    correct, present = evidence.truth[rows, species], evidence.truth.sum(axis=1)
    if not correct.any():
        return decision
    allowed = margins < np.quantile(margins[correct], 1 - LEAST_KEPT, method="lower")
    kept = Tally(present, 0 * present, 0 * present, evidence.weights).adding(
        rows[~allowed], correct[~allowed]
    )
    best = best_f1_threshold(margins[allowed], rows[allowed], correct[allowed], kept)
    # To drop all that may be dropped is to stop midway to the weakest call that must stay.
    most = (margins[allowed].max(initial=0) + margins[~allowed].min()) / 2
    if not (evidence.kind == Kind.NOCALL).any():
        most = min(most, MOST_UNPROVEN_RISE)
    rise = float(np.clip(best, 0, most)) if allowed.any() else 0.0
    return decision.model_copy(update={"thresholds": tuple(t + rise for t in decision.thresholds)})
