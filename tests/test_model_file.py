import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from birdnd.audio.decode import AudioStream
from birdnd.audio.levels import POWER_FLOOR
from birdnd.decision.rule import decide
from birdnd.inference.engine import Engine
from birdnd.inference.onnx_backend import OnnxBackend
from birdnd.inference.torch_backend import TorchBackend
from birdnd.models import graph
from birdnd.models.model_file import read_model
from birdnd.runs.current import current_classifier
from tests.support import QUICK, mel_of, read_csv, songs, windows_of, write_audio


def engine_of(path, rule="soft", kind="auto"):
    model = read_model(path)
    return Engine(model, model.info.decisions[rule], "cpu", kind)


@pytest.fixture
def windows(model, tmp_path):
    path = write_audio(tmp_path / "a.wav", songs("riser", None, "hooter", "piper", None))
    return np.concatenate(list(windows_of(AudioStream(path), read_model(model).info.mel, 20)))


def test_a_reloaded_model_gives_its_stored_validation_logits(trained, model, corpus):
    run, engine = current_classifier(trained), engine_of(model)
    rows = read_csv(run.folder.windows)
    for index, row in rows[(rows.kind == "bird") & (rows.version == "0")].iterrows():
        frames = mel_of(corpus / "train_audio" / row.file, engine.info.mel)
        window = np.resize(
            frames[round(float(row.start_s) / engine.info.mel.grid.frame_s) :], (1, 64, 32)
        )
        np.testing.assert_allclose(
            engine.score(window)[0][0], run.validation().logits[index], atol=1e-4
        )


@pytest.mark.parametrize("kind", ["auto", "torch"])
def test_batching_never_changes_a_score(model, windows, kind):
    engine = engine_of(model, kind=kind)
    together = np.hstack(engine.score(windows)[:2])
    assert (np.hstack(engine.score(windows[::-1].copy())[:2])[::-1] == together).all()
    assert (np.hstack(engine.score(windows[3:4])[:2]) == together[3]).all()


def test_onnx_runtime_agrees_with_torch(model, windows):
    windows[1] = np.log(POWER_FLOOR)
    windows[2, :32] = np.log(POWER_FLOOR)
    fast, plain = engine_of(model), engine_of(model, kind="torch")
    assert (type(fast.backend), type(plain.backend)) == (OnnxBackend, TorchBackend)
    for found, expected in zip(fast.score(windows, True), plain.score(windows, True), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_network_that_cannot_be_exported_predicts_in_torch(birdnd, data, monkeypatch):
    monkeypatch.setattr(graph, "to_onnx", lambda *_: b"junk")
    assert "more slowly" in birdnd("run", *QUICK, "detector=loudness").err
    assert type(engine_of(Path("outputs/default/model.safetensors")).backend) is TorchBackend


def test_running_out_of_memory_halves_the_batch(model, windows, monkeypatch):
    engine = engine_of(model, kind="torch")
    expected, run_batch = engine.score(windows)[0], engine.backend._run_batch

    def cramped(part, inputs, size):
        if size > 2:
            raise torch.OutOfMemoryError
        return run_batch(part, inputs, size)

    monkeypatch.setattr(engine.backend, "_run_batch", cramped)
    np.testing.assert_allclose(engine.score(windows)[0], expected, atol=1e-4)


def test_own_trunks_run_only_where_their_group_has_a_call(birdnd, experiment, windows):
    for run in experiment.glob("runs/detector-A*"):
        (run / "result.json").unlink()
    birdnd("train", "detector", "group=A", "detector.trunk=own", *QUICK)
    birdnd("tune")
    engine = engine_of(experiment / "model.safetensors", "routed")
    logits, sparse, _ = engine.score(windows)
    _, full, _ = engine_of(experiment / "model.safetensors", "soft").score(windows)
    has_call = (logits > engine.decision.thresholds)[:, engine.group_of == 0].any(axis=1)
    assert (np.isnan(sparse[:, 0]) == ~has_call).all() and not has_call.all()
    calls = [decide(logits, each, engine.group_of, engine.decision) for each in (sparse, full)]
    assert (calls[0] == calls[1]).all()


def rewritten(model, **changes):
    with safe_open(model, "numpy") as file:
        description = json.loads(file.metadata()["birdnd"]) | changes
    save_file(load_file(model), "m.safetensors", {"birdnd": json.dumps(description)})


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda model: Path("m.safetensors").write_bytes(model.read_bytes()[:-9]), "cut short"),
        (lambda model: torch.save({}, "m.safetensors"), "not a model file"),
        (lambda model: save_file({"x": np.zeros(1)}, "m.safetensors"), "not a birdnd model"),
        (lambda model: rewritten(model, format_version=99, species=7), "Upgrade birdnd"),
        (lambda model: rewritten(model, species=["one"]), "not a birdnd model"),
        (lambda model: None, "There is no model file"),
    ],
)
def test_a_bad_model_file_is_refused_with_the_reason(birdnd, model, corpus, spoil, reason):
    spoil(model)
    line = ("predict", "--submission", "model=m.safetensors", f"data.root={corpus}")
    said = birdnd(*line, status=2).err
    assert reason in said and "m.safetensors" in said


def test_a_named_model_is_never_tuned_again(birdnd, experiment):
    path = experiment / "model.safetensors"
    before = path.stat().st_mtime_ns
    line = ("predict", "--submission", "tune.nocall_share=0.9")
    assert "only read" in birdnd(*line, f"model={path}", status=2).err
    birdnd("evaluate", "-m", "gate.rule=none,any", f"model={path}")
    assert path.stat().st_mtime_ns == before


def test_keys_given_to_predict_hold_for_that_command_alone(birdnd, experiment):
    path = experiment / "model.safetensors"
    before = path.read_bytes()
    path.unlink()
    said = birdnd("predict", "--submission", "tune.nocall_share=0.9", "gate.rule=any").out
    assert said.count("Tuning") == 2 and path.read_bytes() == before
