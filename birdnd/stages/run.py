"""`run`: the classifier, the detectors, thresholds, and then the submission and evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass

from birdnd.config import Job, Role
from birdnd.experiment.runs import Run, warn_if_incomparable
from birdnd.formats.kaggle import Answers, TestSet, has_test_set, read_answers, read_test_set
from birdnd.locks import exclusive
from birdnd.models.model_file import read_model
from birdnd.nocall.methods import network_scopes
from birdnd.nocall.search import Tuned
from birdnd.ownership import require_own
from birdnd.settings import Settings
from birdnd.stages.evaluate import answers_path, evaluate
from birdnd.stages.metrics import Metrics, metrics_files, show_metrics
from birdnd.stages.prepare import Prepared, prepare_each
from birdnd.stages.submit import check_submission_path, submit
from birdnd.stages.training import (
    check_detector,
    check_negatives,
    check_shared_backbone,
    check_trainable,
    make_current,
    shares_trunk,
    train,
    train_recorded,
    try_backbones,
)
from birdnd.stages.tune import check_ensemble, check_model_path, show_sweep, tune
from birdnd.terminal import say
from birdnd.training import team


@dataclass(frozen=True)
class _Task:
    classifier: Settings
    detector: Settings
    test: TestSet | None
    answers: Answers | None


def main(jobs: Sequence[Job]) -> bool:
    tasks = [_checked(job) for job in jobs]
    classifiers = [task.classifier for task in tasks]
    own = [task.detector for task in tasks if task.detector.detector.trunk == "own"]
    corpora = prepare_each(classifiers, before_decoding=lambda: try_backbones(classifiers + own))
    for task, prepared in zip(tasks, corpora, strict=True):
        check_negatives(prepared.dataset)
        check_detector(task.detector, prepared.dataset)
    outcomes, trained = [], []
    for job, task, prepared in zip(jobs, tasks, corpora, strict=True):
        if job.swept:
            say(f"\n{job.label}")
        classifier = _train(task, prepared)
        trained.append(classifier)
        if team.leads():
            outcomes.append(_finish(task, prepared, classifier))
    if not team.leads():
        return True
    tuned, metrics, whole = zip(*outcomes, strict=True)
    if len(jobs) > 1:
        warn_if_incomparable(trained)
        show_sweep(jobs, tuned)
    if all(metrics):
        show_metrics(jobs, metrics)
    return all(whole)


def _checked(job: Job) -> _Task:
    """Read everything small first, so that no mistake surfaces after the training."""
    classifier, detector = _settings(job, "classifier"), _settings(job, "detector")
    check_trainable(classifier)
    check_trainable(detector)
    check_model_path(classifier)
    check_ensemble(classifier)
    if "detector.backbone" in job.overrides or "detector.backbone.name" in job.overrides:
        check_shared_backbone(detector, classifier.backbone.name)
    root, path = classifier.data.root, answers_path(classifier)
    test = read_test_set(root) if classifier.labels or has_test_set(root) else None
    answers = read_answers(path) if classifier.labels or (test and path.is_file()) else None
    if test and test.rows and answers and not answers.is_pairs:
        answers.of(test.rows, ())
    if test:
        check_submission_path(classifier, job.overrides)
    if answers:
        require_own(classifier.out, metrics_files(classifier.out))
    return _Task(classifier, detector, test, answers)


def _settings(job: Job, role: Role) -> Settings:
    settings = job.settings(role)
    if not job.swept:
        return settings
    out = settings.out / job.folder_name
    submission = settings.submission.model_copy(
        update={"path": out / settings.submission.path.name}
    )
    moved = {"out": out, "model": out / settings.model.name, "submission": submission}
    return settings.model_copy(update=moved)


def _train(task: _Task, prepared: Prepared) -> Run:
    settings, dataset = task.classifier, prepared.dataset
    classifier = train_recorded(settings, prepared)
    make_current(settings, prepared, classifier)
    parent = classifier if shares_trunk(task.detector) else None
    for part in network_scopes(task.detector.detector, dataset.group_of):
        train(task.detector, dataset, part, parent)
    return classifier


def _finish(task: _Task, prepared: Prepared, classifier: Run) -> tuple[Tuned, Metrics | None, bool]:
    settings = task.classifier
    scored = metrics = None
    # Another `run` must not replace the model between the tuning and its use.
    with exclusive(settings.out / "locks" / "model", f"using {settings.model}"):
        tuned = tune(settings, classifier)
        if task.test:
            scored = submit(settings, ["model"], task.test)
        if scored and task.answers:
            metrics = evaluate(
                scored, read_model(settings.model), task.answers, settings, settings.out
            )
    return tuned, metrics, prepared.every_file_whole and not (scored and scored.problems)
