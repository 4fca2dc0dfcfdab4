"""The one front end: samples at any rate in, log mel power out."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
import soxr
import torch
from numpy.typing import NDArray

from birdnd.audio.decode import AudioStream, Samples
from birdnd.settings import MelSettings

# Natural log of mel power, [..., frame, band]. Plain power would underflow 16 bits.
LogMel = NDArray[np.float16]

# About the rounding noise of 24-bit audio.
POWER_FLOOR = 1e-12
# Relative to the DC offset, and below the rounding noise of 16-bit audio.
RIPPLE = 2e-11
SILENCE = math.log(POWER_FLOOR) + 0.1


def mel_blocks(stream: AudioStream, settings: MelSettings) -> Iterator[LogMel]:
    """Yield a recording's frames a block at a time, whatever its length.

    Frame i is centred on the middle of hop i, and a started hop gets a frame.
    """
    size, hop = settings.fft_size, settings.hop_size
    lead = (size - hop) // 2
    pending = np.empty(0, np.float32)
    sample_count = frame_count = 0
    for block in _resampled(stream, settings.sample_rate):
        if not len(block):
            continue
        # Mirrored edges, because zeros would put a click at both ends of every recording.
        padded = block if sample_count else np.pad(block, (lead, 0), "reflect")
        sample_count += len(block)
        pending = np.concatenate([pending, padded])
        if len(pending) >= size + hop:
            frames = _log_mel(pending[:-hop], settings)
            frame_count += len(frames)
            pending = pending[len(frames) * hop :]
            yield frames
    missing = max(math.ceil(sample_count / hop), 1) - frame_count
    padding = (missing - 1) * hop + size - len(pending)
    yield _log_mel(
        np.pad(pending, (0, padding), "reflect" if sample_count else "constant"), settings
    )


def _resampled(stream: AudioStream, sample_rate: int) -> Iterator[Samples]:
    resampler = None
    offset = None
    for block in stream.blocks():
        if offset is None:
            # The resampler would ring on the step that a DC offset makes at both ends.
            offset = np.float32(block.mean(dtype=np.float64))
            if stream.sample_rate != sample_rate:
                resampler = soxr.ResampleStream(stream.sample_rate, sample_rate, 1)
        yield resampler.resample_chunk(block - offset) if resampler else block - offset
    if resampler:
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def _log_mel(samples: Samples, settings: MelSettings) -> LogMel:
    window, filters = _analysis(settings)
    frames = torch.from_numpy(samples).unfold(0, settings.fft_size, settings.hop_size)
    spectrum = torch.fft.rfft(frames * window)
    power = spectrum.real.square() + spectrum.imag.square()
    mel = power @ filters
    # A constant is silence too, though the resampler leaves a ripple on it.
    mel.masked_fill_(mel.sum(dim=1, keepdim=True) < RIPPLE * power[:, :1], 0)
    return mel.clamp_(min=POWER_FLOOR).log_().half().numpy()


@cache
def _analysis(settings: MelSettings) -> tuple[torch.Tensor, torch.Tensor]:
    """The window, and triangular filters [bin, band] on the HTK mel scale.

    torchaudio has these too, but fails to import unless its build matches torch's.
    """
    low, high = (2595 * math.log10(1 + hertz / 700) for hertz in (settings.min_hz, settings.max_hz))
    corners = 700 * (10 ** (torch.linspace(low, high, settings.bands + 2) / 2595) - 1)
    bins = torch.linspace(0, settings.sample_rate // 2, settings.fft_size // 2 + 1)[:, None]
    rising = (bins - corners[:-2]) / corners.diff()[:-1]
    falling = (corners[2:] - bins) / corners.diff()[1:]
    return torch.hann_window(settings.fft_size), torch.minimum(rising, falling).clamp(min=0)
