"""Thresholds for field audio, where far more windows are nocall than in a competition's test."""

import numpy as np

from birdnd.decision.rule import Decision, gated_logits
from birdnd.decision.sweep import Tally, best_f1_threshold
from birdnd.decision.validation import Kind, TuningSet

# Where nearly all is nocall, a weak model scores best by calling next to nothing, and every species
# would then seem absent. So this share of the birds that were found must stay found.
LEAST_KEPT = 0.6
# In logits. Without real nocall audio the rise rests on synthetic negatives, which can sound like
# another species. On real corpora it stayed under this.
MOST_UNPROVEN_RISE = 1.5


def for_field(tuning_set: TuningSet, decision: Decision) -> Decision:
    """With all thresholds raised alike, for the best row F1 under the weights of `tuning_set`."""
    rows, species = np.nonzero(tuning_set.calls(decision))
    logits = gated_logits(tuning_set.logits, tuning_set.outlier, tuning_set.group_of, decision.rule)
    margins = logits[rows, species] - np.array(decision.thresholds)[species]
    correct, present = tuning_set.truth[rows, species], tuning_set.truth.sum(axis=1)
    if not correct.any():
        return decision
    allowed = margins < np.quantile(margins[correct], 1 - LEAST_KEPT, method="lower")
    kept = Tally(present, 0 * present, 0 * present, tuning_set.weights).adding(
        rows[~allowed], correct[~allowed]
    )
    best = best_f1_threshold(margins[allowed], rows[allowed], correct[allowed], kept)
    # To drop all that may be dropped is to stop midway to the weakest call that must stay.
    most = (margins[allowed].max(initial=0) + margins[~allowed].min()) / 2
    if not (tuning_set.kind == Kind.NOCALL).any():
        most = min(most, MOST_UNPROVEN_RISE)
    rise = float(np.clip(best, 0, most)) if allowed.any() else 0.0
    return decision.model_copy(update={"thresholds": tuple(t + rise for t in decision.thresholds)})
