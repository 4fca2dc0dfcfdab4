"""Writing files so that a crash never leaves half of one, and naming things by content."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock, Timeout
from safetensors.numpy import load_file, save

from birdnd.terminal import say

PARTIAL_SUFFIX = ".part"
# The most work that a kill loses, where results are stored as they come.
COMMIT_INTERVAL_S = 1.0


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


class StoredArrays:
    """For a dataclass of arrays that all run over the same rows."""

    def write(self, path: Path) -> None:
        write_bytes(path, save({name: np.ascontiguousarray(a) for name, a in vars(self).items()}))

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**load_file(path))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            **{
                name: np.concatenate([vars(part)[name] for part in parts])
                for name in vars(parts[0])
            }
        )


def digest(value: Any) -> str:
    """A short, stable name for plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def file_stamp(path: Path) -> str:
    """Changes whenever the file does, without reading much of it.

    Recorders on one schedule write files of the same name, size and time, hence the sample.
    """
    try:
        with path.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            file.seek(status.st_size // 2)
            return f"{status.st_size}:{status.st_mtime_ns}:{zlib.crc32(file.read(4096))}"
    except OSError:
        # Whoever decodes the file reports why it cannot be read.
        return ""


def sound_stamp(path: Path) -> str:
    """As `file_stamp`, but the same for a copy. A spreadsheet takes it for no number."""
    size, _, sample = (file_stamp(path) or "::").split(":")
    return f"s{digest([size, sample])}"


@contextmanager
def exclusive(lock_path: Path, activity: str) -> Iterator[None]:
    """Hold a lock that the system releases if the process dies."""
    lock = FileLock(lock_path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another process, which is {activity}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
