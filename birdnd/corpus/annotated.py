"""Reading annotation files, and giving each recording its selections."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from birdnd.audio.files import recordings_in
from birdnd.audio.timeline import read_timeline
from birdnd.corpus.label_files import Kind, not_used
from birdnd.corpus.matching import RecordingIndex, folder_agrees
from birdnd.corpus.sequences import within_recordings
from birdnd.errors import InputError, some_of
from birdnd.formats.annotations import SLIVER, UNKNOWN_LABEL, Selection, in_pieces, labels_in
from birdnd.formats.audacity import read_audacity
from birdnd.formats.label_columns import choose_label_columns
from birdnd.formats.raven import LIST_SUFFIX
from birdnd.formats.selection_tables import read_selection_table
from birdnd.formats.soundscapes import read_soundscape_labels
from birdnd.formats.text import read_lines

TABLES = (Kind.RAVEN, Kind.SELECTIONS, Kind.BARE_SELECTIONS)
TRACKS = (Kind.AUDACITY, Kind.BARE_AUDACITY)
BARE = (Kind.BARE_SELECTIONS, Kind.BARE_AUDACITY)
NOT_ANNOTATIONS = (Kind.METADATA, Kind.DETECTIONS, Kind.UNREAD)
HOW_TO_ANNOTATE = (
    "Annotations are Raven tables, Audacity labels named after their recording, or CSV tables "
    "with the columns file, start, end and species. data.label_column= names another column."
)


@dataclass
class Annotations:
    """`selections` has a key for every recording that some table covers, even without rows.

    `origin` says where the labels came from. `unused` are the files that gave none.
    """

    selections: dict[Path, list[Selection]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    origin: str = ""
    unused: dict[Path, Kind] = field(default_factory=dict)

    def separate_labels(self, is_one_name: Callable[[str], object] = lambda _: False) -> None:
        """Give each species in a cell a selection of its own, and count those that are unsure."""
        cells = {each.label for own in self.selections.values() for each in own}
        parts = {cell: [cell] if is_one_name(cell) else labels_in(cell, cells) for cell in cells}
        for path, own in self.selections.items():
            self.selections[path] = [
                each._replace(label=label) for each in own for label in parts[each.label]
            ]
        labels = (s.label for own in self.selections.values() for s in own if s.label != SLIVER)
        if unsure := Counter(filter(UNKNOWN_LABEL.fullmatch, labels)):
            shown = some_of([label or "blank" for label in sorted(unsure)])
            self.notes.append(
                f"Selections without a sure label, not used: {unsure.total()} ({shown})."
            )


class _Match(NamedTuple):
    """Selections for one recording. `agrees` if its folder is the one that their table implies."""

    agrees: bool
    table: Path
    origin: str
    selections: list[Selection]


def read_annotations(
    files: dict[Path, Kind],
    recordings: Sequence[Path],
    channel: int | None,
    label_column: str | None = None,
    must_exist: bool = True,
) -> Annotations:
    """Labels are as the cells have them, until `separate_labels` is called."""
    wanted = {path.resolve() for path in recordings}
    # A table may be meant for a recording beside it that was not asked for.
    folders = {table.parent.resolve() for table in files}
    beside = (path for folder in {each.parent for each in files} for path in recordings_in(folder))
    others = [path for path in beside if path.resolve() not in wanted]
    is_apart = len(folders) == 1 and folders.isdisjoint(path.parent for path in wanted)
    index = RecordingIndex([*recordings, *others], folders.pop() if is_apart else None)
    unused = {
        path: kind
        for path, kind in files.items()
        if kind in NOT_ANNOTATIONS or (kind in BARE and not index.beside(path))
    }
    files = {path: kind for path, kind in files.items() if path not in unused}
    read, columns, in_stored_time = _read_all(files, index, label_column, must_exist)
    found = Annotations(origin=_origin(len(files), columns), unused=unused)

    matches: dict[Path, list[_Match]] = defaultdict(list)
    for table in files:
        for name, selections in _by_file(table, read[table], channel).items():
            recording = index.named(name, table) if name else index.beside(table)
            origin = name or f"the recording of {table}"
            if recording:
                agrees = folder_agrees(recording, name, table)
                if table in in_stored_time:
                    selections = _in_true_time(selections, recording)
                matches[recording].append(_Match(agrees, table, origin, selections))
            elif selections:
                found.missing.append(origin)
    for recording in (path for path in recordings if path in matches):
        agreeing = {match.table.name for match in matches[recording] if match.agrees}
        for match in matches[recording]:
            if match.agrees or match.table.name not in agreeing:
                found.selections.setdefault(recording, []).extend(match.selections)
            elif match.selections:
                # Tables repeat their names as recordings do, so this one's recording is missing.
                found.missing.append(match.origin)
    if bare := [path.name for path in recordings if path not in found.selections]:
        found.notes.append(not_used("Recordings that no annotation file covers", bare))
    return found


def _in_true_time(selections: list[Selection], recording: Path) -> list[Selection]:
    """Editors show a triggered or slowed recording as it is stored."""
    timeline = read_timeline(recording)
    if not timeline:
        return selections
    return [
        piece
        for each in selections
        for piece in in_pieces(each, timeline.sounding(each.start_s, each.end_s))
    ]


def _read_all(
    files: dict[Path, Kind], index: RecordingIndex, label_column: str | None, must_exist: bool
) -> tuple[dict[Path, list[Selection]], dict[Path, str], set[Path]]:
    """Each file's selections, the tables' label columns, and the files that give stored times."""
    tables = {
        path: read_selection_table(path, index.has)
        for path, kind in files.items()
        if kind in TABLES
    }
    columns = choose_label_columns([t.table for t in tables.values()], label_column, must_exist)
    read = {}
    for path, kind in files.items():
        if table := tables.get(path):
            read[path] = table.selections(columns.get(path))
            if table.may_span_files:
                read[path] = within_recordings(path, read[path], _joined_files(path), index)
        elif kind is Kind.SOUNDSCAPES:
            read[path] = read_soundscape_labels(path)
        else:
            read[path] = read_audacity(path)
    blank = next((path for path, selections in read.items() if selections), None)
    if blank in tables and not any(each.label for own in read.values() for each in own):
        raise InputError(
            f"{blank} has no labels, and no other table has any. Put them in a column named "
            "Species, or name their column with data.label_column=."
        )
    in_stored_time = {path for path, table in tables.items() if table.in_stored_time}
    return read, columns, in_stored_time | {path for path, kind in files.items() if kind in TRACKS}


def _origin(count: int, columns: dict[Path, str]) -> str:
    files = f"{count} annotation file{'s' * (count != 1)}"
    if not columns:
        return files
    (name, _), *others = Counter(columns.values()).most_common()
    rest = "".join(f", or {other} in {tables} of them" for other, tables in others)
    return f"{files}, column {name}{rest}"


def _joined_files(table: Path) -> list[str]:
    """A table of joined files never mentions those in which nothing was selected. Its list does."""
    listed = table.with_name(f"{table.name.partition('.')[0]}{LIST_SUFFIX}")
    return list(filter(None, map(str.strip, read_lines(listed)))) if listed.is_file() else []


def _by_file(
    table: Path, selections: Sequence[Selection], channel: int | None
) -> dict[str, list[Selection]]:
    by_file: dict[str, list[Selection]] = {name: [] for name in _joined_files(table)}
    for selection in selections:
        own = by_file.setdefault(selection.file, [])
        if not channel or selection.channel in (0, channel):
            own.append(selection)
    return by_file or {"": []}
