"""Where each frame of an MP3 lies in time. Frames carry no time, so they must be counted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from birdnd.audio.damage import CORRUPT, CUT_SHORT, RESERVED_SPACE, WRONG_SIZE, left_out
from birdnd.audio.view import MOST_TRAILING_BYTES, View

# Kilobits a second, by whether it is MPEG-1 and by layer.
LOW_RATE_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
KILOBITS = {
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): LOW_RATE_KILOBITS,
    (False, 3): LOW_RATE_KILOBITS,
}
SYNC = re.compile(rb"\xff(?=[\xe2-\xfe]|\xff[^\xf0-\xff])")
TAG = re.compile(rb"ID3|TAG|APETAGEX|LYRICSBEGIN")
READ_BYTES, SHORTEST_FRAME, LONGEST_FRAME = 1 << 20, 24, 2881
# Noise can look like a frame, but not like this many in a row.
CHAIN_FRAMES = 4
SEEK_POINT_FRAMES = 256
# A frame borrows bytes from earlier ones (the bit reservoir), and its sound overlaps theirs.
RESERVOIR_BYTES, SIDE_INFO_BYTES, OVERLAP_FRAMES, PRE_ROLL_FRAMES = 511, 38, 2, 64
# Encoders differ on whether a Xing header counts its own frame.
FRAME_COUNT_TOLERANCE = 2
NEVER_REACHED = 1 << 30


class StreamFormat(NamedTuple):
    rate: int
    samples: int
    is_mono: bool


class Frame(NamedTuple):
    """`mean_size` is the size before it is rounded to whole bytes."""

    size: int
    mean_size: float
    format: StreamFormat


class XingHeader(NamedTuple):
    """From a Xing or VBRI header: where each number is, and its value. 0 is unknown."""

    frames_at: int
    frames: int
    size_at: int
    size: int


@dataclass
class Segment:
    """Intact frames. `first` counts all frames before them.

    `seek_points` holds the byte offset of every 256th one.
    """

    start: int
    end: int = 0
    frames: int = 0
    first: int | None = None
    unsettled: int = 0
    seek_points: list[int] = field(default_factory=list)
    tags: list[range] = field(default_factory=list)


class Part(NamedTuple):
    """A file for the decoder. Its sound starts at `position`, and is good from `settled` on."""

    view: View
    position: int
    settled: int


@cache
def _frame_of(bits: int) -> Frame | None:
    """From a header's 26 leading bits."""
    version, layer = bits >> 13 & 3, 4 - (bits >> 11 & 3)
    bitrate_index, rate_index, padding = bits >> 6 & 15, bits >> 4 & 3, bits >> 3 & 1
    if version == 1 or layer == 4 or bitrate_index in (0, 15) or rate_index == 3:
        return None
    rate = (44_100, 48_000, 32_000)[rate_index] >> (2, 0, 1, 0)[version]
    samples = 384 if layer == 1 else 576 if layer == 3 and version != 3 else 1152
    mean_size = samples * 125 * KILOBITS[version == 3, layer][bitrate_index - 1] / rate
    slot = 4 if layer == 1 else 1
    size = (int(mean_size / slot) + padding) * slot
    return Frame(size, mean_size, StreamFormat(rate, samples, is_mono=bits & 3 == 3))


def _frame(header: bytes) -> Frame | None:
    bits = int.from_bytes(header) >> 6
    return _frame_of(bits) if bits >> 15 == 0x7FF else None


def begins_frames(view: View, position: int) -> bool:
    formats = set()
    for count in range(CHAIN_FRAMES):
        if count > 1 and (position == view.size or TAG.match(view.at(position, 11))):
            break
        if not (frame := _frame(view.at(position, 4))):
            return False
        formats.add(frame.format)
        position += frame.size
    return len(formats) == 1


class MpegFrames:
    """The segments of a file, each with its place in time where that can be known."""

    def __init__(self, view: View) -> None:
        self.damage = ""
        self._segments: list[Segment] = []
        self._by_header: dict[bytes, Frame] = {}
        self._end = view.content_end()
        self._has_second_xing = False
        tag_end = view.after_id3()
        start = self._next_frames(view, tag_end)
        if start is None:
            return
        self._head = self._opening = start
        self._xing = _read_xing(view, start)
        opening = _frame(view.at(start, 4))
        assert opening
        self._format = opening.format
        # No encoder's first frame borrows bytes, so junk before one that does was once sound.
        crc_bytes = 0 if view.at(start + 1, 1)[0] & 1 else 2
        borrows = view.at(start + 4 + crc_bytes, 1) != b"\0"
        if self._xing:
            self._head += opening.size
        elif start - tag_end > LONGEST_FRAME and (borrows or start - tag_end > 1 << 15):
            self._head = tag_end
        self._scan(view, self._head if self._xing else start)
        self._is_uniform = len({frame.format for frame in self._by_header.values()}) == 1
        if self._by_header:
            self._place(view)

    def __bool__(self) -> bool:
        return bool(self._by_header)

    def parts(self, view: View, start_s: float) -> Iterator[Part]:
        """What to decode for the sound from `start_s` on."""
        samples = self._format.samples
        start_frame = int(start_s * self._format.rate / samples) if self._is_uniform else 0
        wanted = start_frame - PRE_ROLL_FRAMES
        for segment in self._segments:
            first = segment.first
            if first is None or not segment.frames or first + segment.frames <= wanted:
                continue
            # FFmpeg does not open a single frame.
            point = max(min(wanted - first, segment.frames - 2), 0) // SEEK_POINT_FRAMES
            edges = [segment.seek_points[point]]
            for tag in segment.tags:
                if tag.start >= edges[0]:
                    edges += [tag.start, tag.stop]
            edges.append(segment.end)
            part = view.cut(range(self._head), *map(range, edges[::2], edges[1::2], strict=True))
            if xing := self._xing:
                # FFmpeg trims the encoder's padding where it expects the last frame.
                closes = segment is self._segments[-1] and self._is_complete
                frames = segment.frames - point * SEEK_POINT_FRAMES
                frames = frames + self._surplus if closes else NEVER_REACHED
                for at, value in ((xing.frames_at, frames), (xing.size_at, part.size)):
                    part = part.patched(at, (value % 2**32).to_bytes(4)) if at else part
            position = (first + point * SEEK_POINT_FRAMES) * samples
            yield Part(part, position, (first + segment.unsettled) * samples)

    def _next_frames(self, view: View, position: int) -> int | None:
        step = 1 << 13
        for origin in range(position, self._end, step):
            for match in SYNC.finditer(view.at(origin, step + 2)):
                if begins_frames(view, origin + match.start()):
                    return origin + match.start()
        return None

    def _scan(self, view: View, position: int) -> None:
        segment = Segment(position)
        self._segments.append(segment)
        while True:
            last = self._count(view, position, segment)
            end = segment.end
            resumed = self._next_frames(view, view.after_id3(end))
            if resumed is None:
                return
            position = resumed
            # Files that were joined keep their tags and headers.
            is_tag = TAG.match(view.at(end, 11)) and (
                resumed - view.after_id3(end + 128 * (view.at(end, 3) == b"TAG")) <= 0
                or view.at(resumed - 32, 8) == b"APETAGEX"
            )
            if is_tag or _read_xing(view, resumed):
                segment.tags.append(range(end, resumed))
                continue
            if segment.frames:
                # The damage may begin inside the last frame.
                segment.end, segment.frames = last, segment.frames - 1
            segment = Segment(resumed)
            self._segments.append(segment)

    def _count(self, view: View, position: int, segment: Segment) -> int:
        """Extend the segment by the frames that follow in a row. Returns the last one's byte."""
        by_header, frames, last = self._by_header, segment.frames, position
        join = (self._xing and self._xing.frames) or -1
        content, origin = view.at(position, READ_BYTES), position
        while True:
            header = content[position - origin : position - origin + 4]
            if not (frame := by_header.get(header)):
                if len(header) < 4 and position != origin:
                    content, origin = view.at(position, READ_BYTES), position
                    continue
                frame = _frame(header)
                formats = {self._format, *(each.format for each in by_header.values())}
                if not frame or not (frame.format in formats or begins_frames(view, position)):
                    break
                by_header[header] = frame
            if not frames % SEEK_POINT_FRAMES:
                segment.seek_points.append(position)
            if frames == join:
                self._has_second_xing = _read_xing(view, position) is not None or bool(segment.tags)
            last = position
            position += frame.size
            frames += 1
        segment.end, segment.frames = min(position, view.size), frames
        return last

    def _place(self, view: View) -> None:
        segments, xing = self._segments, self._xing
        if segments[0].start > self._head:
            segments.insert(0, Segment(self._head, self._head))
        first, last = segments[0], segments[-1]
        first.first = 0
        has_frame_count = bool(xing and xing.frames_at) and not self._has_second_xing
        stated = xing.frames if xing and has_frame_count else 0
        missing = stated - sum(segment.frames for segment in segments)
        # The Xing header tells the time of the last frame only if that frame is still there.
        has_end = xing is not None and xing.size in (last.end - self._opening, last.end)
        self._is_complete, self._surplus = has_frame_count, 0
        if len(segments) > 1:
            self._place_after_damage(view, missing if stated else None, has_end)
            self._is_complete = last.first is not None and last.first + last.frames == stated
        elif stated and abs(missing) <= FRAME_COUNT_TOLERANCE:
            self._surplus = missing
        elif stated and missing > 0 and not has_end:
            self.damage, self._is_complete = CUT_SHORT, False
        elif has_frame_count:
            self.damage = WRONG_SIZE
        elif self._end < view.size and self._end <= last.end < view.size - MOST_TRAILING_BYTES:
            self.damage = RESERVED_SPACE
        elif self._end - last.end > MOST_TRAILING_BYTES and not TAG.match(view.at(last.end, 11)):
            self.damage = CUT_SHORT

    def _place_after_damage(self, view: View, missing: int | None, has_end: bool) -> None:
        segments, last = self._segments, self._segments[-1]
        gaps = [after.start - before.end for before, after in pairwise(segments)]
        sizes = {frame.mean_size for frame in self._by_header.values()}
        lost: list[int] = []
        if len(sizes) == 1 and self._is_uniform:
            # At a constant bit rate, bytes tell the time, unless some were removed or added.
            (size,) = sizes
            for gap in gaps:
                if abs(gap - round(gap / size) * size) > 2:
                    break
                lost.append(round(gap / size))
            disagrees = missing is not None and abs(sum(lost) - missing) > FRAME_COUNT_TOLERANCE
            if disagrees and has_end and len(lost) == len(gaps):
                lost = []
        if missing == len(gaps) and len(lost) < len(gaps):
            # Junk was put in, and only the frame that was dropped before each is lacking.
            lost = [1] * len(gaps)
        for (before, after), frames in zip(pairwise(segments), lost, strict=False):
            after.first = (before.first or 0) + before.frames + frames
        is_credible = missing is not None and (
            sum(gaps) / LONGEST_FRAME <= missing <= sum(gaps) / SHORTEST_FRAME
        )
        if last.first is None and missing and has_end and is_credible and self._is_uniform:
            last.first = missing + sum(segment.frames for segment in segments[:-1])
        for segment in segments[1:]:
            segment.unsettled = _unsettled(view, segment.start)
        unplaced = [segment for segment in segments if segment.first is None]
        self.damage = CORRUPT
        if last.first is None:
            self.damage = left_out(1 - segments[-len(unplaced) - 1].end / last.end)
        elif unplaced:
            share = sum(segment.end - segment.start for segment in unplaced) / last.end
            self.damage += (
                f", and so was the {max(share, 0.01):.0%} of the file between them, "
                "whose times cannot be known"
            )


def _unsettled(view: View, position: int) -> int:
    """How many frames after damage still depend on it."""
    frames = held = 0
    while held < RESERVOIR_BYTES and (frame := _frame(view.at(position, 4))):
        held += max(frame.size - SIDE_INFO_BYTES, frame.size // 3)
        position += frame.size
        frames += 1
    return frames + OVERLAP_FRAMES


def _read_xing(view: View, start: int) -> XingHeader | None:
    content = view.at(start, 64)
    if content[36:40] == b"VBRI":
        frames_at, size_at = 50, 46
    elif match := re.search(rb"Xing|Info", content[13:42]):
        fields = 13 + match.end() + 4
        flags = int.from_bytes(content[fields - 4 : fields])
        frames_at = fields if flags & 1 else 0
        size_at = (fields + 4 if frames_at else fields) if flags & 2 else 0
    else:
        return None
    frames, size = (int.from_bytes(content[i : i + 4]) if i else 0 for i in (frames_at, size_at))
    return XingHeader(frames_at and start + frames_at, frames, size_at and start + size_at, size)
