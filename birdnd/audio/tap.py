"""Keeping a recording's samples while a front end reads it, for a second encoder to hear."""

from collections.abc import Iterator

import numpy as np

from birdnd.audio.decode import ArrayStream, AudioStream
from birdnd.audio.ffmpeg import Samples


class SampleTap:
    def __init__(self, stream: AudioStream) -> None:
        self._stream, self._origin = stream, 0
        self._held = np.empty(0, np.float32)

    def blocks(self) -> Iterator[Samples]:
        for block in self._stream.blocks():
            self._held = np.concatenate([self._held, block])
            yield block

    def excerpt(self, start_s: float, length_s: float) -> ArrayStream:
        """Of what has been read. Everything before it is let go."""
        rate = self._stream.sample_rate
        skipped = min(round(start_s * rate) - self._origin, len(self._held) - 1)
        self._held, self._origin = self._held[skipped:], self._origin + skipped
        return ArrayStream(self._held[: round(length_s * rate)], rate)
