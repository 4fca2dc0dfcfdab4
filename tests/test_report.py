import re
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from birdnd.audio.excerpts import read_excerpt
from birdnd.formats.detections import Recording
from birdnd.report import field
from birdnd.report.comparison import Comparison
from birdnd.report.media import Place
from tests.support import QUICK, decode, encode, read_csv, runs_in, settings_of, songs, write_audio

CHROMIUM = shutil.which("chromium")
AWKWARD = '=site <b>é, "x"/20240501_063000.wav'


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Open a page without a network. It must raise no error and ask for no other file."""
    context, faults = browser.new_context(offline=True), []

    def open_page(path):
        page, address = context.new_page(), Path(path).absolute().as_uri()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request",
            lambda sent: (
                sent.url.startswith((address, "data:", "blob:")) or faults.append(sent.url)
            ),
        )
        page.goto(address)
        return page

    yield open_page
    context.close()
    assert faults == []


@pytest.fixture
def cards():
    write_audio(
        f"cards/{AWKWARD}", songs("riser", None, "riser", "riser", "warbler", "warbler", "warbler")
    )
    Path("cards/<i>junk.wav").write_bytes(b"junk")


def test_from_marking_detections_to_new_thresholds_and_training(
    birdnd, predict, cards, data, visit
):
    before, _ = predict("predict.species=riser,warbler", status=3)
    page = visit("found/report.html")
    assert page.locator(".card").count() == len(before) == 6
    page.keyboard.press("r")
    assert page.inner_text("#progress") == "0 of 6 marked"
    page.wait_for_function("() => player.currentTime > 0.1 && player.duration > 4.9")
    for key in "rwkrwwnn":
        page.keyboard.press(key)
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as("verdicts.csv")
    page.reload()
    assert page.inner_text("#progress") == "6 of 6 marked"

    birdnd("review", "labels=verdicts.csv")
    folder = Path("outputs/default/review")
    after, _ = predict(
        "predict.species=riser,warbler", f"predict.thresholds={folder / 'thresholds.csv'}", status=3
    )
    best = before[before.species == "riser"].sort_values("score").tail(2)
    assert sorted(after.start_s) == sorted(best.start_s) and set(after.species) == {"riser"}

    birdnd("train", "classifier", *QUICK, f"data.reviewed={folder}")
    split = read_csv("outputs/default/split.csv")
    added = split[split.file.str.startswith("data.reviewed")]
    assert sorted(added.birds) == ["", "", "nocall", "nocall", "riser", "riser"]
    assert added.fold.nunique() == 1 and runs_in(Path("outputs/default"))


def test_names_stay_text_and_the_pages_fit_a_phone(birdnd, predict, cards, experiment, visit):
    predict(status=3)
    birdnd("evaluate", "gate.rule=any")
    for path, wanted in [
        ("found/report.html", [AWKWARD, "<i>junk.wav", "2024-05-01"]),
        (
            experiment / "report.html",
            ["Row F1", "Confusions", "The any gate removed", "Group C", "300 steps"],
        ),
    ]:
        page = visit(path)
        page.set_viewport_size({"width": 360, "height": 700})
        assert [text for text in wanted if text not in page.inner_text("body")] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("i").count() == 0


def test_a_report_can_do_without_clips(predict, cards):
    predict("report.clips=0", status=3)
    assert "data:audio" not in Path("found/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wav", None), ("a.flac", None), ("a.ogg", None), ("a.mp3", "mp3"), ("a.m4a", "aac")],
)
@pytest.mark.parametrize("start_s", [0, 0.1, 12.5, 18])
def test_an_excerpt_is_that_stretch_of_the_whole(name, codec, start_s):
    sound = songs("riser", "hooter", "piper", "riser")
    path = encode(Path(name), sound, codec) if codec else write_audio(name, sound)
    expected = decode(path)[0][round(32_000 * start_s) :][:160_000]
    found = read_excerpt(path, start_s, start_s + 5, None).samples[:, 0]
    assert len(found) == len(expected) and np.corrcoef(found, expected)[0, 1] > 0.95


def test_a_large_run_keeps_a_fair_sample_and_the_best_of_each_species(monkeypatch):
    monkeypatch.setattr(field, "COMPACT_AT", 3000)
    report, rng = field.FieldReport(["a", "b"], settings_of().mel), np.random.default_rng(0)
    starts, scores = 5000 * np.arange(1440), np.sort(rng.random(20 * 1440))
    for day, own in enumerate(scores.reshape(20, -1), 1):
        began = datetime(2024, 5, day, 23)
        recording = Recording(Path("gone"), "gone", "ok", "", 1, 1, 7_200_000, began, "")
        report.add(recording)
        for piece in np.split(np.arange(1440), [1, 500]):
            spans = starts[piece], starts[piece] + 5000
            report.add_windows(
                recording, spans, np.tile([False, True], (len(piece), 1)), own[piece]
            )
    assert (report.files, report.hours) == (20, 40)
    (sample,) = report._samples().values()
    assert len(sample) <= field.KEPT + 1 and sample["score"][0] == scores[-1]
    assert np.median(sample["score"]) == pytest.approx(0.5, abs=0.08)
    assert np.flatnonzero(report._by_hour[:, 1]).tolist() == [0, 23]
    report.write(
        Path("r.html"),
        {"a": "a", "b": "b"},
        None,
        None,
        thresholds={"b": 0},
        title="",
        base="",
        model="",
        gate="",
    )
    assert re.search("28,800.*2024-05-21", Path("r.html").read_text(), re.DOTALL)


def comparison_of(truth, calls):
    places = [Place(Path(), f"{row // 2:04}", 0, 5) for row in range(len(truth))]
    return Comparison(truth, calls, calls, 1.0 * calls, None, places, ["a", "b"], 0)


def test_confusions_pair_what_was_missed_with_what_was_called():
    truth = np.array([[1, 0], [1, 0], [0, 0], [1, 0]], bool)
    calls = np.array([[0, 1], [0, 1], [1, 0], [1, 1]], bool)
    assert comparison_of(truth, calls).confusions(9) == [("a", "b", 2), ("nocall", "a", 1)]


def test_the_margins_cover_the_true_figure_19_times_in_20():
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        truth = np.tile([True, False], (80, 1))
        found = comparison_of(truth, truth & (rng.random((40, 1)) < 0.7).repeat(2, axis=0))
        covered.append(abs(found.summary()["row_f1"] - 0.7) < found.margins()["row_f1"])
    assert 0.88 <= np.mean(covered) < 1
