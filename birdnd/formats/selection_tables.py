"""Reading Raven selection tables."""

from pathlib import Path, PureWindowsPath

import numpy as np

from birdnd.errors import InputError
from birdnd.formats.annotations import Selection
from birdnd.formats.tables import read_table
from birdnd.formats.text import from_inert

LABEL_COLUMNS = ("Species", "Annotation", "Species Code", "Common Name")


def read_raven(path: Path) -> list[Selection]:
    table = read_table(path, "Begin Time (s)", "End Time (s)")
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
