"""Reading tables as spreadsheets save them, and writing tables that are safe to open in one."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from birdnd.arrays import Flags, Floats
from birdnd.errors import InputError, some_of
from birdnd.formats.text import inert, read_text
from birdnd.storage import replacing

SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Table:
    """Cells as trimmed text, indexed by line number."""

    path: Path
    cells: pd.DataFrame

    def find(self, *names: str) -> str | None:
        """The first of these columns that the table has, however its header is typed."""
        for name in names:
            found = [
                column for column in self.cells if _header_key(str(column)) == _header_key(name)
            ]
            if len(found) > 1:
                raise InputError(f"{self.path} has {len(found)} columns named {name}. Keep one.")
            if found:
                return str(found[0])
        return None

    def column(self, *names: str, blanks: bool = False) -> "pd.Series[str]":
        column = self.find(*names)
        if column is None:
            header = some_of([repr(name) for name in self.cells if name])
            raise InputError(
                f"{self.path} has no column {' or '.join(names)}: its first row holds {header}. "
                "The first row must be the header, with no title above it."
            )
        values = self.cells[column]
        if not blanks:
            self.refuse(values == "", column, "is empty. Fill it in, or remove the row")
        return values

    def identifiers(self, *names: str) -> "pd.Series[str]":
        """Kaggle's audio ids, which a spreadsheet may have turned from 7 into 7.0."""
        return self.column(*names).str.replace(r"^(\d+)\.0$", r"\1", regex=True)

    def optional(self, *names: str) -> "pd.Series[str]":
        column = self.find(*names)
        return self.cells[column] if column else pd.Series("", self.cells.index)

    def numbers(self, *names: str, blanks: bool = False) -> Floats:
        """A column of numbers from 0 up, with a decimal point or comma. Blanks become NaN."""
        text = self.column(*names, blanks=blanks)
        values = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
        bad = (text != "") & ~(np.isfinite(values) & (values >= 0))
        self.refuse(bad, str(text.name), "is not a plain number from 0 up. Correct it")
        return values.to_numpy()

    def refuse(self, bad: "Flags | pd.Series[bool]", column: str, complaint: str) -> None:
        """Raise for the first row marked in `bad`, if there is one."""
        if bad.any():
            line, value = next(iter(self.cells[column][bad].items()))
            shown = f"{column} {value[:60]!r}" if value else column
            raise InputError(f"{self.path}, line {line}: {shown} {complaint}.")


def _header_key(name: str) -> str:
    return name.casefold().replace(" ", "_").replace("-", "_")


def read_table(path: Path) -> Table:
    text = read_text(path)
    body = text.lstrip("\n " + SEPARATORS)
    if not body:
        raise InputError(f"{path} is empty. It needs a header row.")
    skipped = text.count("\n", 0, len(text) - len(body))
    separator = max(SEPARATORS, key=body.partition("\n")[0].count)
    try:
        cells = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            header=None,
            skiprows=skipped,
            dtype=str,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError as error:
        raise InputError(
            f"{path} is not a regular table ({str(error).rpartition('error: ')[2].strip()}). "
            "The first row must be the header, with no title above it, "
            "and a cell that holds the separator must be in double quotes."
        ) from error
    cells = cells.apply(lambda column: column.str.strip())
    cells.index += skipped + 1
    cells = cells.iloc[1:].set_axis(list(cells.iloc[0]), axis="columns")
    return Table(path, cells[(cells != "").any(axis="columns")])


def write_table(
    path: Path, table: pd.DataFrame, text: Sequence[str] = (), float_format: str = "%.6g"
) -> None:
    """Write a CSV file whole or not at all. `text` are the columns that hold the user's text."""
    safe = table.assign(**{column: table[column].map(inert) for column in text})
    with replacing(path) as temporary:
        safe.to_csv(
            temporary,
            index=False,
            float_format=float_format,
            lineterminator="\n",
            errors="backslashreplace",
        )
