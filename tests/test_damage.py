import struct
import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birdnd.audio.damage import UnreadableAudio
from birdnd.audio.excerpts import read_excerpt
from tests.recorders import chunk, guano, hiss, wav
from tests.support import decode, encode, noise, tone, write_audio

RATE = 48_000
ID3 = b"ID3\3\0\0\0\0\1\0" + bytes(128)
VBR = {"bitrate_mode": "VARIABLE", "compression_level": 0.3}
WRITERS = {
    "cbr.mp3": lambda path, sound: encode(path, sound, "mp3", RATE),
    "bare.mp3": lambda path, sound: encode(path, sound, "mp3", 44_100, write_xing="0"),
    "vbr.mp3": lambda path, sound: write_audio(path, sound, RATE, **VBR),
    "low.mp3": lambda path, sound: write_audio(path, sound, 22_050, **VBR),
    "a.ogg": lambda path, sound: write_audio(path, sound, RATE),
    "opus.ogg": lambda path, sound: write_audio(path, sound, RATE, subtype="OPUS"),
    "a.flac": lambda path, sound: write_audio(path, sound, RATE),
    "a.m4a": lambda path, sound: encode(path, sound, "aac", RATE, movflags="faststart"),
    "a.aac": lambda path, sound: encode(path, sound, "aac", RATE),
}


@cache
def clean(name):
    """A file's bytes and samples. The loudness varies, and so does a variable bit rate."""
    sound = noise(16, RATE) * (1.1 + np.sin(np.arange(16 * RATE) / 20_000)) + tone(16, RATE) / 9
    path = WRITERS[name](Path(name), sound)
    return path.read_bytes(), decode(path)[0]


def written(name, content):
    Path(name).write_bytes(content)
    return Path(name)


def spoilt(content, holes, garbled=False):
    content = bytearray(content)
    for share, size in holes:
        start = int(share * len(content))
        size = min(size, len(content) - start)
        content[start : start + size] = (
            np.random.default_rng(0).bytes(size) if garbled else bytes(size)
        )
    return content


def shares(found, whole):
    """The shares of the whole that were found in their place, and that hold another sound."""
    count = min(len(found), len(whole)) // 1000
    found, right = (each[: 1000 * count].reshape(-1, 1000) for each in (found, whole))
    placed = (found - right).std(axis=1) < 0.2 * right.std(axis=1)
    other = ~placed & (found != 0).all(axis=1)
    return 1000 * placed.sum() / len(whole), 1000 * other.sum() / len(whole)


def assert_excerpts_match(path, found, rate, starts_s):
    for start_s in starts_s:
        expected = found[round(start_s * rate) :][: 2 * rate]
        if len(expected):
            excerpt = read_excerpt(path, start_s, start_s + 2, None).samples[:, 0]
            assert np.array_equal(excerpt, expected), start_s


@pytest.mark.parametrize("garbled", [False, True])
@pytest.mark.parametrize("name", [name for name in WRITERS if name != "a.aac"])
def test_after_a_corrupt_stretch_times_stay_right(name, garbled):
    content, whole = clean(name)
    path = written(name, spoilt(content, [(0.3, len(content) // 5)], garbled))
    found, stream = decode(path)
    assert stream.damage == "corrupt stretches were read as silence" and len(found) == len(whole)
    placed, other = shares(found, whole)
    assert placed > 0.6 and other < 0.02
    assert_excerpts_match(path, found, stream.sample_rate, (1, 4, 6, 7.5, 14.5))


@settings(max_examples=60)
@given(
    st.sampled_from(list(WRITERS)),
    st.lists(st.tuples(st.floats(0.06, 1), st.sampled_from([3, 512, 4096, 20_000])), max_size=3),
    st.booleans(),
    st.floats(0, 16),
)
def test_sound_is_never_at_a_wrong_time(name, holes, garbled, start_s):
    content, whole = clean(name)
    path = written(name, spoilt(content, holes, garbled))
    found, stream = decode(path)
    assert shares(found, whole)[1] <= 0.01 * len(holes)
    assert stream.damage or len(found) == len(whole) or name in ("bare.mp3", "a.aac")
    assert_excerpts_match(path, found, stream.sample_rate, [start_s])


@pytest.mark.parametrize("name", ["vbr.mp3", "a.aac"])
def test_sound_whose_time_cannot_be_known_is_left_out_and_counted(name):
    content, whole = clean(name)
    path = written(name, spoilt(content.replace(b"Xing", bytes(4), 1), [(0.25, 20_000)]))
    found, stream = decode(path)
    assert "the last 75% of the file was left out" in stream.damage
    assert len(found) / len(whole) == pytest.approx(0.25, abs=0.03)


def test_between_two_holes_a_vbr_mp3_is_silent_and_its_end_is_in_place():
    content, whole = clean("vbr.mp3")
    found, stream = decode(written("a.mp3", spoilt(content, [(0.2, 5000), (0.6, 5000)])))
    assert not found[4 * RATE : 9 * RATE].any() and "between them" in stream.damage
    assert np.array_equal(found[-5 * RATE :], whole[-5 * RATE :])


@pytest.mark.parametrize("name", ["a.ogg", "opus.ogg", "a.flac", "cbr.mp3", "bare.mp3"])
def test_bytes_that_were_dropped_shift_nothing(name):
    content, whole = clean(name)
    found, stream = decode(written(name, content[:50_000] + content[54_096:]))
    assert stream.damage and shares(found, whole)[1] < 0.01


@pytest.mark.parametrize("name", ["a.ogg", "opus.ogg", "a.flac", "bare.mp3"])
def test_times_stay_right_when_the_first_sound_is_lost(name):
    content, whole = clean(name)
    if name.endswith("ogg"):
        start = content.index(b"OggS", content.index(b"OggS", 4) + 4)
    else:
        start = content.index(b"\xff\xf8" if name == "a.flac" else b"\xff\xfb")
    found, stream = decode(written(name, content[:start] + bytes(9000) + content[start + 9000 :]))
    assert stream.damage and shares(found, whole)[0] > 0.8


def with_size(content, kind, change):
    """Change the size that the header gives to the sound."""
    name, offset, form = {
        "WAV": (b"data", 4, "<I"),
        "RF64": (b"ds64", 16, "<Q"),
        "W64": (b"data", 16, "<Q"),
        "AIFF": (b"SSND", 4, ">I"),
        "CAF": (b"data", 4, ">Q"),
    }[kind]
    position, content = content.index(name) + offset, bytearray(content)
    struct.pack_into(form, content, position, change(*struct.unpack_from(form, content, position)))
    return content


@pytest.mark.parametrize("zeros", [0, 100_001])
@pytest.mark.parametrize("factor", [0, 0.5, 3])
@pytest.mark.parametrize("kind", ["WAV", "RF64", "W64", "AIFF", "CAF"])
def test_all_sound_is_read_whatever_size_the_header_gives(kind, factor, zeros):
    sound = np.column_stack([noise(2), noise(2, seed=1)])
    path = write_audio("a.wav", sound, format=kind, subtype="PCM_24")
    whole, _ = decode(path)
    path.write_bytes(with_size(path.read_bytes(), kind, lambda n: int(n * factor)) + bytes(zeros))
    found, stream = decode(path)
    assert np.array_equal(found, whole) and ("wrong size" in stream.damage or factor > 1)
    assert stream.damage and ("empty space" in stream.damage) == bool(zeros)
    assert_excerpts_match(path, whole, 32_000, [1.5])


def test_an_aiff_header_that_was_last_written_halfway_is_mended():
    whole = write_audio("whole.aiff", noise(2))
    half = write_audio("half.aiff", noise(2)[:32_000]).read_bytes()
    found, stream = decode(written("a.aiff", half + whole.read_bytes()[len(half) :]))
    assert np.array_equal(found, decode(whole)[0]) and "wrong size" in stream.damage


def test_a_size_that_counts_the_header_too_is_no_cut():
    content = bytearray(wav("a.wav").read_bytes())
    content[4:8], content[40:44] = (struct.pack("<I", len(content) + n) for n in (36, 0))
    found, stream = decode(written("a.wav", content))
    assert len(found) == 8000 and "wrong size" in stream.damage and "cut" not in stream.damage


@pytest.mark.parametrize("size", [0, 2000, 99_999])
def test_metadata_after_sound_of_a_wrong_size_is_not_sound(size):
    content = wav("a.wav", after=guano("Make: A") + chunk(b"odds", b"x")).read_bytes()
    assert len(decode(written("a.wav", with_size(content, "WAV", lambda _: size)))[0]) == 8000


@pytest.mark.parametrize("first", [struct.pack("<4h", 31, -52, 40, 12), b"abcd\x28\0\x0c\0"])
def test_reserved_zeros_after_a_stale_size_cost_no_time(first):
    path = wav("a.wav", hiss(40_000))
    with path.open("ab") as file:
        file.write(first + hiss(40_000).tobytes())
        file.truncate(10**9)
    began = time.process_time()
    found, stream = decode(path)
    assert len(found) == 80_004 and "wrong size" in stream.damage
    assert time.process_time() - began < 3


def test_a_wav_whose_size_wrapped_at_4_gib_is_read_to_its_end():
    path = wav("a.wav", hiss(8000))
    with path.open("r+b") as file:
        file.seek(44 + 2**32)
        file.write(hiss(8000, seed=1).tobytes())
    excerpt = read_excerpt(path, 2**31 / 8000, 2**31 / 8000 + 5, None)
    assert np.array_equal(excerpt.samples[:, 0] * 2**15, hiss(8000, seed=1))


def test_a_wav_behind_an_id3_tag_is_measured_like_any_other():
    content = wav("a.wav").read_bytes()
    found, stream = decode(written("a.wav", ID3 + content))
    assert len(found) == 8000 and not stream.damage
    found, stream = decode(written("a.wav", ID3 + with_size(content, "WAV", lambda _: 2000)))
    assert len(found) == 8000 and "wrong size" in stream.damage


@pytest.mark.parametrize("zeros", [0, 3_000_000])
@pytest.mark.parametrize("factor", [0, 0.5, 0.98, 2])
@pytest.mark.parametrize("name", ["a.flac", "vbr.mp3", "cbr.mp3"])
def test_all_sound_is_read_whatever_total_the_header_gives(name, factor, zeros):
    content, whole = clean(name)
    at = 22 if name == "a.flac" else max(content.find(tag, 0, 99) for tag in (b"Xing", b"Info")) + 8
    total = int(int.from_bytes(content[at : at + 4]) * factor).to_bytes(4)
    path = written(name, content[:at] + total + content[at + 4 :] + bytes(zeros))
    found, stream = decode(path)
    assert np.array_equal(found, whole) and "wrong size" in stream.damage
    assert_excerpts_match(path, whole, RATE, [15])


@pytest.mark.parametrize("name", WRITERS)
def test_zeros_after_a_whole_file_change_no_sample(name):
    content, whole = clean(name)
    assert np.array_equal(decode(written(name, content + bytes(3_000_000)))[0], whole)


@pytest.mark.parametrize("between", [b"", ID3, b"TAG" + bytes(125) + ID3])
def test_joined_mp3_files_are_whole(between):
    content, whole = clean("vbr.mp3")
    path = written("a.mp3", content + between + content)
    found, stream = decode(path)
    assert len(found) == pytest.approx(2 * len(whole), abs=0.1 * RATE) and not stream.damage
    assert_excerpts_match(path, found, RATE, [15, 25, 31])


def test_an_excerpt_from_the_last_page_of_an_ogg_file_is_exact():
    path = write_audio("a.ogg", tone(8.3))
    assert_excerpts_match(path, decode(path)[0], 32_000, [8.2])


@pytest.mark.parametrize("name", ["a.m4a", "opus.ogg"])
def test_an_excerpt_that_need_not_be_exact_is_the_same_sound(name):
    content, whole = clean(name)
    excerpt = read_excerpt(written(name, content), 12, 14, None, exact=False).samples[:, 0]
    assert np.corrcoef(excerpt, whole[12 * RATE : 14 * RATE])[0, 1] > 0.95


@pytest.mark.parametrize("header", [0, 44])
def test_a_file_of_zeros_is_said_to_be_one(header):
    content = wav("a.wav", hiss(0)).read_bytes()[:header] + bytes(100_000)
    with pytest.raises(UnreadableAudio, match="no sound"):
        decode(written("a.wav", content))


def test_a_bare_aac_file_without_its_start_has_no_times():
    content = clean("a.aac")[0]
    with pytest.raises(UnreadableAudio, match="start is corrupt"):
        decode(written("b.aac", bytes(3000) + content[3000:]))


def test_a_wav_file_joined_to_another_is_not_lost_in_silence():
    content = write_audio("a.wav", noise(1)).read_bytes()
    samples, stream = decode(written("b.wav", 2 * content))
    assert len(samples) == 32_000 and "joined" in stream.damage
