"""Answering a Kaggle test set's rows from window scores."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from birdnd.arrays import Flags, Floats
from birdnd.formats.kaggle import ROW_S, Row, TestSet, rows_of_file
from birdnd.inference.engine import Engine
from birdnd.inference.scores import overlapping
from birdnd.inference.scoring import score_files
from birdnd.nocall.decision import decide, gated_logits, probability
from birdnd.settings import SubmissionFormat
from birdnd.terminal import progress_bar


@dataclass(frozen=True)
class RowScores:
    """calls and scores (probabilities): [row, species]. `problems` says which rows are guesses."""

    rows: list[Row]
    species: tuple[str, ...]
    calls: Flags
    scores: Floats
    problems: dict[Path, str]


def score_rows(engine: Engine, test: TestSet, layout: SubmissionFormat) -> RowScores:
    """A row gets every call, and the best score, of the windows in its stretch."""
    info, decision = engine.info, engine.decision
    rows_by_file: dict[Path, list[Row]] = defaultdict(list)
    for row in test.rows or []:
        rows_by_file[row.path].append(row)
    answers: dict[Row, tuple[Flags, Floats]] = {}
    problems = {}
    with progress_bar("Predicting", len(test.files)) as advance:
        for file in score_files(engine, test.files, info.mel.window_frames):
            starts, ends = file.spans(info.mel, info.mel.window_frames)
            calls = decide(file.logits, file.outlier, engine.group_of, decision)
            scores = probability(
                gated_logits(file.logits, file.outlier, engine.group_of, decision.rule)
            )
            if test.rows is None:
                rows_by_file[file.path] = rows_of_file(
                    file.path, ends.max(initial=0) or ROW_S, layout
                )
            for row in rows_by_file[file.path]:
                inside = overlapping(starts, ends, row.start_s, min(row.end_s, file.duration_s))
                inside &= (ends > row.start_s) & (row.start_s < file.duration_s)
                answers[row] = (
                    calls[inside].max(axis=0, initial=False),
                    scores[inside].max(axis=0, initial=0),
                )
                if row.start_s > file.duration_s:
                    problems[file.path] = f"it ends at {file.duration_s:.1f} s, before {row.row_id}"
            if file.damage:
                problems[file.path] = file.damage
            advance()
    rows = test.rows or [row for path in test.files for row in rows_by_file[path]]
    row_calls, row_scores = zip(*(answers[row] for row in rows), strict=True)
    return RowScores(rows, info.species, np.array(row_calls), np.array(row_scores), problems)
