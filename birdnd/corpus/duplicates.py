"""Finding clips that are the same sound, even at another level, rate or encoding."""

import numpy as np

from birdnd.arrays import Floats, Integers
from birdnd.corpus.dataset import Dataset

CELLS = 24
# Encoders pad, and cut off the top bands.
LENGTH_TOLERANCE_S, LOWER_BANDS = 0.15, 0.75
MOST_FRAMES = 3000
LEAST_CORRELATION = 0.9


def first_copies(dataset: Dataset, clips: Integers) -> dict[int, int]:
    """For each of the clips that repeats an earlier one, that one."""
    clips = clips[np.argsort(dataset.frame_count[clips], kind="stable")]
    lengths = dataset.frame_count[clips]
    prints = np.array([_fingerprint(dataset, clip) for clip in clips])
    ends = lengths.searchsorted(lengths + LENGTH_TOLERANCE_S / dataset.mel.frame_s, "right")
    firsts: dict[int, int] = {}
    for start in range(0, len(clips), 512):
        rows = slice(start, start + 512)
        alike = prints[rows] @ prints[start : ends[rows].max()].T > LEAST_CORRELATION
        for one, other in (np.argwhere(np.triu(alike, 1)) + start).tolist():
            if other < ends[one]:
                earlier, later = sorted(clips[[one, other]].tolist())
                firsts[later] = min(earlier, firsts.get(later, earlier))
    return firsts


def _fingerprint(dataset: Dataset, clip: int) -> Floats:
    """A coarse spectrogram without what is steady in time or in frequency, at unit length."""
    count = min(dataset.frame_count[clip], MOST_FRAMES)
    bands = int(LOWER_BANDS * dataset.mel.bands)
    cells = np.exp(dataset.frames[dataset.first_frame[clip] :][:count, :bands], dtype=np.float32)
    for axis in (0, 1):
        edges = np.linspace(0, cells.shape[axis], CELLS, endpoint=False).astype(np.intp)
        cells = np.add.reduceat(cells, edges, axis)
    cells = np.log(cells)
    # Clipped, so that one loud call cannot make two recordings alike.
    cells -= np.median(cells, axis=0)
    cells -= np.median(cells, axis=1, keepdims=True)
    signs = np.tanh(cells / (np.median(np.abs(cells)) + 1e-3)).ravel()
    return signs / (np.linalg.norm(signs) or 1)
