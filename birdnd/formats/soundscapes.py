"""Kaggle's labels for the soundscapes that come with the training data."""

from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from birdnd.arrays import Floats
from birdnd.formats.annotations import Selection
from birdnd.formats.kaggle import ROW_S
from birdnd.formats.tables import Table, read_table
from birdnd.settings import NOCALL

# Each year's table, and the folder of its recordings.
SOUNDSCAPE_LABELS = {
    "example_test_audio_summary.csv": "example_test_audio",
    "train_soundscape_labels.csv": "train_soundscapes",
    "train_soundscapes_labels.csv": "train_soundscapes",
}


def read_soundscape_labels(path: Path) -> list[Selection]:
    """Rows with a start and an end, with their last second, or with only a row id."""
    table = read_table(path)
    if table.find("start") and table.find("end"):
        files, starts, ends = table.column("filename"), _times(table, "start"), _times(table, "end")
        cells = table.column("primary_label", "birds", blanks=True)
        labels = [[label.strip() for label in cell.split(";") if label.strip()] for cell in cells]
    else:
        cells = table.column("birds", blanks=True)
        labels = [[unquote(label) for label in cell.split()] for cell in cells]
        if table.find("audio_id", "filename"):
            files, ends = (
                table.column("audio_id", "filename"),
                table.numbers("seconds", blanks=True),
            )
        else:
            row_ids = table.column("row_id")
            parts = row_ids.str.extract(r"^(.+)_(\d+)$")
            table.refuse(parts[0].isna(), str(row_ids.name), "is not of the form <file>_<second>")
            files, ends = parts[0], parts[1].to_numpy(float)
        table.refuse(
            pd.Series(pd.isna(ends), cells.index),
            str(cells.name),
            "has no time. Rows for whole recordings belong in solution.csv, without input=",
        )
        starts = (ends - ROW_S).clip(min=0)
    return [
        Selection(start, end, label, file)
        for file, start, end, names in zip(files, starts, ends, labels, strict=True)
        for label in names or [NOCALL]
    ]


def _times(table: Table, name: str) -> Floats:
    text = table.column(name)
    if not text.str.contains(":").any():
        return table.numbers(name)
    times = pd.to_timedelta(text, errors="coerce").dt.total_seconds()
    table.refuse(times.isna(), str(text.name), "is not a time like 00:01:05. Correct it")
    return times.to_numpy()
