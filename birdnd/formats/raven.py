"""Raven selection tables."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import TextIO

import numpy as np

from birdnd.errors import InputError
from birdnd.formats.annotations import Selection
from birdnd.formats.detections import Detection, Recording, seconds
from birdnd.formats.text import from_inert, inert, one_line
from birdnd.settings import MelSettings

HEADER = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Score", "Begin Path", "File Offset (s)"),
    *("Common Name", "Scientific Name"),
)
LABEL_COLUMNS = ("Species", "Annotation", "Species Code", "Common Name")
# Beside a table of joined recordings, the file that lists them.
LIST_SUFFIX = ".files.txt"


class RavenWriter:
    """One table. Its times run on from each recording added to the next."""

    def __init__(self, file: TextIO, mel: MelSettings, channel: int | None) -> None:
        self._file, self._mel, self._channel = file, mel, channel or 1
        self._count = 0
        self._elapsed_s = Fraction()
        file.write("\t".join(HEADER) + "\n")

    def add(self, recording: Recording, detections: Sequence[Detection]) -> None:
        if not recording.length:
            return
        offset_ms = int(self._elapsed_s * 1000)
        # Raven refuses a selection that reaches above the file's Nyquist frequency.
        high_hz = min(self._mel.max_hz, recording.sample_rate // 2)
        for each in detections:
            self._count += 1
            cells = (
                *(self._count, "Spectrogram 1", self._channel),
                *(seconds(offset_ms + each.start_ms), seconds(offset_ms + each.end_ms)),
                *(f"{min(self._mel.min_hz, high_hz / 2):.1f}", f"{high_hz:.1f}"),
                *(each.species, f"{each.score:.4f}", recording.path, seconds(each.start_ms)),
                *(each.common_name, each.scientific_name),
            )
            self._file.write("\t".join(inert(one_line(str(cell))) for cell in cells) + "\n")
        self._elapsed_s += Fraction(recording.length, recording.sample_rate)


def read_raven(path: Path) -> list[Selection]:
    # Imported late, so that writing detections does not wait for pandas.
    from birdnd.formats.tables import read_table

    table = read_table(path)
    begins, ends = table.numbers("Begin Time (s)"), table.numbers("End Time (s)")
    if not len(begins):
        return []
    column = table.column("End Time (s)")
    table.refuse(ends < begins, str(column.name), "lies before the begin time")
    for name in set(table.cells.columns[~table.cells.columns.duplicated(keep=False)]):
        swallowed = table.cells[name].str.contains("[\n\t]")
        table.refuse(swallowed, name, "runs over several lines. Remove the stray quotation mark")
    # The fullest column, since the others may hold the odd remark.
    labels = max(
        (table.optional(name) for name in LABEL_COLUMNS), key=lambda cells: (cells != "").sum()
    )
    if not (labels != "").any():
        raise InputError(
            f"{path} has no labels. Put them in a column named {', '.join(LABEL_COLUMNS[:-1])} "
            f"or {LABEL_COLUMNS[-1]}."
        )
    files = table.optional("Begin Path", "Begin File")
    starts = begins
    if table.find("File Offset (s)") and files.any():
        starts = table.numbers("File Offset (s)")
    elif files.nunique() > 1:
        raise InputError(
            f"{path} spans several recordings but does not say where in each a selection lies. "
            "Add the measurement File Offset in Raven, and save the table again."
        )
    channels = table.numbers("Channel") if table.find("Channel") else np.zeros(len(begins))
    rows = zip(
        starts,
        starts + ends - begins,
        map(from_inert, labels),
        files,
        map(int, channels),
        strict=True,
    )
    selections = [Selection(*row) for row in rows]
    for selection, last in zip(
        list(selections), table.optional("End Path", "End File"), strict=True
    ):
        if (
            last
            and selection.file
            and PureWindowsPath(last).name != PureWindowsPath(selection.file).name
        ):
            # It runs on into the next recording by an unknown amount, which is then not nocall.
            selections.append(
                Selection(0, selection.end_s - selection.start_s, "", last, selection.channel)
            )
    # Raven repeats a selection for every view.
    return list(dict.fromkeys(selections))
