"""Cutting recordings into windows. Positions count frames or samples, never seconds."""

from collections.abc import Iterator

import numpy as np

from birdnd.arrays import Integers
from birdnd.audio.decode import AudioStream
from birdnd.audio.mel import LogMel, mel_blocks
from birdnd.settings import MelSettings

# A last stretch shorter than this is too short to name a bird by.
SHORTEST_TAIL_S = 0.25


def frame_indices(start: Integers, length: Integers, offsets: Integers) -> Integers:
    """Frames of each window, [window, frame]. A stretch shorter than a window is repeated.

    Repeating keeps each band's statistics, where padding with silence would change them.
    """
    return (start[:, None] + offsets) % length[:, None]


def window_starts(frame_count: int, mel: MelSettings) -> Integers:
    """The first frames of a recording's windows, without overlap."""
    end = max(frame_count - SHORTEST_TAIL_S / mel.frame_s, 1)
    return np.arange(0, end, mel.window_frames).astype(np.intp)


def stream_windows(stream: AudioStream, mel: MelSettings, hop_frames: int) -> Iterator[LogMel]:
    """Yield [window, frame, band] in order. Window i starts at frame i * hop_frames."""
    size = mel.window_frames
    pending = np.empty((0, mel.bands), np.float16)
    covered = 0.0
    for block in mel_blocks(stream, mel):
        pending = np.concatenate([pending, block])
        starts = np.arange(0, len(pending) - size + 1, hop_frames)
        if len(starts):
            yield pending[starts[:, None] + np.arange(size)]
            pending = pending[len(starts) * hop_frames :]
            covered = size - hop_frames + SHORTEST_TAIL_S / mel.frame_s
    if len(pending) > covered:
        yield pending[frame_indices(np.array([0]), np.array([len(pending)]), np.arange(size))]
