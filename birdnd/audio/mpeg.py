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
MARK_FRAMES = 256
# A frame borrows bytes from earlier ones, and its sound overlaps theirs.
BORROWED_BYTES, SIDE_BYTES, OVERLAP_FRAMES, RUN_UP_FRAMES = 511, 38, 2, 64
# Encoders differ on whether the total counts its own frame.
TOTAL_TOLERANCE = 2
NEVER_REACHED = 1 << 30


class Form(NamedTuple):
    rate: int
    samples: int
    is_mono: bool


class Frame(NamedTuple):
    """`mean_size` is the size before it is rounded to whole bytes."""

    size: int
    mean_size: float
    form: Form


class Total(NamedTuple):
    """From a Xing or VBRI header: where each number is, and its value. 0 is unknown."""

    frames_at: int
    frames: int
    size_at: int
    size: int


@dataclass
class Stretch:
    """Intact frames. `marks` holds every 256th one's byte, and `first` counts all before them."""

    start: int
    end: int = 0
    frames: int = 0
    first: int | None = None
    unsettled: int = 0
    marks: list[int] = field(default_factory=list)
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
    speed, rate_code, padding = bits >> 6 & 15, bits >> 4 & 3, bits >> 3 & 1
    if version == 1 or layer == 4 or speed in (0, 15) or rate_code == 3:
        return None
    rate = (44_100, 48_000, 32_000)[rate_code] >> (2, 0, 1, 0)[version]
    samples = 384 if layer == 1 else 576 if layer == 3 and version != 3 else 1152
    mean_size = samples * 125 * KILOBITS[version == 3, layer][speed - 1] / rate
    slot = 4 if layer == 1 else 1
    size = (int(mean_size / slot) + padding) * slot
    return Frame(size, mean_size, Form(rate, samples, bits & 3 == 3))


def _frame(header: bytes) -> Frame | None:
    bits = int.from_bytes(header) >> 6
    return _frame_of(bits) if bits >> 15 == 0x7FF else None


def begins_frames(view: View, position: int) -> bool:
    forms = set()
    for count in range(CHAIN_FRAMES):
        if count > 1 and (position == view.size or TAG.match(view.at(position, 11))):
            break
        if not (frame := _frame(view.at(position, 4))):
            return False
        forms.add(frame.form)
        position += frame.size
    return len(forms) == 1


class MpegFrames:
    """The stretches of a file, each with its place in time where that can be known."""

    def __init__(self, view: View) -> None:
        self.damage = ""
        self._stretches: list[Stretch] = []
        self._kinds: dict[bytes, Frame] = {}
        self._end = view.content_end()
        self._has_total_within = False
        tag_end = view.after_id3()
        start = self._next_frames(view, tag_end)
        if start is None:
            return
        self._head, self._total = start, _total(view, start)
        opening = _frame(view.at(start, 4))
        assert opening
        self._form = opening.form
        self._opening = start
        # No encoder's first frame borrows bytes, so junk before one that does was once sound.
        borrows = view.at(start + 4 + 2 * (not view.at(start + 1, 1)[0] & 1), 1) != b"\0"
        if self._total:
            self._head += opening.size
        elif start - tag_end > LONGEST_FRAME and (borrows or start - tag_end > 1 << 15):
            self._head = tag_end
        self._scan(view, start + opening.size * bool(self._total))
        self._is_uniform = len({frame.form for frame in self._kinds.values()}) == 1
        if self._kinds:
            self._place(view)

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def parts(self, view: View, start_s: float) -> Iterator[Part]:
        """What to decode for the sound from `start_s` on."""
        samples = self._form.samples
        wanted = int(start_s * self._form.rate / samples) * self._is_uniform - RUN_UP_FRAMES
        for stretch in self._stretches:
            first = stretch.first
            if first is None or not stretch.frames or first + stretch.frames <= wanted:
                continue
            # FFmpeg does not open a single frame.
            mark = max(min(wanted - first, stretch.frames - 2), 0) // MARK_FRAMES
            edges = [stretch.marks[mark]]
            for tag in stretch.tags:
                edges += [tag.start, tag.stop] * (tag.start >= edges[0])
            edges.append(stretch.end)
            part = view.cut(range(self._head), *map(range, edges[::2], edges[1::2]))
            if total := self._total:
                # FFmpeg trims the encoder's padding where it expects the last frame.
                closes = stretch is self._stretches[-1] and self._is_complete
                frames = stretch.frames - mark * MARK_FRAMES
                frames = frames + self._surplus if closes else NEVER_REACHED
                for at, value in ((total.frames_at, frames), (total.size_at, part.size)):
                    part = part.patched(at, (value % 2**32).to_bytes(4)) if at else part
            position = (first + mark * MARK_FRAMES) * samples
            yield Part(part, position, (first + stretch.unsettled) * samples)

    def _next_frames(self, view: View, position: int) -> int | None:
        step = 1 << 13
        for origin in range(position, self._end, step):
            for match in SYNC.finditer(view.at(origin, step + 2)):
                if begins_frames(view, origin + match.start()):
                    return origin + match.start()
        return None

    def _scan(self, view: View, position: int) -> None:
        stretch = Stretch(position)
        self._stretches.append(stretch)
        while True:
            last = self._count(view, position, stretch)
            end = stretch.end
            resumed = self._next_frames(view, view.after_id3(end))
            if resumed is None:
                return
            position = resumed
            # Files that were joined keep their tags and headers.
            is_tag = TAG.match(view.at(end, 11)) and (
                resumed - view.after_id3(end + 128 * (view.at(end, 3) == b"TAG")) <= 0
                or view.at(resumed - 32, 8) == b"APETAGEX"
            )
            if is_tag or _total(view, resumed):
                stretch.tags.append(range(end, resumed))
                continue
            if stretch.frames:
                # The damage may begin inside the last frame.
                stretch.end, stretch.frames = last, stretch.frames - 1
            stretch = Stretch(resumed)
            self._stretches.append(stretch)

    def _count(self, view: View, position: int, stretch: Stretch) -> int:
        """Extend the stretch by the frames that follow in a row. Returns the last one's byte."""
        kinds, frames, last = self._kinds, stretch.frames, position
        join = (self._total and self._total.frames) or -1
        content, origin = view.at(position, READ_BYTES), position
        while True:
            header = content[position - origin : position - origin + 4]
            if not (frame := kinds.get(header)):
                if len(header) < 4 and position != origin:
                    content, origin = view.at(position, READ_BYTES), position
                    continue
                frame = _frame(header)
                forms = {self._form, *(kind.form for kind in kinds.values())}
                if not frame or not (frame.form in forms or begins_frames(view, position)):
                    break
                kinds[header] = frame
            if not frames % MARK_FRAMES:
                stretch.marks.append(position)
            if frames == join:
                self._has_total_within = _total(view, position) is not None or bool(stretch.tags)
            last = position
            position += frame.size
            frames += 1
        stretch.end, stretch.frames = min(position, view.size), frames
        return last

    def _place(self, view: View) -> None:
        stretches, total = self._stretches, self._total
        if stretches[0].start > self._head:
            stretches.insert(0, Stretch(self._head, self._head))
        first, last = stretches[0], stretches[-1]
        first.first = 0
        has_total = bool(total and total.frames_at) and not self._has_total_within
        stated = total.frames if total and has_total else 0
        missing = stated - sum(stretch.frames for stretch in stretches)
        # The total tells the time of the last frame only if that frame is still there.
        has_end = total is not None and total.size in (last.end - self._opening, last.end)
        self._is_complete, self._surplus = has_total, 0
        if len(stretches) > 1:
            self._place_after_damage(view, missing if stated else None, has_end)
            self._is_complete = last.first is not None and last.first + last.frames == stated
        elif stated and abs(missing) <= TOTAL_TOLERANCE:
            self._surplus = missing
        elif stated and missing > 0 and not has_end:
            self.damage, self._is_complete = CUT_SHORT, False
        elif has_total:
            self.damage = WRONG_SIZE
        elif self._end < view.size and self._end <= last.end < view.size - MOST_TRAILING_BYTES:
            self.damage = RESERVED_SPACE
        elif self._end - last.end > MOST_TRAILING_BYTES and not TAG.match(view.at(last.end, 11)):
            self.damage = CUT_SHORT

    def _place_after_damage(self, view: View, missing: int | None, has_end: bool) -> None:
        stretches, last = self._stretches, self._stretches[-1]
        holes = [after.start - before.end for before, after in pairwise(stretches)]
        sizes = {frame.mean_size for frame in self._kinds.values()}
        lost: list[int] = []
        if len(sizes) == 1 and self._is_uniform:
            # At a constant bit rate, bytes tell the time, unless some were removed or added.
            (size,) = sizes
            for hole in holes:
                if abs(hole - round(hole / size) * size) > 2:
                    break
                lost.append(round(hole / size))
            if missing is not None and has_end and len(lost) == len(holes):
                lost *= abs(sum(lost) - missing) <= TOTAL_TOLERANCE
        if missing == len(holes) and len(lost) < len(holes):
            # Junk was put in, and only the frame that was dropped before each is lacking.
            lost = [1] * len(holes)
        for (before, after), frames in zip(pairwise(stretches), lost, strict=False):
            after.first = (before.first or 0) + before.frames + frames
        is_credible = missing is not None and (
            sum(holes) / LONGEST_FRAME <= missing <= sum(holes) / SHORTEST_FRAME
        )
        if last.first is None and missing and has_end and is_credible and self._is_uniform:
            last.first = missing + sum(stretch.frames for stretch in stretches[:-1])
        for stretch in stretches[1:]:
            stretch.unsettled = _unsettled(view, stretch.start)
        unplaced = [stretch for stretch in stretches if stretch.first is None]
        self.damage = CORRUPT
        if last.first is None:
            self.damage = left_out(1 - stretches[-len(unplaced) - 1].end / last.end)
        elif unplaced:
            share = sum(stretch.end - stretch.start for stretch in unplaced) / last.end
            self.damage += (
                f", and so was the {max(share, 0.01):.0%} of the file between them, "
                "whose times cannot be known"
            )


def _unsettled(view: View, position: int) -> int:
    """How many frames after damage still depend on it."""
    frames = held = 0
    while held < BORROWED_BYTES and (frame := _frame(view.at(position, 4))):
        held += max(frame.size - SIDE_BYTES, frame.size // 3)
        position += frame.size
        frames += 1
    return frames + OVERLAP_FRAMES


def _total(view: View, start: int) -> Total | None:
    content = view.at(start, 64)
    if content[36:40] == b"VBRI":
        frames_at, size_at = 50, 46
    elif match := re.search(rb"Xing|Info", content[13:42]):
        fields = 13 + match.end() + 4
        flags = int.from_bytes(content[fields - 4 : fields])
        frames_at, size_at = fields * (flags & 1), (fields + 4 * (flags & 1)) * bool(flags & 2)
    else:
        return None
    frames, size = (int.from_bytes(content[at : at + 4]) * bool(at) for at in (frames_at, size_at))
    return Total(frames_at and start + frames_at, frames, size_at and start + size_at, size)
