"""`evaluate`: score the model against labels."""

from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from birdnd.config import Job
from birdnd.errors import InputError, some_of
from birdnd.formats.kaggle import Answers, read_answers, read_test_set
from birdnd.formats.soundscapes import SOUNDSCAPE_LABELS
from birdnd.formats.tables import write_table
from birdnd.inference.rows import RowScores
from birdnd.report.metrics import Comparison, share, species_rankings, summarise
from birdnd.settings import Settings
from birdnd.stages.annotated import against_annotations
from birdnd.stages.field import results_folder
from birdnd.stages.submit import score_test_set
from birdnd.storage import write_json
from birdnd.terminal import say, show_table, warn

Metrics = Mapping[str, float | None]

TITLES = {
    "row_f1": "row F1",
    "macro_auc": "macro AUC",
    "cmap": "cmAP",
    "nocall_precision": "nocall precision",
    "nocall_recall": "nocall recall",
}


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
            comparison, all_read = against_annotations(settings, job.overrides, source, labels)
            results.append(write_metrics(folder, comparison, settings.model, labels))
        else:
            answers, test = read_answers(labels), read_test_set(settings.data.root)
            if not test.files:
                raise InputError(
                    f"{test.folder} has no audio to evaluate on. Put the test set there."
                )
            scored = score_test_set(settings, job.overrides, test)
            results.append(evaluate(scored, answers, settings, folder))
            all_read = not scored.problems
        whole &= all_read
    show_metrics(jobs, results)
    return whole


def _labelled_audio(settings: Settings) -> tuple[Path | None, Path]:
    """The recordings, or None for the Kaggle test set, and their labels."""
    root, source = settings.data.root, settings.input
    beside = source and (source if source.is_dir() else source.parent)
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


def evaluate(scored: RowScores, answers: Answers, settings: Settings, folder: Path) -> Metrics:
    return write_metrics(folder, against_answers(scored, answers), settings.model, answers.path)


def against_answers(scored: RowScores, answers: Answers) -> Comparison:
    answered, present = answers.of(scored.rows, scored.species)
    if len(answered) < len(scored.rows):
        warn(f"{len(scored.rows) - len(answered)} rows have no answer in {answers.path}.")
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
    calls, scores = np.pad(scored.calls[answered], spare), np.pad(scored.scores[answered], spare)
    truth = np.zeros_like(calls)
    for row, names in enumerate(present):
        truth[row, [column[name] for name in names]] = True

    rows = [scored.rows[position] for position in answered]
    if answers.is_pairs and rows[0].species:
        # 2022 has a row per window and species, and the metrics want one per window.
        _, first, window = np.unique(
            [f"{row.path}:{row.end_s}" for row in rows], return_index=True, return_inverse=True
        )
        merged = np.zeros((len(first), len(species)), bool)
        np.logical_or.at(merged, window, truth)
        asked = np.isin(species, [row.species for row in rows])
        truth, calls, scores = merged[:, asked], calls[first][:, asked], scores[first][:, asked]
        species = [name for name, kept in zip(species, asked, strict=True) if kept]
    return Comparison(truth, calls, scores, species, scored.rule, len(scored.rows) - len(answered))


def write_metrics(folder: Path, comparison: Comparison, model: Path, labels: Path) -> Metrics:
    truth, calls, scores, species, rule, left_out = comparison
    metrics = {"rows": len(truth), "rows_left_out": left_out, **summarise(truth, calls, scores)}
    auc, average_precision = species_rankings(truth, scores)
    by_species = {
        "species": species,
        "rows": truth.sum(axis=0),
        "calls": calls.sum(axis=0),
        "precision": [share(*pair) for pair in zip(truth.T, calls.T, strict=True)],
        "recall": [share(*pair) for pair in zip(calls.T, truth.T, strict=True)],
        "auc": auc,
        "average_precision": average_precision,
    }
    write_table(folder / "metrics_by_species.csv", pd.DataFrame(by_species), text=["species"])
    origin = {"model": str(model.absolute()), "gate": rule, "labels": str(labels.absolute())}
    write_json(folder / "metrics.json", {**metrics, **origin})
    say(f"Wrote {folder / 'metrics.json'} and metrics_by_species.csv")
    return metrics


def show_metrics(jobs: Sequence[Job], results: Sequence[Metrics]) -> None:
    swept = jobs[0].swept
    rows: list[Sequence[object]] = [
        (*(job.overrides[key] for key in swept), *(metrics[name] for name in TITLES))
        for job, metrics in zip(jobs, results, strict=True)
    ]
    if swept == ("seed",):
        rows.append(("mean", *pd.DataFrame(results)[list(TITLES)].astype(float).mean()))
    baseline = results[0]["always_nocall_f1"]
    title = f"Against the labels, where always answering nocall scores {baseline:.3f}"
    show_table(title, (*swept, *TITLES.values()), rows)
