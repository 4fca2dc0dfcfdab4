"""The test figures of `compare`, for which many models hear the test set together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from birdnd.decision.rule import Decision
from birdnd.decision.search import Tuned
from birdnd.evaluation.answers import against_answers
from birdnd.experiment.evaluate import answers_path, learned_among
from birdnd.formats.kaggle import ROW_S, Answers, TestSet, read_answers, read_test_set
from birdnd.inference.engine import Engine
from birdnd.inference.panel import Panel
from birdnd.inference.rows import answer_rows, score_test_files
from birdnd.inference.scores import FileScores
from birdnd.models.model_file import Model
from birdnd.runs.assembly import assemble, for_prediction
from birdnd.runs.gates import Gate
from birdnd.settings import Settings

# Of the models that are held in memory together.
MOST_MODELS, MOST_WEIGHT_BYTES = 24, 200 << 20
Cells = dict[str, Any]


@dataclass
class Entry:
    """A gate, or a classifier alone, and its rows with the thresholds behind them."""

    settings: Settings
    gate: Gate
    rows: list[tuple[Cells, Tuned, Tuned]] = field(default_factory=list)


def add_test_figures(entries: Iterable[Entry]) -> dict[Path, str]:
    """Where there are answers. Returns what is wrong with the test's recordings."""
    problems: dict[Path, str] = {}
    # For each corpus, which of the test's recordings it holds.
    learned: dict[str, set[Path]] = {}
    for sitting in _sittings(entries):
        problems |= _test_together(sitting, learned)
    return problems


def _test_together(
    sitting: Sequence[tuple[Entry, Model]], learned: dict[str, set[Path]]
) -> dict[Path, str]:
    settings = sitting[0][0].settings
    answers, test = read_answers(answers_path(settings)), read_test_set(settings.data.root)
    if not test.files:
        return {}
    problems: dict[Path, str] = {}
    panel = Panel([_engine(*each) for each in sitting])
    scored = panel.apart(score_test_files(panel, test, settings.predict.channel))
    for (entry, model), files in zip(sitting, scored, strict=True):
        config = entry.gate.classifier.config
        if (corpus := f"{config.dataset} {config.backbone.file}") not in learned:
            learned[corpus] = learned_among(entry.settings, model, test.files)
        problems |= _add_figures(entry, model, files, test, answers, learned[corpus])
    return problems


def _sittings(entries: Iterable[Entry]) -> Iterator[list[tuple[Entry, Model]]]:
    """The models that can hear one test together."""
    answered = (
        (entry, assemble(entry.settings, entry.gate, [entry.rows[0][2]]).spanning(ROW_S))
        for entry in entries
        if entry.rows and (entry.settings.labels or answers_path(entry.settings).is_file())
    )
    for _, alike in groupby(
        answered, lambda each: (each[0].settings.data.root, each[1].info.encoder)
    ):
        sitting, size = [], 0
        for entry, model in alike:
            sitting.append((entry, model))
            size += sum(each.nbytes for each in model.weights.values())
            if len(sitting) == MOST_MODELS or size > MOST_WEIGHT_BYTES:
                yield sitting
                sitting, size = [], 0
        if sitting:
            yield sitting


def _engine(entry: Entry, model: Model) -> Engine:
    """Its detectors hear every window that they could sway in any of the entry's rows."""
    own = [for_prediction(row[1].decision, entry.gate, entry.settings) for row in entry.rows]
    widest = Decision(
        rule="soft" if any(each.hears_every_window for each in own) else "any",
        thresholds=tuple(np.min([each.thresholds for each in own], axis=0)),
        cutoffs=own[0].cutoffs,
    )
    return Engine(model, widest, entry.settings.device, entry.settings.predict.engine)


def _add_figures(
    entry: Entry,
    model: Model,
    files: Sequence[FileScores],
    test: TestSet,
    answers: Answers,
    learned: set[Path],
) -> dict[Path, str]:
    settings = entry.settings
    layout = settings.submission.format or test.default_format()
    for cells, tuned, plain in entry.rows:
        with_gate, without = (
            answer_rows(
                files, model.info, for_prediction(each.decision, entry.gate, settings), test, layout
            )
            for each in (tuned, plain)
        )
        gated, ungated = (
            against_answers(each, answers, learned).summary() for each in (with_gate, without)
        )
        cells |= {f"test_{name}": gated[name] for name in ("row_f1", "macro_auc", "cmap")}
        if entry.gate.detectors:
            cells["test_change"] = (gated["row_f1"] or 0) - (ungated["row_f1"] or 0)
    return with_gate.problems
