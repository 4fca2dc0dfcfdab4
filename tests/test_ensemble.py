from pathlib import Path

import numpy as np
import pytest

import birdnd as api
from birdnd.models.model_file import read_model
from birdnd.runs.current import current_classifier
from birdnd.runs.gates import Gate
from tests.support import QUICK, songs, write_audio

A, B = Path("outputs/default"), Path("the other")


@pytest.fixture
def second(birdnd, experiment, corpus):
    def train(*keys):
        own = f"data.root={corpus}", f"data.noise={corpus / 'noise'}", f"out={B}"
        birdnd("train", "classifier", *QUICK, *own, *keys)

    return train


def logits(path):
    scores = api.Model(path / "model.safetensors", gate="none").scores("cards")
    scores = scores.select_dtypes("number").iloc[:, -6:].to_numpy(float)
    return np.log(scores / (1 - scores))


def test_it_predicts_and_is_tuned_with_the_mean_of_its_classifiers(birdnd, second):
    second("backbone=test_efficientnet")
    birdnd("tune", f"out={B}")
    write_audio("cards/a.wav", songs("riser", None, "hooter"))
    birdnd("ensemble", f"models={A / 'model.safetensors'},{B}")
    both = Path("outputs/ensemble")
    np.testing.assert_allclose(logits(both), (logits(A) + logits(B)) / 2, atol=0.02)
    lists = [read_model(each / "model.safetensors").learned_from for each in (both, A)]
    assert len(lists[0].content) == len(lists[1].content)

    first, other = map(current_classifier, (A, B))
    rows = Gate(first, partners=(other,)).tuning_set(0.55)
    alone = [Gate(each).tuning_set(0.55) for each in (first, other)]
    birds = [each.logits[each.truth] for each in (rows, *alone)]
    np.testing.assert_allclose(birds[0], np.mean(birds[1:], axis=0), atol=1e-5)
    thresholds = [api.Model(each / "model.safetensors").thresholds for each in (both, A)]
    assert not thresholds[0].equals(thresholds[1])

    for command in (["evaluate"], ["export"], ["predict", "input=cards", "predict.engine=torch"]):
        birdnd(*command, f"out={both}")
    assert "1 other network" in birdnd("info", f"out={both}").out


@pytest.mark.parametrize(
    ("keys", "line", "reason"),
    [
        (["split.seed=1"], [f"models={A},{B}"], "different windows"),
        (["mel.bands=48"], [f"models={A},{B}"], "different front ends"),
        (None, [f"models={A},{A}"], "two or more different"),
        (None, [], "two or more different"),
        (None, [f"models={A},nowhere"], "nowhere has no trained classifier"),
        (None, [f"models={A},{B}", f"out={A}"], "new folder"),
    ],
)
def test_what_cannot_be_put_together_is_refused(birdnd, second, keys, line, reason):
    if keys:
        second(*keys)
    assert reason in birdnd("ensemble", *line, status=2).err
    assert not Path("outputs/ensemble/model.safetensors").exists()
