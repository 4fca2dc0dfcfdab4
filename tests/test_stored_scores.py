"""Only what depends on a change is scored again, and memory does not grow with a file."""

import os
import shutil
import sqlite3
from pathlib import Path

import pandas as pd
import pytest

from birdnd.inference import scoring
from birdnd.results import folder as field
from tests.support import QUICK, read_csv, songs, write_audio

FOUND = Path("found")
EVERY_OUTPUT = "predict.formats=raven,audacity,birdnet,parquet"


@pytest.fixture
def cards():
    write_audio("cards/north/a.wav", songs("riser", "riser", None, "hooter", "hooter", "riser"))
    write_audio("cards/south/b.wav", songs(None, "hooter"))


def outputs():
    files = [*FOUND.glob("*.csv"), *FOUND.rglob("*.txt")]
    return {path: path.read_text() for path in files if "kept" not in path.parts}


@pytest.mark.parametrize("keys", [(), ("predict.smooth=0.3", "predict.merge=true")])
def test_scores_in_pieces_give_the_outputs_of_whole_ones(predict, cards, monkeypatch, keys):
    keys = (*keys, EVERY_OUTPUT, "predict.overlap_s=2.5", "predict.removed=true", "gate.rule=any")
    predict(*keys)
    whole, scores = outputs(), pd.read_parquet(FOUND / "scores.parquet")
    shutil.rmtree(FOUND)
    monkeypatch.setattr(scoring, "PIECE_SCORES", 12)
    predict(*keys)
    assert outputs() == whole and pd.read_parquet(FOUND / "scores.parquet").equals(scores)
    query = "SELECT max(length(logits)) FROM pieces"
    assert sqlite3.connect(FOUND / "scores.sqlite").execute(query).fetchone() == (4 * 12,)


def test_a_file_that_was_stopped_between_pieces_is_scored_again(
    predict, birdnd, model, cards, monkeypatch
):
    monkeypatch.setattr(scoring, "PIECE_SCORES", 12)

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(field, "content_hash", stop)
        birdnd("predict", "input=cards", "results=found", f"model={model}", status=130)
    assert len(predict()[0]) == 6 and "Scoring 2 recordings" in predict.said.out


def test_an_error_that_is_no_damage_never_calls_the_scores_damaged(predict, cards, monkeypatch):
    predict()

    def too_big(*_):
        raise sqlite3.DataError("string or blob too big")

    monkeypatch.setattr(field.ScoreStore, "identities", too_big)
    predict(status=2)
    assert "too big" in predict.said.err and "damaged" not in predict.said.err


def test_scores_wait_for_a_card_that_is_absent(predict, cards):
    before, _ = predict()
    Path("cards/north").rename("north")
    for _ in range(2):
        assert set(predict()[0].site) == {"south"}
    assert [path.name for path in (FOUND / "kept").iterdir()] == ["1"]
    Path("north").rename("cards/north")
    assert predict()[0].equals(before) and "up to date" in predict.said.out


def test_a_results_folder_keeps_its_formats_until_told_otherwise(predict, cards):
    predict(EVERY_OUTPUT, "predict.removed=true")
    before = outputs()
    predict()
    assert outputs() == before and (FOUND / "scores.parquet").exists()
    predict("predict.species=hooter")
    assert "riser" not in (FOUND / "combined.selections.txt").read_text()
    predict("predict.formats=none", "predict.removed=false")
    assert sorted(path.name for path in outputs()) == ["detections.csv", "files.csv"]


def test_touching_a_recording_costs_nothing_and_changing_it_is_seen(predict, cards):
    predict()
    path = Path("cards/north/a.wav")
    os.utime(path, (1, 1))
    predict()
    assert "up to date" in predict.said.out and not (FOUND / "kept").exists()
    with path.open("r+b") as file:
        file.seek(44)
        file.write(bytes(320_000))
    assert predict()[0].start_s[0] == "5.000" and "Scoring 1 of 2" in predict.said.out


def test_a_new_detector_costs_only_the_recordings_that_its_gate_must_hear(
    birdnd, experiment, cards
):
    write_audio("cards/quiet.wav", songs(None))
    line = ("predict", "input=cards", "predict.threshold=0.7")
    birdnd(*line, "gate.rule=none")
    for run in experiment.glob("runs/detector-A*"):
        shutil.rmtree(run)
    birdnd("train", "detector", "group=A", *QUICK)
    assert "up to date" in birdnd(*line, "gate.rule=none").out
    assert "Scoring 2 of 3" in birdnd(*line, "gate.rule=any").out
    birdnd(*line, "gate.rule=any", "results=afresh")
    found = read_csv(experiment / "results/cards/detections.csv")
    assert found.equals(read_csv("afresh/detections.csv"))


def test_clock_times_are_read_again_only_when_they_may_have_changed(predict, monkeypatch):
    write_audio("cards/fen/20241027_025958.wav", songs("riser", "riser"))
    first, _ = predict("predict.timezone=Europe/Paris")
    assert list(first.time.str[11:]) == ["02:59:58.000+02:00", "02:00:03.000+01:00"]
    with monkeypatch.context() as patched:
        patched.setattr("birdnd.results.locations.origins_of", None)
        assert predict("predict.timezone=Europe/Paris")[0].equals(first)
    assert predict("predict.timezone=UTC")[0].time[1].endswith("03:00:03.000+00:00")
