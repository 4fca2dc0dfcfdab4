"""Writing files so that a crash never leaves half of one, and naming things by content."""

import hashlib
import io
import json
import os
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from birdnd.errors import InputError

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


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays in one of a run's files."""
    try:
        return load_file(path)
    except (SafetensorError, FileNotFoundError) as error:
        raise damaged_run(path) from error


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    write_bytes(path, save({name: np.ascontiguousarray(each) for name, each in arrays.items()}))


def damaged_run(path: Path) -> InputError:
    return InputError(
        f"{path} is missing, cut short or damaged. Restore it from a copy, or delete "
        f"{path.parent} and run the same training command again."
    )


class StoredArrays:
    """For a dataclass of arrays that all run over the same rows."""

    def write(self, path: Path) -> None:
        write_arrays(path, vars(self))

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**read_arrays(path))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = vars(parts[0])
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in names})


def digest(value: Any) -> str:
    """A short, stable name for plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def content_hash(path: Path) -> str:
    """Equal for files of the same bytes, and far quicker than decoding. Empty if unreadable."""
    try:
        with _opened(path) as file:
            return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
    except OSError:
        return ""


def _opened(path: Path) -> io.FileIO:
    # Opening a pipe would wait for ever.
    if not path.is_file():
        raise FileNotFoundError(path)
    return io.FileIO(path)


def file_stamp(path: Path) -> str:
    """Changes whenever the file does, without reading much of it.

    Recorders on one schedule write files of the same name, size and time, hence the sample.
    """
    try:
        with _opened(path) as file:
            status = os.fstat(file.fileno())
            file.seek(status.st_size // 2)
            return f"{status.st_size}:{status.st_mtime_ns}:{zlib.crc32(file.read(4096))}"
    except OSError:
        # Whoever decodes the file reports why it cannot be read.
        return ""


def sound_stamp(path: Path) -> str:
    """As `file_stamp`, but the same for a copy. A spreadsheet takes it for no number."""
    return sound_of(file_stamp(path))


def sound_of(stamp: str) -> str:
    return f"s{digest(without_time(stamp))}"


def without_time(stamp: str) -> list[str]:
    return (stamp or "::").split(":")[::2]
