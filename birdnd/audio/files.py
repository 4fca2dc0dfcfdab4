"""Finding recordings in a folder tree."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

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


def find_files(root: Path, suffixes: Collection[str] = AUDIO_SUFFIXES) -> list[Path]:
    """Every visible file under `root` with one of the suffixes, in any letter case, sorted."""
    if not root.is_dir():
        return [root] if root.is_file() else []
    return _walk(root, suffixes, ancestors=frozenset())


def _walk(folder: Path, suffixes: Collection[str], ancestors: frozenset[Path]) -> list[Path]:
    # Links are followed, except those that lead back up the tree.
    real = folder.resolve()
    if real in ancestors:
        return []
    # A subfolder or a link that cannot be opened is listed as audio, so that it is seen to fail.
    lists_failures = suffixes is AUDIO_SUFFIXES
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        if not ancestors:
            raise
        return [folder] * lists_failures
    found = []
    for entry in entries:
        if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
            continue
        path = folder / entry.name
        if entry.is_dir():
            found += _walk(path, suffixes, ancestors | {real})
        elif path.suffix.lower() in suffixes or (
            lists_failures and entry.is_symlink() and not path.exists()
        ):
            found.append(path)
    return found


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
    """By their path below the folder `source`, or by their name if that is a file."""
    base = folder_of(source)
    return {path.relative_to(base).as_posix(): path.absolute() for path in recordings}


def folder_of(source: Path) -> Path:
    return source if source.is_dir() else source.parent
