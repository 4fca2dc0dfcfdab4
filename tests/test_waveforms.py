"""The steps around a waveform model, their restatements for ONNX, and the heads on it."""

import numpy as np
import pytest
import soxr
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from birdnd.audio.decode import ArrayStream
from birdnd.corpus.embedding_cache import Embedded, EmbeddingCache
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.encoders.waveform.restated import Pieces, Resampling
from birdnd.encoders.waveform.samples import in_frames, in_pieces
from birdnd.errors import InputError
from birdnd.models.frozen_heads import FrozenNetwork, Scaling, TwinHeads
from birdnd.models.heads import Detector, OutlierHead
from birdnd.models.networks import Network
from tests.support import noise, tone

ENCODER = WaveformEncoder.hearing(16_000, 1)
WAVES = ENCODER.acoustics()
seeds, few = st.integers(0, 1000), settings(max_examples=10)


def signal(sound):
    return torch.tensor(sound, dtype=torch.float32).reshape(1, -1, ENCODER.frame_samples)


def loudest_hz(sound):
    return np.abs(np.fft.rfft(sound.flatten().numpy())).argmax()


@given(st.lists(st.integers(0, 40), max_size=6), st.integers(1, 9))
def test_frames_hold_every_sample_in_order_however_the_blocks_fall(sizes, width):
    samples = np.arange(1, 1 + sum(sizes), dtype=np.float32)
    frames = np.concatenate(list(in_frames(iter(np.split(samples, np.cumsum(sizes))), width)))
    assert len(frames) == max(-(-len(samples) // width), 1)
    assert frames.ravel().tolist() == [*samples, *[0] * (frames.size - len(samples))]


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_a_tone_keeps_its_pitch_and_length_at_any_rate(rate):
    frames = np.concatenate(list(ENCODER.frames(ArrayStream(tone(1, rate), rate))))
    assert len(frames) == ENCODER.window_frames and loudest_hz(torch.tensor(frames)) == 3000


@given(st.floats(0.5, 12), st.floats(0.1, 1))
def test_pieces_cover_a_window_and_lie_no_further_apart_than_asked(seconds, hop):
    encoder = ENCODER.spanning(seconds, hop)
    starts = encoder.piece_starts
    assert starts[0] == 0 and starts[-1] + encoder.piece_frames == encoder.window_frames
    assert np.diff(starts).max(initial=0) <= hop * encoder.piece_frames + 1


@few
@given(seeds, st.floats(0.05, 20), st.floats(0, 1))
def test_pieces_ignore_the_level_and_the_export_cuts_the_same(seed, gain, silent_share):
    encoder = ENCODER.spanning(2.5, hop=0.5)
    sound = noise(2.5, 16_000, seed).astype(np.float32)
    sound[: int(silent_share * 30_000)] = 0
    plain, louder = (
        in_pieces(each.reshape(-1, encoder.frame_samples), encoder.piece_starts, 50)
        for each in (sound, gain * sound)
    )
    assert_allclose(louder, plain, atol=1e-5)
    assert plain.std(axis=1).min() > 0
    assert_allclose(Pieces(encoder)(torch.tensor(sound[None])), plain, atol=1e-5)


@pytest.mark.parametrize("rate", [8000, 16_000, 32_000, 44_100])
def test_the_exports_resampling_is_that_of_prediction(rate):
    # Away from the highest frequencies, where the two filters fall off differently.
    sound = soxr.resample(noise(1, 6000), 6000, rate).astype(np.float32)
    found = Resampling(rate, rate, ENCODER)(torch.tensor(sound[None]))[0]
    assert_allclose(found[200:-200], soxr.resample(sound, rate, 16_000)[200:-200], atol=1e-5)


@few
@given(seeds, st.floats(-50, 20))
def test_a_call_rises_above_noise_of_any_colour_and_level(seed, gain_db):
    torch.manual_seed(seed)
    steady = 0.02 * WAVES.coloured_noise(torch.zeros(1, 150, ENCODER.frame_samples))
    called = steady + signal(np.pad(tone(0.3, 16_000) / 6, (20_000, 23_200)))
    quiet, loud = WAVES.rise_db(torch.cat([steady, called]) * 10 ** (gain_db / 20))
    assert quiet < 4 and loud > 12


@pytest.mark.parametrize("bands", [-12, 0, 5])
def test_a_shift_in_bands_is_the_cnns_shift_in_pitch(bands):
    shifted = WAVES.shift_bands(signal(tone(1, 16_000)), torch.tensor([bands]))
    assert loudest_hz(shifted) == pytest.approx(3000 * 1.026**bands, abs=3)


def test_distance_dulls_a_sound_and_sets_its_level():
    both = signal(tone(1, 16_000, 1000) + tone(1, 16_000, 6000))
    for gain in 0.01, 1:
        far = WAVES.at_distance(gain * both, -30, -30)
        spectrum = np.abs(np.fft.rfft(far.flatten().numpy()))
        assert far.std() == pytest.approx(1, abs=0.01) and spectrum[6000] < spectrum[1000] / 3


def test_an_echo_follows_a_sound_with_its_share_of_the_power():
    torch.manual_seed(0)
    burst = signal(np.pad(noise(0.2, 16_000), (0, 44_800)))
    middle = burst.shape[1] // 2
    echo = torch.zeros(1, burst.shape[1], 1)
    echo[:, middle : middle + 10] = 0.05
    added = (WAVES.reverberant(burst, echo) - burst).square().numpy()
    assert added[:, middle:].sum() == pytest.approx(float(burst.square().sum()) / 2, rel=0.15)
    assert added[:, :middle].sum() < 1e-6 * added.sum()


def test_denoising_turns_the_hiss_down_and_keeps_the_call():
    hiss, beep = signal(noise(3, 16_000)), signal(np.pad(tone(1, 16_000), 16_000))
    steady = torch.tensor(WAVES.background((hiss + beep)[0].numpy()))[None, None].float()
    assert (WAVES.denoise(hiss + beep, steady) - beep).std() < hiss.std() / 2


def frozen(inner, scopes):
    """Six features of its own, and then the backbone's logits for species 2 and 0 of three."""
    network = FrozenNetwork(Scaling(6), inner, [2, 0], scopes).eval()
    for weights in network.parameters():
        torch.nn.init.normal_(weights)
    return network


@few
@given(seeds, st.integers(1, 5))
def test_a_window_counts_as_its_best_piece_and_the_backbone_by_its_share(seed, pieces):
    torch.manual_seed(seed)
    features, scopes = torch.randn(4, pieces, 8), [(0,), (1,), (2,)]
    surer = features + torch.tensor([0] * 6 + [1, 2])
    for sign, inner in (1, Network(None, TwinHeads(6, 3))), (-1, Detector(None, OutlierHead(6, 3))):
        network = frozen(inner, scopes).requires_grad_(False)
        network.shares.copy_(torch.tensor([0.5, 0, 0.25]))
        alone = torch.stack([sign * network(each) for each in features.split(1, dim=1)])
        assert_allclose(sign * network(features), alone.amax(dim=0), atol=1e-3)
        assert_allclose(sign * (network(surer) - network(features)), [[1, 0, 0.25]] * 4, atol=1e-3)


def test_a_methods_own_weights_are_trained_and_stored_once():
    inner = Detector(Scaling(6), OutlierHead(6, 1))
    inner.extra = torch.nn.Linear(2, 2)
    stored = [each.data_ptr() for each in frozen(inner, [(0, 2)]).state_dict().values()]
    assert inner.extra.weight.data_ptr() in stored and len(stored) == len(set(stored))


def test_the_cache_gives_back_what_it_has_and_names_its_file_when_damaged(tmp_path):
    cache, features = EmbeddingCache(tmp_path / "a.sqlite"), np.eye(2, 5, dtype=np.float16)
    cache.write({"kept": Embedded(features, [3, -1]), "other": Embedded(-features, [])})
    ((key, found),) = cache.read(["absent", "kept"]).items()
    assert (key, found.note) == ("kept", [3, -1]) and (found.features == features).all()
    cache.path.write_bytes(b"spoilt" * 100)
    with pytest.raises(InputError, match=r"a\.sqlite.*Delete it"):
        cache.read(["kept"])
