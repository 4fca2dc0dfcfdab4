"""Stored things say what produced them, and are never taken for another's."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

import birdnd as api
from birdnd import versions
from birdnd.corpus.cache import FrameCache
from birdnd.encoders.mel import cnn
from birdnd.encoders.mel import front_end as mel
from birdnd.results import store
from birdnd.runs.current import current_classifier
from birdnd.training import mixer
from tests.support import (
    QUICK,
    SMALL_MEL,
    dataset_of,
    noise,
    read_csv,
    runs_in,
    settings_of,
    songs,
    write_audio,
)

OUT = Path("outputs/default")
MODEL = OUT / "model.safetensors"


@pytest.fixture
def cards():
    write_audio("cards/a.wav", songs("riser", None, "hooter"))


def test_a_model_replaced_while_predict_waits_does_not_lend_its_scores(
    birdnd, predict, model, experiment, cards, monkeypatch
):
    birdnd("train", "classifier", *QUICK)
    birdnd("tune")
    expected, _ = predict("results=found")
    shutil.rmtree("found")
    shutil.copy(model, "m.safetensors")
    exclusive = store.exclusive

    @contextmanager
    def after_a_wait(*arguments):
        shutil.copy(MODEL, "new")
        Path("new").replace("m.safetensors")
        with exclusive(*arguments):
            yield

    with monkeypatch.context() as patch:
        patch.setattr(store, "exclusive", after_a_wait)
        predict("model=m.safetensors")
    assert len(expected) and predict()[0].equals(expected)


def garble(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(range(256)) * 16)


def test_a_garbled_model_is_refused(predict, birdnd, model, cards):
    garble(shutil.copy(model, Path("m.safetensors")))
    said = birdnd("predict", "input=cards", "model=m.safetensors", status=2).err
    assert "m.safetensors is damaged" in said
    with pytest.raises(api.InputError, match="damaged"):
        api.Model("m.safetensors")


def test_garbled_weights_never_reach_a_model(birdnd, experiment):
    weights = current_classifier(OUT).folder.weights
    garble(weights)
    assert str(weights) in birdnd("tune", status=2).err


def test_the_present_numbers_of_every_stage_have_a_version():
    """If this fails, decide whether the change alters results, and name it in the stage."""
    for stage in (
        *settings_of().encoder.code,
        *settings_of("backbone=birdnet").encoder.code,
        versions.VIEWS,
        versions.HEADS,
        versions.TRAINING,
        versions.DETECTORS,
    ):
        assert stage.version() in stage.names.values()


@pytest.mark.parametrize(
    ("module", "name"),
    [(mixer, "RECORDED_NOISE_SHARE"), (cnn, "RELATIVE_FLOOR"), (mel, "POWER_FLOOR")],
)
def test_another_constant_is_another_run(birdnd, data, monkeypatch, module, name):
    birdnd("train", "classifier", *QUICK)
    monkeypatch.setattr(module, name, getattr(module, name) / 2)
    assert "already trained" not in birdnd("train", "classifier", *QUICK).out
    assert len(runs_in(OUT)) == 2


def test_a_model_never_runs_behind_another_front_end(predict, birdnd, model, cards, monkeypatch):
    expected, _ = predict()
    shutil.rmtree("found")
    monkeypatch.setattr(cnn, "RELATIVE_FLOOR", 0.5)
    line = ("predict", "input=cards", f"model={model}")
    assert "another version" in birdnd(*line, "predict.engine=torch", status=2).err
    assert predict()[0].equals(expected)
    monkeypatch.setattr(mel, "POWER_FLOOR", 1e-3)
    assert "another version" in birdnd(*line, status=2).err


def test_a_corpus_is_the_same_on_a_processor_that_rounds_otherwise(birdnd, data, monkeypatch):
    birdnd("train", "classifier", *QUICK)
    shutil.rmtree("outputs/cache")
    log_mel = mel.Analysis.log_mel
    monkeypatch.setattr(mel.Analysis, "log_mel", lambda *given: log_mel(*given) * 1.001)
    assert "already trained" in birdnd("train", "classifier", *QUICK).out


def cache_bytes():
    return sum(path.stat().st_size for path in Path("outputs/cache").rglob("*.f16"))


def test_touched_or_moved_recordings_are_not_decoded_again(data, monkeypatch):
    name, size = dataset_of(data).identity.name, cache_bytes()
    for path in data.rglob("*.wav"):
        os.utime(path, (1, 1))
    monkeypatch.setattr(mel.Analysis, "log_mel", None)
    assert dataset_of(data).identity.name == dataset_of(data.rename("moved")).identity.name == name
    assert cache_bytes() == size


def test_the_cache_drops_what_has_changed_without_disturbing_a_reader():
    def fill(seed):
        paths = [write_audio(f"{n}.wav", noise(2, seed=seed * (n > 0) + n)) for n in range(3)]
        cache = FrameCache(Path("outputs/cache"), settings_of(*SMALL_MEL).mel)
        return cache.fill(paths)[0][paths[0]], cache.frames()

    entry, frames = fill(0)
    size, copy = cache_bytes(), frames.copy()
    for seed in (10, 20, 30):
        moved, latest = fill(seed)
    assert cache_bytes() == size and (frames == copy).all()
    count = entry.frame_count
    assert (latest[moved.first_frame :][:count] == copy[entry.first_frame :][:count]).all()


def test_runs_that_were_validated_differently_are_not_ranked(birdnd, data):
    for number in range(10):
        write_audio(f"field/{number}.wav", songs("riser", seed=number + 50))
    said = birdnd("train", "classifier", "-m", *QUICK, "data.nocall=field,null")
    assert "cannot be compared" in said.err
    assert "nocall" in set(read_csv(current_classifier(OUT).folder.windows).kind)
    assert "cannot be compared" in birdnd("compare").err
    said = birdnd("train", "classifier", "-m", *QUICK, "data.label_noise=0,0.2", "out=other")
    assert "cannot be compared" not in said.err


def test_species_are_named_and_a_model_behind_its_corpus_says_so(birdnd, data, cards):
    (data / "train.csv").unlink()
    (data / "train_audio/piper").rename("piper")
    said = birdnd("train", "classifier", *QUICK).out
    assert said.index("faller, hooter, riser, ticker, warbler") < said.index("Training")
    (data / "notes.txt").write_text("Nothing to do with labels")
    assert "changed" not in birdnd("predict", "input=cards").err
    Path("piper").rename(data / "train_audio/piper")
    for _ in range(2):
        assert "does not know piper" in birdnd("predict", "input=cards").err
        birdnd("prepare")


def test_results_and_metrics_name_their_model(birdnd, experiment, cards):
    def scorers():
        birdnd("predict", "input=cards", "gate.rule=none")
        birdnd("evaluate", "gate.rule=none")
        files = (OUT / "results/cards/settings.json", OUT / "metrics.json")
        return {json.loads(path.read_text())["scorer"] for path in files}

    before = scorers()
    birdnd("train", "classifier", *QUICK)
    assert len(before) == 1 and len(before | scorers()) == 2


def test_nocall_folders_of_one_size_do_not_make_runs_comparable(birdnd, data):
    for number in range(10):
        write_audio(f"{'ab'[number % 2]}/{number // 2}.wav", noise(3, seed=number))
    assert (
        "cannot be compared" in birdnd("train", "classifier", "-m", *QUICK, "data.nocall=a,b").err
    )


def test_smoothed_scores_are_another_scorers(predict, cards):
    def scorer(*keys):
        predict(*keys)
        return json.loads(Path("found/settings.json").read_text())["scorer"]

    Path("t.csv").write_text(f"species,threshold,model\nriser,0.9,{scorer()}\n")
    assert scorer("predict.smooth=0.3") != scorer("predict.thresholds=t.csv")
    predict("predict.smooth=0.3", "predict.thresholds=t.csv", status=2)
    assert "Drop predict.smooth" in predict.said.err
    Path("t.csv").write_text("species,threshold,model,reviewed\nriser,1,v2,yes\n")
    assert list(predict("predict.thresholds=t.csv")[0].species) == ["hooter"]
