import errno
import os
import shutil
import struct
import subprocess
import sys
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import crowsetta
import numpy as np
import pandas as pd
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from birdnd.audio.metadata import origins_of
from birdnd.formats.audacity import read_audacity
from birdnd.formats.detections import Detection, DetectionsWriter
from birdnd.formats.text import escape_formula, unescape_formula
from birdnd.inference.window_calls import merge_events
from birdnd.results.store import ScoreStore
from tests.support import QUICK, noise, read_csv, rewrite_decisions, songs, tone, write_audio

FOUND = Path("found")


@pytest.fixture
def cards():
    write_audio("cards/north/20240501_053000.wav", songs("riser", "riser", None, "hooter"))
    write_audio("cards/quiet.wav", noise(7.5))
    write_audio("cards/south/20240501_053000.wav", soxr.resample(songs(None, "hooter"), 4, 1), 8000)
    return Path("cards")


def calls(detections):
    return [" ".join(row) for row in detections[["start_s", "end_s", "species"]].to_numpy()]


def test_detections_and_files(predict, cards):
    detections, files = predict()
    assert list(detections)[:5] == ["file", "start_s", "end_s", "species", "score"]
    assert list(files.reset_index())[:4] == ["file", "status", "duration_s", "note"]
    assert calls(detections) == [
        "0.000 5.000 riser",
        "5.000 10.000 riser",
        "15.000 20.000 hooter",
        "5.000 10.000 hooter",
    ]
    last = detections.iloc[-1]
    assert (last.file, last.site) == ("south/20240501_053000.wav", "south")
    assert last.time == "2024-05-01T05:30:05.000"
    assert list(files.duration_s) == ["20.000", "7.500", "10.000"]


def test_one_file_goes_to_the_default_folder(birdnd, experiment, cards):
    birdnd("predict", "input=cards/quiet.wav")
    assert list(read_csv(experiment / "results/quiet.wav/files.csv").file) == ["quiet.wav"]


def test_files_that_differ_only_in_suffix_get_separate_results(predict):
    write_audio("cards/x.wav", songs("riser"))
    write_audio("cards/x.flac", songs("hooter"))
    detections, _ = predict("predict.formats=audacity")
    assert list(detections.file + detections.species) == ["x.flachooter", "x.wavriser"]
    assert read_audacity(FOUND / "audacity/x.wav.labels.txt")[0][:3] == (0, 5, "riser")


def test_crowsetta_reads_the_raven_tables_with_the_right_offsets(predict, cards):
    predict("predict.formats=raven", "predict.species=hooter")
    combined = crowsetta.formats.bbox.Raven.from_file(FOUND / "combined.selections.txt")
    boxes = [(box.onset, box.offset, box.label, box.high_freq) for box in combined.to_bbox()]
    assert boxes == [(15, 20, "hooter", 15_000), (32.5, 37.5, "hooter", 4000)]
    assert list(combined.df["File Offset (s)"]) == [15, 5]
    assert all(Path(path).is_file() for path in combined.df["Begin Path"])
    own = crowsetta.formats.bbox.Raven.from_file(
        FOUND / "raven/south/20240501_053000.wav.selections.txt"
    )
    assert [box.onset for box in own.to_bbox()] == [5]
    assert len((FOUND / "combined.files.txt").read_text().splitlines()) == 3


def test_birdnet_columns_and_parquet(predict, cards):
    detections, _ = predict("predict.formats=birdnet,parquet")
    birdnet, scores = read_csv(FOUND / "birdnet.csv"), pd.read_parquet(FOUND / "scores.parquet")
    assert ",".join(birdnet) == "Start (s),End (s),Scientific name,Common name,Confidence,File"
    assert list(birdnet.Confidence) == list(detections.score)
    assert list(scores.end_s) == [5, 10, 15, 20, 5, 7.5, 5, 10]
    assert scores.riser[0] == pytest.approx(float(detections.score[0]), abs=1e-4)


def test_overlap(predict, cards):
    predict("predict.overlap_s=2.5", "predict.formats=parquet")
    assert list(pd.read_parquet(FOUND / "scores.parquet").start_s[:8]) == [
        *np.arange(0, 16, 2.5),
        0,
    ]


def test_names_come_from_the_corpus(birdnd, data, cards):
    (data / "species.csv").write_text(
        "primary_label,scientific_name,common_name\nriser,Avis alta,Größer"
    )
    birdnd("run", *QUICK)
    for name in ("größer", "Avis alta", "Avis alta_Greater Riser"):
        birdnd(
            "predict",
            "input=cards",
            "results=found",
            "predict.threshold=0",
            "gate.rule=none",
            f"predict.species={name}",
        )
        detections = read_csv(FOUND / "detections.csv")
        assert set(detections.species + detections.common_name + detections.scientific_name) == {
            "riserGrößerAvis alta"
        }


def test_options_reuse_the_stored_scores(predict, cards):
    predict()
    Path("list.txt").write_text("\ufeffRiser\r\n\r\npiper\r\n")
    Path("limits.csv").write_text("Species;Threshold\nriser;1,0\n")
    for key, expected in [
        ("predict.species=list.txt", ["0.000 5.000 riser", "5.000 10.000 riser"]),
        ("predict.thresholds=limits.csv", ["15.000 20.000 hooter", "5.000 10.000 hooter"]),
        (
            "predict.merge=true",
            ["0.000 10.000 riser", "15.000 20.000 hooter", "5.000 10.000 hooter"],
        ),
    ]:
        assert calls(predict(key)[0]) == expected
        assert "up to date" in predict.said.out


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("predict.species=t.txt", "riser\nhoter\n", "hoter. Did you mean hooter?"),
        ("predict.thresholds=t.txt", "species,threshold\nhoter,0.5", "hoter"),
        ("predict.thresholds=t.txt", "species,threshold\nriser,80", "line 2"),
        ("predict.overlap_s=5", "", "below the window"),
        ("predict.formats=excel", "", "'raven'"),
        ("input=.", "", "No audio in"),
    ],
)
def test_bad_options_are_refused_before_scoring(birdnd, model, tmp_path, key, text, message):
    write_audio(tmp_path / ".cards/a.wav", tone(1))
    Path("t.txt").write_text(text)
    assert message in birdnd("predict", "input=.cards", f"model={model}", key, status=2).err
    assert not Path("outputs").exists()


@pytest.mark.parametrize("rule", ["routed", "all", "any", "soft"])
def test_removed_calls_are_the_rest_and_have_reasons(predict, cards, model, rule):
    rewrite_decisions(model, "strict.safetensors", cutoffs=(0, 0, 0))
    keys = ("model=strict.safetensors", "predict.threshold=0.02", "predict.removed=true")
    everything, _ = predict(*keys, "gate.rule=none")
    kept, _ = predict(*keys, f"gate.rule={rule}")
    removed = read_csv(FOUND / "removed.csv")
    assert sorted(calls(kept) + calls(removed)) == sorted(calls(everything))
    assert len(removed) and removed.reason.str.startswith(f"{rule}: detector").all()


def test_only_new_and_changed_files_are_scored(predict, cards):
    predict()
    write_audio("cards/new.wav", songs("piper"))
    write_audio("cards/quiet.wav", songs("riser"))
    shutil.rmtree("cards/south")
    detections, _ = predict()
    assert "Scoring 2 of 3" in predict.said.out
    assert "south" in set(read_csv(FOUND / "kept/1/detections.csv").site)
    shutil.rmtree(FOUND)
    assert detections.equals(predict()[0])


def test_new_weights_are_scored_again_and_new_thresholds_are_not(birdnd, experiment, cards):
    birdnd("predict", "input=cards")
    birdnd("tune", "tune.nocall_share=0.9")
    assert "up to date" in birdnd("predict", "input=cards").out
    birdnd("train", "classifier", *QUICK)
    assert "Scoring 3 recordings" in birdnd("predict", "input=cards").out


def test_a_skipped_detector_is_run_when_a_lower_threshold_needs_it(birdnd, experiment, cards):
    for run in experiment.glob("runs/detector-*"):
        shutil.rmtree(run)
    birdnd("train", "detector", "group=A", "detector.trunk=own", *QUICK)
    birdnd("predict", "input=cards", "gate.rule=routed")
    lower = ("predict", "input=cards", "gate.rule=routed", "predict.threshold=0")
    assert "Scoring 3 recordings" in birdnd(*lower).out
    assert "up to date" in birdnd(*lower).out


def test_another_input_is_refused(predict, cards):
    before, _ = predict()
    shutil.copytree(cards, "other/cards")
    after, _ = predict("input=other/cards", status=2)
    assert "results=" in predict.said.err and after.equals(before)


def test_an_input_that_was_renamed_keeps_its_scores(predict, cards):
    predict()
    cards.rename("season")
    predict("input=season")
    assert "up to date" in predict.said.out


def test_ctrl_c_keeps_the_files_that_were_finished(predict, cards, monkeypatch, birdnd, model):
    put = ScoreStore.finish

    def put_then_stop(*arguments):
        put(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ScoreStore, "finish", put_then_stop)
        birdnd("predict", "input=cards", "results=found", f"model={model}", status=130)
    assert len(predict()[0]) == 4 and "Scoring 2 of 3" in predict.said.out


def test_two_processes_share_a_results_folder(predict, cards, spawn, model):
    other = spawn("predict", "input=cards", "results=shared", f"model={model}")
    assert (
        spawn("predict", "input=cards", "results=shared", f"model={model}").wait()
        == other.wait()
        == 0
    )
    assert read_csv("shared/detections.csv").equals(predict()[0])


def test_an_unexpected_error_ends_the_process(model):
    write_audio("cards/a.wav", noise(600))
    code = (
        "from birdnd.cli import main; from birdnd.inference.engine import Engine; "
        f"Engine.score = None; main(['predict', 'input=cards', {f'model={model}'!r}])"
    )
    assert (
        b"TypeError"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120).stderr
    )


def test_a_damaged_store_names_the_remedy(predict, cards):
    predict()
    content = (FOUND / "scores.sqlite").read_bytes()
    (FOUND / "scores.sqlite").write_bytes(content[:4096] + b"\xff" * (len(content) - 4096))
    predict(status=2)
    assert "found/scores.sqlite is damaged" in predict.said.err


def test_another_card_at_the_same_place_loses_nothing(predict):
    path = write_audio("cards/20240501_053000.WAV", songs("riser"))
    predict()
    before = path.stat()
    os.utime(write_audio(path, songs("hooter")), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list(predict()[0].species) == ["hooter"]
    assert list(read_csv(FOUND / "kept/1/detections.csv").species) == ["riser"]


def test_an_edited_table_is_kept_and_stale_ones_go(predict, cards):
    predict("predict.formats=raven,birdnet")
    (FOUND / "combined.selections.txt").write_text("my review")
    predict("predict.formats=raven")
    assert [path.read_text() for path in FOUND.glob("kept/*/*")] == ["my review"]
    assert not (FOUND / "birdnet.csv").exists()


def test_a_full_disk_leaves_earlier_results_intact(predict, cards, monkeypatch):
    before, _ = predict()

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(DetectionsWriter, "add", full)
    after, _ = predict("predict.merge=true", status=2)
    assert "No space left" in predict.said.err and after.equals(before)


def test_odd_file_names_stay_text(predict):
    sound = write_audio("cards/=1+1.wav", songs("riser"))
    for name in ('a,"b"\tc.wav', os.fsdecode(b"caf\xe9.wav"), "[red] é.wav", "z" * 248 + ".wav"):
        shutil.copy(sound, Path("cards", name))
    detections, _ = predict("predict.formats=raven,audacity,birdnet,parquet")
    assert list(detections.file)[:4] == [
        "'=1+1.wav",
        "[red] é.wav",
        'a,"b"\tc.wav',
        "caf\\udce9.wav",
    ]
    lines = (FOUND / "combined.selections.txt").read_text().splitlines()
    assert len({line.count("\t") for line in lines}) == 1


@given(st.text("'=+-@a\t", max_size=4))
def test_the_guard_against_formulas_is_reversible(text):
    assert unescape_formula(escape_formula(text)) == text and not escape_formula(text).startswith(
        tuple("=+-@\t")
    )


@given(st.sets(st.tuples(st.integers(0, 30), st.sampled_from("ab"))), st.integers(0, 12))
def test_events_cover_their_windows_and_stand_apart(windows, gap):
    detections = [Detection(3 * n, 3 * n + 5, name, n % 7, "", "") for n, name in sorted(windows)]
    events = merge_events(detections, gap)
    members = [
        [
            d
            for d in detections
            if d.species == e.species and e.start_ms <= d.start_ms < d.end_ms <= e.end_ms
        ]
        for e in events
    ]
    assert sum(map(len, members)) == len(detections)
    assert [event.score for event in events] == [max(d.score for d in own) for own in members]
    for name in "ab":
        own = [event for event in events if event.species == name]
        assert all(b.start_ms - a.end_ms > gap for a, b in pairwise(own))


MOTH = b"INFOICMT\0\0\0\0Recorded at 19:30:00 24/02/2019 (%b) by AudioMoth 0FE081F80FE081F0 "


@pytest.mark.parametrize(
    ("name", "chunk", "time", "site"),
    [
        ("a.wav", None, None, ""),
        ("POND-2_20190611_093000.wav", None, "2019-06-11T09:30:00", "POND-2"),
        ("Data/2019/FEN_20190611T093000+1000.wav", None, "2019-06-11T09:30:00+10:00", "FEN"),
        (
            "a.wav",
            (b"guan", b"Timestamp: 2020-01-02 03:04:05-4:00"),
            "2020-01-02T03:04:05-04:00",
            "",
        ),
        ("x/y/20191399_093000.wav", None, None, "x/y"),
        ("20000101_000000.wav", (b"LIST", MOTH % b"UTC"), "2019-02-24T19:30:00+00:00", ""),
        ("a.wav", (b"LIST", MOTH % b"UTC-3:30"), "2019-02-24T19:30:00-03:30", ""),
        (
            "a.wav",
            (b"guan", b"GUANO|Version: 1.0\nTimestamp: 2020-01-02T03:04:05"),
            "2020-01-02T03:04:05",
            "",
        ),
        (
            "x/a.wav",
            (b"guan", b"Timestamp: 2020-01-02 03:04:05+04:00\nNABat|Site Name: Fen\0"),
            "2020-01-02T03:04:05+04:00",
            "Fen",
        ),
    ],
)
def test_clock_time_and_site(name, chunk, time, site):
    path = write_audio(name, tone(0.1))
    if chunk:
        path.write_bytes(path.read_bytes() + chunk[0] + struct.pack("<I", len(chunk[1])) + chunk[1])
    start, found, _ = origins_of({name: path}, None, "header")[name]
    assert (start and datetime.isoformat(start), found) == (time, site)
