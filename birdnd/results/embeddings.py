"""Windows' embeddings as a results folder keeps them, and the search among them."""

from bisect import insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from birdnd.arrays import Floats, Integers

LARGEST_CODE = 127
# Short recordings are joined up to this many windows, which stay in a processor's cache.
BATCH_WINDOWS = 128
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
        codes = stored.codes.astype(np.float32)
        is_few = len(factors) <= FEW_FACTORS
        products = np.transpose([codes @ each for each in factors]) if is_few else codes @ factors.T
        squares = np.square(codes, out=codes) @ squared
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
    kept: list[Match] = []
    for pieces in _in_batches(stored):
        scales = np.concatenate([each.scales for each in pieces])
        codes = np.concatenate([each.codes for each in pieces])
        similarities = background.similarities(Embedded("", 0, scales, codes), queries)
        best = similarities.max(axis=1)
        least = kept[-1].similarity if len(kept) >= count else -np.inf
        for row in np.flatnonzero((best > least) & (scales > 0)).tolist():
            found = Match(float(best[row]), *_place(pieces, row), int(similarities[row].argmax()))
            insort(kept, found, key=lambda each: -each.similarity)
        del kept[count:]
    return kept


def _place(pieces: list[Embedded], row: int) -> tuple[str, int]:
    for piece in pieces:
        if row < len(piece.scales):
            break
        row -= len(piece.scales)
    return piece.name, piece.first + row


def _in_batches(stored: Iterable[Embedded]) -> Iterator[list[Embedded]]:
    batch, windows = [], 0
    for piece in stored:
        batch.append(piece)
        if (windows := windows + len(piece.scales)) >= BATCH_WINDOWS:
            yield batch
            batch, windows = [], 0
    if batch:
        yield batch
