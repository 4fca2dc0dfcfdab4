"""Audacity label tracks."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from birdnd.errors import InputError
from birdnd.formats.annotations import Selection
from birdnd.formats.detections import Detection, seconds
from birdnd.formats.headers import MOST_TITLE_LINES, cells_of, unpadded
from birdnd.formats.text import (
    clock_seconds,
    escape_formula,
    one_line,
    read_lines,
    unescape_formula,
)

# Audacity writes tabs. A spreadsheet saves the labels again with one of the others.
SEPARATORS = "\t;,|"
SECONDS = re.compile(r"-?\d+(?:[.,]\d*)?(?:[eE][+-]?\d+)?")


def write_audacity(file: TextIO, detections: Sequence[Detection]) -> None:
    for each in detections:
        label = escape_formula(one_line(each.species))
        file.write(f"{seconds(each.start_ms)}\t{seconds(each.end_ms)}\t{label}\n")


def track_separator(lines: Sequence[str]) -> str | None:
    """The separator, if these lines are a label track below any title."""
    lines = [line for line in lines[:MOST_TITLE_LINES] if not _is_skipped(line)]
    for separator in SEPARATORS:
        rows = [_cells(line, separator) for line in lines]
        first = next((number for number, row in enumerate(rows) if _has_times(row)), None)
        if first is None:
            continue
        timed = [row for row in rows if _has_times(row)]
        has_words = any(math.isnan(_seconds(row[2])) for row in timed if row[2:])
        is_regular = 2 * len(timed) >= len(rows) - first
        # A logger's table of numbers is no track.
        if separator == "\t":
            if not first or (has_words and (first < 5 or is_regular)):
                return separator
        elif is_regular and (has_words or not first or any(len(row) == 5 for row in timed)):
            return separator
    return None


def read_audacity(path: Path) -> list[Selection]:
    lines = read_lines(path)
    separator = track_separator(lines) or "\t"
    selections: list[Selection] = []
    for number, line in enumerate(lines, 1):
        if _is_skipped(line):
            continue
        cells = _cells(line, separator)
        times = [_seconds(cell) for cell in cells[:2]]
        # A first label with one mistyped time is not passed over as a title.
        is_title = len(cells) < 3 or all(map(math.isnan, times))
        if not selections and is_title and not _has_times(cells):
            continue
        labels = cells[2:] if separator in ",;" else cells[2:3]
        splits_numbers = len(labels) > 1 and separator == "," and SECONDS.fullmatch(labels[0])
        if not _has_times(cells) or times[0] > times[1] or splits_numbers:
            raise InputError(
                f"{path}, line {number}: {line.strip()[:60]!r} is not a start, an end and a "
                "label. Write the times as plain seconds, or export the labels from Audacity again."
            )
        # People put a space after a comma within a label. Spreadsheets put none between cells.
        if len(labels) > 1 and line.count(f"{separator} ") != len(labels) - 1:
            raise InputError(
                f"{path}, line {number}: {labels[1][:60]!r} may be a second species or a remark. "
                "Put all the species in one cell, in double quotes, or name the columns in a "
                f"first line, as in {separator.join(('start', 'end', 'species', 'note'))}."
            )
        label = unescape_formula(", ".join(labels))
        selections.append(Selection(max(times[0], 0), max(times[1], 0), label))
    return selections


def _is_skipped(line: str) -> bool:
    # A line that starts with a backslash holds the frequencies of the label above it.
    return not line.strip(f'{SEPARATORS} "\r\n') or line.lstrip('" ').startswith("\\")


def _cells(line: str, separator: str) -> list[str]:
    if separator == "\t":
        # Audacity quotes nothing, so a quotation mark never joins cells.
        return unpadded([cell.strip(' "\r\n') for cell in line.split("\t")])
    return cells_of([line], separator)


def _seconds(cell: str) -> float:
    return float(cell.replace(",", ".")) if SECONDS.fullmatch(cell) else clock_seconds(cell)


def _has_times(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and all(math.isfinite(_seconds(cell)) for cell in cells[:2])
