"""Lining a model's windows up with annotations, for `evaluate input=`."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from birdnd.audio.files import require_audio
from birdnd.corpus.annotated import annotation_files, read_annotations
from birdnd.errors import InputError, some_of
from birdnd.formats.annotations import NOCALL_LABELS, UNKNOWN_LABEL, label_windows, past_the_end
from birdnd.inference.choices import SpeciesFinder
from birdnd.models.model_file import ModelInfo
from birdnd.nocall.decision import Decision
from birdnd.report.comparison import Comparison
from birdnd.report.media import Place
from birdnd.settings import Settings
from birdnd.stages.field import scored_input
from birdnd.stages.model import open_model
from birdnd.terminal import warn, warn_of_files


def against_annotations(
    settings: Settings, typed: Collection[str], source: Path, labels: Path
) -> tuple[Comparison, ModelInfo, Decision, bool]:
    """Also returns whether every annotated recording was there, and whole."""
    recordings = require_audio(source, "input")
    tables = annotation_files(labels, named=bool(settings.labels))
    if not settings.labels and not source.is_dir():
        tables = {path: reader for path, reader in tables.items() if path.parent == labels}
    annotations = read_annotations(tables, recordings, settings.predict.channel)
    if not annotations.selections:
        raise InputError(
            f"{labels} has no annotations for the recordings in {source}. Name each table after "
            "its recording, or set labels= to their folder or to a Kaggle table."
        )
    for note in annotations.notes:
        warn(note)
    # One recording may well be checked against the annotations of a whole folder.
    missing = annotations.missing if source.is_dir() else []
    if missing:
        warn(f"Annotated but not in {source}: {len(missing)} ({some_of(missing, 3)}).")
    model, decision = open_model(settings, typed)
    finder = SpeciesFinder(model.info)
    used = {each.label for selections in annotations.selections.values() for each in selections}
    columns = {label: list(finder.find(label)) for label in used}
    others = [
        label
        for label in used
        if not columns[label]
        and label.casefold() not in NOCALL_LABELS
        and not UNKNOWN_LABEL.fullmatch(label)
    ]
    if others:
        warn(f"Labels that the model does not know count as nocall: {some_of(sorted(others))}.")

    # What the experiment records is about its training annotations, and not about these.
    complete = settings.data.complete and "data.complete" in typed
    parts, places, problems, skipped = [], [], {}, 0
    selections_of = {path.absolute(): each for path, each in annotations.selections.items()}
    with scored_input(settings, source, list(annotations.selections), model, decision) as scored:
        for name, verdicts in scored.verdicts():
            spans = verdicts.starts_ms / 1000, verdicts.ends_ms / 1000
            selections = selections_of[verdicts.file.path]
            found = label_windows(selections, *spans, complete)
            truth = np.zeros_like(verdicts.calls)
            for row, names in zip(truth, found.species, strict=True):
                row[[column for label in names for column in columns[label]]] = True
            arrays = (
                truth,
                verdicts.calls,
                verdicts.ungated,
                verdicts.scores,
                verdicts.file.outlier,
            )
            parts.append([array[found.usable] for array in arrays])
            usable = np.column_stack(spans)[found.usable].tolist()
            places += [Place(verdicts.file.path, name, *span) for span in usable]
            skipped += (~found.usable).sum()
            late = past_the_end(selections, verdicts.file.duration_ms / 1000)
            if problem := verdicts.file.damage or late:
                problems[name] = problem
    warn_of_files("Recordings that could not be read whole", problems)
    truth, calls, ungated, scores, outlier = (
        np.concatenate(arrays) for arrays in zip(*parts, strict=True)
    )
    remedy = "If everything outside the selections is nocall, say so with data.complete=true."
    if not len(truth):
        raise InputError(f"No window of {source} has a label in {labels}. {remedy}")
    if skipped and not complete:
        warn(f"{skipped} windows have no label and are left out. {remedy}")
    comparison = Comparison(
        truth, calls, ungated, scores, outlier, places, model.info.species, int(skipped)
    )
    return comparison, model.info, decision, not problems and not missing
