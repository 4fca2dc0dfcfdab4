"""How likely one species' detections are to be right, from verdicts on a random sample of them.

The chance is a logistic curve in the score's logit. It may level off above 0 and below 1, as where
another sound draws high scores. Intervals come from many such curves, each weighted by how well
it explains the verdicts.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from birdnd.arrays import Flags, Floats, Integers
from birdnd.decision.rule import logit

# The detections are ranked, and cut into this many bands of equal size.
BANDS = 50
CURVES = 100_000
# With more, too few of the curves would fit well enough to give an interval.
MOST_VERDICTS = 500
# Curves that are this much less likely than the best, as a logarithm, are dropped.
NEGLIGIBLE = 12
LEVELS = (0.025, 0.5, 0.975)
FURTHER_VERDICTS = (5, 10, 15, 20, 30, 40, 50, 75, 100, 150, 200, 300)


class Estimate(NamedTuple):
    """With its 95% interval."""

    low: float
    middle: float
    high: float


class Reliability:
    """`population` are the scores of all the detections, or evenly ranked ones among them.

    `floors` are the lowest score of each band, and `shares` its part of the detections.
    """

    def __init__(self, population: Floats, scores: Floats, right: Flags) -> None:
        ranked = np.sort(population)
        self.floors = np.unique(ranked[np.arange(BANDS) * len(ranked) // BANDS])
        bands, count = self.band_of(ranked), len(self.floors)
        self.shares = np.bincount(bands) / len(ranked)
        logits = logit(ranked)
        places = np.bincount(bands, (logits - logits.mean()) / (logits.std() or 1))
        chances = _chances(places / np.bincount(bands))
        logs = np.log(np.hstack([chances, 1 - chances]))
        heard = self.band_of(scores[:MOST_VERDICTS]) + count * ~right[:MOST_VERDICTS]
        fits = logs @ np.bincount(heard, minlength=2 * count).astype(np.float32)
        kept = fits > fits.max() - NEGLIGIBLE
        self._chances, self._logs, self._fits = chances[kept], logs[kept], fits[kept]
        self._weights, self._room = _weights(self._fits), MOST_VERDICTS - len(scores)
        above = np.tril(np.ones((count, count))) * self.shares[:, None]
        self._precisions = self._chances @ (above / above.sum(axis=0)).astype(np.float32)

    def band_of(self, scores: Floats) -> Integers:
        return (np.searchsorted(self.floors, scores, side="right") - 1).clip(min=0)

    def _estimate(self, values: Floats | Integers) -> Estimate:
        found = np.quantile(values, LEVELS, weights=self._weights, method="inverted_cdf")
        return Estimate(*found.tolist())

    def _share(self, values: Floats) -> Estimate:
        # A median of 100% would claim too much.
        return self._estimate(values)._replace(middle=float(self._weights @ values))

    def chance(self, band: int) -> Estimate:
        """That a detection in the band is right."""
        return self._share(self._chances[:, band])

    def precision(self, band: int) -> Estimate:
        """The share that is right of the detections in the band and above it."""
        return self._share(self._precisions[:, band])

    def lowest_band(self, wanted: float) -> Estimate:
        """From which the precision is reached, or `len(floors)` if from none.

        The upper end is the one to rely on.
        """
        return self._estimate((self._precisions < wanted).sum(axis=1))

    def more_needed(self, wanted: float) -> int | None:
        """About how many further verdicts would give one to rely on, if they go as expected.

        None if no number is likely to.
        """
        reaches = self._precisions[:, -1] >= wanted
        if self._weights @ reaches < LEVELS[1]:
            return None
        expected = _weights(np.where(reaches, self._fits, -np.inf)) @ self._chances
        each = self._logs @ (np.array([expected, 1 - expected]) * self.shares).ravel()
        for more in (0, *(count for count in FURTHER_VERDICTS if count <= self._room)):
            if _weights(self._fits + more * each) @ reaches >= LEVELS[-1]:
                return more
        return None


def _weights(fits: Floats) -> Floats:
    weights = np.exp(fits - fits.max(), dtype=np.float64)
    return weights / weights.sum()


def _chances(places: Floats) -> Floats:
    """[curve, place], for logits that are measured against their mean and spread."""
    level, slope, floor, ceiling = _curves()
    rise = (1 + np.tanh((level + slope * places.astype(np.float32)) / 2)) / 2
    return (ceiling * (floor + (1 - floor) * rise)).clip(1e-5, 1 - 1e-5)


@cache
def _curves() -> Floats:
    """What seems possible before any verdict."""
    rng, shape = np.random.default_rng(0), (CURVES, 1)
    # Some are flat and some are nearly a step, which may lie anywhere.
    slope = np.abs(rng.normal(size=shape)) * rng.choice([0.5, 2, 5, 20], shape)
    level = rng.normal(size=shape) * np.hypot(2.5, slope)
    floor = np.where(rng.random(shape) < 0.5, 0, rng.beta(1, 2, shape))
    ceiling = np.where(rng.random(shape) < 0.5, 1, rng.beta(3, 1, shape))
    return np.array([level, slope, floor, ceiling], np.float32)
