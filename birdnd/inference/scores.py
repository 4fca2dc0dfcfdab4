"""One recording's window scores, and what they say about any stretch of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from birdnd.arrays import Flags, Floats, Integers
from birdnd.audio.windows import WindowGrid
from birdnd.decision.rule import IMPOSSIBLE

# Scores are held, stored and turned into calls this many at a time, however long a file is.
PIECE_SCORES = 1 << 19


@dataclass(frozen=True)
class FileFacts:
    """`length` counts samples at the file's own rate, and is 0 if nothing could be read."""

    path: Path
    sample_rate: int
    length: int
    damage: str

    @property
    def status(self) -> Literal["ok", "partial", "failed"]:
        return "failed" if not self.length else "partial" if self.damage else "ok"

    @property
    def duration_ms(self) -> int:
        return self.length * 1000 // self.sample_rate if self.length else 0


class Narrowed(NamedTuple):
    """Which `species` are left, in order, and what the others would have told."""

    species: Integers
    has_sound: Flags


@dataclass(frozen=True)
class FileScores(FileFacts):
    """The scores of a file's windows from `first` on, which may be only a piece of them.

    With `narrowed`, the logits are those of some species only.
    """

    logits: Floats
    outlier: Floats
    embeddings: Floats | None = None
    first: int = 0
    is_last: bool = True
    narrowed: Narrowed | None = None

    def logits_of(self, species: Integers) -> Floats:
        return self.logits[
            :, self.narrowed.species.searchsorted(species) if self.narrowed else species
        ]

    @property
    def has_sound(self) -> Flags:
        """Which windows are more than digital silence."""
        return self.narrowed.has_sound if self.narrowed else self.logits.max(axis=1) > IMPOSSIBLE

    def spans_ms(self, grid: WindowGrid, hop_frames: int) -> tuple[Integers, Integers]:
        """Each window's start and end, never past the end of the file."""
        starts, ends = grid.spans_ms((self.first + np.arange(len(self.logits))) * hop_frames)
        return starts, ends.clip(max=self.duration_ms)


def overlapping(starts: Floats, ends: Floats, start_s: float, end_s: float) -> Flags:
    """The spans that share with the stretch at least half of whichever is shorter."""
    shared = np.minimum(ends, end_s) - np.maximum(starts, start_s)
    return (shared > 0) & (shared >= np.minimum(ends - starts, end_s - start_s) / 2)
