"""The chunks of a WAV file: decoders trust their sizes, and recorders often get them wrong."""

import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

CHUNK_NAME = re.compile(rb"[ -~]{4}")
# Editors append tags and padding without declaring them. More than this is taken for sound.
MOST_TRAILING_BYTES = 4096


class Chunk(NamedTuple):
    name: bytes
    start: int
    size: int


def chunks(file: BinaryIO, position: int = 12) -> Iterator[Chunk]:
    """Walk the chunks from `position` on, for as long as they look like chunks."""
    while True:
        file.seek(position)
        header = file.read(8)
        if len(header) < 8 or not CHUNK_NAME.match(header):
            return
        name, size = struct.unpack("<4sI", header)
        yield Chunk(name, position + 8, size)
        position += 8 + size + size % 2


def has_undeclared_sound(file: BinaryIO) -> bool:
    """Whether sound runs on past the stated size, as after a power cut or beyond 4 GiB."""
    length = file.seek(0, os.SEEK_END)
    data = next((chunk for chunk in chunks(file) if chunk.name == b"data"), None)
    if data is None:
        return False
    first = next(chunks(file))
    if first.name == b"ds64":
        # RF64 keeps the true size here.
        file.seek(first.start + 8)
        data = data._replace(size=int.from_bytes(file.read(8), "little"))
    end = data.start + data.size
    if length - end <= (MOST_TRAILING_BYTES if data.size else 0):
        return False
    # Some writers leave out the byte that pads a chunk to an even size.
    for position in (end, end + data.size % 2):
        following = next(chunks(file, position), None)
        if following and following.start + following.size <= length:
            return False
    file.seek(end)
    beginning = file.read(MOST_TRAILING_BYTES)
    file.seek((end + length) // 2)
    is_padding = len(set(beginning + file.read(MOST_TRAILING_BYTES))) == 1 and data.size > 0
    return not is_padding and not beginning.startswith(b"ID3")
