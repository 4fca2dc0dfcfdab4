"""The chunks of WAV, AIFF and their kin: decoders trust their sizes, which are often wrong."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from birdnd.audio.damage import CUT_SHORT, RESERVED_SPACE, WRONG_SIZE
from birdnd.audio.view import MOST_TRAILING_BYTES, View

CHUNK_NAME = re.compile(rb"[ -~]{4}")
# Samples can look like a chunk's name, but hardly like one of these.
METADATA = re.compile(rb"LIST|guan|wamd|bext|iXML|cue |id3 |ID3 |JUNK|junk|PAD |ANNO|MARK|info")
TAGS = (b"ID3", b"APETAGEX")
MOST_CHUNKS, MOST_METADATA_BYTES = 1000, 1 << 16


class Chunk(NamedTuple):
    name: bytes
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


@dataclass(frozen=True)
class Dialect:
    """How a format lays out its chunks. `lead_in` bytes of the sound's chunk are no samples."""

    order: Literal["little", "big"]
    first_chunk: int = 12
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    # Wave64's sizes include this many bytes of the chunk's own header.
    counted_header: int = 0
    sound: bytes = b"data"
    lead_in: int = 0

    @property
    def header_bytes(self) -> int:
        return self.name_bytes + self.size_bytes

    def number(self, content: bytes) -> int:
        return int.from_bytes(content, self.order)


WAV = Dialect("little")
CAF = Dialect("big", first_chunk=8, size_bytes=8, alignment=1, lead_in=4)
DIALECTS = {
    **dict.fromkeys((b"RIFF", b"RF64", b"BW64"), WAV),
    b"RIFX": Dialect("big"),
    b"riff": Dialect("little", 40, 16, 8, alignment=8, counted_header=24),
    b"FORM": Dialect("big", sound=b"SSND", lead_in=8),
    b"caff": CAF,
}


class ChunkedFile:
    """A file's `chunks` at their true sizes. `damage` says how the header differs."""

    def __init__(self, view: View, dialect: Dialect) -> None:
        self._view, self.dialect = view, dialect
        self.chunks: list[Chunk] = []
        self.sound: Chunk | None = None
        self.damage = ""
        self._confuses_decoders = False
        for chunk in self._walk(dialect.first_chunk):
            if chunk.name == dialect.sound:
                self.sound = self._measure(chunk)
                self.chunks += self._following(self.sound.end)
                break
            self.chunks.append(chunk)

    def repaired(self) -> View:
        """The file up to the end of its sound, with sizes as true as their fields can hold."""
        if not self.sound or not (self.damage or self._confuses_decoders):
            return self._view
        dialect, sound = self.dialect, self.sound
        view = self._view.cut(range(sound.end))

        def patch(position: int, size: int, width: int = dialect.size_bytes) -> View:
            return view.patched(position, min(size, 256**width - 2).to_bytes(width, dialect.order))

        if ds64 := self._named(b"ds64"):
            sizes = (sound.end - 8, sound.size, sound.size // self._frame_bytes())
            for index, size in enumerate(sizes):
                view = patch(ds64.start + 8 * index, size, 8)
            return view
        view = patch(sound.start - dialect.size_bytes, sound.size + dialect.counted_header)
        if dialect is not CAF:
            view = patch(
                dialect.name_bytes, sound.end - dialect.header_bytes + dialect.counted_header
            )
        if common := self._named(b"COMM"):
            frames = max(sound.size - dialect.lead_in, 0) // self._frame_bytes()
            view = patch(common.start + 2, frames)
        return view

    def oversized_samples(self) -> View | None:
        """The bare samples, if there are more than the format can declare."""
        sound = self.sound
        if not sound or sound.end < 256**self.dialect.size_bytes or self._named(b"ds64"):
            return None
        return self._view.cut(range(sound.start + self.dialect.lead_in, sound.end))

    def _walk(self, position: int) -> Iterator[Chunk]:
        """The chunks from `position` on, for as long as they look like chunks."""
        dialect = self.dialect
        for _ in range(MOST_CHUNKS):
            header = self._view.at(position, dialect.header_bytes)
            if len(header) < dialect.header_bytes or not CHUNK_NAME.match(header):
                return
            size = dialect.number(header[dialect.name_bytes :])
            size = max(size - dialect.counted_header, 0)
            chunk = Chunk(header[:4], position + len(header), size)
            yield chunk
            position = chunk.end + -size % dialect.alignment
            # Some writers leave out the byte that pads a chunk to an even size.
            if size % 2 and self._view.at(chunk.end, 1).isalpha():
                position = chunk.end

    def _following(self, end: int) -> list[Chunk]:
        padded = end + -end % self.dialect.alignment
        return list(self._walk(end)) or list(self._walk(padded))

    def _named(self, name: bytes) -> Chunk | None:
        return next((chunk for chunk in self.chunks if chunk.name == name), None)

    def _measure(self, stated: Chunk) -> Chunk:
        view, dialect = self._view, self.dialect
        if ds64 := self._named(b"ds64"):
            # RF64 keeps the size here.
            stated = stated._replace(size=dialect.number(view.at(ds64.start + 8, 8)))
        first = stated.start + dialect.lead_in
        trailing = view.size - stated.end
        if trailing == 0 or (first < stated.end and 0 < trailing <= MOST_TRAILING_BYTES):
            return stated
        end = view.content_end(min(max(stated.end, first), view.size))
        if stated.end > view.size:
            end = view.content_end(min(first, view.size))
        elif self._ends_there(stated.end, end):
            self._confuses_decoders = end < view.size
            if any(chunk.name in (b"RIFF", b"RF64") for chunk in self._following(stated.end)):
                self.damage = "another WAV file is joined to its end, and was not read"
            return stated
        metadata = self._metadata_before(end, first)
        self.damage = WRONG_SIZE
        if stated.end > view.size and not metadata and not self._is_misstated(stated):
            self.damage = CUT_SHORT
        if end < view.size and not metadata:
            self.damage += f"; {RESERVED_SPACE}"
            end += (first - end) % self._frame_bytes()
        if dialect is CAF and stated.size == 2**64 - 1 and end == view.size:
            # CAF allows this, to say that the sound runs to the end.
            self.damage, self._confuses_decoders = "", True
        return stated._replace(size=min(metadata or end, view.size) - stated.start)

    def _ends_there(self, end: int, content_end: int) -> bool:
        """Whether what follows the stated end of the sound is no sound."""
        if content_end <= end or self._view.at(end, 8).startswith(TAGS):
            return True
        following = self._following(end)
        if following and METADATA.match(following[0].name):
            return True
        return any(
            chunk.end <= self._view.size and abs(chunk.end - last) <= MOST_TRAILING_BYTES
            for chunk in following
            for last in (content_end, self._view.size)
        )

    def _metadata_before(self, end: int, first: int) -> int | None:
        """Where chunks begin that close the file, after sound of an unknown size."""
        start = max(end - MOST_METADATA_BYTES, first)
        for match in islice(METADATA.finditer(self._view.at(start, max(end - start, 0))), 100):
            chunks = self._walk(start + match.start())
            if any(end - 1 <= chunk.end <= self._view.size for chunk in chunks):
                return start + match.start()
        return None

    def _is_misstated(self, stated: Chunk) -> bool:
        """Whether too large a size is the writer's doing, and no sign of a cut."""
        dialect, size = self.dialect, self._view.size
        whole = dialect.number(self._view.at(dialect.name_bytes, dialect.size_bytes))
        whole += dialect.header_bytes - dialect.counted_header
        # Frontier Labs' recorders gave the size of the whole file. Streams give the most they can.
        limit = 256**dialect.size_bytes
        is_placeholder = any(0 <= top - stated.size <= 4096 for top in (limit // 2, limit))
        return stated.size in (size, size - 8) or whole == size or is_placeholder

    def _frame_bytes(self) -> int:
        def field(chunk: Chunk, offset: int, width: int) -> int:
            return self.dialect.number(self._view.at(chunk.start + offset, width))

        if chunk := self._named(b"fmt "):
            return field(chunk, 12, 2) or 1
        if chunk := self._named(b"COMM"):
            return field(chunk, 0, 2) * -(-field(chunk, 6, 2) // 8) or 1
        if chunk := self._named(b"desc"):
            return field(chunk, 16, 4) or 1
        return 1
