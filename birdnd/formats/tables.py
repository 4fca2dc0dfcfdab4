"""Reading tables as spreadsheets save them, and writing tables that are safe to open in one."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from birdnd.arrays import Flags, Floats
from birdnd.errors import InputError, some_of
from birdnd.formats.headers import (
    MOST_TITLE_LINES,
    Header,
    find_header,
    header_key,
    unpadded,
    widest_row,
)
from birdnd.formats.text import clock_seconds, escape_formula, read_lines
from birdnd.storage import replacing

# These tell the header of birdnd's own tables from a title.
USUAL_COLUMNS = (
    *("file", "filename", "row_id", "start_s", "end_s", "score", "threshold", "verdict"),
    *("species", "label", "primary_label", "scientific_name", "common_name", "suggested"),
)
FRACTION, GROUPED = re.compile(r"\d+([.,])\d+"), re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
TOTAL = re.compile(r"(grand )?(totals?|sum):?[-+\d.,:% ]*", re.IGNORECASE)
# A title such as "Species:,forest birds".
CAPTION = re.compile(r'[^,;\t|]+:[" ]*[,;\t|][^,;\t|]*[^,;\t|:"\s][" ]*([,;\t|]|\s*$)')
STRAY_QUOTE = "a quotation mark opens a cell that runs on over the next rows. Remove it"


@dataclass(frozen=True)
class Table:
    """Cells as trimmed text, indexed by line number."""

    path: Path
    cells: pd.DataFrame

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        columns = defaultdict(list)
        for column in self.cells.columns:
            columns[header_key(column)].append(column)
        return columns

    def find(self, *names: str) -> str | None:
        """The first of these columns that the table has, however its header is typed."""
        for name in names:
            alike = self._by_key.get(header_key(name), [])
            found = [column for column in alike if column == name] or alike
            if len(found) > 1:
                raise InputError(f"{self.path} has {len(found)} columns named {name}. Keep one.")
            if found:
                return found[0]
        return None

    def column(self, *names: str, blanks: bool = False) -> pd.Series[str]:
        column = self.find(*names)
        if column is None:
            header = some_of([repr(name) for name in self.cells if name])
            raise InputError(
                f"{self.path} has no column {' or '.join(names)}: its header holds {header}. "
                "Add that column, or rename the one that is meant."
            )
        values = self.cells[column]
        if not blanks:
            self.refuse(values == "", column, "is empty. Fill it in, or remove the row")
        return values

    def columns(self) -> Iterator[tuple[str, list[str]]]:
        """Each column's name and cells."""
        return zip(self.cells.columns, self.cells.to_numpy().T.tolist(), strict=True)

    def identifiers(self, *names: str) -> pd.Series[str]:
        """Kaggle's audio ids, which a spreadsheet may have turned from 7 into 7.0."""
        return self.column(*names).str.replace(r"^(\d+)\.0$", r"\1", regex=True)

    def optional(self, *names: str) -> pd.Series[str]:
        column = self.find(*names)
        return self.cells[column] if column else pd.Series("", self.cells.index)

    def numbers(self, *names: str, blanks: bool = False) -> Floats:
        """A column of numbers from 0 up, with a decimal point or comma. Blanks become NaN."""
        text = self.column(*names, blanks=blanks)
        return self._checked(text, self._plain_numbers(text), "a plain number from 0 up")

    def seconds(self, *names: str) -> Floats:
        """A column of times in a recording, as seconds or as minutes and seconds."""
        text = self.column(*names)
        values = self._plain_numbers(text)
        unread = np.isnan(values)
        values[unread] = [clock_seconds(cell) for cell in text[unread]]
        return self._checked(text, values, "a time such as 71.5 or 1:11.5")

    def _plain_numbers(self, text: pd.Series[str]) -> Floats:
        cells = text.tolist()
        for mark, other in (",.", ".,"):
            grouped = np.array([mark in c and bool(GROUPED.fullmatch(c)) for c in cells], bool)
            # 1,250 is a fraction only where the other numbers are written that way too.
            if grouped.any() and (
                any(other in cell for cell in cells)
                or self._doubts_decimal(mark, other, any(map(str.isdigit, cells)))
            ):
                self.refuse(grouped, str(text.name), "may have a thousands separator. Remove it")
        pointed = np.array([cell.replace(",", ".") for cell in cells], object)
        return np.array(pd.to_numeric(pointed, errors="coerce"), float)

    def _doubts_decimal(self, mark: str, other: str, has_integers: bool) -> bool:
        marks = set()
        for cell in self.cells.to_numpy().ravel():
            if (fraction := FRACTION.fullmatch(cell)) and not GROUPED.fullmatch(cell):
                if fraction[1] == mark:
                    return False
                marks.add(fraction[1])
        return other in marks or (mark == "," and has_integers)

    def _checked(self, text: pd.Series[str], values: Floats, wanted: str) -> Floats:
        bad = (text.to_numpy() != "") & ~(np.isfinite(values) & (values >= 0))
        self.refuse(
            bad, str(text.name), f"is not {wanted}. Write it without units or thousands separators"
        )
        return values

    def refuse(self, bad: Flags | pd.Series[bool], column: str, complaint: str) -> None:
        """Raise for the first row marked in `bad`, if there is one."""
        if bad.any():
            cells = self.column(column, blanks=True)
            line, value = next(iter(cells[bad].items()))
            shown = f"{cells.name} {value[:60]!r}" if value else cells.name
            raise InputError(f"{self.path}, line {line}: {shown} {complaint}.")


def header_below_title(lines: Sequence[str], expected: Sequence[str]) -> Header | None:
    """A caption may use a column's name, so it is the header only if no other row can be."""
    head = lines[: 2 * MOST_TITLE_LINES]
    uncaptioned = ["\n" if CAPTION.match(line) else line for line in head]
    return find_header(uncaptioned, expected) or find_header(head, expected)


def read_table(path: Path, *expected: str) -> Table:
    """The table below any title. `expected` are column names by which to know its header."""
    lines = read_lines(path)
    header = header_below_title(lines, expected or USUAL_COLUMNS) or widest_row(lines)
    if header is None:
        raise InputError(f"{path} is empty. It needs a header row.")
    names, rows = header.names, _rows(path, lines, header)
    if _has_row_names(lines, header, rows):
        rows = {line: row[1:] for line, row in rows.items()}
    for line, row in rows.items():
        # Cells under a header's empty end have no name, as with remarks beside a table.
        if len(row) > max(len(names), lines[header.line].count(header.separator) + 1):
            raise InputError(
                f"{path}, line {line} has {len(row)} cells, but the header has {len(names)}. "
                f"Name every column, and put a cell that holds {header.separator!r} in "
                "double quotes."
            )
    filled = [(row + [""] * (len(names) - len(row)))[: len(names)] for row in rows.values()]
    cells = pd.DataFrame(filled, index=list(rows), columns=names, dtype=str)
    if "" in names:
        cells = cells.loc[:, (cells.columns != "") | (cells != "").any().to_numpy()]
        cells = cells[(cells != "").any(axis="columns")]
    return Table(path, cells)


def _rows(path: Path, lines: Sequence[str], header: Header) -> dict[int, list[str]]:
    """The filled rows below the header, by the line on which each starts."""
    # The added line comes back as a row of its own, unless a quotation mark is still open.
    reader = csv.reader(
        [*lines[header.line :], "\n"], delimiter=header.separator, skipinitialspace=True
    )
    rows, start = {}, header.line
    try:
        for row in reader:
            end = header.line + reader.line_num
            if end > start + 1 and (end > len(lines) or _are_rows(lines[start:end], header)):
                raise InputError(f"{path}, line {start + 1}: {STRAY_QUOTE}.")
            # Tables that were joined end to end repeat their header.
            if (cells := unpadded(row)) and cells != header.names:
                rows[start + 1] = cells
            start = end
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start + 1}: a cell is too long, or {STRAY_QUOTE}."
        ) from error
    if len(rows) > 1 and TOTAL.fullmatch(" ".join(rows[max(rows)]).strip()):
        rows.popitem()
    return rows


def _are_rows(lines: Sequence[str], header: Header) -> bool:
    """Whether these lines are whole rows, and not one row with a line break in a cell."""
    least = max(len(header.names) - 1, 1)
    return sum(line.count(header.separator) >= least for line in lines) > 1


def _has_row_names(lines: Sequence[str], header: Header, rows: dict[int, list[str]]) -> bool:
    """R's write.table starts each row with its number, and gives that column no name."""
    number = re.compile(r'"?\d+"?\t' if header.separator == "\t" else r'"\d+"')
    return any(len(row) == len(header.names) + 1 for row in rows.values()) and all(
        number.match(lines[line - 1])
        and lines[line - 1].count(header.separator) >= len(header.names)
        and not lines[header.line].rstrip("\r\n").endswith(header.separator)
        for line in rows
    )


def write_table(
    path: Path, table: pd.DataFrame, text: Sequence[str] = (), float_format: str = "%.6g"
) -> None:
    """Write a CSV file whole or not at all. `text` are the columns that hold the user's text."""
    safe = table.assign(**{column: table[column].map(escape_formula) for column in text})
    with replacing(path) as temporary:
        safe.to_csv(
            temporary,
            index=False,
            float_format=float_format,
            lineterminator="\n",
            errors="backslashreplace",
        )
