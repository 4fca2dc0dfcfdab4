"""Finding a table's header below its title. It needs no pandas, so any text file can be asked."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

SEPARATORS = ",;\t|"
# Excel's way to state the separator, in a file's first line.
SEPARATOR_LINE = re.compile(r'"?sep=(.?)"?[,;\s]*', re.IGNORECASE)
# R's write.table puts spaces between quoted cells.
SPACED_CELLS = re.compile(r'"[^"]*"( "[^"]*")+\s*')
MOST_TITLE_LINES = 200
MOST_HEADER_LINES = 10


class Header(NamedTuple):
    """`line` counts from 0."""

    line: int
    separator: str
    names: list[str]


@lru_cache(maxsize=4096)
def header_key(name: str) -> str:
    """The same for `Begin Time (s)`, `begin_time_s` and R's `Begin.Time..s.`."""
    return re.sub(r"[\W_]+", "", name.casefold())


def has_column(header: Sequence[str], *names: str) -> bool:
    """Whether a header has any of these columns, however it is typed."""
    return not set(map(header_key, header)).isdisjoint(filter(None, map(header_key, names)))


def find_header(lines: Sequence[str], expected: Sequence[str]) -> Header | None:
    """The first row with the most of the expected column names, if any row has one."""
    keys = set(map(header_key, expected))

    def matches(header: Header) -> int:
        return len(keys.intersection(map(header_key, header.names)))

    def rank(header: Header) -> tuple[int, ...]:
        below = lines[header.line + 1 : header.line + MOST_HEADER_LINES]
        if len(header.names) == 1:
            rows = [widest.names] if (widest := widest_row(below)) else []
        else:
            rows = [cells for line in below if (cells := cells_of([line], header.separator))]
        # A title may be a column's name too, but it is narrower than the rows below it.
        is_wide = not rows or len(header.names) >= len(rows[0])
        return matches(header), not header.names[0].isdigit(), is_wide, -header.line

    candidates, last = [], MOST_TITLE_LINES
    for number, line in enumerate(lines):
        if number >= last:
            break
        letters = header_key(line)
        if any(key in letters for key in keys):
            best = max(_readings(lines, number), key=lambda each: (matches(each), len(each.names)))
            if matches(best):
                candidates.append(best)
            if matches(best) > 1:
                # Hardly a title, so a long table's rows need not all be tried.
                last = min(last, number + 2 * MOST_HEADER_LINES)
    return max(candidates, key=rank, default=None)


def widest_row(lines: Sequence[str]) -> Header | None:
    """The likeliest header of a table that has none of the expected columns."""
    numbers = range(min(len(lines), MOST_TITLE_LINES))
    rows = (
        row
        for number in numbers
        if lines[number].strip(f"{SEPARATORS} \r\n") and not SEPARATOR_LINE.fullmatch(lines[number])
        for row in _readings(lines, number)
    )
    return max(rows, key=lambda row: len(row.names), default=None)


def cells_of(lines: Sequence[str], separator: str) -> list[str]:
    """The trimmed cells of the first row, without the empty ones that pad its end."""
    with suppress(csv.Error):
        return unpadded(next(csv.reader(lines, delimiter=separator, skipinitialspace=True), []))
    return []


def unpadded(row: Sequence[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _readings(lines: Sequence[str], number: int) -> Iterator[Header]:
    """The row that starts at this line, under each separator that it may have."""
    stated = SEPARATOR_LINE.fullmatch(lines[0])
    separators = (stated[1].strip('"\r') if stated else "") + SEPARATORS
    if SPACED_CELLS.fullmatch(lines[number]):
        separators += " "
    for separator in [each for each in separators if each in lines[number]] or separators[0]:
        names = cells_of(lines[number : number + MOST_HEADER_LINES], separator)
        yield Header(number, separator, names)
