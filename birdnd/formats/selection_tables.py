"""Reading selection tables: Raven's, warbleR's, and others with a start and an end."""

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from birdnd.audio.files import AUDIO_SUFFIXES
from birdnd.formats.annotations import Selection
from birdnd.formats.headers import header_key
from birdnd.formats.kaggle import refuse_verdicts
from birdnd.formats.tables import Table, read_table
from birdnd.formats.text import from_inert

_UNITS = (" (s)", "", " (sec)", " (seconds)", " (m:ss)", " (mm:ss)", " (h:mm:ss)", " (hh:mm:ss)")
RAVEN_BEGINS = tuple(f"Begin Time{unit}" for unit in _UNITS)
BEGINS = (
    *RAVEN_BEGINS,
    *(name + unit for name in ("Start Time", "start", "begin", "onset") for unit in _UNITS),
)
ENDS = tuple(name + unit for name in ("End Time", "end", "stop", "offset") for unit in _UNITS)
OFFSETS = tuple(name + unit for name in ("File Offset", "Begin File Offset") for unit in _UNITS)
RAVEN_FILES = ("Begin Path", "Begin File")
FILES = (*RAVEN_FILES, "sound.files", "Sound File", "filename", "file", "File Path", "Audio File")


@dataclass(frozen=True)
class SelectionTable:
    """`files` has each row's recording, where the table says. `runs_on` marks a Raven table that
    names recordings but has no offsets, so that its times may run along several of them.
    """

    table: Table
    starts: list[float]
    ends: list[float]
    files: list[str]
    runs_on: bool

    def selections(self, label_column: str | None) -> list[Selection]:
        table = self.table
        labels = [""] * len(self.starts)
        if label_column:
            cells = table.column(label_column, blanks=True)
            labels = list(map(from_inert, cells))
            swallowed = np.array(["\n" in label or "\t" in label for label in labels], bool)
            table.refuse(
                swallowed, label_column, "runs over several cells. Remove the stray quotation mark"
            )
        channels = [0] * len(labels)
        if table.find("Channel"):
            channels = np.nan_to_num(table.numbers("Channel", blanks=True)).astype(int).tolist()
        rows = zip(self.starts, self.ends, labels, self.files, channels, strict=True)
        selections = [Selection(*row) for row in rows]
        for each, last in zip(
            list(selections), table.optional("End Path", "End File"), strict=True
        ):
            if last and each.file and PureWindowsPath(last).name != PureWindowsPath(each.file).name:
                # It runs on into the next recording by an unknown amount, which is then not nocall.
                start_s = each.start_s if self.runs_on else 0
                end_s = each.end_s if self.runs_on else each.end_s - each.start_s
                selections.append(Selection(start_s, end_s, "", last, each.channel))
        # Raven repeats a selection for every view.
        return list(dict.fromkeys(selections))


def read_selection_table(path: Path) -> SelectionTable:
    table = _without_frequency_rows(read_table(path, *BEGINS, *ENDS, *FILES))
    refuse_verdicts(table)
    if table.find("selec", "sound.files") or "Begin.Time..s." in table.cells:
        # R writes NA for an empty cell.
        table = Table(path, table.cells.replace("NA", ""))
    begin = table.find(*BEGINS) or BEGINS[0]
    end = table.find(*ENDS) or ENDS[0]
    begins, ends = table.seconds(begin), table.seconds(end)
    table.refuse(ends < begins, end, "lies before the begin time")
    files = _files(table)
    offset = table.find(*OFFSETS, *(name for name in ("Offset (s)", "Offset") if name != end))
    if offset == end or not any(files):
        offset = None
    starts = table.seconds(offset) if offset else begins
    runs_on = any(files) and not offset and bool(table.find(*RAVEN_BEGINS))
    return SelectionTable(table, starts.tolist(), (starts + ends - begins).tolist(), files, runs_on)


def is_audio_name(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in AUDIO_SUFFIXES and "." in name


def _without_frequency_rows(table: Table) -> Table:
    """Audacity's labels keep these when someone gives them a header."""
    is_frequency = table.cells.iloc[:, 0] == "\\"
    return Table(table.path, table.cells[~is_frequency]) if is_frequency.any() else table


def _files(table: Table) -> list[str]:
    """Raven's own column, or one of any name that holds the names of recordings."""
    for name in RAVEN_FILES:
        if any(files := table.optional(name).tolist()):
            return list(map(from_inert, files))
    named = [header_key(name) for name in FILES]
    for name, files in zip(table.cells.columns, table.cells.to_numpy().T.tolist(), strict=True):
        key = header_key(name)
        if any(files) and (
            key in named or (not key.startswith("end") and all(map(is_audio_name, files)))
        ):
            stems = {PureWindowsPath(file).stem for file in files}
            # A table that is named after its one recording says nothing new here.
            is_namesake = stems == {table.path.name.partition(".")[0]}
            return [""] * len(files) if is_namesake else list(map(from_inert, files))
    return [""] * len(table.cells)
