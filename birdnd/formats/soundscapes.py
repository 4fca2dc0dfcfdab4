"""Kaggle's labels for the soundscapes that come with the training data."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from birdnd.formats.annotations import Selection
from birdnd.formats.headers import header_key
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
    keys = set(map(header_key, header))

    def has(*names: str) -> bool:
        return not keys.isdisjoint(map(header_key, names))

    if not has_spans(header):
        return has("birds", "row_id")
    return (
        has("filename")
        and has(*START_COLUMNS)
        and has(*END_COLUMNS)
        and has("primary_label", "birds")
    )


def read_soundscape_labels(path: Path) -> list[Selection]:
    """Rows with a start and an end, with their last second, or with only a row id."""
    table = read_table(path, "filename", "row_id", "audio_id", *LABEL_COLUMNS, *START_COLUMNS)
    refuse_verdicts(table)
    if table.find(*START_COLUMNS) and table.find(*END_COLUMNS):
        files, starts, ends = (
            table.column("filename"),
            table.seconds(*START_COLUMNS),
            table.seconds(*END_COLUMNS),
        )
        table.refuse(ends < starts, str(table.find(*END_COLUMNS)), "lies before the start")
        cells = table.column(*LABEL_COLUMNS, blanks=True)
        labels = [[label.strip() for label in cell.split(";") if label.strip()] for cell in cells]
    else:
        cells = table.column("birds", blanks=True)
        labels = [unspell(cell) for cell in cells]
        if table.find("audio_id", "filename"):
            files, ends = (
                table.identifiers("audio_id", "filename"),
                row_ends(table),
            )
        else:
            row_ids = table.column("row_id")
            parts = row_ids.str.extract(r"^(.+)_(\d+)$")
            table.refuse(parts[0].isna(), str(row_ids.name), "is not of the form <file>_<second>")
            files, ends = parts[0], parts[1].to_numpy(float)
        table.refuse(
            pd.isna(ends),
            str(cells.name),
            "has no time. Rows for whole recordings belong in solution.csv, without input=",
        )
        starts = (ends - ROW_S).clip(min=0)
    return [
        Selection(start, end, label, file)
        for file, start, end, names in zip(files, starts, ends, labels, strict=True)
        for label in names or [NOCALL]
    ]
