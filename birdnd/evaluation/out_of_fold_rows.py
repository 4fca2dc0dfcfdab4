"""Labelled soundscapes that a model has learned from, as its folds scored them."""

from pathlib import Path

import numpy as np

from birdnd.audio.excerpts import Place
from birdnd.decision.rule import (
    Decision,
    as_heard,
    decide,
    gated_logits,
    probability,
    ungated_calls,
)
from birdnd.decision.scopes import by_group
from birdnd.decision.validation import SOUNDSCAPE_KINDS
from birdnd.evaluation.comparison import Comparison
from birdnd.formats.tables import read_table
from birdnd.formats.text import unescape_formula
from birdnd.models.model_file import CLASSIFIER, ModelInfo
from birdnd.runs.finished import Run
from birdnd.runs.run_files import run_folder


def out_of_fold(out: Path, root: Path, info: ModelInfo, decision: Decision) -> Comparison | None:
    """None unless the experiment has the model's runs, and they were validated on soundscapes."""
    folders = {name: run_folder(out, part.run) for name, part in info.parts.items()}
    if not all(folder.result.is_file() for folder in folders.values()):
        return None
    classifier = Run.read(folders[CLASSIFIER])
    validation = classifier.validation()
    rows = np.flatnonzero(np.isin(validation.kind, SOUNDSCAPE_KINDS))
    if not len(rows):
        return None
    # Where the folds vote too, the thresholds have moved by this much.
    logits = validation.logits[rows] + classifier.result.ensemble_offset * info.tune.ensemble
    group_of = np.array(info.group_of)
    detectors = (Run.read(folders[name]) for name, part in info.parts.items() if part.scopes)
    outputs = np.hstack([logits[:, :0], *(run.validation().logits[rows] for run in detectors)])
    outlier = by_group(outputs, info.watched)
    gated = gated_logits(logits, as_heard(logits, outlier, decision), group_of, decision.rule)

    table = read_table(folders[CLASSIFIER].windows)
    files = map(unescape_formula, table.column("file", blanks=True).iloc[rows])
    places = [
        Place(root / file, file, start_s, start_s + info.encoder.grid.window_s)
        for file, start_s in zip(files, table.numbers("start_s")[rows].tolist(), strict=True)
    ]
    calls = decide(logits, outlier, group_of, decision), ungated_calls(logits, decision)
    truth = validation.truth[rows]
    return Comparison(*calls, probability(gated), outlier, places, truth, info.species)
