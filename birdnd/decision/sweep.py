"""Exact threshold searches: sort once, then sweep."""

from typing import NamedTuple

import numpy as np

from birdnd.arrays import Flags, Floats, Integers
from birdnd.metrics import f1_from_counts


class Tally(NamedTuple):
    """Per row: its true labels, the calls already made, how many are right, and its weight."""

    present: Integers
    called: Integers
    hits: Integers
    weights: Floats

    def adding(self, rows: Integers, correct: Flags) -> Tally:
        size = len(self.present)
        return self._replace(
            called=self.called + np.bincount(rows, minlength=size),
            hits=self.hits + np.bincount(rows[correct], minlength=size),
        )

    def f1(self) -> float:
        row_f1 = f1_from_counts(self.hits, self.called, self.present)
        return float(np.average(row_f1, weights=self.weights))


def best_split(scores: Floats, gains: Floats) -> float:
    """The threshold above which the gains add up to most. Scores are in descending order.

    It lies midway between two neighbouring scores, or at plus or minus infinity.
    """
    edges = np.concatenate([[np.inf], scores, [-np.inf]])
    totals = np.concatenate([[0], np.cumsum(gains)])
    totals[edges[:-1] == edges[1:]] = -np.inf
    best = int(np.argmax(totals.round(12)))
    return float(edges[best] + edges[best + 1]) / 2 if len(scores) else np.inf


def best_f1_threshold(scores: Floats, rows: Integers, correct: Flags, tally: Tally) -> float:
    """The threshold on candidate calls that gives the best row F1, on top of `tally`."""
    order = np.argsort(-scores, kind="stable")
    scores, rows, correct = scores[order], rows[order], correct[order]
    # A candidate's worth depends on the higher-scoring candidates in its own row.
    by_row = np.argsort(rows, kind="stable")
    rows, correct = rows[by_row], correct[by_row]
    position = np.arange(len(rows))
    first = np.maximum.accumulate(np.where(np.diff(rows, prepend=-1), position, 0))
    right_before: Integers = np.cumsum(correct) - correct
    called = tally.called[rows] + position - first
    hits = tally.hits[rows] + right_before - right_before[first]
    before = f1_from_counts(hits, called, tally.present[rows])
    after = f1_from_counts(hits + correct, called + 1, tally.present[rows])
    gains = np.empty(len(rows))
    gains[by_row] = (after - before) * tally.weights[rows]
    return best_split(scores, gains)


def best_accuracy_cutoff(outlier: Floats, is_outlier: Flags) -> tuple[float, float]:
    """A detector's best cutoff and its accuracy, with normal and outlier rows weighing alike."""
    outliers, normals = is_outlier.sum().clip(min=1), (~is_outlier).sum().clip(min=1)
    gains = np.where(is_outlier, 1 / outliers, -1 / normals)
    order = np.argsort(-outlier)
    cutoff = best_split(outlier[order], gains[order])
    return cutoff, float(1 + gains[outlier > cutoff].sum()) / 2
