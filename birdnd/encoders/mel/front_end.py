"""The front end: samples at any rate in, log mel power out.

Nothing is resampled. The window and the hop are scaled to the file's own rate instead.
"""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from birdnd.arrays import Integers
from birdnd.audio.decode import AudioStream
from birdnd.audio.ffmpeg import Samples
from birdnd.audio.levels import POWER_FLOOR
from birdnd.audio.windows import Frames
from birdnd.encoders.mel.parameters import MelSettings

# Relative to the DC offset, and below the rounding noise of 16-bit audio.
RIPPLE = 2e-11
# Few enough to stay in the processor's cache.
FRAMES_AT_ONCE = 128
# Each band covers few bins, so the filters are applied as several narrow products.
BANDS_AT_ONCE = 16
# A Hann window confines a DC offset to these.
DC_BINS = 2
FAST_SIZES = [2**a * 3**b * 5**c for a in range(2, 27) for b in range(5) for c in range(4)]


def mel_blocks(
    stream: AudioStream,
    analysis_of_rate: Callable[[int], Analysis],
    blocks: Iterator[Samples] | None = None,
) -> Iterator[Frames]:
    """Yield a recording's frames a block at a time, whatever its length.

    Frame i is centred on the middle of hop i, and a started hop gets a frame.
    """
    pending: list[Samples] = []
    # The position of the first pending sample in the recording, and the frames yielded so far.
    origin = done = 0
    for block in blocks or stream.blocks():
        if not pending:
            analysis = analysis_of_rate(stream.sample_rate)
            origin = min(int(analysis.starts(0, 1)[0]), 0)
            # Mirrored edges, because zeros would put a click at both ends of every recording.
            block = np.pad(block, (-origin, 0), "reflect")
        pending.append(block)
        # Enough is held back to mirror the end.
        ready = analysis.frame_count(stream.length - 2 * analysis.size) - 1
        if ready > done + analysis.frames_per_call:
            samples, starts = np.concatenate(pending), analysis.starts(done, ready + 1) - origin
            yield analysis.log_mel(samples, starts[:-1])
            pending, origin, done = [samples[starts[-1] :]], origin + starts[-1], ready
    samples = np.concatenate(pending)
    starts = analysis.starts(done, analysis.frame_count(stream.length)) - origin
    padding = max(starts[-1] + analysis.size - len(samples), 0)
    yield analysis.log_mel(np.pad(samples, (0, padding), "reflect"), starts)


class Analysis:
    """A Hann window, and triangular filters on the HTK mel scale, for audio at `rate`."""

    # Samples are gathered until they give this many, so a short file takes one call.
    frames_per_call = FRAMES_AT_ONCE

    def __init__(self, settings: MelSettings, rate: int) -> None:
        self.settings, self.rate = settings, rate
        self.size = size = settings.fft_size
        if rate != settings.sample_rate:
            exact = size * rate / settings.sample_rate
            self.size = size = min(FAST_SIZES, key=lambda length: abs(length - exact))
        # Any other norm than "forward" makes NumPy transform in 64 bits. The window undoes it.
        self.window = size * np.hanning(size + 1)[:-1].astype(np.float32)

        low, high = np.log1p(np.array([settings.min_hz, settings.max_hz]) / 700)
        corners = 700 * np.expm1(np.linspace(low, high, settings.bands + 2))
        bins = np.arange(size // 2 + 1)[:, None] * rate / size
        rising = (bins - corners[:-2]) / np.diff(corners)[:-1]
        falling = (corners[2:] - bins) / np.diff(corners)[1:]
        filters = np.minimum(rising, falling).clip(min=0) * (settings.fft_size / size) ** 2
        filters[:DC_BINS] = 0
        # Squared real and imaginary parts lie side by side, and the product adds them too.
        self.filters = filters = filters.repeat(2, axis=0).astype(np.float32)
        self.products = []
        for first in range(0, settings.bands, BANDS_AT_ONCE):
            bands = slice(first, first + BANDS_AT_ONCE)
            if len(used := np.flatnonzero(filters[:, bands].any(axis=1))):
                parts = slice(used[0], used[-1] + 1)
                self.products.append((parts, bands, filters[parts, bands].copy()))
        self.parts = max((parts.stop for parts, *_ in self.products), default=1)

    def frame_count(self, samples: int) -> int:
        return -(-samples * self.settings.sample_rate // (self.rate * self.settings.hop_size))

    def starts(self, first: int, end: int) -> Integers:
        """Each frame's first sample, counted from the start since a hop need not be whole."""
        doubled = (2 * np.arange(first, end) + 1) * self.settings.hop_size * self.rate
        return -((self.size - doubled // self.settings.sample_rate) // 2)

    def log_mel(self, samples: Samples, starts: Integers) -> Frames:
        stretches = sliding_window_view(samples, self.size)
        mel = np.zeros((len(starts), self.settings.bands), np.float32)
        offset = np.empty(len(starts), np.float32)
        for first in range(0, len(starts), FRAMES_AT_ONCE):
            rows = slice(first, first + FRAMES_AT_ONCE)
            frames = stretches[starts[rows]]
            frames *= self.window
            spectrum = np.fft.rfft(frames, norm="forward")
            squares = np.square(spectrum.view(np.float32)[:, : self.parts])
            offset[rows] = squares[:, 0]
            for parts, bands, filters in self.products:
                np.matmul(squares[:, parts], filters, out=mel[rows, bands])
        # A constant is silence too, though rounding leaves a ripple on it.
        mel[mel.sum(axis=1) < RIPPLE * offset] = 0
        return np.log(np.maximum(mel, POWER_FLOOR, out=mel), out=mel).astype(np.float16)


analysis_at = cache(Analysis)
