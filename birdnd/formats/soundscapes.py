"""Kaggle's labels for the soundscapes that come with the training data."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from birdnd.formats.annotations import Selection
from birdnd.formats.headers import has_column
from birdnd.formats.kaggle import ROW_S, refuse_verdicts, row_ends, unspell
from birdnd.formats.tables import read_table
from birdnd.formats.time_columns import has_spans
from birdnd.values import NOCALL

START_COLUMNS, END_COLUMNS = ("start", "Start Time (s)"), ("end", "End Time (s)")
LABEL_COLUMNS = ("primary_label", "birds", "species", "Species eBird Code")
# Each year's table, and the folder of its recordings.
SOUNDSCAPE_LABELS = {
    "example_test_audio_summary.csv": "example_test_audio",
    "train_soundscape_labels.csv": "train_soundscapes",
    "train_soundscapes_labels.csv": "train_soundscapes",
}


def has_kaggles_columns(header: Sequence[str]) -> bool:
    if not has_spans(header):
        return has_column(header, "birds", "row_id")
    needed = (("filename",), START_COLUMNS, END_COLUMNS, ("primary_label", "birds"))
    return all(has_column(header, *names) for names in needed)


def read_soundscape_labels(path: Path) -> list[Selection]:
    """Rows with a start and an end, with their last second, or with only a row id."""
    table = read_table(path, "filename", "row_id", "audio_id", *LABEL_COLUMNS, *START_COLUMNS)
    refuse_verdicts(table)
    if (start_column := table.find(*START_COLUMNS)) and (end_column := table.find(*END_COLUMNS)):
        files = table.column("filename")
        starts, ends = table.seconds(start_column), table.seconds(end_column)
        table.refuse(ends < starts, end_column, "lies before the start")
        cells = table.column(*LABEL_COLUMNS, blanks=True)
        labels = [[label.strip() for label in cell.split(";") if label.strip()] for cell in cells]
    else:
        cells = table.column("birds", blanks=True)
        labels = [unspell(cell) for cell in cells]
        if table.find("audio_id", "filename"):
            files, ends = table.identifiers("audio_id", "filename"), row_ends(table)
        else:
            row_ids = table.column("row_id")
            parts = row_ids.str.extract(r"^(.+)_(\d+)$")
            table.refuse(parts[0].isna(), "row_id", "is not of the form <file>_<second>")
            files, ends = parts[0], parts[1].to_numpy(float)
        table.refuse(
            pd.isna(ends),
            "birds",
            "has no time. Rows for whole recordings belong in solution.csv, without input=",
        )
        starts = (ends - ROW_S).clip(min=0)
    return [
        Selection(start, end, label, file)
        for file, start, end, names in zip(files, starts, ends, labels, strict=True)
        for label in names or [NOCALL]
    ]
