"""Decoding with FFmpeg, keeping count of the time that corrupt packets take up."""

import math
from collections.abc import Iterator
from itertools import chain, groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from birdnd.audio.damage import (
    CORRUPT,
    CUT_SHORT,
    LONGEST_GAP_S,
    NO_SOUND,
    STOPPED_EARLY,
    UNKNOWN_FORMAT,
    UnreadableAudio,
)
from birdnd.audio.view import View

if TYPE_CHECKING:
    import av

Samples = NDArray[np.float32]
# A block of [sample, channel], after the number of its first sample.
PositionedBlock = tuple[int, Samples]

BLOCK_SAMPLES = 1 << 18
# Playlists are left out: FFmpeg would open the files and addresses that they name.
FORMATS = "aac,aiff,amr,asf,caf,flac,matroska,mov,mp3,ogg,w64,wav,wv"
# Encoders pad, so a whole file can decode to slightly less than its header says.
LENGTH_TOLERANCE_S = 0.1
# Less than a sample at any rate.
EXACT_S = 5e-7
# These lose packets without an error, but give each a timestamp, some only a rough one.
LEAST_GAP_S = {"flac": EXACT_S, "wv": EXACT_S, "ogg": 0.25, "matroska": 0.25, "asf": 0.25}
# After a seek, a decoder needs some frames to settle.
PRE_ROLL_S = 0.5


class FFmpegReader:
    """Raises UnreadableAudio. `damage` is final once `blocks` is exhausted."""

    def __init__(self, view: View, format: str | None = None) -> None:
        import av

        self.damage = ""
        view.seek(0)
        try:
            self._source = av.open(view, "r", format, {"format_whitelist": FORMATS})
        except av.FFmpegError as error:
            raise UnreadableAudio(UNKNOWN_FORMAT) from error
        if not self._source.streams.audio or not self._source.streams.audio[0].cctx:
            self.close()
            raise UnreadableAudio(NO_SOUND)
        self._stream = self._source.streams.audio[0]
        self.format = self._source.format.name.split(",")[0]
        codec = self._stream.cctx
        self.rate, self.channels, self._layout = codec.rate, codec.channels, codec.layout

    def close(self) -> None:
        self._source.close()

    def blocks(self, seek_s: float = 0, origin_s: float | None = None) -> Iterator[PositionedBlock]:
        """`origin_s` is the timestamp of the first sample, where that sample itself may be lost."""
        stream = self._stream
        if self.format == "flac":
            stream.cctx.options = {"err_detect": "crccheck+explode"}
        # Only an MP4 has an index, which has the time of every packet whatever its state.
        if self.format == "mov":
            origin_s = float((stream.start_time or 0) * (stream.time_base or 0))
        else:
            seek_s = 0
        frames = self._with_losses(self._frames(seek_s), origin_s)
        lost = decoded = 0
        for (lost_s, *_), alike in groupby(frames, _run_key):
            lost = round(lost_s * self.rate)
            for block in self._as_float(frame for _, frame in alike):
                yield lost + decoded, block
                decoded += len(block)
        if not decoded and self.damage.startswith(STOPPED_EARLY):
            raise UnreadableAudio(UNKNOWN_FORMAT)
        tolerance_s = EXACT_S if self.format == "flac" else LENGTH_TOLERANCE_S
        if (lost + decoded) / self.rate < self._stated_s() - tolerance_s:
            self.damage = self.damage or CUT_SHORT

    def _frames(self, seek_s: float) -> Iterator[av.AudioFrame | None]:
        """None stands where sound was passed over."""
        import av

        stream = self._stream
        try:
            if seek_s > PRE_ROLL_S and stream.time_base:
                ticks = int((seek_s - PRE_ROLL_S) / stream.time_base)
                self._source.seek((stream.start_time or 0) + ticks, stream=stream)
                yield None
            for packet in self._source.demux(stream):
                try:
                    frames = stream.decode(packet)
                except av.FFmpegError:
                    frames = []
                if not frames:
                    yield None
                yield from frames
        except av.FFmpegError as error:
            self.damage = f"{STOPPED_EARLY}: {error.strerror}"

    def _with_losses(
        self, frames: Iterator[av.AudioFrame | None], origin_s: float | None
    ) -> Iterator[tuple[float, av.AudioFrame]]:
        """Each frame, after the seconds of sound that were lost before it."""
        usual_gap_s = LEAST_GAP_S.get(self.format, math.inf)
        longest_gap_s = stated_s if (stated_s := self._stated_s()) > 0 else LONGEST_GAP_S
        lost_s, expected_s, follows_failure = 0.0, origin_s, False
        for frame in frames:
            if frame is None:
                follows_failure = True
                continue
            time_s = frame.time or 0.0
            gap_s = 0 if expected_s is None else time_s - expected_s
            if gap_s > longest_gap_s or (self.format == "flac" and gap_s < -EXACT_S):
                # Its timestamp is garbled.
                self.damage = CORRUPT
                continue
            if gap_s > (EXACT_S if follows_failure else usual_gap_s):
                lost_s, self.damage = lost_s + gap_s, CORRUPT
            elif self.damage and self.format != "mov":
                # In a damaged file, losses too small to tell from rough timestamps must not add up.
                time_s -= gap_s
            expected_s, follows_failure = time_s + frame.samples / frame.rate, False
            yield lost_s, frame

    def _as_float(self, frames: Iterator[av.AudioFrame]) -> Iterator[Samples]:
        import av

        size = BLOCK_SAMPLES // self.channels
        converter = av.AudioResampler("flt", self._layout, self.rate, frame_size=size)
        for frame in chain(_joined(frames, size), [None]):
            for block in converter.resample(frame):
                yield np.asarray(block.to_ndarray(), np.float32).reshape(-1, self.channels)

    def _stated_s(self) -> float:
        """The length in the header, or 0 where FFmpeg may have guessed it from the bit rate."""
        if self.format in ("aac", "wav", "asf", "mp3"):
            return 0
        if self.format == "matroska" and len(self._source.streams) == 1:
            return (self._source.duration or 0) / 1e6 - LEAST_GAP_S["matroska"]
        return float((self._stream.duration or 0) * (self._stream.time_base or 0))


def _joined(frames: Iterator[av.AudioFrame], samples: int) -> Iterator[av.AudioFrame]:
    """Converting each short frame would have the threads wait for the GIL most of the time."""
    import av

    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None
        queue.write(frame)
        while joined := queue.read(samples):
            yield joined
    if rest := queue.read():
        yield rest


def _run_key(item: tuple[float, av.AudioFrame]) -> tuple[float, int, str, str]:
    """Frames are converted in runs. Joined MP3s change their rate or channels midway."""
    lost_s, frame = item
    return lost_s, frame.rate, frame.format.name, frame.layout.name
