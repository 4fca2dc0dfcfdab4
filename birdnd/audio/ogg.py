"""The intact segments of an Ogg file. Each page has a checksum, a number and a sample count."""

import struct
import zlib
from dataclasses import dataclass

from birdnd.audio.view import View

PAGE_HEADER = struct.Struct("<4sxBqIIIB")
BEGINS_STREAM, ENDS_STREAM = 2, 4
LONGEST_PAGE, READ_BYTES = 65_307, 1 << 20
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
# Enough for a decoder to give some sound, whatever it needs to start.
ANCHOR_PAGES = 3


@dataclass
class Segment:
    """Pages in sequence. The sound up to byte `anchor` ends at the sample count `granule`."""

    start: int
    end: int
    anchor: int = 0
    granule: int = 0
    timed_pages: int = 0


class OggPages:
    """The first segment holds the codec's header, which ends at `header_end`."""

    def __init__(self, view: View) -> None:
        self.segments: list[Segment] = []
        self.header_end = self.streams = self.last_granule = self.last_page_samples = 0
        self.is_finished = False
        expected: dict[int, int] = {}
        limit = min(view.content_end() + LONGEST_PAGE, view.size)
        content, origin, position, in_header = b"", 0, 0, True
        while position + PAGE_HEADER.size <= limit:
            if position + LONGEST_PAGE > origin + len(content) < view.size:
                content, origin = view.at(position, READ_BYTES), position
            page = _page(content, position - origin)
            if not page:
                found = content.find(b"OggS", position - origin + 1)
                position = max(origin + (found if found >= 0 else len(content) - 3), position + 1)
                continue
            _, flags, granule, serial, number, _, _ = PAGE_HEADER.unpack_from(page)
            end = position + len(page)
            # A capture of a live stream begins at any page number.
            in_sequence = flags & BEGINS_STREAM or in_header or expected.get(serial) == number
            follows = self.segments and self.segments[-1].end == position
            if not (follows and in_sequence):
                self.segments.append(Segment(position, end))
            segment = self.segments[-1]
            segment.end = position = end
            in_header = in_header and granule <= 0 and len(self.segments) == 1
            if in_header and not granule:
                self.header_end = end
            if granule > self.last_granule:
                self.last_page_samples, self.last_granule = granule - self.last_granule, granule
            # The last page's count leaves out padding of unknown length, so it is no anchor.
            if granule > 0 and not flags & ENDS_STREAM and segment.timed_pages < ANCHOR_PAGES:
                segment.anchor, segment.granule = end, granule
                segment.timed_pages += 1
            self.streams += bool(flags & BEGINS_STREAM or serial not in expected)
            self.is_finished = bool(flags & ENDS_STREAM)
            expected[serial] = number + 1


def without_pre_skip(view: View) -> tuple[bytes, int]:
    """The first page, set to play all samples, and how many Opus would have skipped.

    libsndfile skips them at the wrong end of a stream that begins midway.
    """
    page = _page(view.at(0, LONGEST_PAGE), 0) or b""
    if page[28:36] != b"OpusHead":
        return page, 0
    changed = page[:38] + bytes(2) + page[40:]
    return changed[:22] + _checksum(changed) + changed[26:], int.from_bytes(page[38:40], "little")


def _page(content: bytes, start: int) -> bytes | None:
    """The page that begins there, if it is whole."""
    table = start + PAGE_HEADER.size
    if table > len(content) or not content.startswith(b"OggS", start):
        return None
    body = table + content[table - 1]
    page = content[start : body + sum(content[table:body])]
    return page if _checksum(page) == page[22:26] else None


def _checksum(page: bytes) -> bytes:
    """Ogg's is zlib's with the bits in the other order, and without its inversions."""
    blanked = (page[:22] + bytes(4) + page[26:]).translate(REVERSED_BITS)
    checksum = zlib.crc32(blanked, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return checksum.to_bytes(4).translate(REVERSED_BITS)
