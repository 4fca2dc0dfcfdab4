"""`Acoustics` for the mel CNN, whose signal is mel power: [window, frame, band].

Unrelated sounds add in power, so mixing here stands in for mixing the audio.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from birdnd.arrays import Floats
from birdnd.audio.levels import POWER_FLOOR, SILENCE
from birdnd.audio.windows import Frames
from birdnd.encoders.mel.cnn import RELATIVE_FLOOR, level
from birdnd.encoders.on_device import uniform

# From the lowest band to the highest: brown noise falls, blue noise rises.
NOISE_TILT_DB = (-30.0, 10.0)
# How much the log power of noise varies. Wider bands average more FFT bins.
NOISE_SPREAD = (0.8, 0.25)
NOISE_STARTS = 4096
# As a share of the bands: just under 4 kHz.
LOWEST_CUT = 0.55
# Denoising halves what lies 6 dB above the steady noise, and takes off 15 dB at most.
STEADY_MARGIN, LEAST_GAIN = 4.0, 0.03
STEADY_FRAMES, STEADY_QUANTILE = 256, 0.3
# The frames at its edges also hear what comes before and after a silence.
EDGE_FRAMES = 4
# About a short call: 0.15 s, and a tenth of an octave.
LOUD_FRAMES, LOUD_BANDS = 8, 4


def signal(frames: Tensor) -> Tensor:
    return frames.to(torch.float32, copy=True).exp_()


def backwards(signal: Tensor) -> Tensor:
    return signal.flip(1)


def is_empty(frames: Tensor) -> Tensor:
    return (frames.float().amax(dim=2) > SILENCE).sum(dim=1) <= EDGE_FRAMES


def rise_db(signal: Tensor) -> Tensor:
    smooth = avg_pool1d(unit_level(signal).transpose(1, 2), LOUD_FRAMES)
    decibels = 10 * torch.log10(smooth + RELATIVE_FLOOR)
    rise = decibels.amax(dim=2) - decibels.mean(dim=2)
    return rise.topk(LOUD_BANDS, dim=1).values.mean(dim=1, keepdim=True)


def from_db(decibels: Tensor) -> Tensor:
    return torch.pow(10, decibels / 10)


def unit_level(signal: Tensor) -> Tensor:
    return signal / level(signal)


def tilt(signal: Tensor, low_db: float, high_db: float) -> Tensor:
    """Change the top band by a random amount, and lower bands by less, as distance does."""
    height = torch.linspace(0, 1, signal.shape[2], device=signal.device)
    return signal * from_db(uniform(signal, low_db, high_db) * height)


def at_distance(signal: Tensor, low_db: float, high_db: float) -> Tensor:
    return unit_level(tilt(signal, low_db, high_db))


def reverberant(signal: Tensor, echo: Tensor) -> Tensor:
    spectrum = torch.fft.rfft(signal, dim=1) * torch.fft.rfft(echo, dim=1)
    # Rounding can leave a quiet frame's echo below zero.
    return signal + torch.fft.irfft(spectrum, signal.shape[1], dim=1).clamp(min=0)


def white_noise(like: Tensor) -> Tensor:
    """Cut from one long stretch, since drawing it afresh took a quarter of a batch's time."""
    stretches = _noise_stretches(*like.shape[1:], like.device)
    return stretches[torch.randint(len(stretches), like.shape[:1], device=like.device)]


@cache
@torch.inference_mode(False)
def _noise_stretches(frames: int, bands: int, device: torch.device) -> Tensor:
    normal = torch.randn(NOISE_STARTS + frames, bands, generator=torch.Generator().manual_seed(0))
    noise = (normal * torch.linspace(*NOISE_SPREAD, bands)).exp().to(device)
    return noise.unfold(0, frames, 1).transpose(1, 2)


def coloured_noise(like: Tensor) -> Tensor:
    return at_distance(white_noise(like), *NOISE_TILT_DB)


def steady_noise(like: Tensor, steady: Tensor) -> Tensor:
    return unit_level(steady * white_noise(like))


def background(frames: Frames) -> Floats:
    """What a recording's bands hold when they are quiet."""
    some = np.exp(frames[:: -(-len(frames) // STEADY_FRAMES)], dtype=np.float32)
    return np.sort(some, axis=0)[int(STEADY_QUANTILE * len(some))].copy()


def denoise(signal: Tensor, steady: Tensor) -> Tensor:
    """Turn down what hardly rises above each window's `steady` power, [window, 1, band]."""
    return signal * (1 / (1 + (STEADY_MARGIN * steady / signal).square_())).clamp_(min=LEAST_GAIN)


def shift_bands(signal: Tensor, shifts: Tensor) -> Tensor:
    """Move each window up by its number of bands, repeating the edge band. shifts: [window]."""
    bands = signal.shape[2]
    source = (torch.arange(bands, device=signal.device) - shifts[:, None, None]).clamp(0, bands - 1)
    return signal.gather(2, source.expand_as(signal))


def low_pass(signal: Tensor) -> Tensor:
    """Remove the top bands, as a low sample rate does, unless the bird is there."""
    height = torch.linspace(0, 1, signal.shape[2], device=signal.device)
    above = height > uniform(signal, LOWEST_CUT, 1)
    calls = signal.amax(dim=1, keepdim=True) - _band_means(signal)
    survives = (calls * above).sum(dim=2, keepdim=True) < calls.sum(dim=2, keepdim=True) / 2
    return signal.masked_fill(above & survives, POWER_FLOOR)


def _band_means(signal: Tensor) -> Tensor:
    """Each band's geometric mean, which calls hardly move."""
    return signal[:, ::8].log().mean(dim=1, keepdim=True).exp()


def mask(signal: Tensor, widest_frames: float, widest_bands: float) -> Tensor:
    """Blank a random span of frames and one of bands, each up to that share of them."""
    kept = _outside_span(signal, 1, widest_frames).transpose(1, 2) * _outside_span(
        signal, 2, widest_bands
    )
    signal = signal + POWER_FLOOR
    # Quicker than `where` on a CPU, and exact for weights of 0 and 1.
    return torch.lerp(_band_means(signal), signal, kept)


def _outside_span(signal: Tensor, dim: int, widest: float) -> Tensor:
    position = torch.linspace(0, 1, signal.shape[dim], device=signal.device)
    width = uniform(signal, 0, widest)
    start = uniform(signal, 0, 1) * (1 - width)
    return ((position < start) | (position >= start + width)).float()
