"""The front end of a waveform model: a frame is a short run of samples at the model's own rate."""

from collections.abc import Iterator, Sequence

import numpy as np
import soxr

from birdnd.arrays import Floats
from birdnd.audio.decode import AudioStream
from birdnd.audio.ffmpeg import Samples

# From the lowest sample to the highest, 16-bit dither spans no more than this.
DITHER_SPAN = 1.3e-4
# Some models heed the level, and a recorder's gain says nothing about the bird.
PEAK = 0.25


def resampled(
    stream: AudioStream, rate: int, blocks: Iterator[Samples] | None = None
) -> Iterator[Samples]:
    resampler = None
    for block in blocks or stream.blocks():
        if stream.sample_rate != rate:
            resampler = resampler or soxr.ResampleStream(stream.sample_rate, rate, 1)
        yield resampler.resample_chunk(block) if resampler else block
    if resampler:
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def in_frames(blocks: Iterator[Samples], width: int) -> Iterator[Floats]:
    """[frame, width]. The last frame is filled up with silence."""
    pending, has_frames = np.empty(0, np.float32), False
    for block in blocks:
        pending = np.concatenate([pending, block]) if len(pending) else block
        if whole := len(pending) // width * width:
            yield pending[:whole].reshape(-1, width)
            pending, has_frames = pending[whole:], True
    if len(pending) or not has_frames:
        yield np.pad(pending, (0, width - len(pending)))[None]


def in_pieces(window: Floats, starts: Sequence[int], piece_frames: int) -> Floats:
    """A window's frames as the model hears them, [piece, sample]."""
    # Training also gives windows of a single piece.
    starts = starts if len(window) > piece_frames else [0]
    pieces = np.stack([window[each : each + piece_frames].ravel() for each in starts], dtype="f4")
    pieces -= pieces.mean(axis=1, keepdims=True)
    peaks = np.maximum(pieces.max(axis=1), -pieces.min(axis=1))
    pieces *= (PEAK / peaks.clip(min=np.finfo(np.float32).tiny))[:, None]
    # With its level raised, silence could pass for something. The loudest piece stands in.
    pieces[peaks < min(DITHER_SPAN / 2, peaks.max())] = pieces[peaks.argmax()]
    return pieces
