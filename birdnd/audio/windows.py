"""Cutting recordings into windows. Positions count frames or samples, never seconds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from birdnd.arrays import Integers
from birdnd.errors import InputError

# What an encoder's front end makes of a recording, [..., frame, width].
Frames = NDArray[np.floating]
# A last stretch shorter than this is too short to name a bird by.
SHORTEST_TAIL_S = 0.25


@dataclass(frozen=True)
class WindowGrid:
    """An encoder's clock. A frame lasts `frame_samples` at `sample_rate`.

    With `pads`, the last window is filled with zeros. It needs `least_frames` of sound.
    """

    sample_rate: int
    frame_samples: int
    window_frames: int
    pads: bool = False
    least_frames: int = 0

    @property
    def frame_s(self) -> float:
        return self.frame_samples / self.sample_rate

    @property
    def window_samples(self) -> int:
        return self.window_frames * self.frame_samples

    @property
    def window_s(self) -> float:
        return self.window_samples / self.sample_rate

    def hop_frames(self, overlap_s: float) -> int:
        """From one window to the next."""
        frames = self.window_frames - round(overlap_s / self.frame_s)
        if not 1 <= frames <= self.window_frames:
            raise InputError(
                f"predict.overlap_s must be from 0 to below the window's {self.window_s:g} seconds."
            )
        return frames

    def starts(self, frame_count: int) -> Integers:
        """The first frames of a recording's windows, without overlap."""
        end = max(frame_count - SHORTEST_TAIL_S / self.frame_s, 1)
        return np.arange(0, end, self.window_frames).astype(np.intp)

    def spans_ms(self, first_frames: Integers) -> tuple[Integers, Integers]:
        starts = first_frames * self.frame_samples
        ends = starts + self.window_samples
        return starts * 1000 // self.sample_rate, ends * 1000 // self.sample_rate

    def windows(self, blocks: Iterable[Frames], hop_frames: int) -> Iterator[Frames]:
        """Yield [window, frame, width] in order. Window i starts at frame i * hop_frames."""
        size, covered = self.window_frames, 0.0
        tail = SHORTEST_TAIL_S / self.frame_s
        pending: Frames = np.empty(0, np.float16)
        for block in blocks:
            pending = np.concatenate([pending, block]) if len(pending) else block
            starts = np.arange(0, len(pending) - size + 1, hop_frames)
            if len(starts):
                yield _cut(pending, starts, size)
                pending = pending[len(starts) * hop_frames :]
                covered = max(size - hop_frames + tail, self.least_frames - 1)
        if len(pending) > covered and self.pads:
            yield np.pad(pending, [(0, size - len(pending)), (0, 0)])[None]
        elif len(pending) > covered:
            yield pending[frame_indices(np.array([0]), np.array([len(pending)]), np.arange(size))]


def _cut(frames: Frames, starts: Integers, size: int) -> Frames:
    if starts[-1] == (len(starts) - 1) * size:
        # Windows that lie end to end need no copy.
        return frames[: len(starts) * size].reshape(len(starts), size, -1)
    return frames[starts[:, None] + np.arange(size)]


def frame_indices(start: Integers, length: Integers, offsets: Integers) -> Integers:
    """Frames of each window, [window, frame]. A stretch shorter than a window is repeated.

    Repeating keeps each band's statistics, where padding with silence would change them.
    """
    return (start[:, None] + offsets) % length[:, None]
