"""Telling by their content which files hold labels, among a corpus's notes, logs and results."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache, partial
from pathlib import Path

from birdnd.audio.files import AUDIO_SUFFIXES, find_files, is_audio_name
from birdnd.errors import some_of
from birdnd.formats.audacity import track_separator
from birdnd.formats.detections import SCORES_NAME
from birdnd.formats.headers import Header, cells_of, has_column
from birdnd.formats.label_columns import LABEL_NAMES
from birdnd.formats.selection_tables import FILES
from birdnd.formats.soundscapes import SOUNDSCAPE_LABELS, has_kaggles_columns
from birdnd.formats.tables import header_below_title
from birdnd.formats.time_columns import BEGINS, RAVEN_BEGINS, TIMES, has_spans

TEXT_SUFFIXES = frozenset({".txt", ".tsv", ".csv"})
# Spreadsheets, and the annotations of Praat, ELAN and Sonic Visualiser.
UNREAD_SUFFIXES = frozenset({".xlsx", ".xls", ".ods", ".textgrid", ".eaf", ".svl"})
HEAD_BYTES = 16384
SCORE_COLUMN = re.compile(r"(?<![a-z])(confidence|score)(?![a-z])", re.IGNORECASE)
# People rate their certainty in words, or from 1 to 10 at most.
MODELS_SCORE = re.compile(r"-?\d*[.,]\d+(e-?\d+)?|(?!10$)\d\d+", re.IGNORECASE)
# BirdNET-Pi has its name in those of its recordings, after the date.
BIRDNET = re.compile(r"(?<!\d{4}-\d\d-\d\d-)birdnet", re.IGNORECASE)
ID_COLUMNS = ("id", "file_id", "audio_id", "row_id", "xc_id", "recording", "recording_id", "path")

# What birdnd writes into a folder, by the file that marks such a folder.
OWN_FILES = {
    "experiment.json": re.compile(
        r"(split|submission|audit|compare|runs/[^/]+/validation)\.csv|kept/\d+/.*"
    ),
    SCORES_NAME: re.compile(
        r"(detections|files|removed|birdnet)\.csv|combined\.(selections|files)\.txt|kept/\d+/.*|"
        r"(raven|audacity)/.*(?<!\.\d)\.(selections|labels)\.txt"
    ),
    "windows.csv": re.compile(r"windows\.csv|audio/[0-9a-f]{12}\.wav"),
}


class Kind(Enum):
    RAVEN = auto()
    AUDACITY = auto()
    SOUNDSCAPES = auto()
    # A row per selection, as R or a person writes them.
    SELECTIONS = auto()
    # These two could as well be logs, so they count only if named after a recording.
    BARE_SELECTIONS = auto()
    BARE_AUDACITY = auto()
    # A row per recording.
    METADATA = auto()
    DETECTIONS = auto()
    # It may hold labels, in a form that birdnd does not read.
    UNREAD = auto()


def annotation_files(
    source: Path, named: bool, label_column: str | None = None
) -> dict[Path, Kind]:
    """Every file under `source` that looks like labels.

    A model's detections look the same, so they count only if the user has `named` them as labels.
    """
    labels = (*LABEL_NAMES, *([label_column, *label_column.split(",")] if label_column else ()))
    if source.is_file():
        return {source: _kind_of_named(source, labels, bool(label_column))}
    paths = find_files(source, TEXT_SUFFIXES | UNREAD_SUFFIXES)
    kinds, undecided = {}, []
    for path in without_own_files(source, paths, named):
        is_text = path.suffix.lower() in TEXT_SUFFIXES and path.is_file()
        if not is_text or path.name in SOUNDSCAPE_LABELS:
            kinds[path] = Kind.UNREAD
            continue
        lines = _head(path)
        header = _header(lines, labels)
        if not (kind := _kind_of(lines, header, labels)):
            if not any(map(str.strip, lines)) and path.suffix.lower() == ".txt":
                kinds[path] = Kind.AUDACITY
            continue
        kinds[path] = kind
        if named and kind in (Kind.RAVEN, Kind.AUDACITY):
            continue
        scores = _scores(lines, header) if header else []
        if _is_named_by_birdnet(path) or any(map(MODELS_SCORE.fullmatch, scores or ())):
            kinds[path] = Kind.DETECTIONS
        elif scores is None:
            undecided.append(path)
    if Kind.DETECTIONS in kinds.values():
        # A table without rows has no scores to tell by.
        kinds |= dict.fromkeys(undecided, Kind.DETECTIONS)
    return kinds


def without_own_files(root: Path, files: Sequence[Path], named: bool = False) -> list[Path]:
    """Leave out what birdnd wrote under `root`, unless the user has `named` these very results."""

    @cache
    def marked_above(folder: Path) -> list[tuple[Path, re.Pattern[str]]]:
        marks = [mark for mark in OWN_FILES if (folder / mark).exists()]
        if folder == root:
            return [(root, OWN_FILES[m]) for m in marks if not (named and m == SCORES_NAME)]
        return [*((folder, OWN_FILES[mark]) for mark in marks), *marked_above(folder.parent)]

    return [
        path
        for path in files
        if not any(
            own.fullmatch(path.relative_to(folder).as_posix())
            for folder, own in marked_above(path.parent)
        )
    ]


def not_used(what: str, names: Sequence[str]) -> str:
    return f"{what}, not used: {len(names)} ({some_of(names, 3)})."


def unused_notes(files: dict[Path, Kind], remedy: str) -> list[str]:
    """What to tell the user about files that look like labels and were not read."""
    detections = [str(path) for path, kind in files.items() if kind is Kind.DETECTIONS]
    soundscapes = [path for path in files if path.name in SOUNDSCAPE_LABELS]
    others = [
        str(path)
        for path, kind in files.items()
        if kind is not Kind.DETECTIONS and path.name not in SOUNDSCAPE_LABELS
    ]
    notes = [
        f"The labelled soundscapes of {path} are not trained on, so a species that only they "
        "hold is not learned. `birdnd evaluate` scores a model on them."
        for path in soundscapes
    ]
    if detections:
        notes.append(
            not_used("Tables of a model's detections", detections) + " Raven tables among them "
            "count as labels with data.layout=annotations, or with labels= in `evaluate`."
        )
    if others:
        notes.append(f"{not_used('Files that may hold labels', others)} {remedy}")
    return notes


def _head(path: Path) -> list[str]:
    with path.open("rb") as file:
        # Stray bytes are dropped here, so that a table in another encoding is refused, not missed.
        text = file.read(HEAD_BYTES).decode("utf-8-sig", "ignore")
    return text.replace("\0", "").splitlines()


def _header(lines: Sequence[str], labels: Sequence[str]) -> Header | None:
    return header_below_title(lines, (*TIMES, *FILES, *ID_COLUMNS, *labels))


def _is_named_by_birdnet(path: Path) -> bool:
    """The word does not count where the table only has it from its recording's name."""
    stem, _, rest = path.name.partition(".")
    suffixes = (each for suffix in AUDIO_SUFFIXES for each in (suffix, suffix.upper()))
    return bool(BIRDNET.search(rest)) or (
        bool(BIRDNET.search(stem))
        and not any(path.with_name(stem + suffix).exists() for suffix in suffixes)
    )


def _kind_of(lines: Sequence[str], header: Header | None, labels: Sequence[str]) -> Kind | None:
    has = partial(has_column, header.names if header else [])
    if has(*RAVEN_BEGINS) or any(re.search(r"(?i)begin.time..s\)", x) for x in lines):
        return Kind.RAVEN
    if has("verdict"):
        return Kind.DETECTIONS
    rows = lines[header.line + 1 :] if header else lines
    names_audio = any(
        len(cells := re.split(r'[,;\t|"]+', row.strip())) > 1 and any(map(is_audio_name, cells))
        for row in rows[:20]
    )
    names_files, has_labels = names_audio or has(*FILES), has(*labels)
    if header and has_spans(header.names):
        if has("sound.files") or (has_labels and names_files):
            return Kind.SELECTIONS
        if has_labels:
            return Kind.BARE_SELECTIONS
    # An id and a second look like a start and an end.
    if not (has_labels and has(*ID_COLUMNS)) and (separator := track_separator(lines)):
        return Kind.AUDACITY if separator == "\t" else Kind.BARE_AUDACITY
    if has_labels and names_files and not has(*BEGINS, "seconds", "end_time"):
        return Kind.METADATA
    if names_audio or (has_labels and has(*FILES, *ID_COLUMNS, *BEGINS, "time")):
        return Kind.UNREAD
    return None


def _kind_of_named(path: Path, labels: Sequence[str], has_key: bool) -> Kind:
    lines = _head(path)
    header = _header(lines, labels)
    kind = _kind_of(lines, header, labels)
    if kind is Kind.RAVEN:
        return kind
    if kind in (Kind.AUDACITY, Kind.BARE_AUDACITY) or not any(map(str.strip, lines)):
        return Kind.AUDACITY
    names = header.names if header else []
    is_kaggles = path.name in SOUNDSCAPE_LABELS or has_kaggles_columns(names)
    # Only the reader of selections can take the labels from a column that the user names.
    if is_kaggles and not (has_key and has_spans(names)):
        return Kind.SOUNDSCAPES
    return Kind.SELECTIONS


def _scores(lines: Sequence[str], header: Header) -> list[str] | None:
    """The cells under Score or Confidence; None if there is such a column, but no row."""
    columns = [index for index, name in enumerate(header.names) if SCORE_COLUMN.search(name)]
    if not columns:
        return []
    rows = [row for line in lines[header.line + 1 :] if (row := cells_of([line], header.separator))]
    return [row[index] for row in rows for index in columns if index < len(row)] if rows else None
