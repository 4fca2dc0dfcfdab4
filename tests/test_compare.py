import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from birdnd.decision.gain import f1_change, share_gone
from birdnd.decision.validation import TuningSet
from birdnd.experiment import compared_on_test
from birdnd.metrics import bootstrap_interval, weighted_auc
from tests.support import QUICK, read_csv

OUT = Path("outputs/default")


def table():
    return pd.read_csv(OUT / "compare.csv", dtype={"detector": str}).fillna({"detector": ""})


def test_each_recipe_gets_a_row_whose_test_figures_are_those_of_evaluate(birdnd, experiment):
    birdnd("train", "detector", "-m", "group=A,B,C", "loss=lq", "loss.q=0.1,0.3", *QUICK)
    birdnd("train", "detector", "detector=loudness")
    said = birdnd("compare", "gate.rule=routed").out
    rows = table().set_index("detector")
    assert [name.split()[:3] for name in rows.index] == [
        [],
        ["loudness"],
        ["oe", "shared", "ce"],
        *[["oe", "shared", "lq"]] * 2,
    ]
    assert "q=0.1" in said and "q=0.3" in said
    gates = rows.drop("")
    assert (
        gates.drop(columns=["experiment", "tuning", "false_calls_removed"]).notna().all(axis=None)
    )
    np.testing.assert_allclose(gates.change, gates.row_f1 - rows.row_f1[""], atol=1e-5)
    for row, keys in [
        ("", ["gate.rule=none"]),
        ("loudness", ["detector=loudness", "gate.rule=routed"]),
    ]:
        birdnd("evaluate", *keys)
        metrics = json.loads((OUT / "metrics.json").read_text())
        assert rows.test_row_f1[row] == pytest.approx(metrics["row_f1"], abs=1e-5)
    assert (OUT / "compare.png").read_bytes().startswith(b"\x89PNG")


def test_models_give_the_same_figures_together_as_alone(birdnd, experiment, monkeypatch):
    birdnd("train", "classifier", *QUICK, "seed=1")
    line = ("compare", "-m", "gate.rule=routed,soft")
    birdnd(*line)
    together = table()
    monkeypatch.setattr(compared_on_test, "MOST_WEIGHT_BYTES", 0)
    birdnd(*line)
    assert table().equals(together) and together.test_macro_auc.nunique() > 1


def test_the_answers_change_only_the_test_columns(birdnd, experiment, data):
    birdnd("compare")
    before = table()
    read_csv(data / "solution.csv").assign(birds="nocall").to_csv("wrong.csv", index=False)
    birdnd("compare", "labels=wrong.csv")
    changed = [name for name in before if not before[name].equals(table()[name])]
    assert changed and all(name.startswith("test_") for name in changed)


def test_a_sweep_adds_rows_to_one_table(birdnd, experiment):
    birdnd("compare", "-m", "tune.objective=fixed,row_f1", "gate.rule=routed,all", "data.root=gone")
    assert len(table()) == 5 and "test_row_f1" not in table()
    assert "sweeps only" in birdnd("compare", "-m", "seed=0,1", status=2).err


def test_experiments_of_a_swept_run_are_compared_too(birdnd, data):
    assert "train classifier" in birdnd("compare", status=2).err
    birdnd("run", "-m", *QUICK, "data.label_noise=0,0.4", "detector=loudness")
    birdnd("compare")
    assert list(table().label_noise) == ["none", "none", "flip 0.4", "flip 0.4"]


def test_what_a_gate_removes_and_loses():
    truth = np.array([[1], [1], [0], [0], [0], [0]], bool)
    evidence = TuningSet(None, None, None, truth, np.full(6, 1 / 6), np.arange(6), None, None)
    ungated, calls = np.ones((6, 1), bool), np.array([[1], [0], [1], [0], [0], [0]], bool)
    assert share_gone(evidence, calls, ungated, right=True) == pytest.approx(0.5)
    assert share_gone(evidence, calls, ungated, right=False) == pytest.approx(0.75)
    change, low, high = f1_change(evidence, calls, ungated)
    assert low < change == pytest.approx(2 / 6) and change < high
    assert f1_change(evidence, calls, calls) == (0, 0, 0)


def test_the_interval_is_as_wide_as_the_number_of_recordings_allows():
    values = np.random.default_rng(0).normal(size=400)
    low, high = bootstrap_interval(values.repeat(5), np.ones(2000), np.arange(400).repeat(5))
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)


@given(st.integers(0, 999))
def test_weighted_auc_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    positive, scores, weights = np.arange(30) < 9, rng.integers(8, size=30), rng.random(30)
    expected = roc_auc_score(positive, scores, sample_weight=weights)
    assert weighted_auc(positive, scores, weights) == pytest.approx(expected)
