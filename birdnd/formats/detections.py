"""birdnd's own result tables, and BirdNET's columns."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, TextIO

from birdnd.figures import figure
from birdnd.formats.text import escape_formula

# It marks a folder of results.
SCORES_NAME = "scores.sqlite"
# A review folder's table of verdicts.
WINDOWS_NAME = "windows.csv"


class Detection(NamedTuple):
    """`reason` is set for a call that the gate removed."""

    start_ms: int
    end_ms: int
    species: str
    score: float
    common_name: str
    scientific_name: str
    reason: str = ""


@dataclass(frozen=True)
class Recording:
    """`name` is the path below the input. `length` counts samples at `sample_rate`.

    `note` tells of damage, and `clock_note` of doubt about `start_time`.
    """

    path: Path
    name: str
    status: str
    note: str
    sample_rate: int
    length: int
    duration_ms: int
    start_time: datetime | None
    site: str
    clock_note: str = ""

    def time_at(self, offset_ms: int) -> datetime | None:
        return time_after(self.start_time, offset_ms)

    def clock(self, offset_ms: int) -> str:
        time = self.time_at(offset_ms)
        return time.isoformat(timespec="milliseconds") if time else ""


def time_after(start: datetime | None, offset_ms: int) -> datetime | None:
    elapsed = timedelta(milliseconds=offset_ms)
    if start is None or start.tzinfo is None:
        return start and start + elapsed
    # Python adds to the wall clock, which would miss a change to summer time.
    return (start.astimezone(UTC) + elapsed).astimezone(start.tzinfo)


def seconds(milliseconds: int) -> str:
    return f"{milliseconds // 1000}.{milliseconds % 1000:03}"


def open_text(path: Path) -> TextIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A file name from another system may not be valid Unicode.
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")


class _UnixLines:
    """`csv` quotes a carriage return only if its own lines end in one, which is removed here."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, line: str) -> None:
        self._file.write(f"{line[:-2]}\n")


class CsvWriter:
    def __init__(self, file: TextIO, header: Sequence[str]) -> None:
        self._file, self._writer = file, csv.writer(_UnixLines(file))
        self._writer.writerow(header)

    def row(self, *cells: object) -> None:
        self._writer.writerow(
            [escape_formula(cell) if isinstance(cell, str) else cell for cell in cells]
        )


@lru_cache(maxsize=1 << 15)
def _cell(text: str) -> str:
    CsvWriter(line := io.StringIO(), ["", escape_formula(text)])
    return line.getvalue()[1:-1]


class FilesWriter(CsvWriter):
    def __init__(self, file: TextIO) -> None:
        super().__init__(
            file, ("file", "status", "duration_s", "note", "detections", "time", "site")
        )

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None:
        note = "; ".join(filter(None, (recording.note, recording.clock_note)))
        status = (recording.status, seconds(recording.duration_ms), note)
        self.row(recording.name, *status, len(detections), recording.clock(0), recording.site)


class DetectionsWriter(CsvWriter):
    def __init__(self, file: TextIO, with_reason: bool = False) -> None:
        header = ["file", "start_s", "end_s", "species", "score"]
        header += ["common_name", "scientific_name", "time", "site"]
        super().__init__(file, [*header, "reason"] if with_reason else header)

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None:
        # There may be millions, so text that repeats is escaped and quoted only once.
        name, site, clock = _cell(recording.name), _cell(recording.site), cache(recording.clock)
        self._file.writelines(
            f"{name},{seconds(start)},{seconds(end)},{_cell(species)},{figure(score, '.4f')},"
            f"{_cell(common)},{_cell(scientific)},{clock(start)},{site}"
            f"{reason and f',{_cell(reason)}'}\n"
            for start, end, species, score, common, scientific, reason in detections
        )


class BirdnetWriter(CsvWriter):
    def __init__(self, file: TextIO) -> None:
        header = ("Start (s)", "End (s)", "Scientific name", "Common name", "Confidence", "File")
        super().__init__(file, header)

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None:
        for each in detections:
            self.row(
                seconds(each.start_ms),
                seconds(each.end_ms),
                each.scientific_name or each.species,
                each.common_name or each.species,
                figure(each.score, ".4f"),
                str(recording.path),
            )
