"""Kaggle's test rows, submissions and answers, for every year's format."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd

from birdnd.arrays import Flags, Floats
from birdnd.audio.files import find_files
from birdnd.errors import InputError, some_of
from birdnd.formats.tables import GROUPED, Table, read_table
from birdnd.formats.text import escape_formula, normal_text
from birdnd.values import NOCALL, SubmissionFormat

ROW_S = 5
SAMPLE_NAME = "sample_submission.csv"
ANSWER_COLUMNS = ("row_id", "birds", "target")
TEST_FOLDERS = ("test_audio", "test_soundscapes")
# 2021 names its files <audio id>_<site>_<date>, and leaves the date out of its row ids.
NAME_2021 = re.compile(r"(\d+_[A-Za-z]+)_\d{8}")


class Row(NamedTuple):
    """A stretch of a recording to answer for. `species` is set in 2022's rows alone."""

    row_id: str
    path: Path
    start_s: float
    end_s: float
    species: str = ""


@dataclass(frozen=True)
class TestSet:
    """`rows` is None where there is no test.csv, and they follow from the files' lengths."""

    folder: Path
    files: list[Path]
    rows: list[Row] | None
    sample: Table | None

    def default_format(self) -> SubmissionFormat:
        if self.sample is None or self.sample.find("birds"):
            return "labels"
        return "pairs" if self.sample.find("target") else "scores"


def has_test_set(root: Path) -> bool:
    has_sample = (root / SAMPLE_NAME).is_file()
    folders = [root / name for name in TEST_FOLDERS if (root / name).is_dir()]
    return any(has_sample or find_files(folder) for folder in folders)


def read_test_set(root: Path) -> TestSet:
    folders = [root / name for name in TEST_FOLDERS]
    folder = next((folder for folder in folders if folder.is_dir()), folders[0])
    sample_path, table_path = root / SAMPLE_NAME, root / "test.csv"
    sample = read_table(sample_path, *ANSWER_COLUMNS) if sample_path.is_file() else None
    if sample:
        sample.column("row_id")
    files = find_files(folder)
    if not files and sample is None:
        raise InputError(
            f"No test audio in {' or '.join(str(folder.absolute()) for folder in folders)}. "
            "Put it there, or set data.root= to the folder that holds it."
        )
    by_stem: dict[str, Path] = {}
    for path in files:
        if by_stem.setdefault(normal_text(path.stem), path) != path:
            raise InputError(
                f"{by_stem[normal_text(path.stem)]} and {path} would get the same row ids. "
                "Rename one of them."
            )
    if not files or not table_path.is_file():
        return TestSet(folder, files, None, sample)
    table = read_table(table_path, "row_id", "audio_id", "file_id", "seconds", "end_time")
    rows = _listed_rows(table, by_stem, folder)
    return TestSet(folder, list(dict.fromkeys(row.path for row in rows)), rows, sample)


def _listed_rows(table: Table, by_stem: dict[str, Path], folder: Path) -> list[Row]:
    paths = {
        stem.split("_")[0]: path for stem, path in by_stem.items() if NAME_2021.fullmatch(stem)
    }
    paths |= {normal_text(path.name): path for path in by_stem.values()} | by_stem
    ends = row_ends(table)
    row_ids, audio_ids = _row_ids(table), table.identifiers("audio_id", "file_id")
    birds = table.optional("bird")
    rows = []
    for row_id, audio_id, end_s, species in zip(row_ids, audio_ids, ends, birds, strict=True):
        start, end = (0.0, math.inf) if math.isnan(end_s) else (max(end_s - ROW_S, 0.0), end_s)
        rows.append(Row(row_id, paths.get(audio_id) or folder / audio_id, start, end, species))
    if not rows:
        raise InputError(f"{table.path} has no rows. Fill it in, or remove it to score every file.")
    return rows


def row_ends(table: Table) -> Floats:
    """The second at which each row ends; NaN for a whole recording."""
    text = table.column("seconds", "end_time", blanks=True)
    grouped = text.str.fullmatch(GROUPED.pattern)
    table.refuse(grouped, str(text.name), "may have a thousands separator. Write plain seconds")
    return table.numbers(str(text.name), blanks=True)


def _row_ids(table: Table) -> list[str]:
    row_ids = table.column("row_id")
    table.refuse(row_ids.duplicated(), "row_id", "stands twice. Remove one")
    return list(row_ids)


def rows_of_file(
    path: Path, end_s: float, layout: SubmissionFormat, sampled: set[str]
) -> list[Row]:
    """A row for each five seconds up to `end_s`, where no table lists them.

    The sample's row ids decide about a short last row, and about a file that is cut or unreadable.
    """
    stem = normal_text(path.stem)
    if layout == "labels" and (match := NAME_2021.fullmatch(stem)):
        stem = match[1]
    last = int(end_s // ROW_S) * ROW_S
    if not last or (end_s > last and f"{stem}_{last}" not in sampled):
        last += ROW_S
    while f"{stem}_{last + ROW_S}" in sampled:
        last += ROW_S
    ends = range(ROW_S, last + 1, ROW_S)
    return [Row(f"{stem}_{end}", path, end - ROW_S, end) for end in ends]


def spell(label: str) -> str:
    """Percent-encode what a space-separated cell cannot hold, and the start of a formula."""
    return re.sub(r"[\s%]|^[=+@-]", lambda match: quote(match[0]).replace("-", "%2D"), label)


def unspell(cell: str) -> list[str]:
    """The labels of a space-separated cell, also where someone typed commas between them."""
    return [unquote(label) for label in re.split(r"[,;]?\s+", cell) if label]


def pair_id(row: Row, species: str) -> str:
    end = f"_{row.end_s:g}" if math.isfinite(row.end_s) else ""
    return row.row_id if row.species else f"{normal_text(row.path.stem)}_{spell(species)}{end}"


def submission_table(
    layout: SubmissionFormat,
    rows: Sequence[Row],
    species: Sequence[str],
    calls: Flags,
    scores: Floats,
    columns: Sequence[str],
) -> pd.DataFrame:
    """calls and scores: [row, species]. `columns` are the species that `scores` lists."""
    row_ids = [row.row_id for row in rows]
    if layout == "labels":
        names = np.array([spell(name) for name in species])
        birds = [" ".join(names[called]) or NOCALL for called in calls]
        return pd.DataFrame({"row_id": row_ids, "birds": birds})
    if layout == "pairs":
        position = {name: index for index, name in enumerate(species)}
        pairs = [
            (pair_id(row, name), name in position and bool(called[position[name]]))
            for row, called in zip(rows, calls, strict=True)
            for name in ([row.species] if row.species else species)
        ]
        return pd.DataFrame(pairs, columns=["row_id", "target"])
    table = pd.DataFrame(scores, columns=list(species))
    table = table.reindex(columns=list(columns), fill_value=0.0).rename(columns=escape_formula)
    return pd.concat([pd.Series(row_ids, name="row_id"), table], axis="columns")


def species_columns(table: Table) -> list[str]:
    skipped = ("", table.find("row_id"), table.find("usage"))
    return [str(column) for column in table.cells if column not in skipped]


@dataclass(frozen=True)
class Answers:
    """The species in each row of a solution. `is_pairs` marks 2022's rows of one species each."""

    path: Path
    present: dict[str, list[str]]
    is_pairs: bool = False

    def of(self, rows: Sequence[Row], species: Sequence[str]) -> tuple[list[int], list[list[str]]]:
        """The positions of the rows that have an answer, and the species in each."""
        answered, present = [], []
        used: set[str] = set()
        for position, row in enumerate(rows):
            if self.is_pairs:
                asked = [row.species] if row.species else species
                name_of = {pair_id(row, name): name for name in asked}
                found = [row_id for row_id in name_of if row_id in self.present]
                names = [name_of[row_id] for row_id in found if self.present[row_id]]
            else:
                spellings = (row.row_id, f"{normal_text(row.path.stem)}_{row.end_s:g}")
                found = [row_id for row_id in spellings if row_id in self.present][:1]
                names = self.present[found[0]] if found else []
            if found:
                used.update(found)
                answered.append(position)
                present.append(names)
        if unmatched := [row_id for row_id in self.present if row_id not in used]:
            raise InputError(
                f"{self.path} has {len(unmatched)} rows that the test set does not: "
                f"{some_of(unmatched, 3)}. Set labels= and data.root= to the same test set."
            )
        return answered, present


def refuse_verdicts(table: Table) -> None:
    if table.find("verdict") and not table.find("row_id"):
        raise InputError(
            f"{table.path} holds verdicts on detections, which say nothing of missed birds. "
            "Give it to `birdnd review` as labels=, and not to `evaluate`."
        )


def read_answers(path: Path) -> Answers:
    """Read a solution in any submission format, with 0 or 1 in place of scores."""
    table = read_table(path, *ANSWER_COLUMNS, "verdict")
    refuse_verdicts(table)
    row_ids = _row_ids(table)
    if not row_ids:
        raise InputError(f"{path} has no rows. Fill it in, or set labels= to another file.")
    if table.find("birds"):
        present = [
            [label for label in unspell(cell) if label != NOCALL] for cell in table.column("birds")
        ]
        return Answers(path, dict(zip(row_ids, present, strict=True)))
    target = table.find("target")
    columns = [target] if target else species_columns(table)
    if not columns:
        raise InputError(f"{path} has only row ids. Add a column birds, or one for each species.")
    marks = np.zeros((len(row_ids), len(columns)), bool)
    for index, column in enumerate(columns):
        text = table.column(column).str.lower().str.replace(r"[.,]0*$", "", regex=True)
        bad = ~text.isin(["0", "1", "true", "false"])
        table.refuse(
            bad, column, "is not 0, 1, True or False. Answers need those, or a column birds"
        )
        marks[:, index] = text.isin(["1", "true"])
    present = [list(np.array(columns, object)[marked]) for marked in marks]
    return Answers(path, dict(zip(row_ids, present, strict=True)), is_pairs=bool(target))
