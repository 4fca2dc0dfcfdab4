"""Finding annotation files and matching them with their recordings."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from birdnd.audio.files import AUDIO_SUFFIXES, find_files
from birdnd.errors import InputError, some_of
from birdnd.formats.annotations import UNKNOWN_LABEL, Selection
from birdnd.formats.audacity import LABEL_LINE, read_audacity
from birdnd.formats.detections import SCORES_NAME
from birdnd.formats.raven import LIST_SUFFIX
from birdnd.formats.selection_tables import read_raven
from birdnd.formats.soundscapes import read_soundscape_labels
from birdnd.formats.text import normal_text, read_lines

Reader = Callable[[Path], list[Selection]]

TEXT_SUFFIXES = frozenset({".txt", ".tsv", ".csv"})
HEAD_BYTES = 4096
BY_A_MODEL = re.compile(r"\bConfidence\b|\bScore\b")


@dataclass
class Annotations:
    """`selections` has a key for every recording that some table covers, even without rows."""

    selections: dict[Path, list[Selection]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def annotation_files(source: Path, named: bool) -> dict[Path, Reader]:
    """The annotations under `source`, told by content from notes and logs, with their readers.

    A model's detections look the same, so they count only if the user has `named` them as labels.
    """
    if source.is_file():
        return {source: _reader_for(source, named) or read_soundscape_labels}
    results = [path.parent for path in source.glob(f"**/{SCORES_NAME}") if path.parent != source]
    texts = [
        path
        for path in find_files(source, TEXT_SUFFIXES)
        if not any(map(path.is_relative_to, results))
    ]
    readers = {path: _reader_for(path, named) for path in texts}
    return {path: reader for path, reader in readers.items() if reader}


def _reader_for(path: Path, named: bool) -> Reader | None:
    with path.open("rb") as file:
        # Only ASCII is looked at, so a table in the wrong encoding is refused and not overlooked.
        head = file.read(HEAD_BYTES).decode("ascii", "ignore").replace("\0", "").strip()
    if not named and (BY_A_MODEL.search(head.partition("\n")[0]) or "birdnet" in path.name.lower()):
        return None
    if re.search(r"begin.time", head, re.IGNORECASE):
        return read_raven
    if not head:
        return read_audacity if path.suffix.lower() == ".txt" else None
    return read_audacity if any(map(LABEL_LINE.fullmatch, head.splitlines()[:5])) else None


class _Claim(NamedTuple):
    """Selections for one recording. `agrees` if its folder is the one that their table implies."""

    agrees: bool
    origin: str
    selections: list[Selection]


def read_annotations(
    files: dict[Path, Reader], recordings: Sequence[Path], channel: int | None
) -> Annotations:
    wanted = {path.resolve() for path in recordings}
    # A table may be meant for a recording beside it that was not asked for.
    beside = (path for folder in {table.parent for table in files} for path in folder.iterdir())
    others = [p for p in beside if p.suffix.lower() in AUDIO_SUFFIXES and p.resolve() not in wanted]
    index = _RecordingIndex([*recordings, *others])
    found = Annotations()
    claims: dict[Path, list[_Claim]] = defaultdict(list)
    for table, reader in files.items():
        for name, selections in _by_file(table, reader, channel).items():
            recording = index.named(name, table) if name else index.beside(table)
            origin = name or f"the recording of {table}"
            if recording:
                folder = [table.absolute().parent.name, *re.split(r"[\\/]", name)[:-1]][-1]
                agrees = _key(folder) == _key(recording.absolute().parent.name)
                claims[recording].append(_Claim(agrees, origin, selections))
            elif selections:
                found.missing.append(origin)
    for recording in (path for path in recordings if path in claims):
        best = max(claim.agrees for claim in claims[recording])
        for claim in claims[recording]:
            if claim.agrees == best:
                found.selections.setdefault(recording, []).extend(claim.selections)
            elif claim.selections:
                # Its own recording is missing, and this one only has the same name.
                found.missing.append(claim.origin)

    labels = (each.label for selections in found.selections.values() for each in selections)
    if unlabelled := sum(bool(UNKNOWN_LABEL.fullmatch(label)) for label in labels):
        found.notes.append(f"Selections without a label: {unlabelled}. Their windows are not used.")
    if bare := [path.name for path in recordings if path not in found.selections]:
        found.notes.append(
            f"Recordings that no Raven table or tab-separated Audacity track covers, not used: "
            f"{len(bare)} ({some_of(bare, 3)})."
        )
    return found


def _by_file(table: Path, reader: Reader, channel: int | None) -> dict[str, list[Selection]]:
    # A table of joined files never mentions those in which nothing was selected. Its list does.
    listed = table.with_name(f"{table.name.partition('.')[0]}{LIST_SUFFIX}")
    names = read_lines(listed) if listed.is_file() else []
    by_file: dict[str, list[Selection]] = {name.strip(): [] for name in names if name.strip()}
    for selection in reader(table):
        own = by_file.setdefault(selection.file, [])
        if not channel or selection.channel in (0, channel):
            own.append(selection)
    return by_file or {"": []}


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
