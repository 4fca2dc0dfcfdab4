"""A loss, an augmentation and a nocall method from outside the package."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from birdnd import Experiment, Model
from birdnd.models.model_file import read_model
from birdnd.runtime import open_session
from tests.support import QUICK, read_csv, runs_in, settings_of, songs, write_audio
from tests.test_docs import REPOSITORY, STEP

OUT = Path("outputs/default")
WRONG = """import birdnd
class Scalar(birdnd.Loss):
    def __call__(self, log_p): return log_p.mean()
class Forward(birdnd.Loss):
    def forward(self, log_p): return -log_p
class Init(birdnd.Loss):
    def __init__(self, terms=3): pass
"""
LAB = ("--config-dir", "lab", *QUICK)


@pytest.fixture(autouse=True)
def lab():
    """The files that the manual has its readers save."""
    for page in ("researchers.md", "extending.md"):
        for name, _, block, _ in STEP.findall((REPOSITORY / "docs" / page).read_text("utf-8")):
            if name:
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_text(block)


def losses_with(*keys):
    folder = Experiment(*LAB, "train.ce_share=0", *keys).train_classifier()
    return read_csv(folder / "metrics.csv").loss.astype(float)


def test_a_loss_is_the_one_that_is_trained_with(data):
    """The first term of the series is MAE."""
    mae = losses_with("loss=mae", "loss.balance=0")
    np.testing.assert_allclose(losses_with("loss=taylor", "loss.terms=1"), mae, rtol=1e-3)
    assert losses_with("loss=taylor")[0] > 1.1 * mae[0]


def test_an_augmentation_changes_the_batches_by_its_keys(data):
    none, strong = (
        losses_with("augment=echoing", f"augment.extra.echo.strength={each}") for each in (0, 9)
    )
    assert none[0] != strong[0]
    losses_with()
    assert Experiment("data.root=nowhere").compare().classifier.nunique() == 3


def test_edited_code_starts_new_runs_and_moved_code_does_not(birdnd, data):
    birdnd("train", "classifier", *LAB, "loss=taylor")
    del sys.modules["taylor"]
    shutil.copytree("lab", "moved")
    sys.path.remove(str(Path("lab").absolute()))
    line = ("train", "classifier", "--config-dir=moved", *QUICK, "loss=taylor")
    assert "already trained" in birdnd(*line).out
    Path("moved/taylor.py").write_text(Path("lab/taylor.py").read_text().replace("/ n", "/ n**2"))
    assert "already trained" not in birdnd(*line).out
    first, second = (read_csv(run / "metrics.csv").loss.iloc[-1] for run in runs_in(OUT))
    assert first != second


@pytest.mark.parametrize("trunk", ["shared", "own"])
def test_a_model_from_foreign_code_predicts_and_exports_without_it(birdnd, data, trunk):
    own = ("loss=taylor", "augment=echoing", "detector=linear", f"detector.trunk={trunk}")
    birdnd("run", *LAB, *own, "gate.rule=soft", "split.fold=all", "split.folds=2")
    for path in filter(Path.is_file, OUT.rglob("*")):
        assert not re.search(
            rb"_target_|taylor\.Taylor|echo\.Echo|linear\.Linear", path.read_bytes()
        ), path
    shutil.rmtree("lab")
    for name in ("taylor", "echo", "linear"):
        del sys.modules[name]

    path, sound = OUT / "model.safetensors", songs("riser")
    assert read_model(path).weights["linear.head.weight"].shape[0] == 6
    gated, plain = (Model(path, gate=rule).scores(sound, 32_000) for rule in ("soft", "none"))
    assert (gated < plain).all(axis=None)
    write_audio("cards/a.wav", sound, subtype="FLOAT")
    birdnd("predict", "input=cards", "predict.engine=torch", "predict.formats=parquet")
    in_torch = pd.read_parquet(OUT / "results/cards/scores.parquet")[list(gated)]
    np.testing.assert_allclose(in_torch, gated, atol=2e-3)
    birdnd("export")
    graph = open_session(str(OUT / "export/model.onnx"))
    np.testing.assert_allclose(
        graph.run(None, {"audio": sound[None].astype("f")})[0], gated, atol=2e-3
    )
    birdnd("tune", "gate.detector=linear")
    assert "taylor, terms = 4" in birdnd("info").out


def test_a_record_cannot_name_code(birdnd, experiment):
    record = json.loads((experiment / "experiment.json").read_text())
    record["keys"] |= {"loss._target_": "taylor.Taylor", "split.by": "${oc.env:HOME}"}
    (experiment / "experiment.json").write_text(json.dumps(record))
    settings = settings_of()
    assert (
        settings.classifier.loss.target.startswith("birdnd.")
        and settings.split.by == "${oc.env:HOME}"
    )


@pytest.mark.parametrize(
    ("config", "remedy"),
    [
        ("_target_: nowhere.Taylor", "No module named 'nowhere'"),
        ("_target_: taylor.Tailor", "module.Class"),
        ("_target_: echo.Echo", "subclass of birdnd.Loss"),
        ("_target_: taylor.Taylor", "loss.terms has no value"),
        ("_target_: taylor.Taylor\nterms: many", "loss.terms=many is not valid"),
        ("_target_: taylor.Taylor\nterms: 2\nterm: 2", "Did you mean loss.terms?"),
        ("_target_: taylor.Taylor\nterms: 2\nname: lq", "another name"),
        ("_target_: wrong.Scalar", "in the shape of log_p"),
        ("_target_: wrong.Forward", "__call__"),
        ("_target_: wrong.Init", "in place of an __init__"),
        ("_target_: token.Loss", "rename"),
        ("name: mine", "give it a _target_"),
        ("terms: [", "broken.yaml"),
    ],
)
def test_a_mistake_in_a_config_is_named_before_any_work(birdnd, data, config, remedy):
    Path("lab/wrong.py").write_text(WRONG)
    if "token" in config:
        Path("lab/token.py").touch()
    Path("lab/loss/broken.yaml").write_text(config)
    assert remedy in birdnd("run", *LAB, "loss=broken", status=2).err and not OUT.exists()


def test_a_head_that_onnx_cannot_hold_is_refused(birdnd, experiment, monkeypatch):
    monkeypatch.setattr("birdnd.models.graph.to_onnx", lambda *_: b"junk")
    assert "ONNX" in birdnd("train", "detector", *LAB, "detector=linear", status=2).err
