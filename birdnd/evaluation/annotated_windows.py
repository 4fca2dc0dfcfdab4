"""A model's windows, against a person's annotations."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from birdnd.arrays import Flags
from birdnd.audio.files import require_audio
from birdnd.corpus.annotated import HOW_TO_ANNOTATE, Annotations, read_annotations
from birdnd.corpus.label_files import annotation_files, unused_notes
from birdnd.decision.rule import Decision, looked_for
from birdnd.errors import InputError, some_of
from birdnd.evaluation.comparison import Comparison, align
from birdnd.formats.annotations import (
    NOCALL_LABELS,
    Selection,
    is_species,
    label_windows,
    past_the_end,
)
from birdnd.inference.choices import SpeciesFinder
from birdnd.inference.scores import FileFacts
from birdnd.inference.window_calls import RowScores, WindowCalls
from birdnd.models.model_file import ModelInfo
from birdnd.models.published import PublishedInfo
from birdnd.settings import Settings
from birdnd.terminal import say, warn, warn_of_files

Files = Iterable[tuple[str, FileFacts, Iterable[WindowCalls]]]


def find_annotations(settings: Settings, source: Path, labels: Path) -> Annotations:
    """Those of the recordings under `source`."""
    recordings = require_audio(source, "input")
    column = settings.data.label_column
    tables = annotation_files(labels, bool(settings.labels), column)
    if not settings.labels and not source.is_dir():
        tables = {path: kind for path, kind in tables.items() if path.parent == labels}
    # A column that the experiment recorded need not be in these tables too.
    must_exist = "data.label_column" in settings.given
    annotations = read_annotations(tables, recordings, settings.predict.channel, column, must_exist)
    for note in unused_notes(annotations.unused, HOW_TO_ANNOTATE):
        warn(note)
    if not annotations.selections:
        raise InputError(
            f"{labels} has no annotations for the recordings in {source}. Name each table after "
            "its recording, or set labels= to their folder or to a Kaggle table."
        )
    say(f"Taking the labels from {annotations.origin}")
    # One recording may well be checked against the annotations of a whole folder.
    if not source.is_dir():
        annotations.missing = []
    if missing := annotations.missing:
        warn(f"Annotated but not in {source}: {len(missing)} ({some_of(missing, 3)}).")
    return annotations


def species_of_labels(
    annotations: Annotations, finder: SpeciesFinder, info: ModelInfo, decision: Decision
) -> dict[str, list[str]]:
    """The model's species for each label. That also settles which cells hold several labels."""
    annotations.separate_labels(is_one_name=finder.find)
    for note in annotations.notes:
        warn(note)
    used = {each.label for selections in annotations.selections.values() for each in selections}
    # A published model has classes such as Noise, and a window with only that label is nocall.
    ignored = set()
    if isinstance(info, PublishedInfo):
        ignored = set(np.flatnonzero(~info.birds & ~looked_for(decision)).tolist())
    found = {label: [info.species[each] for each in finder.find(label) - ignored] for label in used}
    if others := [label for label in used if not finder.find(label) and is_species(label)]:
        warn(f"Labels that the model does not know count as nocall: {some_of(sorted(others))}.")
    return found


def species_to_judge(files: Files, info: ModelInfo, species_of: Mapping[str, list[str]]) -> Flags:
    """Of a published model's thousands, only those that were labelled or called."""
    if not info.untrained:
        return np.ones(len(info.species), bool)
    judged = np.isin(info.species, [each for own in species_of.values() for each in own])
    for *_, pieces in files:
        for windows in pieces:
            judged |= windows.ungated.any(axis=0)
    return judged


def against_annotations(
    files: Files,
    annotated: Mapping[Path, Sequence[Selection]],
    species: Sequence[str],
    judged: Flags,
    species_of: Mapping[str, list[str]],
    trained_on: Collection[Path],
    settings: Settings,
) -> tuple[Comparison, dict[str, str]]:
    """Also returns what is wrong with files."""
    # What the experiment records is about its training annotations, and not about these.
    complete = settings.data.complete and "data.complete" in settings.given
    parts, problems = [], {}
    present: list[list[str]] = []
    skipped = unannotated = learned = 0
    for name, file, pieces in files:
        selections = annotated[file.path]
        if problem := file.damage or past_the_end(selections, file.duration_ms / 1000):
            problems[name] = problem
        for windows in pieces:
            if file.path in trained_on:
                learned += len(windows.calls)
                continue
            spans = windows.starts_ms / 1000, windows.ends_ms / 1000
            found = label_windows(selections, *spans, complete)
            rows = windows.as_rows(name).of_species(judged)
            parts.append(rows.of_rows(np.flatnonzero(found.usable)))
            present += [
                [each for label in labels for each in species_of[label]]
                for labels in compress(found.species, found.usable)
            ]
            skipped += int((~found.usable).sum())
            unannotated += int(
                (label_windows(selections, *spans, True).usable & ~found.usable).sum()
            )
    warn_of_files("Recordings that could not be read whole", problems)
    remedy = "If everything outside the selections is nocall, say so with data.complete=true."
    if not present:
        raise InputError(
            f"No window of {settings.input or settings.data.root} has a label. {remedy}"
        )
    # Someone who has labelled every window, the empty ones too, has left nothing unmarked.
    is_exhaustive = not unannotated and any(each.casefold() in NOCALL_LABELS for each in species_of)
    # Kaggle's own soundscape labels are its answers for the rows that they list.
    is_complete = complete or is_exhaustive or not settings.input
    if not is_complete:
        warn(
            f"{unannotated} windows have no label. Since not every bird may be marked, false calls "
            f"cannot be counted, and only recall is measured. {remedy}"
        )
    elif unannotated:
        warn(f"{unannotated} windows have no row in the labels, and are left out.")
    facts = {"left_out": skipped + learned, "trained_on": learned, "is_complete": is_complete}
    shown = list(compress(species, judged))
    return align(RowScores.joined(parts), shown, present, **facts), problems
