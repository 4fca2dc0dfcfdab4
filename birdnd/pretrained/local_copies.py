"""Finding a model's files in a folder or a zip."""

import hashlib
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from birdnd.errors import InputError

# Other zips in a folder are none of birdnd's business.
MAKERS_ZIP = "birdnet*.zip"
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


@dataclass(frozen=True)
class Found:
    # Inside a zip, the zip's path and then the member's.
    path: Path
    size: int
    read: Callable[[], bytes]


class Source:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if path.is_file() and path.suffix.lower() != ".zip":
            raise InputError(f"{path} is one file of several. Give the folder that holds them.")
        self.path = path
        self._files = list(_members(path) if path.is_file() else _files(path))

    def named(self, *patterns: str) -> list[Found]:
        """In the order of the patterns, which are in lower case."""
        return [
            found
            for pattern in patterns
            for found in self._files
            if fnmatch(found.path.name.lower(), pattern)
        ]

    def exactly(self, size: int, sha256: str) -> bytes | None:
        """A file's content, whatever its name."""
        for found in self._files:
            if found.size == size and hashlib.sha256(content := found.read()).hexdigest() == sha256:
                return content
        return None


def _files(folder: Path) -> Iterator[Found]:
    for path in sorted(folder.rglob("*")):
        if path.is_file() and fnmatch(path.name.lower(), MAKERS_ZIP):
            yield from _members(path)
        elif path.is_file():
            yield Found(path, path.stat().st_size, path.read_bytes)


def _members(path: Path) -> Iterator[Found]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except ZIP_ERRORS as error:
        raise _damaged(path) from error
    for member in members:
        yield Found(path / member.filename, member.file_size, partial(_unpacked, path, member))


def _unpacked(path: Path, member: zipfile.ZipInfo) -> bytes:
    """Reading checks the member's CRC."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.read(member)
    except ZIP_ERRORS as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is cut short or damaged. Replace it with a fresh copy.")
