"""What a released birdnd wrote keeps opening, whole, and gives the same results."""

import json
import sqlite3
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import birdnd as api
from birdnd.corpus.building import build_dataset
from birdnd.corpus.sources import list_sources
from birdnd.results import store
from birdnd.runs.current import current_classifier
from tests.released.write import RECIPE
from tests.support import dataset_of, read_csv, runs_in, settings_of

OUT = Path("outputs/default")
MODEL = OUT / "model.safetensors"
CALL = ["file", "start_s", "end_s", "species", "time", "site"]
# As the changelog gives them.
FORMER_DEFAULTS = ["augment.faint_db=0", "augment.mask_bands=0.19", "augment.mask_frames=0.45"]
FORMER_DEFAULTS += ["refit.fold_steps=0.5"]


@pytest.fixture(autouse=True)
def released(tmp_path):
    """Unpacked twice: to work in, and under `then` to compare with."""
    with tarfile.open(Path(__file__).with_name("released") / "format1.tar.xz") as archive:
        for folder in (tmp_path, tmp_path / "then"):
            archive.extractall(folder, filter="data")


def assert_as_then(now, then=None):
    found, expected = (
        read_csv(Path(each, "detections.csv")) for each in (now, f"then/{then or now}")
    )
    assert len(expected) and found[CALL].equals(expected[CALL])
    found, expected = (
        pd.read_parquet(Path(each, "scores.parquet")) for each in (now, f"then/{then or now}")
    )
    pd.testing.assert_frame_equal(found, expected, atol=2e-3)


@pytest.mark.parametrize("engine", ["auto", "torch"])
@pytest.mark.parametrize(("rule", "then"), [("auto", "found"), ("soft", "soft")])
def test_the_model_file_gives_the_same_scores_and_detections(birdnd, engine, rule, then):
    keys = (f"model={MODEL}", f"gate.rule={rule}", f"predict.engine={engine}")
    birdnd("predict", "input=cards", "results=new", "predict.formats=parquet", *keys)
    assert_as_then("new", then)


def test_the_model_file_opens_in_python_and_exports(birdnd):
    found, expected = api.Model(MODEL).detections("cards"), pd.read_csv("found/detections.csv")
    assert list(found.species) == list(expected.species)
    np.testing.assert_allclose(found.score, expected.score, atol=2e-3)
    birdnd("export")
    exported = json.loads((OUT / "export/model.json").read_text())["species"]
    thresholds = json.loads(Path("found/settings.json").read_text())["thresholds"]
    assert {each["label"]: each["threshold"] for each in exported} == pytest.approx(thresholds)


@pytest.mark.parametrize(("results", "rule"), [("found", "auto"), ("soft", "soft")])
def test_stored_scores_are_used_and_their_outputs_are_birdnds_own(birdnd, results, rule):
    said = birdnd("predict", "input=cards", f"results={results}", f"gate.rule={rule}").out
    assert "up to date" in said and not Path(results, "kept").exists()
    assert_as_then(results)
    written = {path.relative_to(results) for path in Path(results).rglob("*.txt")}
    assert written == {
        path.relative_to(f"then/{results}") for path in Path("then", results).rglob("*.txt")
    }


def test_recordings_are_read_for_their_hash_only_once(birdnd, monkeypatch):
    read = []
    monkeypatch.setattr(
        "birdnd.results.folder.content_hash", lambda path: read.append(path) or "hash"
    )
    for _ in range(2):
        birdnd("predict", "input=cards", "results=found")
    assert read
    assert len(read) == len(set(read))


def test_a_migration_that_is_interrupted_loses_nothing(birdnd, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "PIECE_SCORES", None)
        with pytest.raises(TypeError):
            birdnd("predict", "input=cards", "results=found")
    assert sqlite3.connect("found/scores.sqlite").execute("PRAGMA user_version").fetchone() == (1,)
    monkeypatch.setattr(store, "PIECE_SCORES", 4)
    assert "up to date" in birdnd("predict", "input=cards", "results=found").out
    assert_as_then("found")


def test_the_experiment_tunes_compares_and_evaluates_as_it_did(birdnd):
    birdnd("tune")
    now, then = (api.Model(each, tuned_for="submission") for each in (MODEL, "then" / MODEL))
    pd.testing.assert_series_equal(now.thresholds, then.thresholds)
    pd.testing.assert_frame_equal(now.scores("cards"), then.scores("cards"))
    for command in (["predict", "--submission"], ["evaluate"], ["compare"]):
        birdnd(*command)
    assert (OUT / "submission.csv").read_text() == ("then" / OUT / "submission.csv").read_text()
    for name in ("compare.csv", "metrics_by_species.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(OUT / name), pd.read_csv("then" / OUT / name))
    now, then = (json.loads((each / "metrics.json").read_text()) for each in (OUT, "then" / OUT))
    figures = {name: value for name, value in then.items() if not isinstance(value, str)}
    assert figures.items() <= now.items() and not (OUT / "kept").exists()


def test_its_networks_count_as_trained(birdnd):
    settings, classifier = settings_of(), current_classifier(OUT)
    assert classifier.config.name == classifier.name
    names = build_dataset(settings, list_sources(settings))[0].identity.format_1_names
    if classifier.config.dataset not in names.values():
        pytest.skip("format 1 named a corpus by frames that this processor rounds otherwise")
    before, recipe = runs_in(OUT), [*RECIPE, *FORMER_DEFAULTS]
    assert "already trained" in birdnd("train", "classifier", *recipe).out
    birdnd("audit", *recipe)
    assert runs_in(OUT) == before and read_csv(OUT / "split.csv").equals(
        read_csv("then" / OUT / "split.csv")
    )
    birdnd("train", "detector", "group=A", "train.steps=2")


def test_its_training_recordings_are_not_evaluated_on(birdnd):
    Path("0.txt").write_text("0\t5\triser\n")
    said = birdnd("evaluate", "input=data/train_audio/riser", "labels=0.txt", status=2).err
    assert "trained on all 1" in said


def test_the_review_gives_its_thresholds_and_windows(birdnd):
    folder = OUT / "review"
    birdnd("predict", "input=cards", "results=new", f"predict.thresholds={folder}/thresholds.csv")
    verdicts, found = read_csv("verdicts.csv"), read_csv("new/detections.csv")
    right = verdicts[verdicts.verdict == "right"]
    assert sorted(found[found.species == "riser"].time) == sorted(right.time)
    dataset = dataset_of("data", f"data.reviewed={folder}", "out=other")
    added = [clip for clip in dataset.clips if clip.is_excerpt]
    assert sorted((clip.species, clip.absent) for clip in added) == [
        ((), ("riser",)),
        *[(("riser",), ())] * 3,
    ]
    birdnd("review", "labels=verdicts.csv", "input=cards")
    assert set(read_csv("then" / folder / "windows.csv").file) <= set(
        read_csv(folder / "windows.csv").file
    )


def test_the_command_to_train_again_keeps_its_steps_and_gains_field_thresholds(birdnd):
    windows = OUT / "review/windows.csv"
    windows.write_text(windows.read_text(), encoding="utf-8-sig", newline="\r\n")
    said = birdnd("review").out
    assert "classifier.train.steps=400" in said and "detector.train.steps=30" in said
    assert "nocall_share" not in said


def test_its_submission_outside_an_experiment_is_birdnds_own(birdnd):
    Path("entry").mkdir()
    (OUT / "submission.csv").rename("entry/submission.csv")
    birdnd("predict", "--submission", f"model={MODEL}", "out=entry")


def test_info_describes_its_model_file(birdnd):
    said = birdnd("info", f"model={MODEL}").out
    assert "format version 1" in said and "riser" in said and "licence" in said
    assert "has not been measured" in said and "We detected" in said
