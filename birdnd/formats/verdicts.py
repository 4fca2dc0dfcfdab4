"""Tables of a person's verdicts on detections."""

from pathlib import Path

import numpy as np
import pandas as pd

from birdnd.errors import InputError
from birdnd.formats.tables import read_table
from birdnd.formats.text import unescape_formula
from birdnd.values import NOCALL

RIGHT, WRONG, UNSURE = "right", "wrong", "unsure"
SPELLINGS = {
    **dict.fromkeys([RIGHT, "r", "correct", "yes", "y", "true", "1"], RIGHT),
    **dict.fromkeys([WRONG, "w", "incorrect", "no", "false", "0"], WRONG),
    NOCALL: NOCALL,
    UNSURE: UNSURE,
}
# What a verdict can be `picked` from and still be drawn evenly: a report, or the page's sample.
EVENLY = ("", "sample")
LONGEST_S = 60
# The stamp of a verdict that a report of format 1 left in the browser.
UNKNOWN_SOUND = "unknown"
WINDOW = ["input", "file", "start_s", "end_s"]
OPTIONAL_TEXT = ("input", "sound", "model", "model_file", "gate", "source_hash", "folder", "picked")


def read_verdicts(path: Path, blank_files: bool = False) -> pd.DataFrame:
    """The rows that have a verdict: `WINDOW`, species, score and verdict.

    `input` may be blank, as may what a report adds: the `threshold` and `gate` that were in force,
    the `channel` that was heard, a `sound` stamp of the recording, the `model` that gave the score
    and its `model_file`. A review folder adds the recording's `source_hash` and input `folder`,
    and the list of `serve` that a window was `picked` from.
    """
    if not path.is_file():
        raise InputError(
            f"There is no table {path.absolute()}. Save the verdicts from a report, "
            "and name that file with labels=."
        )
    table = read_table(path)
    typed = table.column("verdict", blanks=True)
    verdicts = typed.str.casefold().map(SPELLINGS)
    is_misspelt = verdicts.isna() & (typed != "")
    table.refuse(is_misspelt, "verdict", "is not right, wrong, unsure or nocall. Correct it")
    found = pd.DataFrame(
        {
            "file": table.column("file", blanks=blank_files).map(unescape_formula),
            "start_s": table.numbers("start_s"),
            "end_s": table.numbers("end_s"),
            "species": table.column("species").map(unescape_formula),
            "score": table.numbers("score"),
            "verdict": verdicts,
        }
        | {name: table.optional(name).map(unescape_formula) for name in OPTIONAL_TEXT}
        | {
            name: table.numbers(name, blanks=True) if table.find(name) else np.nan
            for name in ("threshold", "channel")
        }
    )
    for name in ("score", "threshold"):
        table.refuse(found[name] > 1, name, "is not a score from 0 to 1")
    fits = (found.end_s - found.start_s).between(np.finfo(float).tiny, LONGEST_S)
    table.refuse(verdicts.notna() & ~fits, "end_s", f"must lie up to {LONGEST_S} s after start_s")
    found = found.dropna(subset="verdict")
    if found.empty:
        raise InputError(
            f"{path} has no verdicts. Fill its column verdict with right, wrong or nocall."
        )
    # Another card may have had a file of that name, and another channel holds another sound.
    detection = [*WINDOW, "species", "sound", "channel"]
    disputed = found.groupby(detection, dropna=False).verdict.transform("nunique") > 1
    disputed = disputed.reindex(table.cells.index, fill_value=False)
    table.refuse(disputed, "verdict", "differs from another verdict on that detection. Keep one")
    return found.drop_duplicates(detection)
