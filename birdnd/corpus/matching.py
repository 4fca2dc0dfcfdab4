"""Finding the recording that a table means, though recorders repeat their file names."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import Self

from birdnd.audio.files import is_audio_name, recordings_in, without_audio_suffix
from birdnd.errors import InputError
from birdnd.formats.text import normal_text


def _key(name: str) -> str:
    return normal_text(name).casefold()


def _folders_of(path: Path) -> list[str]:
    return [_key(part) for part in path.absolute().parent.parts]


def _shorter_names(name: str, separators: str) -> list[str]:
    """The name, then each beginning of it that ends before a separator."""
    return [name, *(name[:end] for end in range(len(name) - 1, 0, -1) if name[end] in separators)]


def folder_agrees(recording: Path, name: str, table: Path) -> bool:
    """Whether the recording's folder is the one that the table names, or else lies in."""
    folder = [table.absolute().parent.name, *re.split(r"[\\/]", name)[:-1]][-1]
    return _key(folder) == _key(recording.absolute().parent.name)


def _holds_recordings(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return any(recordings_in(folder))
    return False


def _counterpart(folder: Path, meant: Sequence[str]) -> Path:
    """`folder`, with `meant` in place of its end from where the two last differ."""
    for depth in range(1, min(len(meant), len(folder.parents)) + 1):
        if _key(meant[-depth]) != _key(folder.parts[-depth]):
            return folder.parents[depth - 1].joinpath(*meant[-depth:])
    return folder


def _is_copy(recording: Path, original: Path) -> bool:
    return original.is_file() and (
        original.suffix.lower() != recording.suffix.lower() or filecmp.cmp(original, recording)
    )


class _SameNamed:
    """Recordings of one name. They are grouped by folder once, however many tables ask."""

    def __init__(self) -> None:
        self.paths: list[Path] = []
        self._groups: dict[int | None, dict[object, Self]] = {}

    def nearest(
        self, folders: Sequence[str], table: Path, is_foreign: Callable[[Path], bool]
    ) -> Path | None:
        """Let the folders decide, or refuse to guess."""
        if len(self.paths) < 2:
            return next((path for path in self.paths if not is_foreign(path)), None)
        own = _folders_of(table)
        left = self._sharing(folders, from_end=True)
        left = left._grouped(None).get(tuple(own), left)
        best, *others = left._sharing(own, from_end=True)._sharing(own, from_end=False).paths[:2]
        if is_foreign(best):
            return None
        if others:
            raise InputError(
                f"{table} could mean {best} or {others[0]}. Put it beside its recording, "
                f"and name it after the whole file name, as in {best.name}.txt."
            )
        return best

    def _sharing(self, folders: Sequence[str], from_end: bool) -> Self:
        """Those whose paths begin or end with the most of these folders."""
        left = self
        for depth in range(len(folders)):
            index = -1 - depth if from_end else depth
            if len(left.paths) == 1 or not (fewer := left._grouped(index).get(folders[index])):
                break
            left = fewer
        return left

    def _grouped(self, index: int | None) -> dict[object, Self]:
        """By the folder at this place in their paths, or by all their folders."""
        if index not in self._groups:
            groups = self._groups[index] = defaultdict(type(self))
            for path in self.paths:
                folders = _folders_of(path)
                if index is None:
                    groups[tuple(folders)].paths.append(path)
                elif -len(folders) <= index < len(folders):
                    groups[folders[index]].paths.append(path)
        return self._groups[index]


class RecordingIndex:
    """`kept_apart` is a folder that is known to be one of tables, whatever audio lies in it."""

    def __init__(self, recordings: Sequence[Path], kept_apart: Path | None = None) -> None:
        self._kept_apart = kept_apart and kept_apart.resolve()
        self._holds_recordings = cache(_holds_recordings)
        self._by_name: dict[str, _SameNamed] = defaultdict(_SameNamed)
        self._by_id: dict[str, _SameNamed] = defaultdict(_SameNamed)
        for path in recordings:
            for name in {path.name, path.stem}:
                self._by_name[_key(name)].paths.append(path)
            for name in _shorter_names(path.stem, "_.")[1:]:
                self._by_id[_key(name)].paths.append(path)

    def has(self, name: str) -> bool:
        """Whether any recording has this file name, in whatever folder and format."""
        return without_audio_suffix(_key(PureWindowsPath(name).name)) in self._by_name

    def named(self, name: str, table: Path) -> Path | None:
        """The recording that a table names by a path on any system, or by Kaggle's short id."""
        *folders, base = map(_key, re.split(r"[\\/]", name))
        is_foreign = partial(self._is_of_another_site, name=name, table=table)
        same_named = self._by_name.get(base) or self._by_id.get(base)
        # The audio may have been converted since the table was made.
        converted = self._by_name.get(base.rpartition(".")[0]) if is_audio_name(base) else None
        if same_named and converted and len(converted.paths) > len(same_named.paths):
            for each in (same_named, converted):
                with suppress(InputError):
                    found = each.nearest(folders, table, is_foreign)
                    if found and folder_agrees(found, name, table):
                        return found
        same_named = same_named or converted
        return same_named.nearest(folders, table, is_foreign) if same_named else None

    def beside(self, table: Path) -> Path | None:
        """The recording that a table is named after, as x.wav is by x.Table.1.selections.txt."""
        stem = re.sub(r"[_ -](labels?|annotations?|selections?)$", "", _key(table.stem))
        for name in (_key(table.stem), *_shorter_names(stem, ".")):
            if name in self._by_name:
                is_foreign = partial(self._is_of_another_site, name="", table=table)
                return self._by_name[name].nearest([], table, is_foreign)
        return None

    def _is_of_another_site(self, recording: Path, name: str, table: Path) -> bool:
        """Whether the folder that the table names, or else lies in, has recordings of its own."""
        folder, home = recording.absolute().parent, table.absolute().parent
        typed = PureWindowsPath(name)
        if typed.anchor:
            # A full path stays as it was when a recording is copied, with or without its table.
            meant = [_counterpart(folder, typed.parts[1:-1])]
            if home.is_relative_to(folder) or (
                meant != [folder] and _is_copy(recording, meant[0] / typed.name)
            ):
                return False
        else:
            named = typed.parts[:-1]
            meant = [home.joinpath(*named), _counterpart(folder, named or home.parts[1:])]
            if folder.resolve().is_relative_to(meant[0].resolve()):
                return False
        return any(
            self._holds_recordings(each)
            and each.resolve() != self._kept_apart
            and not folder.resolve().is_relative_to(each.resolve())
            for each in meant
        )
