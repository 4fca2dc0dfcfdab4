"""Metrics on plain arrays. truth and calls: bool [row, species]; scores: [row, species]."""

import numpy as np

from birdnd.arrays import Flags, Floats, Integers

RESAMPLES = 2000


def f1_from_counts(hits: Integers, called: Integers, present: Integers) -> Floats:
    """Each row's F1 with nocall as a label: 1 if it rightly calls nothing."""
    total = called + present
    return np.where(total == 0, 1.0, 2 * hits / np.maximum(total, 1))


def row_f1(truth: Flags, calls: Flags) -> Floats:
    return f1_from_counts((truth & calls).sum(axis=1), calls.sum(axis=1), truth.sum(axis=1))


def species_rankings(truth: Flags, scores: Floats) -> tuple[Floats, Floats]:
    """Each species' ROC AUC and average precision; NaN where the rows do not define it.

    Intervals and searches call this often, and scikit-learn's own are thirty times as slow.
    """
    auc, precision = np.full((2, truth.shape[1]), np.nan)
    for species in np.flatnonzero(truth.any(axis=0)):
        column = np.ascontiguousarray(scores[:, species])
        everything, positives = np.sort(column), np.sort(column[truth[:, species]])
        below = np.searchsorted(everything, positives, "left")
        found = len(positives) - np.searchsorted(positives, positives, "left")
        precision[species] = np.mean(found / (len(everything) - below))
        if negatives := len(everything) - len(positives):
            # The Mann-Whitney statistic, with tied scores sharing their rank.
            ranks = (below + np.searchsorted(everything, positives, "right")) / 2
            auc[species] = (ranks.mean() - len(positives) / 2) / negatives
    return auc, precision


def defined_mean(values: Floats) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None


def share(part: Flags, whole: Flags) -> float | None:
    """The share of `whole` that is also in `part`."""
    return float(part[whole].mean()) if whole.any() else None


def summarise(truth: Flags, calls: Flags, scores: Floats) -> dict[str, float | None]:
    """The headline metrics; None where the rows do not define one."""
    auc, precision = species_rankings(truth, scores)
    # 2023's metric adds five rows that hold, and are scored as holding, every species.
    padding = np.ones((5, truth.shape[1]), bool)
    _, padded = species_rankings(np.vstack([truth, padding]), np.vstack([scores, padding]))
    is_nocall, said_nocall = truth.sum(axis=1) == 0, calls.sum(axis=1) == 0
    return {
        "row_f1": float(row_f1(truth, calls).mean()),
        "macro_auc": defined_mean(auc),
        "cmap": defined_mean(precision),
        "padded_cmap": defined_mean(padded),
        "precision": share(truth, calls),
        "recall": share(calls, truth),
        "nocall_precision": share(is_nocall, said_nocall),
        "nocall_recall": share(said_nocall, is_nocall),
        "always_nocall_f1": float(is_nocall.mean()),
    }


def weighted_auc(positive: Flags, scores: Floats, weights: Floats) -> float | None:
    """The chance that a positive row outscores another, where rows count by their weights."""
    # Imported late, since it takes longer to load than a short prediction takes in all.
    from sklearn.metrics import roc_auc_score

    if not (weights[positive].any() and weights[~positive].any()):
        return None
    return float(roc_auc_score(positive, scores, sample_weight=weights))


def bootstrap_interval(values: Floats, weights: Floats, units: Integers) -> tuple[float, float]:
    """The 95% interval of a weighted mean. Rows of one unit are drawn together."""
    unit = np.unique(units, return_inverse=True)[1]
    totals, masses = np.bincount(unit, values * weights), np.bincount(unit, weights)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(totals), size=len(totals)) for _ in range(RESAMPLES))
    means = [totals[drawn].sum() / mass for drawn in draws if (mass := masses[drawn].sum())]
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)
