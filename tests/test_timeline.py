import io
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from birdnd.audio.decode import AudioStream
from birdnd.audio.excerpts import read_excerpt
from birdnd.corpus.annotated import read_annotations
from birdnd.corpus.label_files import annotation_files
from birdnd.formats.annotations import label_windows
from birdnd.formats.detections import Detection, Recording
from birdnd.formats.raven import RavenWriter
from tests.recorders import guano, hiss, marker, moth, wamd, wav
from tests.support import decode, settings_of, songs

TRIGGERED = "20240501_050000T.WAV"


def triggered(pieces):
    """The stored and the true samples, from pairs of samples of sound and blocks of quiet."""
    stored, true = [], []
    for seed, (loud, quiet) in enumerate(pieces):
        stored += [hiss(loud, seed), marker(quiet)]
        true += [hiss(loud, seed), np.zeros(256 * quiet)]
    return np.concatenate(stored), np.concatenate(true) / 2**15


@given(
    st.lists(
        st.tuples(st.sampled_from([0, 12, 16_140, 262_100, 524_200]), st.integers(1, 3000)),
        min_size=1,
        max_size=3,
    ),
    st.floats(0, 0.999),
)
def test_a_triggered_recording_has_true_times_wherever_its_markers_lie(pieces, share):
    stored, true = triggered(pieces)
    path = wav(TRIGGERED, stored, before=moth())
    found, stream = decode(path)
    assert np.array_equal(found, true) and not stream.damage
    first = int(share * len(true))
    excerpt = read_excerpt(path, first / 8000, first / 8000 + 5, None).samples[:, 0]
    assert np.array_equal(excerpt, true[first:][:40_000])


@pytest.mark.parametrize(
    ("name", "header", "loud"),
    [
        (TRIGGERED, b"", 7744),
        ("renamed.wav", moth(more=" Amplitude threshold was 512.", size=256), 7744),
        ("renamed.wav", moth(), 5000),
    ],
)
def test_a_triggered_recording_is_known_by_name_or_header(name, header, loud):
    stored, true = triggered([(loud, 640)])
    assert np.array_equal(decode(wav(name, stored, before=header))[0], true)


def test_a_triggered_recording_may_have_been_converted_to_flac():
    stored, true = triggered([(5000, 640), (5000, 64)])
    soundfile.write("20240501_050000T.flac", stored, 8000)
    assert np.array_equal(decode(Path("20240501_050000T.flac"))[0], true)


def test_hours_of_quiet_take_no_memory():
    stream = AudioStream(wav(TRIGGERED, np.concatenate([marker(450_000), hiss(8000)])))
    tracemalloc.start()
    sum(1 for _ in stream.blocks())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert stream.length == 8000 * (4 * 3600 + 1) and peak < 10e6


@pytest.mark.parametrize(
    ("stored_rate", "header", "true_rate"),
    [
        (3200, guano("TE: 10", "Samplerate: 32000"), 32_000),
        (800, guano("TE: 10.0"), 8000),
        (3200, wamd(15, b"\x08\0"), 25_600),
        (3200, guano("TE: 10", "Samplerate: 3200", "Length: 0.5"), 32_000),
        (32_000, guano("TE: 10", "Samplerate: 32000"), 32_000),
        (8000, guano("TE: nan", "Samplerate: 32000"), 8000),
    ],
)
def test_a_slowed_recording_has_its_true_rate(stored_rate, header, true_rate):
    _, stream = decode(wav("a.wav", hiss(16_000), stored_rate, after=header))
    assert (stream.sample_rate, stream.length, stream.damage) == (true_rate, 16_000, "")


def test_birds_in_triggered_and_slowed_recordings_are_found_at_their_true_times(predict):
    song = (songs("riser") * 2**15).astype("<i2")
    wav(f"cards/{TRIGGERED}", np.concatenate([marker(7500), song]), 32_000, moth())
    wav("cards/slowed.wav", song, 3200, guano("TE: 10"))
    detections, files = predict()
    assert list(zip(detections.start_s, detections.species, strict=True)) == [
        ("60.000", "riser"),
        ("0.000", "riser"),
    ]
    assert list(files.duration_s) == ["65.000", "5.000"]


def test_the_timeline_maps_both_ways():
    from birdnd.audio.timeline import read_timeline

    timeline = read_timeline(wav(TRIGGERED, triggered([(8000, 1000), (8000, 1)])[0]))
    for stored_s, true_s in [(0.5, 0.5), (1.032, 33), (1.532, 33.5)]:
        assert timeline.true_s(stored_s) == pytest.approx(true_s)
        assert timeline.stored_s(true_s) == pytest.approx(stored_s)
    assert timeline and not read_timeline(wav("a.wav", before=moth()))
    assert not read_timeline(Path("gone.wav"))


def test_raven_tables_follow_the_file_as_it_is_stored():
    paths = [
        wav(TRIGGERED, np.concatenate([marker(1000), hiss(40_000)])),
        wav("slowed.wav", hiss(80_000), 800, guano("TE: 10")),
        wav("plain.wav", hiss(40_000)),
    ]
    text = io.StringIO()
    writer = RavenWriter(text, settings_of().mel.range_hz, None)
    for path, seconds in zip(paths, (37, 10, 5), strict=True):
        recording = Recording(path, "", "ok", "", 8000, 8000 * seconds, 1000 * seconds, None, "")
        writer.add(recording, [Detection(1000 * seconds - 5000, 1000 * seconds, "wren", 1, "", "")])
    table = pd.read_csv(io.StringIO(text.getvalue()), sep="\t")
    assert list(table["File Offset (s)"]) == [0.032, 50, 0]
    assert list(table["End Time (s)"]) == [5.032, 105.032, 110.032]
    assert list(table["High Freq (Hz)"]) == [4000, 400, 4000]


def labelled_windows(table, text, recording):
    """The starts of the windows that hold a species, and of those left out of a complete table."""
    Path(table).write_text(text)
    found = read_annotations(annotation_files(Path(table), True), [recording], None)
    starts = np.arange(0.0, 700, 5)
    windows = label_windows(found.selections[recording], starts, starts + 5, True)
    return list(starts[list(map(bool, windows.species))]), list(starts[~windows.usable])


@pytest.mark.parametrize(("end", "expected"), [(5.1, ([0], [605])), (7, ([0, 605], []))])
def test_a_selection_across_a_trigger_labels_only_its_sound(end, expected):
    path = wav(TRIGGERED, triggered([(40_000, 18_750), (40_000, 1)])[0])
    assert labelled_windows(f"{path.stem}.txt", f"3\t{end}\twren", path) == expected


@given(st.integers(1, 40_000), st.integers(400, 18_000))
def test_birdnds_own_raven_table_of_a_triggered_recording_reads_back(loud, quiet):
    stored, true = triggered([(loud, quiet), (40_000, 1000)])
    path = wav(TRIGGERED, stored)
    first = 5 * ((loud + 256 * quiet + 80) // 40_000)
    recording = Recording(path, "", "ok", "", 8000, len(true), len(true) // 8, None, "")
    text = io.StringIO()
    detection = Detection(1000 * first, 1000 * first + 5000, "wren", 1, "", "")
    RavenWriter(text, settings_of().mel.range_hz, None).add(recording, [detection])
    assert labelled_windows("all.txt", text.getvalue(), path)[0] == [first]


@pytest.mark.parametrize(
    ("columns", "start"),
    [
        ("file,start,end,species", 60),
        ("filename,start,end,species", 60),
        ("filename,start,end,primary_label", 60),
        ("sound.files,start,end,species", 5),
        ("Begin File,Begin Time (s),End Time (s),Species", 5),
    ],
)
def test_only_the_tables_of_editors_are_in_stored_time(columns, start):
    path = wav("slowed.wav", hiss(80_000), 800, guano("TE: 10"))
    assert labelled_windows("x.csv", f"{columns}\nslowed.wav,60,64,wren", path)[0] == [start]
