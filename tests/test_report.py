import base64
import io
import json
import re
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import sync_playwright

from birdnd.audio.decode import ArrayStream
from birdnd.audio.excerpts import Place, as_mp3, read_excerpt
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.evaluation.comparison import Comparison
from birdnd.figures import figure
from birdnd.formats.detections import Detection, Recording
from birdnd.inference.window_calls import Called
from birdnd.report import field_page as field
from birdnd.report.clocks import clock_hours
from birdnd.report.media import media_of
from tests.support import (
    QUICK,
    decode,
    encode,
    read_csv,
    runs_in,
    settings_of,
    songs,
    tone,
    write_audio,
)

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


def test_from_marking_detections_to_review_and_training(birdnd, predict, cards, data, visit):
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

    said = birdnd("review", "labels=verdicts.csv").out
    assert "review at least" in said and " model=" in said
    folder = Path("outputs/default/review")
    after, _ = predict(
        "predict.species=riser,warbler", f"predict.thresholds={folder / 'thresholds.csv'}", status=3
    )
    assert after.equals(before), "three verdicts each must not move a threshold"

    birdnd("train", "classifier", *QUICK, f"data.reviewed={folder}")
    split = read_csv("outputs/default/split.csv")
    added = split[split.file.str.startswith("data.reviewed")]
    assert sorted(added.birds) == ["", "", "nocall", "nocall", "riser", "riser"]
    assert added.fold.nunique() == 1 and runs_in(Path("outputs/default"))


def marks(page):
    """A letter for each card."""
    letter = "card => card.querySelector('[aria-pressed=true]')?.value[0] ?? '-'"
    return "".join(page.locator(".card").evaluate_all(f"cards => cards.map({letter})"))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def click(page, card, verdict):
    page.locator(".card").nth(card).locator(f"[value={verdict}]").click()


def saved(page):
    with page.expect_download() as download:
        page.click("#save")
    return read_csv(download.value.path())


@pytest.fixture
def report(predict, cards):
    """Write a report of six detections, and return its path."""

    def write(*keys):
        predict("predict.species=riser,warbler", *keys, status=3)
        return "found/report.html"

    return write


def test_two_tabs_keep_each_others_verdicts(report, visit):
    path = report()
    older, newer = visit(path), visit(path)
    press(newer, *"jrwn")
    older.wait_for_function("() => progress.textContent.startsWith('3')")
    click(older, 4, "wrong")
    click(older, 0, "right")
    newer.wait_for_function(
        "() => !document.querySelector('.card:first-child [aria-pressed=true]')"
    )
    assert marks(older) == marks(newer) == marks(visit(path)) == "-wn-w-"
    assert list(saved(older).verdict) == ["wrong", "nocall", "wrong"]


def test_the_saved_table_has_the_verdicts_on_cards_of_earlier_reports(report, visit):
    first = visit(report())
    press(first, *"jrwnrwn")
    everything = saved(first).sort_values("start_s", ignore_index=True)
    later = visit(report("report.clips=1"))
    assert marks(later) == "rr" and "4 in other reports" in later.inner_text(".toolbar")
    assert saved(later).sort_values("start_s", ignore_index=True).equals(everything)


def test_verdicts_that_a_page_of_format_1_stored_are_shown_and_saved(report, visit):
    page = visit(report())
    stored = {}
    for card in page.locator(".card").all():
        facts = [card.get_attribute(f"data-{name}") for name in ("file", "start", "end", "species")]
        stored[json.dumps([*facts, card.get_attribute("data-score")])] = "wrong"
    key = f"birdnd verdicts {Path('cards').absolute()}"
    page.evaluate("entry => localStorage.setItem(...entry)", [key, json.dumps(stored)])
    page.reload()
    assert marks(page) == "wwwwww"
    click(page, 1, "right")
    click(page, 2, "wrong")
    later = visit(report("report.clips=1"))
    assert marks(later) == "ww"
    assert sorted(saved(later).verdict) == ["right", *["wrong"] * 4]


def test_a_verdict_is_not_shown_on_another_recording_of_the_same_name(report, visit):
    press(visit(report()), *"jrrrrrr")
    write_audio(f"cards/{AWKWARD}", songs("riser", None, "riser", seed=1))
    page = visit(report())
    assert marks(page) == "--" and len(saved(page)) == 6


def test_u_undoes_the_last_marks_and_no_other(report, visit):
    page = visit(report())
    press(page, *"jrrrkkkw")
    assert marks(page) == "wrr---"
    press(page, "u")
    assert marks(page) == "rrr---"
    press(page, "u", "n")
    assert marks(page) == "rrn---"
    page.reload()
    press(page, "j", "u")
    assert marks(page) == "rrn---"
    press(page, "Delete")
    assert marks(page) == "-rn---"


def test_keys_mark_only_a_card_in_view(report, visit):
    page = visit(report())
    page.set_viewport_size({"width": 360, "height": 500})
    press(page, "j")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    press(page, "w")
    assert marks(page) == "------"
    press(page, "w")
    assert marks(page) in ("----w-", "-----w")


def test_verdicts_can_be_saved_where_the_browser_stores_nothing(report, visit):
    page = visit(report())
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error(); }; }")
    press(page, *"jrw")
    assert list(saved(page).verdict) == ["right", "wrong"]


def test_the_report_says_when_clocks_differ_or_are_missing(predict):
    for name in ("20240501_120000Z", "20240501_050000-0700", "20240501_050000", "undated"):
        write_audio(f"cards/{name}.wav", songs("riser"))
    predict("report.clips=0")
    page = Path("found/report.html").read_text()
    wanted = ["1 in UTC-07:00", "1 in no stated zone", "predict.timezone", "hour: 1 of 4"]
    assert [text for text in wanted if text not in page] == []


def test_one_zone_is_one_clock_in_summer_and_winter():
    report = field.FieldReport(["a"], settings_of().mel)
    for month in (1, 7):
        began = datetime(2024, month, 1, tzinfo=ZoneInfo("Europe/Paris"))
        report.add(Recording(Path("a"), "a", "ok", "", 1, 1, 1000, began, ""))
    report.add(Recording(Path("b"), "b", "failed", "empty", 0, 0, 0, None, ""))
    assert report.clock_notes() == []


@pytest.mark.parametrize(
    ("zone", "day"),
    [("Europe/Paris", (3, 30)), ("Europe/Paris", (10, 26)), ("Australia/Lord_Howe", (10, 5))],
)
@given(st.integers(0, 36 * 3_600_000))
def test_windows_fall_in_the_hour_of_the_local_clock_as_summer_time_changes(zone, day, start_ms):
    began = datetime(2024, *day, tzinfo=UTC) + timedelta(milliseconds=start_ms)
    offsets_ms, local = 437_000 * np.arange(200), began.astimezone(ZoneInfo(zone))
    times = [
        (began + timedelta(0, 0, 0, ms)).astimezone(local.tzinfo) for ms in offsets_ms.tolist()
    ]
    expected = [24 * (each.date() - local.date()).days + each.hour for each in times]
    recording = Recording(Path("a"), "a", "ok", "", 1, 1, 1, local, "")
    assert clock_hours(recording, offsets_ms).tolist() == expected


@given(st.floats(0, 16))
def test_a_score_under_1_never_reads_as_1(nines):
    assert float(figure(1 - 10**-nines)) < 1 and float(figure(1 - 10**-nines, ".2f")) < 1


def test_a_score_gets_only_the_decimals_that_it_needs():
    scores = (0.999886, 0.9994, 0.5, 1)
    assert [figure(each) for each in scores] == ["0.999886", "0.999", "0.500", "1.000"]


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
        parts = "[document.documentElement, ...document.querySelectorAll('.scrolls')]"
        assert page.evaluate(f"{parts}.every((each) => each.scrollWidth <= each.clientWidth)")
        assert page.locator("i").count() == 0


def test_a_report_can_do_without_clips(predict, cards):
    predict("report.clips=0", status=3)
    page = Path("found/report.html").read_text()
    assert (
        "data:audio" not in page and str(Path.cwd()) not in page and "Before you share" not in page
    )
    assert "Best detections" in page and "2024-05-01 06:30:" in page


def test_the_report_counts_as_the_table_does_by_site_and_hour(predict, visit):
    write_audio("cards/fen/20240501_055950.wav", songs("riser", "riser", None, "riser", None, None))
    write_audio("cards/wood/20240501_070000.wav", songs(None, None))
    assert len(predict("predict.merge=true", "predict.species=riser")[0]) == 2
    page = visit("found/report.html")
    assert "from 2 sites, the model detected 1 species" in page.inner_text(".answer")
    assert re.search(
        r"fen\t30 seconds\t.* \(2\)\s+wood\t10 seconds\tnone", page.inner_text(".wraps")
    )
    # Two in the day's 40 seconds, and one in the ten seconds before six.
    assert page.locator(".peak").all_inner_texts()[2:] == ["180 an hour", "360 an hour"]
    assert "Before you share" in page.inner_text("footer")


def test_a_tone_lies_at_its_frequency_on_the_axis():
    place = Place(write_audio("a.wav", tone(1, hertz=4000) * np.hanning(32_000) ** 40), "", 0, 1)
    for encoder in settings_of().mel, WaveformEncoder.hearing(16_000, 3):
        media = media_of([place], encoder, None)[place]
        picture = Image.open(io.BytesIO(base64.b64decode(media.picture.partition(",")[2])))
        brightness = np.asarray(picture.convert("L"), float).sum(axis=1)[::-1]
        assert brightness.argmax() / len(brightness) == pytest.approx(
            dict(media.ticks)[4], abs=0.02
        )


def test_an_evaluation_says_what_it_found_and_how_the_gate_compares(birdnd, experiment, visit):
    def row_f1(*keys):
        birdnd("evaluate", "report.clips=0", "tune.objective=fixed", *keys)
        return f"{json.loads((experiment / 'metrics.json').read_text())['row_f1']:.3f}"

    without = row_f1("gate.rule=none")
    for rule in ("soft", "any"):
        gated = row_f1(f"gate.rule={rule}")
        page = visit(experiment / "report.html")
        assert f"{gated} with it and {without} without" in page.inner_text("body")
    assert "did harm" in page.inner_text("body") and "of the birds" in page.inner_text(".answer")
    assert re.search(r"Removed wrongly 4 of \d+", page.inner_text("body"))
    for is_descending in (False, True):
        page.click(".sorts th >> text=Rows")
        rows = list(map(int, page.locator(".sorts td:nth-child(2)").all_inner_texts()))
        assert rows == sorted(rows, reverse=is_descending) and len(set(rows)) > 1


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


@pytest.mark.parametrize("rate", [32_000, 48_000, 96_000])
def test_a_clip_keeps_the_highest_pitch_that_the_cnn_hears(rate):
    clip = as_mp3(ArrayStream(tone(1, rate, 14_500).astype(np.float32), rate))
    sound, own_rate = soundfile.read(io.BytesIO(clip))
    assert np.abs(np.fft.rfft(sound, own_rate)).argmax() == 14_500 and sound.std() > 0.3


def test_a_large_run_keeps_a_fair_sample_and_the_best_of_each_species(monkeypatch):
    monkeypatch.setattr(field, "COMPACT_AT", 3000)
    report, rng = field.FieldReport(["a", "b"], settings_of().mel), np.random.default_rng(0)
    starts, scores = 5000 * np.arange(1440), np.sort(rng.random(20 * 1440))
    for day, own in enumerate(scores.reshape(20, -1), 1):
        began = datetime(2024, 5, day, 23)
        recording = Recording(Path("gone"), "gone", "ok", "", 1, 1, 7_200_000, began, "")
        report.add(recording, [Detection(each, each, "b", 1, "", "") for each in starts])
        for piece in np.split(np.arange(1440), [1, 500]):
            spans = starts[piece], starts[piece] + 5000
            called = Called(np.arange(len(piece)), np.ones(len(piece), int), own[piece])
            report.add_windows(recording, spans, called)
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
    return Comparison(calls, calls, 1.0 * calls, 1.0 * calls, None, places, truth, ["a", "b"])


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
