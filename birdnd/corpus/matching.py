"""Finding the recording that a table means, though recorders repeat their file names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from birdnd.errors import InputError
from birdnd.formats.selection_tables import is_audio_name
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


class _Namesakes:
    """Recordings of one name. They are grouped by folder once, however many tables ask."""

    def __init__(self) -> None:
        self.paths: list[Path] = []
        self._groups: dict[int | None, dict[object, Self]] = {}

    def nearest(self, folders: Sequence[str], table: Path) -> Path | None:
        """Let the folders decide, or refuse to guess."""
        if len(self.paths) < 2:
            return next(iter(self.paths), None)
        own = _folders_of(table)
        left = self._sharing(folders, from_end=True)
        left = left._grouped(None).get(tuple(own), left)
        best, *others = left._sharing(own, from_end=True)._sharing(own, from_end=False).paths[:2]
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
    def __init__(self, recordings: Sequence[Path]) -> None:
        self._by_name: dict[str, _Namesakes] = defaultdict(_Namesakes)
        self._by_id: dict[str, _Namesakes] = defaultdict(_Namesakes)
        for path in recordings:
            for name in {path.name, path.stem}:
                self._by_name[_key(name)].paths.append(path)
            for name in _shorter_names(path.stem, "_.")[1:]:
                self._by_id[_key(name)].paths.append(path)

    def named(self, name: str, table: Path) -> Path | None:
        """The recording that a table names by a path on any system, or by Kaggle's short id."""
        *folders, base = map(_key, re.split(r"[\\/]", name))
        namesakes = self._by_name.get(base) or self._by_id.get(base)
        # The audio may have been converted since the table was made.
        converted = self._by_name.get(base.rpartition(".")[0]) if is_audio_name(base) else None
        if namesakes and converted and len(converted.paths) > len(namesakes.paths):
            for each in (namesakes, converted):
                with suppress(InputError):
                    found = each.nearest(folders, table)
                    if found and folder_agrees(found, name, table):
                        return found
        namesakes = namesakes or converted
        return namesakes.nearest(folders, table) if namesakes else None

    def beside(self, table: Path) -> Path | None:
        """The recording that a table is named after, as x.wav is by x.Table.1.selections.txt."""
        stem = re.sub(r"[_ -](labels?|annotations?|selections?)$", "", _key(table.stem))
        for name in (_key(table.stem), *_shorter_names(stem, ".")):
            if name in self._by_name:
                return self._by_name[name].nearest([], table)
        return None
