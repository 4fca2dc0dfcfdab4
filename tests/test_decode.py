import os
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from birdnd.audio.damage import UnreadableAudio
from birdnd.audio.decode import AudioStream
from birdnd.audio.files import find_files
from birdnd.corpus.cache import FrameCache
from tests.support import decode, encode, noise, settings_of, songs, tone, windows_of, write_audio

WRITERS = {
    "u8.wav": lambda path, sound: write_audio(path, sound, subtype="PCM_U8"),
    "16.wav": write_audio,
    "24.wav": lambda path, sound: write_audio(path, sound, subtype="PCM_24", format="WAVEX"),
    "32.wav": lambda path, sound: write_audio(path, sound, subtype="PCM_32"),
    "float.wav": lambda path, sound: write_audio(path, sound, subtype="FLOAT"),
    "rf64.wav": lambda path, sound: write_audio(path, sound, format="RF64"),
    "wav.mp3": lambda path, sound: write_audio(path, sound, format="WAV"),
    "mp3.wav": lambda path, sound: write_audio(path, sound, format="MP3"),
    "a.w64": write_audio,
    "a.flac": write_audio,
    "a.ogg": write_audio,
    "a.mp3": write_audio,
    "a.aiff": write_audio,
    "a.m4a": lambda path, sound: encode(path, sound, "aac", movflags="faststart"),
}


def test_the_same_sound_gets_the_same_calls_in_every_form(predict):
    cards, sound = Path("cards"), songs("hooter", None, "riser")
    cards.mkdir()
    for name, write in WRITERS.items():
        write(cards / name, sound)
    for rate in (8000, 22_050, 48_000, 384_000):
        write_audio(cards / f"{rate}.wav", soxr.resample(sound, 32_000, rate), rate)
    write_audio(cards / "quiet.wav", sound / 32)
    write_audio(cards / "loud.wav", sound * 32, subtype="FLOAT")
    write_audio(cards / "offset.wav", soxr.resample(sound, 32_000, 48_000) + 0.4, 48_000)
    write_audio(cards / "channels.wav", np.column_stack([sound, 0 * sound, sound, sound]))
    detections, files = predict()
    assert set(files.status) == {"ok"}
    for name in files.index:
        own = detections[detections.file == name]
        assert list(zip(own.start_s, own.species, strict=True)) == [
            ("0.000", "hooter"),
            ("10.000", "riser"),
        ], name
    scores = (
        detections[detections.file != "8000.wav"].astype({"score": float}).groupby("species").score
    )
    assert (scores.max() - scores.min()).max() < 0.1


def test_one_channel_can_be_chosen(predict):
    write_audio("cards/a.wav", np.column_stack([songs("hooter"), songs("riser")]))
    assert list(predict("predict.channel=1")[0].species) == ["hooter"]
    assert list(predict("predict.channel=2")[0].species) == ["riser"]
    assert "it has 2" in predict("predict.channel=3", status=3)[1].note["a.wav"]


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_file_is_partial_and_what_is_there_is_used(name):
    path = WRITERS[name](Path(name), noise(20))
    whole, _ = decode(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    part, stream = decode(path)
    assert stream.damage and 0.44 < len(part) / len(whole) < 0.52
    np.testing.assert_allclose(part[:-2000], whole[: len(part) - 2000], atol=1e-5)


@pytest.mark.parametrize("size", [0, 1000, 0xFFFFFFFF])
def test_a_wav_with_a_wrong_size_field_is_read_whole(size):
    path = write_audio("a.wav", tone(3))
    whole, _ = decode(path)
    content = path.read_bytes()
    path.write_bytes(
        content[:4] + bytes(4) + content[8:40] + struct.pack("<I", size) + content[44:]
    )
    found, stream = decode(path)
    assert stream.damage and (found == whole).all()


@pytest.mark.parametrize(
    "tail", [b"junk" + struct.pack("<I", 9000) + bytes(9000), b"ID3" + bytes(9000), b"\xff" * 9000]
)
def test_what_follows_the_sound_in_a_wav_is_not_sound(tail):
    path = write_audio("a.wav", tone(1))
    path.write_bytes(path.read_bytes() + tail)
    found, stream = decode(path)
    assert len(found) == 32_000 and not stream.damage


def test_a_vbr_tone_has_no_glitch_at_block_edges():
    found, _ = decode(
        write_audio("a.mp3", tone(30), bitrate_mode="VARIABLE", compression_level=0.0)
    )
    assert len(found) == 30 * 32_000
    assert np.abs(found - tone(30))[3000:-3000].max() < 0.01


def test_ogg_read_in_blocks_equals_one_read():
    path = write_audio("a.ogg", tone(30) + noise(30))
    assert (decode(path)[0] == soundfile.read(path, dtype="float32")[0]).all()


def test_a_vbr_mp3_without_a_xing_header_is_read_to_its_end():
    sound = np.concatenate([10 * noise(1), 0 * noise(20)])
    path = write_audio("a.mp3", sound, bitrate_mode="VARIABLE", compression_level=0.2)
    path.write_bytes(path.read_bytes().replace(b"Xing", bytes(4), 1))
    found, stream = decode(path)
    assert len(found) / 32_000 == pytest.approx(21, abs=0.2) and not stream.damage


@pytest.mark.parametrize("suffix", ["mp3", "ogg"])
def test_joined_files_are_read_to_the_end(suffix):
    parts = [write_audio(f"{n}.{suffix}", noise(4, seed=n)).read_bytes() for n in range(2)]
    Path(f"joined.{suffix}").write_bytes(b"".join(parts))
    assert len(decode(Path(f"joined.{suffix}"))[0]) / 32_000 == pytest.approx(8, abs=0.2)


@pytest.mark.parametrize("size", [0, 64_000])
def test_an_rf64_file_with_a_stale_size_is_read_whole(size):
    path = write_audio("a.wav", tone(3), format="RF64")
    content = path.read_bytes()
    path.write_bytes(content[:28] + struct.pack("<QQ", size, size // 2) + content[44:])
    found, stream = decode(path)
    assert stream.damage and len(found) == 96_000


def test_a_recording_may_change_its_layout_midway():
    parts = [
        encode(Path("a.aac"), tone(2), "aac", layout=each).read_bytes() for each in ("quad", "4.0")
    ]
    Path("joined.aac").write_bytes(b"".join(parts))
    assert len(decode(Path("joined.aac"))[0]) / 32_000 == pytest.approx(4, abs=0.2)


def test_an_aiff_file_with_a_stale_size_is_partial():
    path = write_audio("a.aiff", tone(1))
    path.write_bytes(path.read_bytes() + bytes(range(256)) * 100)
    assert decode(path)[1].damage


def test_channels_in_opposite_phase_do_not_cancel():
    assert decode(write_audio("a.wav", np.column_stack([tone(1), -tone(1)])))[0].max() > 0.29


def test_a_subfolder_that_cannot_be_opened_fails_alone(predict, monkeypatch):
    write_audio("cards/a.wav", tone(1))
    write_audio("cards/locked/b.wav", tone(1))
    scandir = os.scandir

    def guarded(path):
        if str(path).endswith("locked"):
            raise PermissionError
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert dict(predict(status=3)[1].status) == {"a.wav": "ok", "locked": "failed"}


@pytest.mark.parametrize(("rate", "offset"), [(32_000, 0), (44_100, 0.02), (48_000, 0.2)])
def test_silence_after_sound_is_nocall(predict, rate, offset):
    write_audio(
        "cards/a.wav", np.concatenate([noise(10, rate) + offset, np.zeros(15 * rate)]), rate
    )
    assert set(predict("predict.threshold=0", "gate.rule=none")[0].start_s) == {"0.000", "5.000"}


def test_unreadable_files_fail_with_a_reason_and_the_rest_go_on(predict):
    good = write_audio("cards/good.WAV", songs("riser"))
    bad = {
        "empty.wav": b"",
        "header.wav": good.read_bytes()[:44],
        "junk.mp3": b"This is no sound. " * 500,
        "list.mp3": b"ffconcat version 1.0\nfile good.WAV\n",
    }
    for name, content in bad.items():
        Path("cards", name).write_bytes(content)
    Path("cards/link.wav").symlink_to("nowhere.wav")
    for ignored in ("._good.WAV", ".trash/old.wav", "notes.txt"):
        Path("cards", ignored).parent.mkdir(exist_ok=True)
        Path("cards", ignored).write_bytes(b"junk")
    detections, files = predict(status=3)
    assert dict(files.status) == dict.fromkeys([*bad, "link.wav"], "failed") | {"good.WAV": "ok"}
    assert files.note.drop("good.WAV").all() and list(detections.file) == ["good.WAV"]


def test_odd_signals_get_finite_scores_and_silence_is_nocall(predict):
    sound = songs("riser")
    write_audio("cards/silence.wav", 0 * sound)
    write_audio("cards/constant.wav", 0 * sound + 0.25, 48_000)
    write_audio("cards/clipped.wav", (50 * sound).clip(-1, 1))
    sound[[7, 1000]] = np.nan, np.inf
    write_audio("cards/nan.wav", sound, subtype="FLOAT")
    detections, files = predict("predict.threshold=0", "gate.rule=none", status=3)
    assert set(detections.file) == {"clipped.wav", "nan.wav"} and len(detections) == 12
    assert (
        np.isfinite(detections.score.astype(float)).all() and files.status["nan.wav"] == "partial"
    )


@pytest.mark.parametrize(("rate", "channels"), [(500, 1), (2_000_000, 1), (8000, 65)])
def test_audio_past_the_limits_is_refused(rate, channels):
    with pytest.raises(UnreadableAudio, match="limit"):
        decode(write_audio("a.wav", np.zeros((100, channels)), rate))


def test_a_linked_folder_is_followed_but_not_in_circles():
    write_audio("elsewhere/a.wav", tone(0.1))
    Path("cards").mkdir()
    Path("cards/linked").symlink_to(Path("elsewhere").absolute())
    Path("cards/loop").symlink_to(Path("cards").absolute())
    assert find_files(Path("cards")) == [Path("cards/linked/a.wav")]


@pytest.mark.parametrize("consumer", ["windows", "cache"])
def test_a_long_recording_is_never_held_whole(consumer):
    mel = settings_of().mel

    def peak(minutes):
        path = write_audio(f"{minutes}.wav", np.tile(noise(60, 4000), minutes), 4000)
        tracemalloc.start()
        if consumer == "cache":
            FrameCache(Path("cache"), mel).fill([path])
        else:
            sum(1 for _ in windows_of(AudioStream(path), mel, 256))
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return highest

    assert peak(45) < 1.2 * peak(15)
