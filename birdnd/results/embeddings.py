"""Windows' embeddings as a results folder keeps them, and the search among them."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from birdnd.arrays import Floats, Integers
from birdnd.audio.workers import core_count

LARGEST_CODE = 127
# So many windows at a time stay in a processor's cache.
WINDOWS_AT_ONCE = 128
# What a thread takes at a time.
BATCH_WINDOWS = 2048
# Up to this many are quicker one by one than as a matrix.
FEW_FACTORS = 4
# A few windows may all hold the bird that is sought, so their mean counts as if there were this
# many more, and they were empty.
PRIOR_WINDOWS = 20
# Of the mean variance. Without it, a feature that hardly ever fires would outweigh the rest.
LEAST_VARIANCE = 0.1


class Embedded(NamedTuple):
    """Windows of a recording from the `first` on. `codes` [window, width] times `scales`
    [window] are their embeddings at length 1. A silent window has a scale of 0."""

    name: str
    first: int
    scales: Floats
    codes: NDArray[np.int8]

    @classmethod
    def of(cls, name: str, first: int, embeddings: Floats) -> Self:
        directions = unit(embeddings)
        scales = np.abs(directions).max(axis=1) / LARGEST_CODE
        codes = np.round(directions / np.where(scales, scales, 1)[:, None])
        return cls(name, first, scales.astype("<f4"), codes.astype(np.int8))

    def taking(self, rows: Integers) -> Taken:
        return Taken(self.name, self.first, rows, self.codes[rows] * self.scales[rows, None])


class Taken(NamedTuple):
    """Some `rows` of the piece of a recording that starts at `first`, with their embeddings."""

    name: str
    first: int
    rows: Integers
    directions: Floats


def unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-30)


@dataclass(frozen=True)
class Background:
    """What is usual in the recordings.

    Most of an embedding tells of the place and the recorder. Sounds are alike as far as they
    depart from that in the same way.
    """

    mean: Floats
    weights: Floats

    @classmethod
    def of(cls, sample: Floats) -> Self:
        """From embeddings [window, width]."""
        mean = sample.sum(axis=0) / np.float32(len(sample) + PRIOR_WINDOWS)
        variance = np.square(sample - mean).mean(axis=0)
        return cls(mean, (variance + LEAST_VARIANCE * variance.mean()) ** -0.5)

    def departures(self, directions: Floats) -> Floats:
        return unit((directions - self.mean) * self.weights)

    def similarities(self, stored: Embedded, queries: Floats) -> Floats:
        """`departures` of the windows times `queries` [query, width], as [window, query].

        Multiplied out, so that the codes are gone through as few times as can be.
        """
        squared = np.square(self.weights)
        factors = np.vstack([queries * self.weights, self.mean * squared], dtype=np.float32)
        products = np.empty((len(stored.codes), len(factors)), np.float32)
        squares = np.empty(len(stored.codes), np.float32)
        for first in range(0, len(squares), WINDOWS_AT_ONCE):
            part = slice(first, first + WINDOWS_AT_ONCE)
            codes = stored.codes[part].astype(np.float32)
            if len(factors) > FEW_FACTORS:
                products[part] = codes @ factors.T
            else:
                products[part] = np.transpose([codes @ each for each in factors])
            squares[part] = np.square(codes, out=codes) @ squared
        products *= stored.scales[:, None]
        offsets = factors @ self.mean
        lengths = np.sqrt(squares * np.square(stored.scales) - 2 * products[:, -1] + offsets[-1])
        return (products[:, :-1] - offsets[:-1]) / lengths[:, None]


class Match(NamedTuple):
    """`query` is the position of the one that it is most like."""

    similarity: float
    name: str
    window: int
    query: int


def best_matches(
    stored: Iterable[Embedded], background: Background, queries: Floats, count: int
) -> list[Match]:
    """Best first. Memory does not grow with the number of windows."""

    def best_of(pieces: list[Embedded]) -> list[Match]:
        scales = np.concatenate([each.scales for each in pieces])
        codes = np.concatenate([each.codes for each in pieces])
        similarities = background.similarities(Embedded("", 0, scales, codes), queries)
        best = np.where(scales > 0, similarities.max(axis=1), -np.inf)
        rows = np.flatnonzero(best > (kept[-1].similarity if len(kept) == count else -np.inf))
        rows = rows[np.argsort(-best[rows], kind="stable")[:count]]
        starts = np.cumsum([0, *(len(each.scales) for each in pieces)])
        found = []
        for row, own in zip(rows.tolist(), starts.searchsorted(rows, "right") - 1, strict=True):
            window = pieces[own].first + row - int(starts[own])
            found.append(
                Match(float(best[row]), pieces[own].name, window, int(similarities[row].argmax()))
            )
        return found

    kept: list[Match] = []
    workers = core_count()
    with threadpool_limits(1), ThreadPoolExecutor(workers) as pool:
        for found in pool.map(best_of, _in_batches(stored), buffersize=workers + 1):
            # Of equals the earlier stay, however the threads have run.
            kept = sorted(kept + found, key=lambda each: -each.similarity)[:count]
    return kept


def _in_batches(stored: Iterable[Embedded]) -> Iterator[list[Embedded]]:
    batch, windows = [], 0
    for piece in stored:
        batch.append(piece)
        if (windows := windows + len(piece.scales)) >= BATCH_WINDOWS:
            yield batch
            batch, windows = [], 0
    if batch:
        yield batch
