"""Thresholds for a wanted precision, from verdicts on a sample of detections."""

import math
from typing import NamedTuple

import numpy as np

from birdnd.arrays import Flags, Floats

Z_95 = 1.96


class Cut(NamedTuple):
    """Of the `above` reviewed detections that pass `threshold`, `right` were right."""

    threshold: float
    above: int
    right: int

    @property
    def lower_bound(self) -> float | None:
        """Wilson's, at 95%, for the precision."""
        if not self.above:
            return None
        spread = Z_95 * math.sqrt(self.right * (1 - self.right / self.above) + Z_95**2 / 4)
        return (self.right + Z_95**2 / 2 - spread) / (self.above + Z_95**2)


def cut_for_precision(scores: Floats, right: Flags, wanted: float) -> Cut:
    """The lowest score above which that share is right: 1 if there is none, 0 if all may stay."""
    order = np.argsort(-scores, kind="stable")
    scores, right = scores[order], right[order]
    hits, counts = right.cumsum(), np.arange(1, len(scores) + 1)
    below = np.append(scores[1:], -np.inf)
    ends_well = np.isin(scores, scores[right]) & (below < scores)
    fits = np.flatnonzero((hits >= wanted * counts - 1e-9) & ends_well)
    if not len(fits):
        return Cut(1.0, 0, 0)
    last = fits[-1]
    return Cut(max(float(scores[last] + below[last]) / 2, 0), int(counts[last]), int(hits[last]))
