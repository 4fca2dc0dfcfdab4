"""Telling silence that an editor has dithered from a recording that is only quiet.

The networks ignore level, so they would hear chirps in what a codec makes of dither.
"""

from functools import cache

import numpy as np

from birdnd.arrays import Flags, Floats
from birdnd.audio.windows import Frames
from birdnd.encoders.mel.front_end import analysis_at
from birdnd.encoders.mel.parameters import MelSettings

# Power is summed over this many frames and bands: about one short note.
CELL = 8
# As the level of white noise at 32 kHz, in dBFS. In 16-bit dither, shaped or not, no cell
# reaches -93. In the quietest field clips measured, some cell reaches -64.
DITHER_DB = -92.0
REFERENCE_RATE = 32_000


@cache
def dither_power(mel: MelSettings) -> Floats:
    """The most that dither puts in a cell, for each group of bands."""
    bins = analysis_at(mel, mel.sample_rate).filters[::2].sum(axis=0)
    # The squares of a Hann window average 3/8.
    per_bin = 10 ** (DITHER_DB / 10) * mel.fft_size * 3 / 8 * mel.sample_rate / REFERENCE_RATE
    return CELL * per_bin * bins[: len(bins) // CELL * CELL].reshape(-1, CELL).sum(axis=1).clip(1)


def is_dither(windows: Frames, mel: MelSettings) -> Flags:
    """Which windows hold nothing louder than dither."""
    limits = dither_power(mel)
    used = windows[:, : windows.shape[1] // CELL * CELL, : len(limits) * CELL]
    # One frame rules out nearly every window, at a fraction of the cost.
    faint = np.asarray((used[:, 0] < np.log(limits).repeat(CELL)).all(axis=1))
    for row in np.flatnonzero(faint):
        cells = np.exp(used[row], dtype=np.float32).reshape(-1, CELL, len(limits), CELL)
        faint[row] = (cells.sum(axis=(1, 3)) < limits).all()
    return faint
