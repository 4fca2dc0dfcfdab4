"""Answering a Kaggle test set's rows from window scores."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from birdnd.arrays import Flags, Floats
from birdnd.audio.decode import AudioStream
from birdnd.audio.excerpts import Place
from birdnd.audio.metadata import origins_of, parse_timezone
from birdnd.decision.rule import Decision, whole_calls
from birdnd.formats.kaggle import ROW_S, Row, TestSet, rows_of_file
from birdnd.inference.engine import Engine
from birdnd.inference.panel import Panel
from birdnd.inference.ranges import Expected, range_filter
from birdnd.inference.scores import FileScores, overlapping
from birdnd.inference.scoring import score_files
from birdnd.inference.window_calls import RowScores, WindowCalls
from birdnd.models.model_file import Model, ModelInfo
from birdnd.models.published import PublishedInfo
from birdnd.settings import PredictSettings, Settings
from birdnd.terminal import progress_bar, say, warn_of_files
from birdnd.values import SubmissionFormat


@dataclass(frozen=True)
class AnsweredRows:
    """The `unread` rows have no audio."""

    rows: list[Row]
    predicted: RowScores
    species: tuple[str, ...]
    unread: set[Row]
    problems: dict[Path, str]


def answer_test_set(
    settings: Settings, model: Model, decision: Decision, test: TestSet
) -> AnsweredRows:
    model = model.spanning(ROW_S)
    engine = Engine(model, decision, settings.device, settings.predict.engine)
    files = score_test_files(engine, test, settings.predict.channel)
    layout = settings.submission.format or test.default_format()
    expected = _expected_in(test.files, model.info, settings.predict)
    answered = answer_rows(files, model.info, decision, test, layout, expected)
    warn_of_files("Replace these recordings; rows without audio say nocall", answered.problems)
    return answered


def _expected_in(
    paths: list[Path], info: ModelInfo, choices: PredictSettings
) -> dict[Path, Expected] | None:
    if not (ranges := range_filter(info, choices)):
        return None
    say(f"Calling only the birds that the range model expects at {ranges.place}.")
    named = {path.name: path for path in paths}
    origins = origins_of(named, parse_timezone(choices.timezone), choices.time_from)
    return {path: ranges.on(origins[path.name].start) for path in paths}


def score_test_files(
    engine: Engine | Panel, test: TestSet, channel: int | None
) -> Iterator[FileScores]:
    streams = [AudioStream(path, channel) for path in test.files]
    with progress_bar("Predicting", len(test.files)) as advance:
        for file in score_files(engine, streams, engine.encoder.grid.window_frames):
            yield file
            advance()


def answer_rows(
    files: Iterable[FileScores],
    info: ModelInfo,
    decision: Decision,
    test: TestSet,
    layout: SubmissionFormat,
    expected: Mapping[Path, Expected] | None = None,
) -> AnsweredRows:
    """A row gets every call, and the best score, of the windows in its stretch."""
    rows_by_file: dict[Path, list[Row]] = defaultdict(list)
    for row in test.rows or []:
        rows_by_file[row.path].append(row)
    answers: dict[Row, tuple[Flags, Flags, Floats, Floats, Floats, Place]] = {}
    problems, unread = {}, set()
    sampled = set(test.sample.column("row_id")) if test.sample else set()
    for file in files:
        own = expected[file.path] if expected else None
        windows = WindowCalls(file, info, decision, info.encoder.grid.window_frames, expected=own)
        starts, ends = windows.starts_ms / 1000, windows.ends_ms / 1000
        duration_s = file.duration_ms / 1000
        if test.rows is None:
            rows_by_file[file.path] = rows_of_file(file.path, ends.max(initial=0), layout, sampled)
        for row in rows_by_file[file.path]:
            inside = overlapping(starts, ends, row.start_s, min(row.end_s, duration_s))
            calls, ungated = windows.calls[inside], windows.ungated[inside]
            if row.end_s == math.inf:
                logits = windows.logits[inside]
                calls, ungated = (whole_calls(logits, each, decision) for each in (calls, ungated))
            span = row.start_s, min(row.end_s, duration_s)
            answers[row] = (
                calls.max(axis=0, initial=False),
                ungated.max(axis=0, initial=False),
                windows.scores[inside].max(axis=0, initial=0),
                windows.own_scores[inside].max(axis=0, initial=0),
                np.fmin.reduce(file.outlier[inside], initial=np.nan),
                Place(file.path, file.path.name, *span, bool(windows.has_voice[inside].any())),
            )
            if not inside.any():
                unread.add(row)
                problems[file.path] = f"it ends at {duration_s:.1f} s, before {row.row_id}"
        if file.damage:
            problems[file.path] = file.damage
    rows = test.rows or [row for path in test.files for row in rows_by_file[path]]
    *columns, places = zip(*(answers[row] for row in rows), strict=True)
    *by_species, outlier = map(np.array, columns)
    asked = slice(info.asked if isinstance(info, PublishedInfo) else None)
    calls, ungated, scores, own_scores = (each[:, asked] for each in by_species)
    predicted = RowScores(calls, ungated, scores, own_scores, outlier, places)
    return AnsweredRows(rows, predicted, info.species[asked], unread, problems)
