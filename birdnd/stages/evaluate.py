"""`evaluate`: score the model against labels."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from birdnd.audio.files import folder_of
from birdnd.config import Job
from birdnd.errors import InputError, some_of
from birdnd.formats.kaggle import Answers, read_answers, read_test_set
from birdnd.formats.soundscapes import SOUNDSCAPE_LABELS
from birdnd.inference.rows import RowScores
from birdnd.models.model_file import Model
from birdnd.ownership import require_own
from birdnd.report.comparison import Comparison
from birdnd.settings import Settings
from birdnd.stages.annotated import against_annotations
from birdnd.stages.field import results_folder
from birdnd.stages.leakage import heard_in_training
from birdnd.stages.metrics import Metrics, metrics_files, show_metrics, write_metrics
from birdnd.stages.model import open_model
from birdnd.stages.submit import score_test_set
from birdnd.terminal import warn


def main(jobs: Sequence[Job]) -> bool:
    whole = True
    results = []
    for job in jobs:
        settings = job.settings()
        source, labels = _labelled_audio(settings)
        folder = results_folder(settings, source) if source else settings.out
        if job.swept:
            folder = folder / "evaluations" / job.folder_name
        if source:
            comparison, info, decision, all_read = against_annotations(
                settings, job.overrides, source, labels
            )
            results.append(write_metrics(folder, comparison, info, decision, settings, labels))
        else:
            answers, test = read_answers(labels), read_test_set(settings.data.root)
            if not test.files:
                raise InputError(
                    f"{test.folder} has no audio to evaluate on. Put the test set there."
                )
            require_own(folder, metrics_files(folder))
            model, decision = open_model(settings, job.overrides, "submission")
            scored = score_test_set(settings, model, decision, test)
            results.append(evaluate(scored, model, answers, settings, folder))
            all_read = not scored.problems
        whole &= all_read
    show_metrics(jobs, results)
    return whole


def _labelled_audio(settings: Settings) -> tuple[Path | None, Path]:
    """The recordings, or None for the Kaggle test set, and their labels."""
    root, source = settings.data.root, settings.input
    beside = source and folder_of(source)
    choices = [(source, settings.labels or beside or answers_path(settings))]
    if not source and not settings.labels:
        choices += [(root / folder, root / name) for name, folder in SOUNDSCAPE_LABELS.items()]
    for audio, labels in choices:
        if labels.exists():
            return audio, labels
    raise InputError(
        f"There are no labels at {choices[0][1].absolute()}. "
        "Name Kaggle answers with labels=, or annotated recordings with input=."
    )


def answers_path(settings: Settings) -> Path:
    return settings.labels or settings.data.root / "solution.csv"


def evaluate(
    scored: RowScores, model: Model, answers: Answers, settings: Settings, folder: Path
) -> Metrics:
    paths = {row.path for row in scored.rows}
    comparison = against_answers(scored, answers, heard_in_training(model, settings, paths))
    return write_metrics(folder, comparison, scored.info, scored.decision, settings, answers.path)


def against_answers(
    scored: RowScores, answers: Answers, trained_on: Collection[Path] = ()
) -> Comparison:
    answered, present = answers.of(scored.rows, scored.species)
    if len(answered) < len(scored.rows):
        warn(f"{len(scored.rows) - len(answered)} rows have no answer in {answers.path}.")
    fresh = [scored.rows[position].path not in trained_on for position in answered]
    answered, present = list(compress(answered, fresh)), list(compress(present, fresh))
    heard = [scored.rows[position] not in scored.unheard for position in answered]
    if not any(heard):
        raise InputError(f"No row of {answers.path} has readable audio. Replace the recordings.")
    if not all(heard):
        warn(f"{heard.count(False)} rows have no audio, and are left out of the metrics.")
    answered, present = list(compress(answered, heard)), list(compress(present, heard))
    # As on Kaggle, a species that the model does not know is a miss.
    unknown = sorted({name for names in present for name in names} - set(scored.species))
    if unknown:
        warn(
            f"{answers.path} has species that the model lacks, which count as missed: "
            f"{some_of(unknown)}."
        )
    species = [*scored.species, *unknown]
    column = {name: index for index, name in enumerate(species)}
    spare = [(0, 0), (0, len(unknown))]
    calls, ungated = np.pad(scored.calls, spare), np.pad(scored.ungated, spare)
    scores = np.pad(scored.scores, spare)
    truth = np.zeros_like(calls)
    for row, names in zip(answered, present, strict=True):
        truth[row, [column[name] for name in names]] = True
    left_out = len(scored.rows) - len(answered)
    comparison = Comparison(
        truth,
        calls,
        ungated,
        scores,
        scored.outlier,
        scored.places,
        species,
        left_out,
        fresh.count(False),
    )
    comparison = comparison.of_rows(np.array(answered))

    rows = [scored.rows[position] for position in answered]
    if not (answers.is_pairs and rows[0].species):
        return comparison
    # 2022 has a row per window and species, and the metrics want one per window.
    _, first, window = np.unique(
        [f"{row.path}:{row.end_s}" for row in rows], return_index=True, return_inverse=True
    )
    merged = np.zeros((len(first), len(species)), bool)
    np.logical_or.at(merged, window, comparison.truth)
    asked = np.isin(species, [row.species for row in rows])
    return replace(comparison.of_rows(first), truth=merged).of_species(asked)
