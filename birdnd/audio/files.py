"""Finding recordings in a folder tree."""

import errno
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path, PurePath
from typing import BinaryIO

from birdnd.errors import InputError

AUDIO_SUFFIXES = frozenset(
    {".aac", ".aif", ".aifc", ".aiff", ".caf", ".flac", ".m4a", ".mp2", ".mp3", ".oga", ".ogg"}
    | {".opus", ".rf64", ".w64", ".wav", ".wave", ".wma", ".wv"}
    | {".3gp", ".amr", ".mka", ".mp4", ".webm"}
    # Song Meter's own formats cannot be decoded, but must not go unnoticed.
    | {".w4v", ".wac"}
)
# Operating systems leave these on cards and in archives.
SYSTEM_FOLDERS = frozenset({"System Volume Information", "$RECYCLE.BIN", "__MACOSX", "lost+found"})
# A recorder that loses power leaves its file without a suffix. Frontier Labs' is named "data".
RECORDER_MAGIC = re.compile(rb"(?:RIFF|RF64)....WAVE|fLaC", re.DOTALL)


def is_audio_name(name: str) -> bool:
    return "." in name and f".{name.rpartition('.')[2].lower()}" in AUDIO_SUFFIXES


def without_audio_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_audio_name(name) else name


def recordings_in(folder: Path) -> Iterator[Path]:
    """Those directly in the folder, judged by their suffix alone."""
    return (path for path in folder.iterdir() if path.suffix.lower() in AUDIO_SUFFIXES)


def open_recording(path: Path) -> BinaryIO:
    """Raises OSError for all but a plain file, since opening a pipe would wait for ever."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        kind = "a folder that cannot be opened" if stat.S_ISDIR(mode) else "a pipe or a device"
        raise OSError(errno.EINVAL, f"it is {kind}", str(path))
    return path.open("rb")


def find_files(root: Path, suffixes: Collection[str] = AUDIO_SUFFIXES) -> list[Path]:
    """Every visible file under `root` with one of the suffixes, in any letter case, sorted."""
    if not root.is_dir():
        return [root] if root.is_file() else []
    return _walk(root, suffixes, ancestors=frozenset())


def _walk(folder: Path, suffixes: Collection[str], ancestors: frozenset[Path]) -> list[Path]:
    # Links are followed, except those that lead back up the tree.
    real = folder.resolve()
    if any(each.is_relative_to(real) for each in ancestors):
        return []
    # A subfolder or a link that cannot be opened is listed as audio, so that it is seen to fail.
    lists_failures = suffixes is AUDIO_SUFFIXES
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        if not ancestors:
            raise
        return [folder] if lists_failures else []
    found = []
    for entry in entries:
        if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
            continue
        path = folder / entry.name
        try:
            if stat.S_ISDIR(entry.stat().st_mode) if entry.is_symlink() else entry.is_dir():
                found += _walk(path, suffixes, ancestors | {real})
                continue
        except OSError:
            if lists_failures:
                found.append(path)
                continue
        if path.suffix.lower() in suffixes or (lists_failures and _is_unfinished(path)):
            found.append(path)
    return found


def _is_unfinished(path: Path) -> bool:
    if path.suffix:
        return False
    try:
        with open_recording(path) as file:
            head = file.read(12)
    except OSError:
        return False
    return bool(RECORDER_MAGIC.match(head)) or (path.name == "data" and not any(head))


def require_audio(root: Path, key: str) -> list[Path]:
    """The recordings under `root`, which the user named with `key`."""
    if not root.exists():
        raise InputError(f"{root.absolute()} does not exist. Check the path given as {key}=.")
    found = find_files(root)
    if not found:
        raise InputError(
            f"No audio in {root.absolute()} or its subfolders. "
            f"Set {key}= to a folder of WAV, FLAC, Ogg, MP3, AIFF or M4A files."
        )
    return found


def named_recordings(source: Path, recordings: Iterable[Path]) -> dict[str, Path]:
    """By their path below the folder `source`, or by their name if that is a file.

    Links to one file count once, under its own name if that is among them.
    """
    base = folder_of(source)
    real_base = os.path.realpath(base)

    # There may be very many files, so what they share with their folder is worked out once.
    @cache
    def about(folder: str) -> tuple[PurePath, str]:
        return Path(folder).relative_to(base), os.path.realpath(folder)

    paths, real, is_own = {}, {}, {}
    for path in recordings:
        below, real_folder = about(os.path.dirname(path))  # noqa: PTH120
        name = "/".join([*below.parts, path.name])
        paths[name] = path.absolute()
        real[name] = (
            os.path.realpath(path)
            if path.is_symlink()
            else real_folder.rstrip(os.sep) + os.sep + path.name
        )
        is_own[name] = real[name] == real_base.rstrip(os.sep) + os.sep + name.replace("/", os.sep)
    kept: dict[object, str] = {}
    for name in sorted(paths, key=lambda name: not is_own[name]):
        kept.setdefault(_identity(real[name]), name)
    names = set(kept.values())
    return {name: path for name, path in paths.items() if name in names}


def _identity(real: str) -> object:
    try:
        status = os.stat(real)  # noqa: PTH116
    except OSError:
        return real
    # Some file systems give every file inode 0, so only a hard link's is believed.
    if status.st_ino and status.st_nlink > 1:
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return real


def folder_of(source: Path) -> Path:
    return source if source.is_dir() else source.parent
