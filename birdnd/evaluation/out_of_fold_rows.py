"""Labelled soundscapes that a model has learned from, as its folds scored them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from birdnd.decision.rule import Decision
from birdnd.decision.scopes import by_group
from birdnd.decision.validation import SOUNDSCAPE_KINDS
from birdnd.formats.tables import read_table
from birdnd.formats.text import unescape_formula
from birdnd.inference.scores import FileScores
from birdnd.inference.window_calls import WindowCalls
from birdnd.models.model_file import CLASSIFIER, ModelInfo
from birdnd.runs.finished import Run
from birdnd.runs.run_files import run_folder


def out_of_fold(
    out: Path, root: Path, info: ModelInfo, decision: Decision
) -> Iterator[tuple[str, FileScores, list[WindowCalls]]]:
    """The recordings under `root` that a fold held out. Each window is a piece.

    There are none unless the experiment `out` has the model's runs.
    """
    folders = {name: run_folder(out, part.run) for name, part in info.parts.items()}
    if not all(folder.result.is_file() for folder in folders.values()):
        return
    classifier = Run.read(folders[CLASSIFIER])
    validation, result = classifier.validation(), classifier.result
    is_new = ~np.isin(validation.recording, result.learned_before)
    rows = np.flatnonzero(np.isin(validation.kind, SOUNDSCAPE_KINDS) & is_new)
    # Where the folds vote too, the thresholds have moved by this much.
    logits = validation.logits[rows] + result.ensemble_offset * info.tune.ensemble
    detectors = (Run.read(folders[name]) for name, part in info.parts.items() if part.scopes)
    outputs = np.hstack([logits[:, :0], *(run.validation().logits[rows] for run in detectors)])
    outlier = by_group(outputs, info.watched)

    table, grid = read_table(folders[CLASSIFIER].windows), info.encoder.grid
    names = map(unescape_formula, table.column("file", blanks=True).iloc[rows])
    windows = (table.numbers("start_s")[rows] / grid.window_s).round().astype(int).tolist()
    by_name: dict[str, dict[int, int]] = defaultdict(dict)
    for row, (name, window) in enumerate(zip(names, windows, strict=True)):
        by_name[name][window] = row
    for name, own in by_name.items():
        facts = (root / name).absolute(), grid.sample_rate, (max(own) + 1) * grid.window_samples, ""
        pieces = [
            FileScores(*facts, logits[[row]], outlier[[row]], first=n) for n, row in own.items()
        ]
        yield (
            name,
            pieces[0],
            [WindowCalls(each, info, decision, grid.window_frames) for each in pieces],
        )
