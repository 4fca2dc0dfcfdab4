"""The species that a person has confirmed by ear."""

from pathlib import Path

import pandas as pd

from birdnd.formats.tables import write_table
from birdnd.formats.verdicts import RIGHT

CONFIRMED_NAME = "confirmed.csv"


def write_confirmed(folder: Path, verdicts: pd.DataFrame) -> list[str]:
    """Each species with a right verdict, and where its best one is. Returns the species."""
    right = verdicts[verdicts.verdict == RIGHT].sort_values("score")
    table = right.groupby("species").agg(
        right=("score", "size"), best_in=("input", "last"), best_at_s=("start_s", "last")
    )
    table.insert(1, "wrong", verdicts.species.value_counts().reindex(table.index) - table.right)
    write_table(folder / CONFIRMED_NAME, table.reset_index(), ["species", "best_in"])
    return list(table.index)
