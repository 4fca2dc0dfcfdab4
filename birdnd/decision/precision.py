"""Thresholds for a wanted precision, from verdicts on a sample of one species' detections."""

import math
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from birdnd.arrays import Flags, Floats

Z_95 = 1.96
# No threshold is put higher than this many verdicts, so that none silences its species.
LEAST_ABOVE = 5
# detections.csv rounds scores to this.
SCORE_STEP = 1e-4


class Cut(NamedTuple):
    """Of the `above` reviewed detections that pass `threshold`, `right` were right.

    With their weights they say as much as `worth` equal verdicts, of which `share` are right.
    """

    threshold: float
    above: int
    right: int
    share: float
    worth: float

    @property
    def lower_bound(self) -> float:
        """Wilson's, at 95%, for the precision."""
        right = self.share * self.worth
        spread = Z_95 * math.sqrt(right * (1 - self.share) + Z_95**2 / 4)
        return max((right + Z_95**2 / 2 - spread) / (self.worth + Z_95**2), 0)

    def reaches(self, wanted: float) -> bool:
        return self.share >= wanted - 1e-9

    def shows(self, wanted: float) -> bool:
        return self.lower_bound >= wanted

    def more_needed(self, wanted: float) -> int | None:
        """The fewest further verdicts that would show that precision. No number shows 100%."""
        if wanted == 1:
            return None
        # `lower_bound == wanted` is a quadratic in the root of the number of verdicts.
        wrong, spread = (1 - self.share) * self.worth, Z_95 * math.sqrt(wanted * (1 - wanted))
        root = (spread + math.sqrt(spread**2 + 4 * (1 - wanted) * wrong)) / (2 * (1 - wanted))
        return max(math.ceil(root**2 - self.worth), 0)


@dataclass(frozen=True)
class Sample:
    scores: Floats
    right: Flags
    weights: Floats

    def cut(self, threshold: float) -> Cut:
        passes = self.scores > threshold
        weights, right = self.weights[passes], self.right[passes]
        if not len(weights):
            return Cut(threshold, 0, 0, 0, 0)
        share, worth = weights[right].sum() / weights.sum(), weights.sum() ** 2 / (weights**2).sum()
        return Cut(threshold, len(right), int(right.sum()), min(float(share), 1), float(worth))

    def best_cut(self, wanted: float, own: float | None, in_force: float | None) -> Cut | None:
        """The lowest that shows the precision, else the lowest that reaches it, else the surest.

        `own` is the model's threshold, and `in_force` the one that the detections had passed.
        None means that the verdicts give no reason to move the threshold.
        """
        steps = np.unique(self.scores).tolist()
        below = [max(step - SCORE_STEP, 0) for step in steps[:1]] + steps[:-1]
        cuts = [self.cut(plain_between(low, high)) for low, high in zip(below, steps, strict=True)]
        ends_well = np.isin(steps, self.scores[self.right])
        fitting = [
            cut
            for cut, well in zip(cuts, ends_well, strict=True)
            if well and cut.above >= LEAST_ABOVE and cut.reaches(wanted)
        ]
        if shown := [cut for cut in fitting if cut.shows(wanted)]:
            # The claim reaches down to its lowest verdict, and not into the gap below.
            lowest = float(self.scores[self.scores > shown[0].threshold].min())
            return self.cut(plain_between(max(shown[0].threshold, lowest - SCORE_STEP), lowest))
        if fitting:
            best = fitting[0]
        elif backed := [cut for cut in reversed(cuts) if cut.above >= LEAST_ABOVE]:
            best = max(backed, key=lambda cut: round(cut.lower_bound, 9))
        else:
            return None
        if own is not None and best.threshold < own:
            return best if fitting else None
        if best.above < len(self.scores):
            return best
        # Nothing was cut off, so nothing speaks for a higher threshold than the present one.
        if own is None and fitting and in_force is not None:
            return self.cut(min(in_force, best.threshold))
        return None


def sampling_weights(scores: Floats, floors: Floats) -> Floats:
    """How much of a species' detections each verdict stands for, with a mean of 1.

    `floors` are the thresholds that they were drawn above. A review at a raised threshold adds
    only high scores, which would otherwise outvote the wrong ones below. Each stretch between
    two floors gets its share from the verdicts that could have fallen in it.
    """
    floors = np.minimum(floors, scores)
    edges = np.unique(floors).tolist()
    weights, rest = np.empty(len(scores)), 1.0
    for low, high in zip(edges, [*edges[1:], math.inf], strict=True):
        # The half leaves a share for what lies above, even where none of these verdicts does.
        able = ((floors <= low) & (scores >= low)).sum() + 0.5
        weights[(scores >= low) & (scores < high)] = rest / able
        rest *= (((floors <= low) & (scores >= high)).sum() + 0.5) / able
    return weights / weights.mean()


def plain_between(low: float, high: float) -> float:
    """A number of few decimals near the middle, so that it can be printed as it is."""
    middle = (low + high) / 2
    rounded = (round(middle, decimals) for decimals in count(3))
    return next(each for each in rounded if abs(each - middle) <= (high - low) / 4)
