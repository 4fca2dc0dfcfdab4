"""A FLAC file's true length, from its frames: decoders stop at the total in its header."""

import re
from typing import NamedTuple

from birdnd.audio.damage import CUT_SHORT, RESERVED_SPACE, WRONG_SIZE
from birdnd.audio.riff import MOST_CHUNKS, Chunk
from birdnd.audio.view import MOST_TRAILING_BYTES, View

COMMENT_BLOCK = 4
# The total is the low 36 bits of the five bytes here.
TOTAL_AT, TOTAL_LIMIT = 21, 1 << 36
LONGEST_HEADER = 16
SYNC = re.compile(rb"\xff[\xf8\xf9]")
BLOCK_SIZES = (0, 192, *(576 << n for n in range(4)), 0, 0, *(256 << n for n in range(8)))
RATE_BYTES = {12: 1, 13: 2, 14: 2}


class Frame(NamedTuple):
    """`format` holds the header's bits that all frames of a file share."""

    first_sample: int
    samples: int
    format: tuple[int, ...]


class FlacFile:
    """`origin` is the first frame's own count of samples, which is 0 unless it was cut out."""

    def __init__(self, view: View) -> None:
        self._view = self._repaired = view
        self.chunks: list[Chunk] = []
        self.damage = ""
        position = 4
        for _ in range(MOST_CHUNKS):
            header = view.at(position, 4).ljust(4, b"\xff")
            size = int.from_bytes(header[1:])
            if header[0] & 0x7F == COMMENT_BLOCK:
                self.chunks.append(Chunk(b"LIST", position + 4, size))
            position += 4 + size
            if header[0] & 0x80:
                break
        self._block_size = int.from_bytes(view.at(10, 2))
        first = self._frame(view.at(position, LONGEST_HEADER))
        self.origin = first.first_sample if first else 0
        if first:
            self._measure(position, first)

    def repaired(self) -> View:
        return self._repaired

    def _measure(self, start: int, first: Frame) -> None:
        view = self._view
        end = view.content_end(start)
        is_reserved = end < view.size
        if is_reserved:
            # The last frame may itself end in zeros.
            self._repaired = view = view.cut(range(end + MOST_TRAILING_BYTES))
        last = self._last_frame(start, end, first)
        if not last:
            return
        field = int.from_bytes(view.at(TOTAL_AT, 5))
        stated, total = field % TOTAL_LIMIT, last.first_sample + last.samples - self.origin
        if total == stated or not 0 < total < TOTAL_LIMIT:
            return
        # Only the frame that an encoder closes with is short.
        is_cut = total < stated and last.samples == self._block_size
        self.damage = CUT_SHORT if is_cut else WRONG_SIZE
        if is_reserved:
            self.damage += f"; {RESERVED_SPACE}"
        self._repaired = view.patched(TOTAL_AT, (field - stated + total).to_bytes(5))

    def _last_frame(self, start: int, end: int, first: Frame) -> Frame | None:
        """Compressed sound can look like one header, but not like two in sequence."""
        for reach in (1 << 15, 1 << 20):
            tail = self._view.at(max(end - reach, start), min(reach, end - start))
            later: dict[int, Frame] = {}
            for match in reversed(list(SYNC.finditer(tail))):
                frame = self._frame(tail[match.start() : match.start() + LONGEST_HEADER])
                if frame and frame.format == first.format:
                    if following := later.get(frame.first_sample + frame.samples):
                        return following
                    later[frame.first_sample] = frame
        return None

    def _frame(self, header: bytes) -> Frame | None:
        if not SYNC.match(header):
            return None
        header = header.ljust(LONGEST_HEADER, b"\0")
        # The number is coded as UTF-8 is: its leading ones count its bytes.
        ones = 8 - (header[4] ^ 0xFF).bit_length()
        if ones in (1, 8):
            return None
        number, position = header[4] & 0x7F >> ones, 4 + max(ones, 1)
        for byte in header[5:position]:
            number = number << 6 | byte & 0x3F
        size_code, rate_code = divmod(header[2], 16)
        samples = BLOCK_SIZES[size_code]
        if size_code in (6, 7):
            samples = int.from_bytes(header[position : position + size_code - 5]) + 1
            position += size_code - 5
        position += RATE_BYTES.get(rate_code, 0)
        if not samples or _crc8(header[: position + 1]):
            return None
        counts_samples = header[1] & 1
        first_sample = number if counts_samples else number * self._block_size
        return Frame(first_sample, samples, (counts_samples, rate_code, header[3] & 0x0F))


def _crc8(content: bytes) -> int:
    crc = 0
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc << 1 ^ (0x107 if crc & 0x80 else 0)
    return crc
