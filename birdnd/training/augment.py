"""Augmenting whole batches of mel power, [window, frame, band], on their device.

Unrelated sounds add in power, so mixing here stands in for mixing the audio.
"""

import torch
from torch import Tensor

from birdnd.audio.mel import POWER_FLOOR
from birdnd.models.networks import level

# From the lowest band to the highest: brown noise falls, blue noise rises.
NOISE_TILT_DB = (-30.0, 10.0)
# How much the log power of noise varies. Wider bands average more FFT bins.
NOISE_SPREAD = (0.8, 0.25)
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
    spread = torch.linspace(*NOISE_SPREAD, like.shape[2], device=like.device)
    return (torch.randn_like(like) * spread).exp_()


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


def low_pass(power: Tensor, chance: float) -> Tensor:
    """Remove the top bands of some windows, as a low sample rate does, unless the bird is there."""
    if not chance:
        return power
    height = torch.linspace(0, 1, power.shape[2], device=power.device)
    above = height > uniform(power, LOWEST_CUT, 1)
    calls = power.amax(dim=1, keepdim=True) - _background(power)
    survives = (calls * above).sum(dim=2, keepdim=True) < calls.sum(dim=2, keepdim=True) / 2
    return power.masked_fill(above & survives & (uniform(power, 0, 1) < chance), POWER_FLOOR)


def _background(power: Tensor) -> Tensor:
    """Each band's geometric mean, which calls hardly move."""
    return power[:, ::8].log().mean(dim=1, keepdim=True).exp()


def mask(power: Tensor, dim: int, widest: float) -> Tensor:
    """Blank a random span, up to the share `widest` of the frames (dim 1) or bands (dim 2)."""
    if not widest:
        return power
    position = torch.linspace(0, 1, power.shape[dim], device=power.device)
    position = position[:, None] if dim == 1 else position
    width = uniform(power, 0, widest)
    start = uniform(power, 0, 1) * (1 - width)
    return torch.where((position >= start) & (position < start + width), _background(power), power)
