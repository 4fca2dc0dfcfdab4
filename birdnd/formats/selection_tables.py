"""Reading selection tables: Raven's, warbleR's, and others with a start and an end."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from birdnd.audio.files import is_audio_name
from birdnd.formats.annotations import Selection
from birdnd.formats.headers import header_key
from birdnd.formats.kaggle import refuse_verdicts
from birdnd.formats.tables import Table, read_table
from birdnd.formats.text import unescape_formula
from birdnd.formats.time_columns import FILE_OFFSETS, RAVEN_BEGINS, TIMES, read_spans

RAVEN_FILES = ("Begin Path", "Begin File")
FILES = (
    *(*RAVEN_FILES, "sound.files", "Sound File", "filename", "file", "File Path", "Audio File"),
    "IN FILE",
)


@dataclass(frozen=True)
class SelectionTable:
    """`files` has each row's recording, where the table says. `may_span_files` marks a Raven table
    that names recordings but has no offsets, so that its times may run along several of them.
    `in_stored_time` marks the times of a program that knows nothing of triggers and time expansion.
    """

    table: Table
    starts: list[float]
    ends: list[float]
    files: list[str]
    may_span_files: bool
    in_stored_time: bool

    def selections(self, label_column: str | None) -> list[Selection]:
        table = self.table
        labels = [""] * len(self.starts)
        if label_column:
            cells = table.column(label_column, blanks=True)
            labels = list(map(unescape_formula, cells))
            swallowed = np.array(["\n" in label or "\t" in label for label in labels], bool)
            table.refuse(
                swallowed, label_column, "runs over several cells. Remove the stray quotation mark"
            )
        channels = [0] * len(labels)
        # Kaleidoscope's channels are not taken to count from 1, as Raven's do.
        if table.find("Channel") and not table.find("IN FILE"):
            channels = np.nan_to_num(table.numbers("Channel", blanks=True)).astype(int).tolist()
        rows = zip(self.starts, self.ends, labels, self.files, channels, strict=True)
        selections = [Selection(*row) for row in rows]
        end_files = table.optional("End Path", "End File")
        for each, last in zip(list(selections), end_files, strict=True):
            if last and each.file and PureWindowsPath(last).name != PureWindowsPath(each.file).name:
                # It runs on into the next recording by an unknown amount, which is then not nocall.
                start_s = each.start_s if self.may_span_files else 0
                end_s = each.end_s if self.may_span_files else each.end_s - each.start_s
                selections.append(Selection(start_s, end_s, "", last, each.channel))
        # Raven repeats a selection for every view.
        return list(dict.fromkeys(selections))


def read_selection_table(
    path: Path, is_recording: Callable[[str], bool] = lambda _: False
) -> SelectionTable:
    """`is_recording` tells whether the corpus has a recording of some name."""
    whole = read_table(path, *TIMES, *FILES, "species", "label")
    table = _without_frequency_rows(whole)
    refuse_verdicts(table)
    is_ravens = bool(table.find(*RAVEN_BEGINS))
    is_warblers = bool(table.find("selec", "sound.files"))
    in_stored_time = is_ravens or is_warblers or table is not whole
    if is_warblers or "Begin.Time..s." in table.cells:
        # R writes NA for an empty cell.
        table = Table(path, table.cells.replace("NA", ""))
    files = list(map(unescape_formula, _files(table, is_ravens, is_recording)))
    starts, ends, is_placed = read_spans(table, any(files))
    may_span_files = is_ravens and any(files) and not is_placed
    return SelectionTable(
        table, starts.tolist(), ends.tolist(), files, may_span_files, in_stored_time
    )


def _without_frequency_rows(table: Table) -> Table:
    """Audacity's labels keep these when someone gives them a header."""
    is_frequency = table.cells.iloc[:, 0] == "\\"
    return Table(table.path, table.cells[~is_frequency]) if is_frequency.any() else table


def _files(table: Table, is_ravens: bool, is_recording: Callable[[str], bool]) -> list[str]:
    """The column that is meant for them, or else one that holds the names of these recordings."""
    own, unnamed = table.path.name.partition(".")[0], [""] * len(table.cells)
    # In a Raven table, any other column is a person's, and may name clips or originals.
    for name in (*RAVEN_FILES, "sound.files") if is_ravens else FILES:
        if any(files := table.optional(name).tolist()):
            return unnamed if name not in RAVEN_FILES and _only_name(files, own) else files
    is_of_one = is_ravens and is_recording(own) and not table.find(*FILE_OFFSETS)
    named = [header_key(name) for name in (*FILES, "recording")]
    for name, files in table.columns():
        key, names = header_key(name), set(files)
        if (
            (key in named or (not key.startswith("end") and all(map(is_audio_name, names))))
            and any(map(is_recording, names))
            and (not is_of_one or own in {PureWindowsPath(each).stem for each in names})
        ):
            return unnamed if _only_name(files, own) else files
    return unnamed


def _only_name(files: list[str], stem: str) -> bool:
    """A table that is named after its one recording says nothing new by repeating that name."""
    return all(file == stem or file.rpartition(".")[0] == stem for file in files)
