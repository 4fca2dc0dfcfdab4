"""Answering a Kaggle test set's rows from window scores."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from birdnd.arrays import Flags, Floats
from birdnd.audio.decode import AudioStream
from birdnd.formats.kaggle import Row, TestSet, rows_of_file
from birdnd.inference.detections import Verdicts
from birdnd.inference.engine import Engine
from birdnd.inference.scores import FileScores, overlapping
from birdnd.inference.scoring import score_files
from birdnd.models.model_file import ModelInfo
from birdnd.nocall.decision import Decision, whole_calls
from birdnd.report.media import Place
from birdnd.settings import SubmissionFormat
from birdnd.terminal import progress_bar


@dataclass(frozen=True)
class RowScores:
    """The fields are those of a `Comparison`. `unheard` rows have no audio."""

    rows: list[Row]
    info: ModelInfo
    decision: Decision
    calls: Flags
    ungated: Flags
    scores: Floats
    outlier: Floats
    places: list[Place]
    unheard: set[Row]
    problems: dict[Path, str]

    @property
    def species(self) -> tuple[str, ...]:
        return self.info.species


def score_test_files(engine: Engine, test: TestSet, channel: int | None) -> Iterator[FileScores]:
    streams = [AudioStream(path, channel) for path in test.files]
    with progress_bar("Predicting", len(test.files)) as advance:
        for file in score_files(engine, streams, engine.info.mel.window_frames):
            yield file
            advance()


def answer_rows(
    files: Iterable[FileScores],
    info: ModelInfo,
    decision: Decision,
    test: TestSet,
    layout: SubmissionFormat,
) -> RowScores:
    """A row gets every call, and the best score, of the windows in its stretch."""
    rows_by_file: dict[Path, list[Row]] = defaultdict(list)
    for row in test.rows or []:
        rows_by_file[row.path].append(row)
    answers: dict[Row, tuple[Flags, Flags, Floats, Floats, Place]] = {}
    problems, unheard = {}, set()
    sampled = set(test.sample.column("row_id")) if test.sample else set()
    for file in files:
        verdicts = Verdicts(file, info, decision, info.mel.window_frames)
        starts, ends = verdicts.starts_ms / 1000, verdicts.ends_ms / 1000
        duration_s = file.duration_ms / 1000
        if test.rows is None:
            rows_by_file[file.path] = rows_of_file(file.path, ends.max(initial=0), layout, sampled)
        for row in rows_by_file[file.path]:
            inside = overlapping(starts, ends, row.start_s, min(row.end_s, duration_s))
            calls, ungated = verdicts.calls[inside], verdicts.ungated[inside]
            if row.end_s == math.inf:
                logits = verdicts.logits[inside]
                calls, ungated = (whole_calls(logits, each, decision) for each in (calls, ungated))
            answers[row] = (
                calls.max(axis=0, initial=False),
                ungated.max(axis=0, initial=False),
                verdicts.scores[inside].max(axis=0, initial=0),
                np.fmin.reduce(file.outlier[inside], initial=np.nan),
                Place(file.path, file.path.name, row.start_s, min(row.end_s, duration_s)),
            )
            if not inside.any():
                unheard.add(row)
                problems[file.path] = f"it ends at {duration_s:.1f} s, before {row.row_id}"
        if file.damage:
            problems[file.path] = file.damage
    rows = test.rows or [row for path in test.files for row in rows_by_file[path]]
    *columns, places = zip(*(answers[row] for row in rows), strict=True)
    calls, ungated, scores, outlier = map(np.array, columns)
    return RowScores(
        rows, info, decision, calls, ungated, scores, outlier, list(places), unheard, problems
    )
