"""Finding annotation files and matching them with their recordings."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from birdnd.audio.files import find_files
from birdnd.errors import InputError, some_of
from birdnd.formats.annotations import Selection
from birdnd.formats.audacity import LABEL_LINE, read_audacity
from birdnd.formats.raven import read_raven
from birdnd.formats.soundscapes import read_soundscape_labels
from birdnd.formats.tables import normal_text

Reader = Callable[[Path], list[Selection]]

TEXT_SUFFIXES = frozenset({".txt", ".tsv", ".csv"})
HEAD_BYTES = 4096


@dataclass
class Annotations:
    """`selections` has a key for every recording that some table covers, even without rows."""

    selections: dict[Path, list[Selection]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def annotation_files(source: Path) -> dict[Path, Reader]:
    """The annotations under `source`, told by content from notes and logs, with their readers."""
    if source.is_file():
        return {source: _reader_for(source) or read_soundscape_labels}
    readers = {path: _reader_for(path) for path in find_files(source, TEXT_SUFFIXES)}
    return {path: reader for path, reader in readers.items() if reader}


def _reader_for(path: Path) -> Reader | None:
    with path.open("rb") as file:
        # Only ASCII is looked at, so a table in the wrong encoding is refused and not overlooked.
        head = file.read(HEAD_BYTES).decode("ascii", "ignore").replace("\0", "").strip()
    if re.search(r"begin.time", head, re.IGNORECASE):
        return read_raven
    if not head:
        return read_audacity if path.suffix.lower() == ".txt" else None
    return read_audacity if any(map(LABEL_LINE.fullmatch, head.splitlines()[:5])) else None


def read_annotations(files: dict[Path, Reader], recordings: Sequence[Path]) -> Annotations:
    index = _RecordingIndex(recordings)
    found = Annotations()
    unlabelled = 0
    for table, reader in files.items():
        by_file: dict[str, list[Selection]] = defaultdict(list)
        for selection in reader(table):
            by_file[selection.file].append(selection)
            unlabelled += not selection.label
        if len(by_file) > 1 and reader is read_raven:
            # A table of joined files never mentions those in which nothing was selected.
            found.selections = {path: [] for path in recordings} | found.selections
        for name, selections in (by_file or {"": []}).items():
            recording = index.named(name, table) if name else index.beside(table)
            if recording:
                found.selections.setdefault(recording, []).extend(selections)
            elif selections:
                found.missing.append(name or f"the recording of {table}")
    if unlabelled:
        found.notes.append(f"Selections without a label: {unlabelled}. Their windows are not used.")
    if bare := [path.name for path in recordings if path not in found.selections]:
        found.notes.append(
            f"Recordings without annotations, not used: {len(bare)} ({some_of(bare, 3)})."
        )
    return found


def _key(name: str) -> str:
    return normal_text(name).casefold()


def _shorter_names(name: str, separators: str) -> list[str]:
    """The name, then each beginning of it that ends before a separator."""
    return [name, *(name[:end] for end in range(len(name) - 1, 0, -1) if name[end] in separators)]


class _RecordingIndex:
    def __init__(self, recordings: Sequence[Path]) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_id: dict[str, list[Path]] = defaultdict(list)
        for path in recordings:
            for name in (path.name, path.stem):
                self._by_name[_key(name)].append(path)
            for name in _shorter_names(path.stem, "_.")[1:]:
                self._by_id[_key(name)].append(path)

    def named(self, name: str, table: Path) -> Path | None:
        """The recording that a table names by a path on any system, or by Kaggle's short id."""
        *folders, base = map(_key, re.split(r"[\\/]", name))
        candidates = self._by_name.get(base) or self._by_id.get(base, [])
        return _nearest(candidates, folders, table)

    def beside(self, table: Path) -> Path | None:
        """The recording that a table is named after, as x.wav is by x.Table.1.selections.txt."""
        stem = re.sub(r"[_ -](labels?|annotations?|selections?)$", "", _key(table.stem))
        names = (
            name for name in (_key(table.stem), *_shorter_names(stem, ".")) if name in self._by_name
        )
        return _nearest(self._by_name.get(next(names, ""), []), [], table)


def _nearest(candidates: Sequence[Path], folders: Sequence[str], table: Path) -> Path | None:
    """Recorders repeat their file names, so let the folders decide, or refuse to guess."""
    if len(candidates) < 2:
        return next(iter(candidates), None)
    table_folders = [_key(part) for part in table.absolute().parent.parts]

    def closeness(path: Path) -> tuple[int, ...]:
        own = [_key(part) for part in path.absolute().parent.parts]
        return (
            _common_start(own[::-1], folders[::-1]),
            own == table_folders,
            _common_start(own[::-1], table_folders[::-1]),
            _common_start(own, table_folders),
        )

    best, second = sorted(candidates, key=closeness, reverse=True)[:2]
    if closeness(best) == closeness(second):
        raise InputError(
            f"{table} could mean {best} or {second}. Put it beside its recording, "
            f"and name it after the whole file name, as in {best.name}.txt."
        )
    return best


def _common_start(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = list(zip(first, second, strict=False))
    return next((count for count, (a, b) in enumerate(pairs) if a != b), len(pairs))
