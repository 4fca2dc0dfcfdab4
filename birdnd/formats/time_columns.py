"""Finding the columns that say where in a recording a selection lies."""

import math
import re
from collections.abc import Sequence

from birdnd.arrays import Floats
from birdnd.errors import InputError
from birdnd.formats.headers import has_column, header_key
from birdnd.formats.tables import FRACTION, Table
from birdnd.formats.text import clock_seconds

_SECONDS = (" (s)", " (sec)", " (secs)", " (second)", " (seconds)")
_MILLISECONDS = (" (ms)", " (msec)", " (milliseconds)")
_CLOCK = (" (m:ss)", " (mm:ss)", " (h:mm:ss)", " (hh:mm:ss)")
# From the surest to the least: a column without a unit may hold the time of day.
_UNITS = (_SECONDS, _MILLISECONDS, _CLOCK, ("",))
_BEGINS = (
    *("Begin Time", "Start Time", "start", "begin", "onset"),
    *("from", "t_min", "t_start", "time_start"),
)
_ENDS = ("End Time", "Stop Time", "end", "stop", "to", "t_max", "t_end", "time_end")
IN_MILLISECONDS = re.compile(r"(?<!fro)(ms|msec|milliseconds)$")
TIME_WORD = re.compile(
    r"(?<![a-z])(start|begin|stop|onset|offset|time|second|minute|position|"
    r"(end|from|to|at|secs?|ms|t|[tx]m(in|ax))(?![a-z]))",
    re.IGNORECASE,
)
OTHER_NUMBER = re.compile(
    r"^$|(^|[\W_])(id|no|nr|number|row|index)$|durat|length|score|confid|rating|count|hz",
    re.IGNORECASE,
)


def _with_units(*names: str) -> tuple[str, ...]:
    return tuple(name + unit for name in names for units in _UNITS for unit in units)


RAVEN_BEGINS = _with_units("Begin Time")
FILE_OFFSETS = _with_units("File Offset", "Begin File Offset")
BEGINS, ENDS = _with_units(*_BEGINS), _with_units(*_ENDS)
# An offset ends a selection that has an onset, and begins one that has a duration.
_OFFSETS, _DURATIONS = _with_units("offset"), _with_units("duration")
TIMES = (*BEGINS, *ENDS, *_OFFSETS, *_DURATIONS)


def has_spans(header: Sequence[str]) -> bool:
    """Whether these columns give each row a start and an end."""
    if has_column(header, *BEGINS):
        return has_column(header, *ENDS, *_OFFSETS, *_DURATIONS)
    return has_column(header, *_OFFSETS) and has_column(header, *_DURATIONS)


def read_spans(table: Table, names_files: bool) -> tuple[Floats, Floats, bool]:
    """Each row's start and end in seconds, and whether a file offset has placed them."""
    is_ravens = bool(table.find(*RAVEN_BEGINS))
    offset, duration = _column(table, "offset"), _column(table, "duration")
    begin = table.find(RAVEN_BEGINS[0]) or _column(table, *_BEGINS)
    if not begin:
        begin, offset = (duration and offset) or "start", None
    end = table.find("End Time (s)") or _column(table, *_ENDS)
    if not end:
        end, offset = offset, None
    begins = _seconds(table, begin)
    if duration and not end:
        table.refuse(
            table.column(begin).str.contains(":"),
            begin,
            "may be the time of day. Give it in seconds, or add a column named end",
        )
        ends: Floats = begins + _seconds(table, duration)
    else:
        end = end or ("End Time (s)" if is_ravens else "end")
        ends = _seconds(table, end)
        table.refuse(ends < begins, end, "lies before the begin time")
    offset = table.find(*FILE_OFFSETS) or offset
    if not (offset and names_files):
        return begins, ends, False
    starts = _seconds(table, offset)
    return starts, starts + ends - begins, True


def unread_times(table: Table, files: Sequence[str]) -> list[str]:
    """Columns that may say where in its recording a row lies, under names that are not known."""
    has_date = any("date" in header_key(name) for name in table.cells.columns)
    found = []
    for name, cells in table.columns():
        if not any(cells) or not all(map(_is_time, filter(None, cells))):
            continue
        is_time_of_day = has_date and all(":" in cell for cell in cells if cell)
        is_named = TIME_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
        varies_in_a_file = len(set(zip(files, cells, strict=True))) > len(set(files))
        if not OTHER_NUMBER.search(name) and (
            varies_in_a_file or (is_named and not is_time_of_day)
        ):
            found.append(name)
    return found


def _is_time(cell: str) -> bool:
    return cell.isdigit() or bool(FRACTION.fullmatch(cell)) or not math.isnan(clock_seconds(cell))


def _column(table: Table, *names: str) -> str | None:
    """The column of one of these names whose unit is surest."""
    for units in _UNITS:
        found = list(filter(None, (table.find(name + unit) for name in names for unit in units)))
        found = [each for each in found if (table.cells[each] != "").any()] or found[:1]
        for other in found[1:]:
            if not table.cells[other].equals(table.cells[found[0]]):
                raise InputError(
                    f"{table.path} has different times under {found[0]} and {other}. Keep the "
                    "column that counts from the start of the recording, and rename the other."
                )
        if found:
            return found[0]
    return None


def _seconds(table: Table, column: str) -> Floats:
    if IN_MILLISECONDS.search(header_key(column)):
        return table.numbers(column) / 1000
    return table.seconds(column)
