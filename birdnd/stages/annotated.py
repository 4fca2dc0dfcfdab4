"""Lining a model's windows up with annotations, for `evaluate input=`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from birdnd.audio.files import require_audio
from birdnd.corpus.annotated import HOW_TO_ANNOTATE, read_annotations
from birdnd.corpus.label_files import annotation_files, unused_notes
from birdnd.errors import InputError, some_of
from birdnd.formats.annotations import (
    NOCALL_LABELS,
    Selection,
    is_species,
    label_windows,
    past_the_end,
)
from birdnd.inference.choices import SpeciesFinder
from birdnd.models.model_file import Model, ModelInfo
from birdnd.nocall.decision import Decision
from birdnd.ownership import require_own
from birdnd.report.comparison import Comparison
from birdnd.report.media import Place
from birdnd.settings import Settings
from birdnd.stages.field import scored_input
from birdnd.stages.leakage import heard_in_training
from birdnd.stages.metrics import METRICS_FILES, RESULTS_PAGE
from birdnd.stages.model import open_model
from birdnd.terminal import say, warn, warn_of_files


def against_annotations(
    settings: Settings, typed: Collection[str], source: Path, labels: Path
) -> tuple[Comparison, ModelInfo, Decision, bool]:
    """Also returns whether every annotated recording was there, and whole."""
    recordings = require_audio(source, "input")
    column = settings.data.label_column
    tables = annotation_files(labels, bool(settings.labels), column)
    if not settings.labels and not source.is_dir():
        tables = {path: kind for path, kind in tables.items() if path.parent == labels}
    # A column that the experiment recorded need not be in these tables too.
    annotations = read_annotations(
        tables, recordings, settings.predict.channel, column, "data.label_column" in typed
    )
    for note in unused_notes(annotations.unused, HOW_TO_ANNOTATE):
        warn(note)
    if not annotations.selections:
        raise InputError(
            f"{labels} has no annotations for the recordings in {source}. Name each table after "
            "its recording, or set labels= to their folder or to a Kaggle table."
        )
    say(f"Taking the labels from {annotations.origin}")
    # One recording may well be checked against the annotations of a whole folder.
    missing = annotations.missing if source.is_dir() else []
    if missing:
        warn(f"Annotated but not in {source}: {len(missing)} ({some_of(missing, 3)}).")
    # Without input= these are Kaggle's labelled soundscapes, which stand in for its test set.
    model, decision = open_model(settings, typed, "field" if settings.input else "submission")
    finder = SpeciesFinder(model.info)
    annotations.separate_labels(is_one_name=finder.find)
    for note in annotations.notes:
        warn(note)
    used = {each.label for selections in annotations.selections.values() for each in selections}
    columns = {label: list(finder.find(label)) for label in used}
    others = [label for label in used if not columns[label] and is_species(label)]
    if others:
        warn(f"Labels that the model does not know count as nocall: {some_of(sorted(others))}.")

    # What the experiment records is about its training annotations, and not about these.
    complete = settings.data.complete and "data.complete" in typed
    comparison, problems = _line_up(
        settings, source, annotations.selections, columns, model, decision, complete
    )
    return comparison, model.info, decision, not problems and not missing


def _line_up(
    settings: Settings,
    source: Path,
    annotated: Mapping[Path, Sequence[Selection]],
    columns: Mapping[str, list[int]],
    model: Model,
    decision: Decision,
    complete: bool,
) -> tuple[Comparison, dict[str, str]]:
    """`columns` has the model's species for each label. Also returns what is wrong with files."""
    parts, places, problems = [], [], {}
    skipped = unannotated = learned = 0
    selections_of = {path.absolute(): each for path, each in annotated.items()}
    heard_before = heard_in_training(model, settings, selections_of)

    def check(results: Path, _: Iterable[str]) -> None:
        require_own(results, [*METRICS_FILES, RESULTS_PAGE])

    with scored_input(settings, source, list(annotated), model, decision, check) as scored:
        for name, file, pieces in scored.files():
            selections = selections_of[file.path]
            if problem := file.damage or past_the_end(selections, file.duration_ms / 1000):
                problems[name] = problem
            for verdicts in pieces:
                if file.path in heard_before:
                    learned += len(verdicts.calls)
                    continue
                spans = verdicts.starts_ms / 1000, verdicts.ends_ms / 1000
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
                places += [Place(file.path, name, *span) for span in usable]
                skipped += int((~found.usable).sum())
                unannotated += int(
                    (label_windows(selections, *spans, True).usable & ~found.usable).sum()
                )
    warn_of_files("Recordings that could not be read whole", problems)
    remedy = "If everything outside the selections is nocall, say so with data.complete=true."
    if not places:
        raise InputError(f"No window of {source} has a label. {remedy}")
    # Someone who has labelled every window, the empty ones too, has left nothing unmarked.
    labels = {each.label.casefold() for own in annotated.values() for each in own}
    is_exhaustive = not unannotated and not labels.isdisjoint(NOCALL_LABELS)
    # Kaggle's own soundscape labels are its answers for the rows that they list.
    is_complete = complete or is_exhaustive or not settings.input
    if not is_complete:
        warn(
            f"{unannotated} windows have no label. Since not every bird may be marked, false calls "
            f"cannot be counted, and only recall is measured. {remedy}"
        )
    elif unannotated:
        warn(f"{unannotated} windows have no row in the labels, and are left out.")
    truth, calls, ungated, scores, outlier = map(np.concatenate, zip(*parts, strict=True))
    comparison = Comparison(
        truth,
        calls,
        ungated,
        scores,
        outlier,
        places,
        model.info.species,
        left_out=skipped + learned,
        trained_on=learned,
        is_complete=is_complete,
    )
    return comparison, problems
