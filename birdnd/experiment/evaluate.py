"""Score the model against Kaggle's answers, or against annotated recordings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from birdnd.audio.files import folder_of
from birdnd.corpus.names import find_names
from birdnd.decision.rule import Decision
from birdnd.errors import InputError, some_of
from birdnd.evaluation.annotated_windows import (
    against_annotations,
    find_annotations,
    species_of_labels,
    species_to_judge,
)
from birdnd.evaluation.answers import against_answers
from birdnd.evaluation.comparison import Comparison
from birdnd.evaluation.leakage import say_left_out, trained_on
from birdnd.evaluation.out_of_fold_rows import out_of_fold
from birdnd.experiment.jobs import Done, Jobs
from birdnd.experiment.model_choice import knowing_its_corpus, open_model
from birdnd.formats.annotations import Selection
from birdnd.formats.kaggle import ROW_S, Answers, read_answers, read_test_set
from birdnd.formats.soundscapes import SOUNDSCAPE_LABELS
from birdnd.inference.asked_species import for_corpus
from birdnd.inference.choices import SpeciesFinder
from birdnd.inference.rows import AnsweredRows, answer_test_set
from birdnd.models.model_file import Model
from birdnd.ownership import require_own
from birdnd.report.summary import on_labels
from birdnd.results.folder import ResultsFolder, results_path
from birdnd.results.metrics_files import (
    METRICS_FILES,
    RESULTS_PAGE,
    Metrics,
    measured,
    metrics_files,
    show_metrics,
    write_metrics,
)
from birdnd.settings import Settings
from birdnd.terminal import say, warn
from birdnd.values import SpeciesName


def evaluate(jobs: Jobs) -> Done[Metrics]:
    outcomes = []
    for job in jobs:
        source, labels = _labelled_audio(job)
        folder = results_path(job, source) if source else job.out
        if job.swept:
            folder = folder / "evaluations" / job.folder_name
        outcomes.append(
            _on_annotations(job, source, labels, folder)
            if source
            else _on_test_set(job, labels, folder)
        )
    results, whole = zip(*outcomes, strict=True)
    show_metrics(jobs, results)
    if len(jobs) == 1:
        say(on_labels(measured(results[0], "these recordings")))
        say(f"Next, open {folder / metrics_files(folder)[-1]} to hear its errors.")
    return Done(results, all(whole))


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


def _on_test_set(settings: Settings, labels: Path, folder: Path) -> tuple[Metrics, bool]:
    answers, test = read_answers(labels), read_test_set(settings.data.root)
    if not test.files:
        raise InputError(f"{test.folder} has no audio to evaluate on. Put the test set there.")
    require_own(folder, metrics_files(folder))
    as_asked = partial(for_corpus, root=settings.data.root, test=test)
    model, decision = open_model(settings, "submission", as_asked)
    answered = answer_test_set(settings, model, decision, test)
    return evaluate_answered(
        settings, model, decision, answered, answers, folder
    ), not answered.problems


def evaluate_answered(
    settings: Settings,
    model: Model,
    decision: Decision,
    answered: AnsweredRows,
    answers: Answers,
    folder: Path,
) -> Metrics:
    learned = learned_among(settings, model, {row.path for row in answered.rows})
    comparison = against_answers(answered, answers, learned)
    return write_metrics(folder, comparison, model.info, decision, settings, answers.path)


def _on_annotations(
    settings: Settings, source: Path, labels: Path, folder: Path
) -> tuple[Metrics, bool]:
    annotations = find_annotations(settings, source, labels)
    if settings.input:
        model, decision = open_model(settings)
    else:
        # These are Kaggle's labelled soundscapes, which stand in for its test set.
        as_asked = partial(for_corpus, root=settings.data.root)
        model, decision = open_model(settings, "submission", as_asked)
        model = model.spanning(ROW_S)
    names = _names_of_codes(settings, source, labels) if model.info.untrained else {}
    finder = SpeciesFinder(model.info, names)
    species_of = species_of_labels(annotations, finder, model.info, decision)
    annotated = {path.absolute(): each for path, each in annotations.selections.items()}
    learned = _trained_on(settings, model, annotated)
    # Format 1 lists no recordings, and has no out-of-fold scores of soundscapes either.
    if learned and model.learned_from and not settings.input:
        comparison = _by_folds(settings, model, decision, annotated, learned, species_of)
        metrics = write_metrics(folder, comparison, model.info, decision, settings, labels)
        return metrics, not annotations.missing
    say_left_out(learned, annotated)
    recordings = list(annotations.selections)
    with ResultsFolder(
        settings, source, recordings, model, decision, settings.predict, every_score=True
    ).opened() as results:
        require_own(results.path, [*METRICS_FILES, RESULTS_PAGE])
        results.update()
        judged = species_to_judge(results.files(), model.info, species_of)
        comparison, problems = against_annotations(
            results.files(), annotated, model.info.species, judged, species_of, learned, settings
        )
    metrics = write_metrics(folder, comparison, model.info, decision, settings, labels)
    return metrics, not problems and not annotations.missing


def _by_folds(
    settings: Settings,
    model: Model,
    decision: Decision,
    annotated: Mapping[Path, Sequence[Selection]],
    learned: Collection[Path],
    species_of: Mapping[str, list[str]],
) -> Comparison:
    """On soundscapes that the model has `learned`, its own scores would flatter it."""
    remedy = "To score the model itself on them, train in a new out= with data.soundscapes=false."
    if (card := model.info.card) and card.training and card.training.is_fine_tuned:
        remedy += " A model given as backbone.file= must not have learned from them either."
    every = out_of_fold(settings.out, settings.data.root, model.info, decision)
    files = [each for each in every if each[1].path in learned]
    if not files:
        raise InputError(
            f"The model has learned from the labelled soundscapes in {settings.data.root}, and "
            f"{settings.out} has no fold's network that left them out. {remedy}"
        )
    if decision.smoothing:
        raise InputError(f"Folds score each window alone. Drop predict.smooth=. {remedy}")
    say(
        "The model has learned from these soundscapes, so each is scored by the fold that "
        "left it out. Thresholds were tuned on these scores, which flatters F1 a little."
    )
    species = model.info.species
    comparison, _ = against_annotations(
        files, annotated, species, np.ones(len(species), bool), species_of, (), settings
    )
    unscored = annotated.keys() - {file.path for _, file, _ in files}
    if unscored:
        names = some_of(sorted(path.name for path in unscored), 3)
        warn(f"Left out, because no fold could test on them: {len(unscored)} ({names}).")
    rows = {path: len({each.start_s for each in annotated[path]}) for path in unscored}
    return replace(
        comparison,
        left_out=comparison.left_out + sum(rows.values()),
        trained_on=sum(count for path, count in rows.items() if path in learned),
    )


def _names_of_codes(settings: Settings, source: Path, labels: Path) -> dict[str, SpeciesName]:
    """From a table of species in the corpus, among the recordings or beside the labels."""
    folders = dict.fromkeys([settings.data.root, folder_of(source), folder_of(labels)])
    return {code: name for each in folders for code, name in find_names(each, ()).items()}


def learned_among(settings: Settings, model: Model, paths: Collection[Path]) -> set[Path]:
    learned = _trained_on(settings, model, paths)
    say_left_out(learned, paths)
    return learned


def _trained_on(settings: Settings, model: Model, paths: Collection[Path]) -> set[Path]:
    return trained_on(knowing_its_corpus(model, settings), paths, settings.predict.channel)
