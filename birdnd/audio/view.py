"""Showing a decoder a repaired file, without copying or changing the real one."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import BinaryIO

PROBE_BYTES, MOST_PROBES = 4096, 8192
# Editors append tags and padding without declaring them. More than this is something else.
MOST_TRAILING_BYTES = 4096
ID3_HEADER_BYTES = 10


class View:
    """Reads as a file made of `parts`: ranges of the real file, and bytes of its own.

    It has no name, since FFmpeg would let a wrong suffix sway it.
    """

    def __init__(self, file: BinaryIO, parts: Sequence[range | bytes] | None = None) -> None:
        self._file = file
        self._parts = [range(file.seek(0, os.SEEK_END))] if parts is None else parts
        self._starts = [0, *accumulate(map(len, self._parts))]
        self._position = 0
        self.size = self._starts[-1]
        self.is_original = parts is None
        # libsndfile takes an exception in a read for the end of the file, so it is kept here.
        self.error: OSError | None = None

    def cut(self, *pieces: range | bytes) -> View:
        """Another view, whose ranges count in this one."""
        parts: list[range | bytes] = []
        for piece in pieces:
            parts += [piece] if isinstance(piece, bytes) else self._between(piece.start, piece.stop)
        return View(self._file, parts)

    def patched(self, position: int, content: bytes) -> View:
        return self.cut(range(position), content, range(position + len(content), self.size))

    def _between(self, start: int, end: int) -> list[range | bytes]:
        index = bisect_right(self._starts, start) - 1
        found = []
        while index < len(self._parts) and (origin := self._starts[index]) < end:
            found.append(self._parts[index][max(start - origin, 0) : end - origin])
            index += 1
        return found

    def at(self, position: int, size: int) -> bytes:
        pieces = []
        for part in self._between(position, position + size):
            if isinstance(part, range):
                self._file.seek(part.start)
                part = self._file.read(len(part))
            pieces.append(part)
        return b"".join(pieces)

    def read(self, size: int) -> bytes:
        content = self.at(self._position, size)
        self._position += len(content)
        return content

    def readinto(self, buffer: memoryview) -> int:
        try:
            content = self.read(len(buffer))
        except OSError as error:
            self.error, content = error, b""
        buffer[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, self.size)[whence] + offset, 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def content_end(self, start: int = 0) -> int:
        """Where a long last run of one byte begins, as in space that a recorder reserved.

        Gigabytes of it are sampled rather than read.
        """
        filler = self.at(max(self.size - 1, 0), 1)
        stride = max((self.size - start) // MOST_PROBES, PROBE_BYTES)
        probe = self.size
        while probe > start:
            probe = max(probe - (stride if probe < self.size else PROBE_BYTES), start)
            content = self.at(probe, PROBE_BYTES)
            if content != filler * len(content):
                break
        end = probe + len(self.at(probe, stride).rstrip(filler))
        return end if end == start or self.size - end > MOST_TRAILING_BYTES else self.size

    def after_id3(self, position: int = 0) -> int:
        """The position after any ID3v2 tags that begin at `position`."""
        while (head := self.at(position, ID3_HEADER_BYTES))[:3] == b"ID3":
            if len(head) < ID3_HEADER_BYTES or max(head[6:]) > 0x7F:
                break
            has_footer = bool(head[5] & 0x10)
            size = head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]
            position += size + ID3_HEADER_BYTES * (1 + has_footer)
        return position
