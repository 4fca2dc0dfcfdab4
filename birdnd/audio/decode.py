"""Streaming any recording as mono samples at their true times, and noticing damage."""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from birdnd.audio.adts import intact_end
from birdnd.audio.container import Container, open_container
from birdnd.audio.damage import (
    CORRUPT,
    CUT_SHORT,
    LONGEST_GAP_S,
    NO_SOUND,
    NOT_FINITE,
    ONLY_ZEROS,
    RESERVED_SPACE,
    STOPPED_EARLY,
    UNKNOWN_FORMAT,
    UnreadableAudio,
    left_out,
)
from birdnd.audio.ffmpeg import BLOCK_SAMPLES, FFmpegReader, PositionedBlock, Samples
from birdnd.audio.flac import FlacFile
from birdnd.audio.mpeg import TAG, MpegFrames, begins_frames
from birdnd.audio.ogg import OggPages, Segment, without_pre_skip
from birdnd.audio.timeline import Timeline, read_timeline, timeline_of
from birdnd.audio.view import MOST_TRAILING_BYTES, View
from birdnd.storage import file_stamp
from birdnd.values import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE

# Far above any real sample, and low enough that its power fits 32 bits.
LARGEST_SAMPLE = 2.0**32
# Less than one live channel among the most channels allowed would give.
CANCELLED = 0.01
MPEG_IN_WAV = (b"\x50\0", b"\x55\0")
# Opus counts samples at this rate, whatever it decodes to.
OPUS_RATE = 48_000


class AudioStream:
    """One pass over a recording. The attributes are final once `blocks` is exhausted.

    With `start_s` it begins there, and `damage` then means nothing. See `read_excerpt` for `exact`.
    """

    def __init__(
        self, path: Path, channel: int | None = None, start_s: float = 0, exact: bool = True
    ) -> None:
        self.start_s, self.exact = start_s, exact
        self.path = path
        self.channel = channel
        self.sample_rate = 0
        self.length = 0
        self.damage = ""

    def blocks(self) -> Iterator[Samples]:
        """Yield finite mono samples at the recording's own rate. Raises UnreadableAudio."""
        try:
            with open_container(self.path) as container:
                for block in self._without_gaps(self._decode(container)):
                    self.length += len(block)
                    yield block
                if container.view.error:
                    raise container.view.error
        except (OSError, soundfile.LibsndfileError) as error:
            reason = getattr(error, "strerror", None) or getattr(error, "error_string", error)
            if not self.length:
                raise UnreadableAudio(f"cannot be read: {reason}") from error
            self.damage = f"{STOPPED_EARLY}: {reason}"
        if not self.length:
            raise UnreadableAudio(NO_SOUND)

    @property
    def _next_sample(self) -> int:
        return round(self.start_s * self.sample_rate) + self.length

    def _without_gaps(self, blocks: Iterator[PositionedBlock]) -> Iterator[Samples]:
        """Fill the gaps between blocks with silence, and drop what comes too early."""
        for position, block in blocks:
            while (gap := position - self._next_sample) > 0:
                yield np.zeros(min(gap, BLOCK_SAMPLES), np.float32)
            if -gap < len(block):
                yield self._mono(block)[-gap:]

    def _decode(self, container: Container) -> Iterator[PositionedBlock]:
        """The decoder is chosen by content. libsndfile is the faster, but garbles MP3."""
        view, layout = container.view, container.layout
        if not view.size:
            raise UnreadableAudio("the file is empty")
        if not any(container.magic) and not view.content_end():
            raise UnreadableAudio(ONLY_ZEROS)
        if container.magic == b"OggS":
            return self._ogg_blocks(container)
        if layout is None:
            is_mpeg = begins_frames(view, view.after_id3())
            return self._mpeg_blocks(view) if is_mpeg else self._ffmpeg_blocks(view)
        self.damage = layout.damage
        if isinstance(layout, FlacFile):
            return self._flac_blocks(container, layout)
        if not layout.sound or layout.sound.size <= layout.dialect.lead_in:
            raise UnreadableAudio(NO_SOUND if layout.sound else UNKNOWN_FORMAT)
        if container.chunk(b"fmt ").startswith(MPEG_IN_WAV):
            return self._mpeg_blocks(view.cut(range(layout.sound.start, layout.sound.end)))
        with suppress(soundfile.LibsndfileError):
            return self._timed_blocks(container, container.open_sound())
        return self._ffmpeg_blocks(view)

    def _timed_blocks(
        self, container: Container, sound: soundfile.SoundFile, latest_seek: float = math.inf
    ) -> Iterator[PositionedBlock]:
        with sound:
            timeline = timeline_of(container, sound)
            self._check_format(timeline.rate, sound.channels)
            start = int(max(min(timeline.stored_sample(self._next_sample), latest_seek), 0))
            end = 0
            for position, block in _sound_blocks(sound, start):
                yield from _expanded(timeline, position, block)
                end = position + len(block)
            if end < sound.frames:
                self.damage = self.damage or CUT_SHORT

    def _flac_blocks(self, container: Container, layout: FlacFile) -> Iterator[PositionedBlock]:
        """libsndfile while all is well. FFmpeg saves more of a damaged file."""
        with suppress(soundfile.LibsndfileError):
            sound = container.open_sound()
            yield from self._timed_blocks(container, sound, 0 if layout.origin else math.inf)
            if self.damage == layout.damage:
                return
        self.damage = layout.damage
        with closing(FFmpegReader(container.view)) as reader:
            self._check_format(reader.rate, reader.channels)
            timeline = read_timeline(self.path)
            for position, block in reader.blocks(origin_s=layout.origin / reader.rate):
                yield from _expanded(timeline, position, block)
            self.damage = reader.damage or self.damage

    def _ogg_blocks(self, container: Container) -> Iterator[PositionedBlock]:
        view = container.view
        pages = _indexed(OggPages, self.path, view, self.start_s)
        if not pages.segments:
            raise UnreadableAudio(UNKNOWN_FORMAT)
        first, *later = pages.segments
        if later or view.size - first.end > MOST_TRAILING_BYTES:
            view = view.cut(range(first.end))
        self.damage = "" if pages.is_finished else CUT_SHORT
        # Of joined Ogg files, libsndfile reads only the first.
        if pages.streams == 1 and later:
            yield from self._damaged_ogg_blocks(container, pages)
            if self.length:
                self.damage = CORRUPT
                return
        elif pages.streams == 1:
            with suppress(soundfile.LibsndfileError):
                sound = container.open_sound(view)
                may_seek = sound.subtype == "VORBIS" or not self.exact
                # libsndfile misplaces a seek into the last page.
                latest_seek = sound.frames - pages.last_page_samples - 1 if may_seek else 0
                yield from self._timed_blocks(container, sound, latest_seek)
                return
        yield from self._ffmpeg_blocks(view)
        if later:
            self.damage = left_out(1 - first.end / later[-1].end)

    def _damaged_ogg_blocks(
        self, container: Container, pages: OggPages
    ) -> Iterator[PositionedBlock]:
        """Each segment is decoded as a file of its own, and placed by its pages' sample counts."""
        opening, pre_skip = without_pre_skip(container.view)
        header = (opening, range(len(opening), pages.header_end))

        def opened(segment: Segment, end: int) -> soundfile.SoundFile:
            sound = range(max(segment.start, pages.header_end), end)
            return container.open_sound(container.view.cut(*header, sound))

        origin = end = 0
        for segment in pages.segments:
            if not segment.timed_pages:
                continue
            # A page or two between corrupt stretches may not open.
            with suppress(soundfile.LibsndfileError):
                with opened(segment, segment.anchor) as sound:
                    self._check_format(sound.samplerate, sound.channels)
                    scale = sound.samplerate / OPUS_RATE if sound.subtype == "OPUS" else 1
                    decoded = sum(len(block) for _, block in _sound_blocks(sound))
                start = round(segment.granule * scale) - decoded
                if segment is pages.segments[0]:
                    origin = start
                shift = max(origin, round(pre_skip * scale))
                end = round(pages.last_granule * scale) - shift
                if end - self._next_sample > LONGEST_GAP_S * self.sample_rate:
                    return
                with opened(segment, segment.end) as sound:
                    for position, block in _sound_blocks(sound):
                        position += start - shift
                        yield position, block[: max(end - position, 0)]
        yield end, np.empty((0, 1), np.float32)

    def _mpeg_blocks(self, view: View) -> Iterator[PositionedBlock]:
        frames = _indexed(MpegFrames, self.path, view, self.start_s)
        if not frames:
            raise UnreadableAudio(UNKNOWN_FORMAT)
        self.damage = frames.damage or self.damage
        for part in frames.parts(view, self.start_s):
            # A few frames between two corrupt stretches may not open.
            try:
                reader = FFmpegReader(part.view, "mp3")
            except UnreadableAudio:
                continue
            with closing(reader):
                self._check_format(reader.rate, reader.channels)
                for position, block in reader.blocks():
                    unsettled = max(part.settled - part.position - position, 0)
                    yield part.position + position + min(unsettled, len(block)), block[unsettled:]
                self.damage = self.damage or reader.damage
        if not self.length and not self.start_s and frames.damage:
            raise UnreadableAudio(f"{frames.damage}; convert it to WAV to use that sound anyway")

    def _ffmpeg_blocks(self, view: View) -> Iterator[PositionedBlock]:
        with closing(FFmpegReader(view)) as reader:
            if reader.format == "mp3":
                yield from self._mpeg_blocks(view)
                return
            if reader.format == "aac" and (end := intact_end(view)) < view.size:
                if not end:
                    raise UnreadableAudio(
                        "its start is corrupt, so no time in it is known; "
                        "convert it to WAV to use its sound anyway"
                    )
                yield from self._ffmpeg_blocks(view.cut(range(end)))
                rest = view.content_end(end) - end
                if rest > 0 and not TAG.match(view.at(end, 11)):
                    self.damage = left_out(rest / (end + rest))
                elif not rest and view.size - end > MOST_TRAILING_BYTES:
                    self.damage = RESERVED_SPACE
                return
            self._check_format(reader.rate, reader.channels)
            yield from reader.blocks(0 if self.exact else self.start_s)
            self.damage = reader.damage or self.damage

    def _check_format(self, sample_rate: int, channels: int) -> None:
        if not sample_rate or not channels:
            raise UnreadableAudio(UNKNOWN_FORMAT)
        if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
            raise UnreadableAudio(
                f"its sample rate of {sample_rate} Hz is outside the limits of "
                f"{MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
            )
        if channels > MAX_CHANNELS:
            raise UnreadableAudio(f"it has {channels} channels, and the limit is {MAX_CHANNELS}")
        if self.channel is not None and self.channel > channels:
            raise UnreadableAudio(f"channel {self.channel} was asked for, and it has {channels}")
        self.sample_rate = sample_rate

    def _mono(self, block: Samples) -> Samples:
        if self.channel is not None:
            block = block[:, self.channel - 1 : self.channel]
        peak = np.maximum(block.max(), -block.min())
        if not peak <= LARGEST_SAMPLE:
            self.damage = NOT_FINITE
            block = np.where(np.abs(block) <= LARGEST_SAMPLE, block, np.float32(0))
            peak = np.abs(block).max()
        channels = block.shape[1]
        if channels == 1:
            return block[:, 0]
        # A product is many times faster than mean() over so short an axis.
        mixed = block @ np.full(channels, 1 / channels, np.float32)
        # Channels wired in opposite phase cancel.
        return block[:, 0] if np.abs(mixed).max() < CANCELLED * peak else mixed


class ArrayStream(AudioStream):
    """Samples that are already in memory, [sample] or [sample, channel]."""

    def __init__(self, samples: NDArray[Any], sample_rate: int, channel: int | None = None) -> None:
        super().__init__(Path(), channel)
        self.samples = samples[:, None] if samples.ndim == 1 else samples
        self.sample_rate = sample_rate

    def blocks(self) -> Iterator[Samples]:
        if not self.samples.size:
            raise UnreadableAudio("it holds no sound")
        self._check_format(self.sample_rate, self.samples.shape[1])
        for start in range(0, len(self.samples), BLOCK_SAMPLES):
            block = self.samples[start : start + BLOCK_SAMPLES].astype(np.float32, copy=False)
            self.length = start + len(block)
            yield self._mono(block)


def _sound_blocks(sound: soundfile.SoundFile, start: int = 0) -> Iterator[PositionedBlock]:
    """From the block that holds sample `start`: the channels are mixed block by block."""
    size = BLOCK_SAMPLES // sound.channels
    position = min(start, sound.frames) // size * size if sound.seekable() else 0
    if position:
        sound.seek(position)
    # libsndfile converts plain samples through a small buffer, which takes several times as long.
    kind = "int16" if sound.subtype == "PCM_16" and sound.format != "FLAC" else "float32"
    while len(block := sound.read(size, dtype=kind, always_2d=True)):
        yield position, np.multiply(block, 2.0**-15, dtype=np.float32) if kind == "int16" else block
        position += len(block)


def _expanded(timeline: Timeline, position: int, block: Samples) -> Iterator[PositionedBlock]:
    """The sound between a triggered recording's markers, each piece at its true time."""
    end = position + len(block)
    first, last = timeline.stored.searchsorted([position, end], "right")
    edges = [position, *map(int, timeline.stored[first:last]), end]
    # Even corners begin a marker, and odd ones end it.
    for corner, (start, stop) in enumerate(pairwise(edges), first):
        if corner % 2 == 0:
            yield round(timeline.true_sample(start)), block[start - position : stop - position]


def _indexed[Index: (MpegFrames, OggPages)](
    kind: type[Index], path: Path, view: View, start_s: float
) -> Index:
    """Excerpts come many to a file, so its index is kept for them."""
    if not start_s:
        return kind(view)
    slot = _index_slot(path, file_stamp(path))
    if not slot:
        slot.append(kind(view))
    return slot[0]


@lru_cache(maxsize=64)
def _index_slot(path: Path, stamp: str) -> list[Any]:
    return []
