"""Opening a recording by its content, with its header repaired and its metadata at hand."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import soundfile

from birdnd.audio.files import open_recording
from birdnd.audio.flac import FlacFile
from birdnd.audio.riff import DIALECTS, MOST_METADATA_BYTES, ChunkedFile
from birdnd.audio.view import View

WAMD_FIELD = struct.Struct("<HI")


class Container:
    """`view` is what a decoder should read. `layout` is None unless it is WAV, its kin or FLAC."""

    def __init__(self, path: Path, view: View) -> None:
        self.path = path
        # Taggers put ID3 in front of any format.
        start = view.after_id3()
        self.magic = view.at(start, 4)
        if start and self.magic in (*DIALECTS, b"fLaC", b"OggS"):
            view = view.cut(range(start, view.size))
        self._stored = view
        self.layout: ChunkedFile | FlacFile | None = None
        if self.magic in DIALECTS:
            self.layout = ChunkedFile(view, DIALECTS[self.magic])
        elif self.magic == b"fLaC":
            self.layout = FlacFile(view)
        self.view = self.layout.repaired() if self.layout else view

    def open_sound(self, view: View | None = None) -> soundfile.SoundFile:
        """The file, or a view of it, in libsndfile. Raises LibsndfileError."""
        view = view or self.view
        if view.is_original:
            # As bytes, because soundfile refuses names that are not valid Unicode.
            return soundfile.SoundFile(os.fsencode(self.path) if os.name == "posix" else self.path)
        view.seek(0)
        sound = soundfile.SoundFile(view)
        if isinstance(self.layout, ChunkedFile) and (samples := self.layout.oversized_samples()):
            with sound:
                order = self.layout.dialect.order if sound.endian == "FILE" else sound.endian
                form = (sound.samplerate, sound.channels, sound.subtype, order.upper(), "RAW")
            return soundfile.SoundFile(samples, "r", *form)
        return sound

    def chunk(self, name: bytes) -> bytes:
        return b"".join(
            self._stored.at(chunk.start, min(chunk.size, MOST_METADATA_BYTES))
            for chunk in (self.layout.chunks if self.layout else ())
            if chunk.name == name
        )

    @cached_property
    def comment(self) -> str:
        return self.chunk(b"LIST").decode(errors="replace")

    @cached_property
    def guano(self) -> dict[str, str]:
        lines = self.chunk(b"guan").decode(errors="replace").split("\n")
        fields = (line.partition(":") for line in lines)
        return {key.strip(): value.strip("\0 \r\t") for key, _, value in fields}

    @cached_property
    def wamd(self) -> dict[int, bytes]:
        """Wildlife Acoustics' fields, by their number."""
        content, fields, position = self.chunk(b"wamd"), {}, 0
        while position + WAMD_FIELD.size <= len(content):
            number, size = WAMD_FIELD.unpack_from(content, position)
            position += WAMD_FIELD.size + size
            fields[number] = content[position - size : position]
        return fields


@contextmanager
def open_container(path: Path) -> Iterator[Container]:
    """Raises OSError."""
    with open_recording(path) as file:
        yield Container(path, View(file))
