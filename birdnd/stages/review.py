"""`review`: turn verdicts on detections into thresholds, and into windows to train on."""

import shlex
from collections.abc import Sequence

import pandas as pd

from birdnd.audio.files import folder_of
from birdnd.config import Job
from birdnd.corpus.reviewed import keep_windows
from birdnd.errors import InputError, some_of
from birdnd.formats.tables import read_table, write_table
from birdnd.formats.text import from_inert
from birdnd.formats.verdicts import RIGHT, read_verdicts
from birdnd.nocall.precision import cut_for_precision
from birdnd.settings import Settings
from birdnd.terminal import say, show_table, warn, warn_of_files

LEAST_VERDICTS, FEW_VERDICTS = 3, 20
THRESHOLDS = "thresholds.csv"


def main(jobs: Sequence[Job]) -> bool:
    if len(jobs) > 1:
        raise InputError("review writes one set of thresholds, so it takes no sweep. Drop -m.")
    settings = jobs[0].settings()
    if not settings.labels:
        raise InputError(
            "Name the verdicts that the report saved: `birdnd review labels=verdicts.csv`."
        )
    verdicts = read_verdicts(settings.labels)
    if source := settings.input:
        verdicts["input"] = str(folder_of(source).absolute())
    elif (verdicts.input == "").any():
        raise InputError(f"{settings.labels} does not say where its recordings are. Add input=.")
    folder = settings.review.folder
    _write_thresholds(verdicts, settings)
    problems = keep_windows(folder, verdicts, settings.predict.channel)
    warn_of_files(
        "Left out of the windows; if these have moved, say where with input=", problems, 20
    )
    say(f"Wrote {folder}. Use it with:")
    say(
        "  "
        + shlex.join(
            ["birdnd", "predict", "input=PATH", f"predict.thresholds={folder / THRESHOLDS}"]
        )
    )
    say("  " + shlex.join(["birdnd", "run", f"out={settings.out}", f"data.reviewed={folder}"]))
    return not problems


def _write_thresholds(verdicts: pd.DataFrame, settings: Settings) -> None:
    """Species that this review says nothing new about keep the rows of earlier ones."""
    wanted, path = settings.review.precision, settings.review.folder / THRESHOLDS
    rows, unchanged = [], []
    for species, own in verdicts.groupby("species"):
        cut = cut_for_precision(own.score.to_numpy(), (own.verdict == RIGHT).to_numpy(), wanted)
        # Where all may stay, nothing says how much lower it could go, so it stays as it was.
        threshold = cut.threshold or own.threshold.min()
        if len(own) < LEAST_VERDICTS or pd.isna(threshold):
            unchanged.append(str(species))
        else:
            rows.append((species, threshold, len(own), cut.above, cut.right, cut.lower_bound))
    header = ["species", "threshold", "reviewed", "above", "right", "precision_at_least"]
    table = pd.DataFrame(rows, columns=header)
    merged = table.astype(object)
    if path.exists():
        former = read_table(path)
        kept = former.cells.assign(species=former.column("species").map(from_inert))
        merged = pd.concat([kept[~kept.species.isin(table.species)], merged])
    write_table(path, merged, ["species"])
    show_table(
        f"Thresholds for {wanted:.0%} precision", [name.replace("_", " ") for name in header], rows
    )
    if unchanged:
        say(
            f"Unchanged, being precise enough or having under {LEAST_VERDICTS} verdicts: "
            f"{some_of(unchanged)}"
        )
    if never := list(table.species[table.above == 0]):
        warn(
            "No threshold reaches that precision, so these get 1 and are never called: "
            f"{some_of(never)}."
        )
    if few := list(table.species[table.reviewed < FEW_VERDICTS]):
        warn(f"With under {FEW_VERDICTS} verdicts, these thresholds are rough: {some_of(few)}.")
