from functools import partial

import librosa
import numpy as np
import pytest
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm import create_model

from birdnd.audio import decode
from birdnd.audio.windows import SHORTEST_TAIL_S
from birdnd.audio.workers import in_parallel
from birdnd.encoders.mel import on_gpu
from birdnd.encoders.mel.cnn import MelCnn, to_image, unmuted
from birdnd.encoders.mel.front_end import mel_blocks
from birdnd.encoders.mel.on_gpu import GpuAnalysis
from tests.support import (
    SMALL_MEL,
    mel_of,
    noise,
    settings_of,
    songs,
    tone,
    windows_of,
    write_audio,
)


def test_mel_agrees_with_librosa(tmp_path):
    mel = settings_of().mel
    sound = tone(12) + noise(12)
    found = mel_of(write_audio(tmp_path / "a.wav", sound, subtype="FLOAT"), mel)
    expected = librosa.feature.melspectrogram(
        y=np.pad(sound, (199, 1024), "reflect"),
        sr=32_000,
        n_fft=1024,
        hop_length=625,
        n_mels=128,
        fmin=mel.min_hz,
        fmax=mel.max_hz,
        htk=True,
        norm=None,
        center=False,
    )
    assert len(found) == 615
    np.testing.assert_allclose(found, np.log(expected.T[:615]), atol=0.02)


@given(st.integers(1, 40_000), st.sampled_from([8000, 32_000, 44_100]), st.integers(2000, 9000))
def test_block_size_never_changes_the_frames(tmp_path, monkeypatch, length, rate, block):
    mel = settings_of().mel
    path = write_audio(tmp_path / "a.wav", noise(length / rate, rate), rate)
    whole = np.exp(mel_of(path, mel), dtype=float)
    with monkeypatch.context() as patch:
        patch.setattr(decode, "BLOCK_SAMPLES", block)
        pieces = np.exp(mel_of(path, mel), dtype=float)
    assert abs(len(whole) - length / rate / mel.grid.frame_s) <= 1
    np.testing.assert_allclose(pieces, whole, rtol=0.02, atol=1e-3)


@given(st.floats(0.01, 23), st.integers(4, 64))
def test_windows_cover_the_file_at_every_hop(tmp_path, seconds, hop):
    mel = settings_of(*SMALL_MEL).mel
    path = write_audio(tmp_path / "a.wav", noise(seconds))
    frames = mel_of(path, mel)
    windows = np.concatenate(list(windows_of(decode.AudioStream(path), mel, hop)))
    for number, window in enumerate(windows):
        own = frames[number * hop :][:64]
        assert len(own) and (window[: len(own)] == own).all()
    assert (len(windows) - 1) * hop * mel.grid.frame_s + 5 >= seconds - SHORTEST_TAIL_S
    assert len(windows) == 1 or (len(windows) - 2) * hop + 64 < len(frames)


@pytest.mark.parametrize(("samples", "count"), [(9600, 1), (1_920_012, 12), (1_950_000, 13)])
def test_short_files_get_a_window_and_tiny_tails_do_not(tmp_path, samples, count):
    stream = decode.AudioStream(write_audio(tmp_path / "a.wav", noise(samples / 32_000)))
    assert sum(map(len, windows_of(stream, settings_of().mel, 256))) == count


@pytest.mark.parametrize("rate", [16_000, 48_000])
@pytest.mark.parametrize(("seconds", "gain"), [(0.2, 0), (1.8, 0), (0.4, 0.1), (0.5, "fade")])
def test_a_muted_stretch_does_not_make_the_rest_stand_out(tmp_path, rate, seconds, gain):
    def brightness(sound):
        frames = mel_of(write_audio(tmp_path / "a.wav", sound, rate), settings_of().mel)
        network(torch.from_numpy(frames[None, :128]).float().exp())
        return seen.pop()[..., :90, 100:].mean().item()

    network, seen = MelCnn(create_model("test_resnet", in_chans=1), 128, 128, True), []
    network.trunk.conv1.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    sound, length = noise(3, rate), round(seconds * rate)
    plain = brightness(sound)
    sound[:length] *= np.linspace(0, 1, length) if gain == "fade" else gain
    assert brightness(sound) == pytest.approx(plain, abs=0.05)


def test_the_gaps_of_a_loud_song_are_not_taken_for_muted():
    power = torch.rand(1, 128, 128, generator=torch.Generator().manual_seed(0)) + 0.1
    power[:, 20:, 20:] *= 1e4
    assert unmuted(power).all()


def test_whitening_takes_out_the_recorder_s_colouring():
    power = torch.rand(1, 64, 32, generator=torch.Generator().manual_seed(0)) + 0.1
    coloured = power * torch.logspace(0, -1, 32)
    torch.testing.assert_close(to_image(coloured, True), to_image(power, True), atol=0.02, rtol=0)
    assert (to_image(coloured, False) - to_image(power, False)).abs().max() > 0.5


@pytest.mark.parametrize("whiten", [True, False])
def test_the_image_ignores_level_and_the_rest_of_the_batch(tmp_path, whiten):
    frames = mel_of(write_audio(tmp_path / "a.wav", songs("riser")), settings_of().mel)
    power = torch.from_numpy(frames).float().exp()
    images = to_image(torch.stack([power * 1e-3, power * 1e3]), whiten)
    torch.testing.assert_close(
        images, to_image(power[None], whiten).expand_as(images), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("rate", [8000, 22_050, 44_100, 48_000, 96_000, 250_000])
def test_any_rate_gives_the_frames_of_its_resampled_audio(tmp_path, rate):
    mel = settings_of().mel
    sound = soxr.resample(songs("riser", "hooter"), 32_000, rate)
    native = mel_of(write_audio(tmp_path / "a.wav", sound, rate, subtype="FLOAT"), mel)
    resampled = soxr.resample(sound, rate, 32_000)
    expected = mel_of(write_audio(tmp_path / "b.wav", resampled, subtype="FLOAT"), mel)
    kept = librosa.mel_frequencies(130, fmin=100, fmax=15_000, htk=True)[2:] < 0.45 * rate
    error = np.abs(native.astype(float) - expected)[:, kept]
    assert native.shape == expected.shape and error.mean() < 0.1


def test_workers_pass_errors_on():
    with pytest.raises(ZeroDivisionError):
        list(in_parallel(lambda number: [1 / number] * 50, [1, 0, 2, 3]))


@pytest.mark.parametrize("suffix", ["wav", "mp3", "ogg"])
def test_dithered_silence_is_nocall_and_a_quiet_bird_is_not(predict, suffix):
    rng = np.random.default_rng(0)
    error = rng.triangular(-1, 0, 1, 441_000) + rng.uniform(-0.5, 0.5, 441_000)
    dither = np.round(np.convolve(error, [1, -2.033, 2.165, -1.959, 1.59, -0.6149], "same"))
    write_audio(f"cards/silence.{suffix}", dither / 32768, 44_100)
    write_audio("cards/quiet.wav", songs("riser") * 10 ** (-70 / 20), subtype="FLOAT")
    assert set(predict("predict.threshold=0")[0].file) == {"quiet.wav"}
    assert list(predict()[0].species) == ["riser"]


@given(st.floats(0.001, 8), st.sampled_from([8000, 32_000, 44_100, 96_000]), st.booleans())
def test_a_gpu_s_arithmetic_gives_the_same_frames(monkeypatch, seconds, rate, is_constant):
    monkeypatch.setattr(GpuAnalysis, "frames_per_call", 200)
    monkeypatch.setattr(on_gpu, "FEWEST_FRAMES", 0)
    mel, sound = settings_of().mel, noise(seconds, rate) * (not is_constant) + 0.1
    expected = np.concatenate(list(mel.frames(decode.ArrayStream(sound, rate))))
    blocks = mel_blocks(decode.ArrayStream(sound, rate), partial(GpuAnalysis, mel, device="cpu"))
    np.testing.assert_allclose(np.concatenate(list(blocks)), expected, atol=0.02)


def test_a_full_gpu_leaves_the_frames_to_the_cpu(monkeypatch):
    def full(*_, **__):
        raise RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED")

    mel, stream = settings_of().mel, decode.ArrayStream(noise(1), 32_000)
    monkeypatch.setattr(on_gpu, "FEWEST_FRAMES", 0)
    monkeypatch.setattr(torch.fft, "rfft", full)
    (found,) = mel_blocks(stream, partial(GpuAnalysis, mel, device="cpu"))
    np.testing.assert_array_equal(found, next(mel.frames(stream)))
