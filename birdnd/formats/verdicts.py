"""Tables of a person's verdicts on detections."""

from pathlib import Path

import numpy as np
import pandas as pd

from birdnd.errors import InputError
from birdnd.formats.tables import read_table
from birdnd.formats.text import from_inert

RIGHT, WRONG, NO_SPECIES = "right", "wrong", "nocall"
SPELLINGS = {
    **dict.fromkeys([RIGHT, "r", "correct", "yes", "y", "true", "1"], RIGHT),
    **dict.fromkeys([WRONG, "w", "incorrect", "no", "false", "0"], WRONG),
    NO_SPECIES: NO_SPECIES,
}
LONGEST_S = 60
WINDOW = ["input", "file", "start_s", "end_s"]


def read_verdicts(path: Path) -> pd.DataFrame:
    """The rows that have a verdict: `WINDOW`, species, score and verdict.

    `input` may be blank, as may what a report adds: the `threshold` that was in force, the
    `channel` that was heard, and a `sound` stamp of the recording.
    """
    if not path.is_file():
        raise InputError(
            f"There is no table {path.absolute()}. Save the verdicts from a report, "
            "and name that file with labels=."
        )
    table = read_table(path)
    typed = table.column("verdict", blanks=True)
    verdicts = typed.str.casefold().map(SPELLINGS)
    table.refuse(
        verdicts.isna() & (typed != ""),
        str(typed.name),
        "is not right, wrong or nocall. Correct it",
    )
    found = pd.DataFrame(
        {
            "input": table.optional("input").map(from_inert),
            "file": table.column("file").map(from_inert),
            "start_s": table.numbers("start_s"),
            "end_s": table.numbers("end_s"),
            "species": table.column("species").map(from_inert),
            "score": table.numbers("score"),
            "verdict": verdicts,
            "sound": table.optional("sound"),
        }
        | {
            name: table.numbers(name, blanks=True) if table.find(name) else np.nan
            for name in ("threshold", "channel")
        }
    )
    table.refuse(found.score > 1, str(table.find("score")), "is not a score from 0 to 1")
    length_s = found.end_s - found.start_s
    table.refuse(
        verdicts.notna() & ~length_s.between(np.finfo(float).tiny, LONGEST_S),
        str(table.find("end_s")),
        f"must lie up to {LONGEST_S} s after start_s",
    )
    found = found.dropna(subset="verdict")
    if found.empty:
        raise InputError(
            f"{path} has no verdicts. Fill its column verdict with right, wrong or nocall."
        )
    disputed = found.groupby([*WINDOW, "species"]).verdict.transform("nunique") > 1
    table.refuse(
        disputed.reindex(table.cells.index, fill_value=False),
        str(typed.name),
        "differs from another verdict on that detection. Keep one",
    )
    return found.drop_duplicates([*WINDOW, "species"])
