"""`model=birdnet`, through each command that takes it."""

import html
import json
import re
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import birdnd as api
from birdnd.decision.rule import probability
from birdnd.inference.ranges import week_of
from birdnd.results.sparse_logits import packed, unpacked
from tests import small_birdnet, tone_birdnet
from tests.support import noise, read_csv, songs, tone, write_audio
from tests.tone_birdnet import BIRDS, BLACKBIRD, ENGINE, RATE, ROBIN, TIT, VOICE, WARBLER, calls

NORTH_WEST = ("predict.latitude=52", "predict.longitude=-3")
JUNE, JANUARY, UNDATED = "20240601_053000.wav", "20240110_053000.wav", "undated.wav"
# The network's hash names the folder of the installed model.
IN_ANOTHER_PROCESS = """
import dataclasses, json, sys
from birdnd.cli import main
from birdnd.pretrained.catalogue import PUBLISHED
facts = {"network_sha256": sys.argv[1], "downloads": ()}
PUBLISHED["birdnet"] = dataclasses.replace(PUBLISHED["birdnet"], **facts)
main(sys.argv[2:])
print(json.dumps(list(sys.modules)))
"""


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    # So that no test can reach the makers' server.
    small_birdnet.publish(monkeypatch)
    tone_birdnet.install()


@pytest.fixture
def model():
    """For the fixture `predict`."""
    return "birdnet"


def record(name, *heard, **options):
    return write_audio(f"cards/{name}", calls(*heard, **options), options.get("rate", RATE))


def by_file(found):
    return found.groupby("file").species.agg(list).to_dict()


def cards_in(page):
    """The file, start, end, species and score of each clip."""
    pattern = r'data-file="(.*?)" data-start="(.*?)" data-end="(.*?)" data-species="(.*?)"'
    found = re.findall(pattern + r' data-score="(.*?)"', Path(page).read_text(encoding="utf-8"))
    return [tuple(map(html.unescape, each)) for each in found]


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_scores_are_those_of_the_makers_file_with_a_padded_last_window(engine, birdnd, monkeypatch):
    monkeypatch.setenv("BIRDND_HOME", "converted")
    birdnd("download", "birdnet", f"input={small_birdnet.write_birdnet(Path('files'))}")
    sound = np.concatenate([tone(3, RATE, 500), 0.01 * tone(1.5, RATE)]) + noise(4.5, RATE) + 0.1
    write_audio("cards/a.wav", sound, RATE, subtype="FLOAT")
    keys = ["model=birdnet", "predict.formats=parquet", f"predict.engine={engine}", "device=cpu"]
    birdnd("predict", "input=cards", "results=found", *keys)
    scores = pd.read_parquet("found/scores.parquet")
    windows = np.pad(sound, (0, 6 * RATE - len(sound))).reshape(2, -1)
    expected = probability(small_birdnet.acoustic().computed(windows)[-1])
    names = [each.common for each in small_birdnet.SPECIES]
    assert np.abs(scores[names].to_numpy() - expected).max() < 2e-4 < np.ptp(expected, 0).min()
    assert list(scores.end_s) == [3, 4.5]


def test_the_preview_predicts_at_its_own_rate_and_has_no_ranges(birdnd):
    birdnd("download", "birdnet3", f"input={small_birdnet.write_birdnet3(Path('files'))}")
    write_audio("cards/a.wav", songs("riser"))
    assert api.Model("birdnet3").scores("cards").shape == (2, len(small_birdnet.SPECIES))
    assert "32,000 Hz by BirdNET+ V3.0" in api.Experiment("model=birdnet3").info()
    said = birdnd("predict", "input=cards", "model=birdnet3", *NORTH_WEST, status=2)
    assert "only model=birdnet has" in said.err


@pytest.mark.parametrize("rate", [RATE, 22_050])
def test_detections_have_names_and_clock_times_in_every_format(rate, predict):
    record(f"fen/{JUNE}", None, TIT, ENGINE, WARBLER, rate=rate)
    found, files = predict("predict.formats=raven,audacity,birdnet", "predict.timezone=UTC+2")
    assert found[["species", "scientific_name", "time", "site"]].to_numpy().tolist() == [
        [TIT, "Parus major", "2024-06-01T05:30:03.000+02:00", "fen"],
        [WARBLER, "Curruca ruppeli", "2024-06-01T05:30:09.000+02:00", "fen"],
    ]
    raven = pd.read_csv("found/combined.selections.txt", sep="\t")
    assert list(raven.Annotation) == [TIT, WARBLER] and list(raven["End Time (s)"]) == [6, 12]
    labels = Path(f"found/audacity/fen/{JUNE}.labels.txt").read_text(encoding="utf-8")
    assert labels == f"3.000\t6.000\t{TIT}\n9.000\t12.000\t{WARBLER}\n"
    assert list(read_csv("found/birdnet.csv")["Scientific name"]) == list(found.scientific_name)
    assert list(files.detections) == ["2"] and "All 4 of BirdNET 2.4's birds" in predict.said.out
    assert "CC BY-NC-SA 4.0" in Path("found/report.html").read_text(encoding="utf-8")
    assert list(predict("predict.non_birds=true")[0].species) == [TIT, ENGINE, WARBLER]


def test_a_species_list_takes_any_of_their_names(predict):
    record("a.wav", *BIRDS, ENGINE)
    Path("list.txt").write_text("Parus major_Kohlmeise\nSylvia ruppeli\nengine\n")
    assert list(predict("predict.species=list.txt")[0].species) == [TIT, WARBLER, ENGINE]
    found, _ = predict("predict.species=turdus merula,Ruppell's Warbler")
    assert list(found.species) == [BLACKBIRD, WARBLER] and "only 2 of" in predict.said.out
    predict("predict.species=Robin", status=2)
    assert re.search(rf"predict.species=Robin .* Did you mean {ROBIN}\?", predict.said.err)


def test_each_recording_gets_the_birds_of_its_place_and_week(predict):
    for name in (JUNE, JANUARY, UNDATED):
        record(name, *BIRDS, ENGINE)
    found, _ = predict(*NORTH_WEST, "predict.removed=true", "predict.non_birds=true")
    summer = [TIT, WARBLER, ROBIN, ENGINE]
    assert by_file(found) == {JUNE: summer, JANUARY: [TIT, ROBIN, ENGINE], UNDATED: summer}
    removed = read_csv("found/removed.csv")
    assert by_file(removed) == {
        JUNE: [BLACKBIRD],
        JANUARY: [BLACKBIRD, WARBLER],
        UNDATED: [BLACKBIRD],
    }
    assert removed.reason[0] == "range: not expected here in week 2 of 48"
    for fact in ("3 birds", "52° N, 3° W", "whole year's birds: 1.", f"{BLACKBIRD} (3)"):
        assert fact in predict.said.out
    found, _ = predict("predict.latitude=-3", "predict.longitude=52", "predict.occurrence=0.2")
    assert by_file(found)[JUNE] == [BLACKBIRD, WARBLER] and "up to date" in predict.said.out


def test_a_results_folder_keeps_its_place_until_it_is_dropped(predict):
    record(JUNE, *BIRDS)
    assert list(predict(*NORTH_WEST)[0].species) == [TIT, WARBLER, ROBIN]
    assert list(predict("predict.occurrence=0.2")[0].species) == [TIT, WARBLER]
    assert list(predict()[0].species) == [TIT, WARBLER]
    assert "predict.occurrence=0.2" in predict.said.out
    assert list(predict("predict.latitude=null")[0].species) == list(BIRDS)
    assert list(predict(*NORTH_WEST)[0].species) == [TIT, WARBLER, ROBIN]


@given(st.dates(max_value=date(9000, 1, 1)))
def test_every_month_has_four_weeks_in_order(day):
    first = day.replace(day=1)
    month = [first + timedelta(each) for each in range(31)]
    weeks = [week_of(each) for each in month if each.month == day.month]
    assert weeks[:22] == [4 * day.month - 3 + each // 7 for each in range(22)]
    assert set(weeks[22:]) == {4 * day.month}


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from([*BIRDS, None]), min_size=1, max_size=4),
    st.sampled_from([-60, -1, 1, 60]),
    st.sampled_from([-170, -1, 1, 170]),
    st.none() | st.dates(),
)
def test_a_place_removes_just_the_birds_that_are_not_there(heard, latitude, longitude, day):
    there = {TIT: latitude > 0, BLACKBIRD: longitude > 0, ROBIN: True}
    there[WARBLER] = day is None or 5 <= day.month <= 8
    place = {"latitude": latitude, "longitude": longitude, "day": day}
    found = api.Model("birdnet").detections(calls(*heard), RATE, **place)
    expected = [(3 * window, name) for window, name in enumerate(heard) if there.get(name)]
    assert list(zip(found.start_s, found.species, strict=True)) == expected


def test_python_finds_what_the_command_does(predict):
    for name in (JUNE, JANUARY):
        record(name, *BIRDS, ENGINE)
    model, written = api.Model("birdnet"), predict(*NORTH_WEST)[0]
    found = model.detections("cards", latitude=52, longitude=-3)
    assert by_file(found) == by_file(written)
    assert np.allclose(found.score, written.score.astype(float), atol=1e-4)
    chosen = model.detections(f"cards/{JUNE}", species=["Parus major", ROBIN], threshold={ROBIN: 1})
    assert list(chosen.species) == [TIT]
    assert ENGINE in set(model.detections("cards", non_birds=True).species)
    assert list(model.scores(f"cards/{JUNE}").idxmax(axis=1)) == [*BIRDS, ENGINE]
    assert np.allclose(model.thresholds, 0.25) and len(model.embeddings("cards")) == 10
    for mistake in ({"latitude": 5}, {"day": date(2024, 6, 1)}, {"occurrence": 0.1}):
        with pytest.raises(api.InputError, match="longitude"):
            model.detections("cards", **mistake)


def test_only_what_is_lacking_is_scored_again(predict):
    record("a.wav", TIT, None)
    predict()
    record("b.wav", ROBIN)
    assert by_file(predict()[0]) == {"a.wav": [TIT], "b.wav": [ROBIN]}
    assert "Scoring 1 of 2" in predict.said.out
    assert len(predict("predict.threshold=0.001")[0]) == 2 and "up to date" in predict.said.out
    # The scores that noise gets were not stored.
    assert len(predict("predict.threshold=0.0001")[0]) == 3 * len(BIRDS)
    assert "Scoring 2 recordings" in predict.said.out
    assert len(predict()[0]) == 2 and "up to date" in predict.said.out


@given(
    arrays("f4", st.tuples(st.integers(0, 5), st.integers(1, 9)), elements=st.integers(-120, 50)),
    st.floats(0.001, 1),
)
def test_sparse_logits_keep_all_that_a_threshold_can_find(tenths, threshold):
    logits = tenths / 10
    restored = unpacked(packed(logits), *logits.shape)
    found = probability(logits) > threshold
    assert (found == (probability(restored) > threshold)).all()
    assert (restored[found] == logits[found]).all()
    assert len(packed(logits)) == 8 * (tenths >= -69).sum(axis=1).clip(min=1).sum()


def test_clips_beside_a_voice_are_counted_and_not_played(predict):
    record("a.wav", TIT, VOICE, ROBIN, None, BLACKBIRD)
    assert list(predict()[0].species) == [TIT, ROBIN, BLACKBIRD]
    assert [each[3] for each in cards_in("found/report.html")] == [BLACKBIRD]
    predict("report.voices=true")
    assert len(cards_in("found/report.html")) == 3


def test_verdicts_from_the_report_give_thresholds_that_predict_takes(predict, birdnd):
    # A call that fills less of its window scores lower.
    faint = np.concatenate([calls(TIT, seconds=2.2), calls(None, seconds=0.8)])
    sound = np.concatenate([*[calls(TIT), faint] * 6, calls(WARBLER)])
    # Without noise of their own, the repeats would count as one sound.
    write_audio("cards/a.wav", sound + noise(39, RATE, seed=1) / 4, RATE)
    assert len(predict()[0]) == 13
    page = Path("found/report.html").read_text(encoding="utf-8")
    marks = pd.DataFrame(
        cards_in("found/report.html"), columns=["file", "start_s", "end_s", "species", "score"]
    )
    about = dict(re.findall(r'data-(input|model|model_file|gate)="(.*?)"', page))
    verdicts = np.where(marks.start_s.astype(float) % 6, "wrong", "right")
    marks.assign(verdict=verdicts, **about).to_csv("verdicts.csv")
    for keys in (["labels=verdicts.csv"], []):
        said = birdnd("review", *keys).out
        assert f"confirmed: {TIT}, {WARBLER}." in said
        [advised] = re.findall(r"birdnd (predict .*)", said)
        birdnd(*advised.split(), "results=found")
        assert list(read_csv("found/detections.csv").species) == [*[TIT] * 6, WARBLER]


def test_annotations_are_judged_by_any_name_and_within_the_range(birdnd):
    record(JUNE, TIT, BLACKBIRD, ROBIN, ENGINE, None)
    marks = ["gretit1", "Turdus merula", "nocall", "Engine", "european robin"]
    lines = (f"{3 * at}\t{3 * at + 3}\t{label}\n" for at, label in enumerate(marks))
    Path("cards", JUNE).with_suffix(".txt").write_text("".join(lines))
    Path("cards/species.csv").write_text("primary_label,scientific_name\ngretit1,Parus major\n")
    evaluate = api.Experiment("model=birdnet", "input=cards", "data.complete=true").evaluate
    assert [evaluate()[name] for name in ("rows", "recall", "precision")] == [5, 2 / 3, 2 / 3]
    species = read_csv("outputs/default/results/cards/metrics_by_species.csv").species
    assert set(species) == {TIT, BLACKBIRD, ROBIN}
    assert [evaluate(*NORTH_WEST)[name] for name in ("recall", "precision")] == [1 / 3, 1 / 2]


@pytest.fixture
def competition():
    """The Blackbird sings too, and is not asked for."""
    sound = calls(TIT, BLACKBIRD, WARBLER, None, seconds=5)
    write_audio("data/test_audio/a.wav", sound, RATE)
    Path("data/species.csv").write_text(
        "primary_label,scientific_name,common_name\n"
        "tit,Parus major,\nwarbler,Sylvia ruppeli,\ndodo,Raphus cucullatus,Dodo\n"
    )
    rows = pd.DataFrame({"seconds": [5, 10, 15, 20], "site": "site_1", "audio_id": "a"})
    rows["row_id"] = "site_1_a_" + rows.seconds.astype(str)
    rows.to_csv("data/test.csv", index=False)
    answers = rows[["row_id"]].assign(birds=["tit", "nocall", "warbler", "dodo"])
    answers.to_csv("data/solution.csv", index=False)


def test_a_submission_has_the_competitions_species_under_their_codes(birdnd, competition):
    said = birdnd("predict", "--submission", "model=birdnet")
    birds = read_csv("outputs/default/submission.csv").birds
    assert list(birds) == ["tit", "nocall", "warbler", "nocall"]
    assert "knows 2 of the 3 species" in said.out and "never calls dodo" in said.err
    assert "Sylvia ruppeli as Curruca ruppeli" in said.out
    evaluate = api.Experiment("model=birdnet").evaluate
    assert evaluate()["row_f1"] == 3 / 4
    assert evaluate("predict.latitude=-40", "predict.longitude=0")["row_f1"] == 2 / 4
    Path("data/species.csv").unlink()
    said = birdnd("predict", "--submission", "model=birdnet", status=2)
    assert "List them there in species.csv" in said.err


def test_a_submission_of_scores_has_the_samples_columns(birdnd, competition):
    Path("data/test.csv").unlink()
    Path("data/sample_submission.csv").write_text("row_id,warbler,dodo,tit\na_5,0,0,0\n")
    birdnd("predict", "--submission", "model=birdnet")
    scores = pd.read_csv("outputs/default/submission.csv", index_col="row_id")
    assert scores.round().to_dict("list") == {
        "warbler": [0, 0, 1, 0],
        "dodo": [0, 0, 0, 0],
        "tit": [1, 0, 0, 0],
    }


def test_a_short_last_row_is_answered(birdnd, competition):
    write_audio("data/test_audio/a.wav", calls(None, TIT, seconds=15)[: round(16.5 * RATE)], RATE)
    birdnd("predict", "--submission", "model=birdnet", "predict.threshold=0.01")
    assert list(read_csv("outputs/default/submission.csv").birds) == ["nocall"] * 3 + ["tit"]


def test_info_gives_the_licence_and_the_birds_of_a_place(birdnd):
    assert "CC BY-NC-SA 4.0" in birdnd("info", "model=birdnet").out
    said = birdnd("info", "model=birdnet", *NORTH_WEST, "predict.threshold=0.4").out
    assert [name in said for name in (*BIRDS, ENGINE)] == [True, False, True, True, False]
    assert "at least 0.03 at 52° N, 3° W" in said and "a score above 0.4." in said


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("predict input=cards", "model=birdnet predicts without training"),
        ("predict input=cards model=./birdnet", "no model file"),
        ("predict input=cards model=birdnet predict.latitude=5", "Give both"),
        ("predict input=cards model=birdnet predict.occurrence=0.1", "needs a latitude"),
        ("predict input=cards model=birdnet gate.rule=all", "drop gate.rule"),
        ("export model=birdnet", "backbone=birdnet"),
        ("run model=birdnet", "backbone=birdnet"),
    ],
)
def test_mistakes_get_a_remedy(line, remedy, birdnd):
    record("a.wav", TIT)
    assert remedy in birdnd(*line.split(), status=2).err
    assert not list(Path().rglob("detections.csv"))


def test_a_place_needs_the_range_model_to_be_installed(birdnd, monkeypatch):
    monkeypatch.setenv("BIRDND_HOME", "bare")
    tone_birdnet.install(with_ranges=False)
    assert "birdnd download birdnet" in birdnd("info", "model=birdnet", *NORTH_WEST, status=2).err


def test_prediction_on_a_cpu_loads_neither_torch_nor_pandas():
    record(JUNE, TIT, BLACKBIRD)
    words = ["predict", "model=birdnet", "input=cards", "results=found", "device=cpu", *NORTH_WEST]
    sha256 = small_birdnet.PUBLISHED["birdnet"].network_sha256
    said = subprocess.check_output([sys.executable, "-c", IN_ANOTHER_PROCESS, sha256, *words])
    assert not {"torch", "pandas", "onnx", "requests"} & set(json.loads(said.splitlines()[-1]))
    assert list(read_csv("found/detections.csv").species) == [TIT]
