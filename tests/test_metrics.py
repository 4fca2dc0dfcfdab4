import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from birdnd.metrics import summarise


def with_nocall(flags):
    return np.column_stack([flags, ~flags.any(axis=1)])


@given(st.integers(0, 10_000), st.sampled_from([1, 6]))
def test_metrics_agree_with_scikit_learn(seed, decimals):
    rng = np.random.default_rng(seed)
    truth = rng.random((60, 5)) < [0.1, 0.2, 0.3, 0.05, 0]
    scores = ((rng.random(truth.shape) + 0.3 * truth) / 1.3).round(decimals)
    calls = scores > 0.65
    occur = truth.any(axis=0)
    true_rows, called_rows = with_nocall(truth), with_nocall(calls)
    padded = [np.vstack([array, np.ones((5, 5))]) for array in (truth, scores)]
    assert summarise(truth, calls, scores) == pytest.approx(
        {
            "row_f1": metrics.f1_score(true_rows, called_rows, average="samples"),
            "macro_auc": metrics.roc_auc_score(truth[:, occur], scores[:, occur]),
            "cmap": metrics.average_precision_score(truth[:, occur], scores[:, occur]),
            "padded_cmap": metrics.average_precision_score(*padded),
            "precision": metrics.precision_score(truth, calls, average="micro"),
            "recall": metrics.recall_score(truth, calls, average="micro"),
            "nocall_precision": metrics.precision_score(true_rows[:, -1], called_rows[:, -1]),
            "nocall_recall": metrics.recall_score(true_rows[:, -1], called_rows[:, -1]),
            "always_nocall_f1": true_rows[:, -1].mean(),
        }
    )


def test_undefined_metrics_are_none():
    nothing = np.zeros((4, 2), bool)
    found = summarise(nothing, ~nothing, np.ones((4, 2)))
    assert (found["macro_auc"], found["cmap"], found["nocall_precision"]) == (None, None, None)
