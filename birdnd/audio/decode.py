"""Streaming any recording as mono samples, and noticing when it is damaged."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from birdnd.audio.riff import MOST_TRAILING_BYTES, has_undeclared_sound
from birdnd.settings import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE

if TYPE_CHECKING:
    import av

Samples = NDArray[np.float32]

BLOCK_SAMPLES = 1 << 18
# libsndfile is fastest on these. It garbles MP3 at block edges.
LIBSNDFILE_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"OggS", b"caff")
# libsndfile reads a cut file without complaint, and says so only in its log.
CUT_IN_LOG = re.compile(
    r"^\s*(?:data|SSND|riff) : (\d+) \(should be (\d+)\)|'ds64' chunk of|lacks an end-of-stream",
    re.MULTILINE,
)
AIFF_SIZE_IN_LOG = re.compile(r"FORM : (\d+) \(should be (\d+)\)")
# Playlists are left out: FFmpeg would open the files and addresses that they name.
FFMPEG_FORMATS = "aac,aiff,amr,asf,caf,flac,matroska,mov,mp3,ogg,w64,wav,wv"
# Encoders pad, so a whole file can decode to slightly less than its header says.
LENGTH_TOLERANCE_S = 0.1
# Far above any real sample, and low enough that its power fits 32 bits.
LARGEST_SAMPLE = 2.0**32
# Less than one live channel among the most channels allowed would give.
CANCELLED = 0.01
STOPPED_EARLY = "reading stopped early"
CUT_SHORT = "the file is cut short"
CORRUPT = "part of the file is corrupt, and later times may be early"
UNKNOWN_FORMAT = "not a known audio format, or damaged beyond reading; try converting it to WAV"
# These stamp each frame with its time. Vorbis does so loosely, hence the least gap.
STAMPED_FORMATS = ("flac", "ogg")
LEAST_GAP_S = 0.25
# After a seek, a decoder needs some frames to settle.
RUN_UP_S = 0.3


class UnreadableAudio(Exception):
    """Nothing in a file can be used. The message is the reason."""


class AudioStream:
    """One pass over a recording. The attributes are final once `blocks` is exhausted.

    With `start_s` it seeks there first, and `damage` then means nothing.
    """

    def __init__(self, path: Path, channel: int | None = None, start_s: float = 0) -> None:
        self.start_s = start_s
        self.path = path
        self.channel = channel
        self.sample_rate = 0
        self.length = 0
        self.damage = ""

    def blocks(self) -> Iterator[Samples]:
        """Yield finite mono samples at the file's own rate. Raises UnreadableAudio."""
        try:
            with self.path.open("rb", buffering=0) as file:
                for block in self._decode(file):
                    self.length += len(block)
                    yield self._mono(block)
        except (OSError, soundfile.LibsndfileError) as error:
            reason = getattr(error, "strerror", None) or getattr(error, "error_string", error)
            if not self.length:
                raise UnreadableAudio(f"cannot be read: {reason}") from error
            self.damage = f"{STOPPED_EARLY}: {reason}"
        if not self.length:
            raise UnreadableAudio("the file holds no sound")

    def _decode(self, file: BinaryIO) -> Iterator[Samples]:
        """Yield [sample, channel] blocks, from a decoder chosen by content and not by name."""
        magic = file.read(4)
        if not magic:
            raise UnreadableAudio("the file is empty")
        if magic in (b"RIFF", b"RF64") and has_undeclared_sound(file):
            self.damage = "the header gives a wrong size; all of the sound was read"
            return self._ffmpeg_blocks(file, ignore_length="1")
        if magic == b"fLaC" and not self.start_s:
            return self._flac_blocks(file)
        if magic in LIBSNDFILE_MAGIC:
            try:
                sound = self._open_libsndfile()
            except soundfile.LibsndfileError:
                return self._ffmpeg_blocks(file)
            for stated, found in CUT_IN_LOG.findall(sound.extra_info):
                if not stated or int(stated) > int(found) + 1:
                    self.damage = CUT_SHORT
            sizes = AIFF_SIZE_IN_LOG.search(sound.extra_info)
            if sizes and int(sizes[2]) - int(sizes[1]) > MOST_TRAILING_BYTES:
                self.damage = "the header gives too small a size; the rest was not read"
            # Of joined Ogg files, libsndfile reads the first and calls the rest junk.
            if sound.subtype != "MPEG_LAYER_III" and "Junk after" not in sound.extra_info:
                return self._libsndfile_blocks(sound)
            sound.close()
        return self._ffmpeg_blocks(file)

    def _open_libsndfile(self) -> soundfile.SoundFile:
        # As bytes, because soundfile refuses names that are not valid Unicode.
        return soundfile.SoundFile(os.fsencode(self.path) if os.name == "posix" else self.path)

    def _flac_blocks(self, file: BinaryIO) -> Iterator[Samples]:
        """libsndfile while all is well, since it is faster. FFmpeg saves more of a damaged file."""
        with suppress(soundfile.LibsndfileError):
            sound = self._open_libsndfile()
            stated = sound.frames
            yield from self._libsndfile_blocks(sound)
            if self.length == stated:
                return
        self.damage = ""
        yield from _skipping(self.length, self._ffmpeg_blocks(file))

    def _libsndfile_blocks(self, sound: soundfile.SoundFile) -> Iterator[Samples]:
        with sound:
            self._accept(sound.samplerate, sound.channels)
            size = BLOCK_SAMPLES // sound.channels
            if self.start_s:
                sound.seek(min(round(self.start_s * sound.samplerate), sound.frames))
            # libsndfile converts through a small buffer, which takes several times as long.
            kind = "int16" if sound.subtype == "PCM_16" else "float32"
            while len(block := sound.read(size, dtype=kind, always_2d=True)):
                yield np.multiply(block, 2.0**-15, dtype=np.float32) if kind == "int16" else block
            if self.length < sound.frames or "reports a hole" in sound.extra_info:
                self.damage = CORRUPT

    def _ffmpeg_blocks(self, file: BinaryIO, **options: str) -> Iterator[Samples]:
        import av

        file.seek(0)
        options["format_whitelist"] = FFMPEG_FORMATS
        try:
            with av.open(_Nameless(file), "r", options=options, metadata_errors="ignore") as source:
                if not source.streams.audio or not source.streams.audio[0].codec_context:
                    raise UnreadableAudio("the file holds no sound")
                stream = source.streams.audio[0]
                self._accept(stream.rate, stream.channels)
                frames = self._ffmpeg_frames(source, stream)
                if self.start_s:
                    yield from self._from_start(frames, source, stream)
                else:
                    yield from self._as_float(frames, stream)
                if self.length / self.sample_rate < _stated_s(stream) - LENGTH_TOLERANCE_S:
                    self.damage = self.damage or CUT_SHORT
        except av.FFmpegError as error:
            if not self.length:
                raise UnreadableAudio(UNKNOWN_FORMAT) from error
            self.damage = f"{STOPPED_EARLY}: {error.strerror}"

    def _from_start(
        self,
        frames: Iterator["av.AudioFrame"],
        source: "av.container.InputContainer",
        stream: "av.AudioStream",
    ) -> Iterator[Samples]:
        tick, origin = stream.time_base or 1, stream.start_time or 0
        if self.start_s > RUN_UP_S:
            source.seek(origin + int((self.start_s - RUN_UP_S) / tick), stream=stream)
        for first in frames:
            early = round((self.start_s - ((first.pts or 0) - origin) * tick) * self.sample_rate)
            yield from _skipping(early, self._as_float(chain([first], frames), stream))

    def _ffmpeg_frames(
        self, source: "av.container.InputContainer", stream: "av.AudioStream"
    ) -> Iterator["av.AudioFrame"]:
        """Decode past corrupt packets. Silence fills in, if the format tells how much is lost."""
        import av

        last_s = _stated_s(stream) if source.format.name in STAMPED_FORMATS else 0
        position_s = None
        skipped = False
        for packet in source.demux(stream):
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                # Tags at either end of an MP3 fail like this too, and are no loss.
                skipped = position_s is not None
                continue
            for frame in frames:
                if skipped:
                    self.damage, skipped = CORRUPT, False
                time_s = frame.time or 0.0
                if position_s is None:
                    position_s = time_s
                if last_s and position_s + LEAST_GAP_S < time_s < last_s:
                    self.damage = "corrupt stretches were read as silence"
                    yield from _silence(frame, round((time_s - position_s) * frame.rate))
                    position_s = time_s
                position_s += frame.samples / frame.rate
                yield frame

    def _as_float(
        self, frames: Iterator["av.AudioFrame"], stream: "av.AudioStream"
    ) -> Iterator[Samples]:
        """Gather frames into blocks. Joined MP3s change their rate or channels midway."""
        import av

        layout, channels = stream.layout, stream.channels
        for _, alike in groupby(frames, lambda f: (f.rate, f.format.name, f.layout.nb_channels)):
            converter = av.AudioResampler(
                "flt", layout, self.sample_rate, frame_size=BLOCK_SAMPLES // channels
            )
            for frame in chain(alike, [None]):
                for block in converter.resample(frame):
                    yield np.asarray(block.to_ndarray(), np.float32).reshape(-1, channels)

    def _accept(self, sample_rate: int, channels: int) -> None:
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
            self.damage = "samples that are not finite numbers were read as silence"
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
        self._accept(self.sample_rate, self.samples.shape[1])
        for start in range(0, len(self.samples), BLOCK_SAMPLES):
            block = self.samples[start : start + BLOCK_SAMPLES].astype(np.float32, copy=False)
            self.length = start + len(block)
            yield self._mono(block)


def _skipping(samples: int, blocks: Iterator[Samples]) -> Iterator[Samples]:
    for block in blocks:
        if samples < len(block):
            yield block[max(samples, 0) :]
        samples -= len(block)


def _silence(like: "av.AudioFrame", samples: int) -> Iterator["av.AudioFrame"]:
    import av

    for start in range(0, samples, BLOCK_SAMPLES):
        zeros = np.zeros((like.layout.nb_channels, min(samples - start, BLOCK_SAMPLES)), np.float32)
        frame = av.AudioFrame.from_ndarray(zeros, "fltp", like.layout.name)
        frame.rate = like.rate
        yield frame


class _Nameless:
    """Hides a file's name from FFmpeg, which would let a wrong suffix sway it."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


def _stated_s(stream: "av.AudioStream") -> float:
    """The length in the header, or 0 where FFmpeg has only guessed it from the bit rate."""
    container = stream.container.format.name
    # An MP3 has a start time only if it has a Xing header, which also holds its length.
    guessed = container in ("aac", "wav", "asf") or (container == "mp3" and not stream.start_time)
    return 0.0 if guessed else float((stream.duration or 0) * (stream.time_base or 0))
