"""Augmenting whole batches of mel power, [window, frame, band], on their device.

Unrelated sounds add in power, so mixing here stands in for mixing the audio.
"""

from functools import cache

import torch
from torch import Tensor

from birdnd.audio.mel import POWER_FLOOR
from birdnd.models.networks import level

# From the lowest band to the highest: brown noise falls, blue noise rises.
NOISE_TILT_DB = (-30.0, 10.0)
# How much the log power of noise varies. Wider bands average more FFT bins.
NOISE_SPREAD = (0.8, 0.25)
NOISE_STARTS = 4096
# As a share of the bands: just under 4 kHz.
LOWEST_CUT = 0.55
# Denoising halves what lies 6 dB above the steady noise, and takes off 15 dB at most.
STEADY_MARGIN, LEAST_GAIN = 4.0, 0.03


def uniform(like: Tensor, low: float, high: float) -> Tensor:
    """One value per window, [window, 1, 1]."""
    return like.new_empty(len(like), 1, 1).uniform_(low, high)


def from_db(decibels: Tensor) -> Tensor:
    return torch.pow(10, decibels / 10)


def unit_level(power: Tensor) -> Tensor:
    return power / level(power)


def tilt(power: Tensor, low_db: float, high_db: float) -> Tensor:
    """Change the top band by a random amount, and lower bands by less, as distance does."""
    height = torch.linspace(0, 1, power.shape[2], device=power.device)
    return power * from_db(uniform(power, low_db, high_db) * height)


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
    return unit_level(tilt(white_noise(like), *NOISE_TILT_DB))


def denoise(power: Tensor, steady: Tensor) -> Tensor:
    """Turn down what hardly rises above each window's `steady` power, [window, 1, band]."""
    return power * (1 / (1 + (STEADY_MARGIN * steady / power).square_())).clamp_(min=LEAST_GAIN)


def shift_bands(power: Tensor, shifts: Tensor) -> Tensor:
    """Move each window up by its number of bands, repeating the edge band. shifts: [window]."""
    bands = power.shape[2]
    source = (torch.arange(bands, device=power.device) - shifts[:, None, None]).clamp(0, bands - 1)
    return power.gather(2, source.expand_as(power))


def low_pass(power: Tensor) -> Tensor:
    """Remove the top bands, as a low sample rate does, unless the bird is there."""
    height = torch.linspace(0, 1, power.shape[2], device=power.device)
    above = height > uniform(power, LOWEST_CUT, 1)
    calls = power.amax(dim=1, keepdim=True) - _background(power)
    survives = (calls * above).sum(dim=2, keepdim=True) < calls.sum(dim=2, keepdim=True) / 2
    return power.masked_fill(above & survives, POWER_FLOOR)


def _background(power: Tensor) -> Tensor:
    """Each band's geometric mean, which calls hardly move."""
    return power[:, ::8].log().mean(dim=1, keepdim=True).exp()


def mask(power: Tensor, widest_frames: float, widest_bands: float) -> Tensor:
    """Blank a random span of frames and one of bands, each up to that share of them."""
    kept = _outside_span(power, 1, widest_frames).transpose(1, 2) * _outside_span(
        power, 2, widest_bands
    )
    # Quicker than `where` on a CPU, and exact for weights of 0 and 1.
    return torch.lerp(_background(power), power, kept)


def _outside_span(power: Tensor, dim: int, widest: float) -> Tensor:
    position = torch.linspace(0, 1, power.shape[dim], device=power.device)
    width = uniform(power, 0, widest)
    start = uniform(power, 0, 1) * (1 - width)
    return ((position < start) | (position >= start + width)).float()
