"""Knowing a recording by its sound, under any name and at any level, rate or encoding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from birdnd.arrays import Floats, Integers
from birdnd.audio.levels import SILENCE, Spectrogram
from birdnd.storage import StoredArrays

CELLS = 24
SIZE = (CELLS - 1) * CELLS
# Encoders pad, and cut off the top bands.
LENGTH_TOLERANCE_S, LOWER_BANDS = 0.15, 0.75
FEWEST_FRAMES, MOST_FRAMES = 8, 3000
# Other recordings from one place reach about 0.2. Copies in lossy formats mostly pass 0.8.
LEAST_CORRELATION = 0.6
# Among many recordings of one length, every so many cells are compared first, more loosely.
SKETCH_STRIDE, LEAST_SKETCH_CORRELATION = 7, 0.4
ROWS_AT_ONCE = 256


class Sound(NamedTuple):
    """`content` is the hash of a file's bytes. Without a fingerprint, it is known by that alone."""

    content: str
    duration_s: float = 0
    fingerprint: bytes = b""


def fingerprint(frames: Spectrogram) -> bytes:
    """How a coarse spectrogram of a recording's start changes from moment to moment.

    What is steady tells only of the place, and digital silence only of how the file was padded.
    """
    frames = frames[:MOST_FRAMES]
    frames = frames[frames.max(axis=1) > SILENCE]
    if len(frames) < FEWEST_FRAMES:
        return b""
    cells = np.exp(frames[:, : int(LOWER_BANDS * frames.shape[1])], dtype=np.float32)
    for axis in (0, 1):
        edges = np.linspace(0, cells.shape[axis], CELLS, endpoint=False).astype(np.intp)
        cells = np.add.reduceat(cells, edges, axis) / np.expand_dims(
            np.diff(edges, append=cells.shape[axis]).clip(min=1), 1 - axis
        )
    cells = np.diff(np.log(cells), axis=0)
    cells -= np.median(cells, axis=1, keepdims=True)
    # Squashed, so that one loud call cannot make two recordings alike.
    signs = np.tanh(cells / (np.median(np.abs(cells)) + 1e-3))
    return np.round(127 * signs).astype(np.int8).tobytes()


@dataclass(frozen=True)
class Sounds(StoredArrays):
    """Recordings by the hash of their bytes, their length, and their fingerprint."""

    content: Integers
    duration_s: Floats
    fingerprint: NDArray[np.int8]

    @classmethod
    def of(cls, recordings: Sequence[Sound]) -> Sounds:
        prints = b"".join(each.ljust(SIZE, b"\0") for *_, each in recordings)
        return cls(
            np.array([int(content or "0", 16) for content, *_ in recordings], np.uint64),
            np.array([duration_s for _, duration_s, _ in recordings], np.float64),
            np.frombuffer(prints, np.int8).reshape(-1, SIZE),
        )

    def first_copies(self) -> Integers:
        """For each recording, the first of all that are the same sound, which may be itself."""
        _, firsts, kinds = np.unique(self.content, return_index=True, return_inverse=True)
        leader = firsts[kinds]
        for one, other in self._alike(firsts):
            if leader[one] != leader[other]:
                earlier, later = sorted(leader[[one, other]])
                leader[leader == later] = earlier
        return leader

    def _alike(self, rows: Integers) -> Iterator[tuple[int, int]]:
        rows = rows[np.argsort(self.duration_s[rows], kind="stable")]
        lengths = self.duration_s[rows]
        ends = lengths.searchsorted(lengths + LENGTH_TOLERANCE_S, "right")
        sketches = _unit(self.fingerprint[rows, ::SKETCH_STRIDE])
        for start in range(0, len(rows), ROWS_AT_ONCE):
            block = slice(start, start + ROWS_AT_ONCE)
            near = sketches[block] @ sketches[start : ends[block].max()].T
            found = np.flatnonzero(near > LEAST_SKETCH_CORRELATION)
            one, other = np.array(np.divmod(found, near.shape[1])) + start
            wanted = (one < other) & (other < ends[one])
            one, other = rows[one[wanted]], rows[other[wanted]]
            products = _unit(self.fingerprint[one]) * _unit(self.fingerprint[other])
            same = products.sum(axis=1) > LEAST_CORRELATION
            yield from zip(one[same].tolist(), other[same].tolist(), strict=True)


def _unit(prints: NDArray[np.int8]) -> Floats:
    vectors = prints.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1)
