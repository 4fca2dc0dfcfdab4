"""`run`: the classifier, the detectors, thresholds, and then the submission and evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass

from birdnd.config import Job, Role
from birdnd.experiment.runs import set_current_classifier
from birdnd.formats.kaggle import Answers, TestSet, has_test_set, read_answers, read_test_set
from birdnd.nocall.search import Tuned
from birdnd.settings import Settings
from birdnd.stages.evaluate import Metrics, answers_path, evaluate, show_metrics
from birdnd.stages.prepare import Prepared, prepare_each, record
from birdnd.stages.submit import submit
from birdnd.stages.train_detector import filled_groups, parent_of
from birdnd.stages.training import check_trainable, train
from birdnd.stages.tune import check_model_path, show_sweep, tune
from birdnd.terminal import say


@dataclass(frozen=True)
class _Task:
    classifier: Settings
    detector: Settings
    test: TestSet | None
    answers: Answers | None


def main(jobs: Sequence[Job]) -> bool:
    tasks = [_checked(job) for job in jobs]
    corpora = prepare_each([task.classifier for task in tasks])
    outcomes = []
    for job, task, prepared in zip(jobs, tasks, corpora, strict=True):
        if job.swept:
            say(f"\n{job.label}")
        outcomes.append(_run(task, prepared))
    tuned, metrics, whole = zip(*outcomes, strict=True)
    if len(jobs) > 1:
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
    root, path = classifier.data.root, answers_path(classifier)
    test = read_test_set(root) if has_test_set(root) else None
    answers = read_answers(path) if classifier.labels or (test and path.is_file()) else None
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


def _run(task: _Task, prepared: Prepared) -> tuple[Tuned, Metrics | None, bool]:
    settings, dataset = task.classifier, prepared.dataset
    record(settings, prepared)
    set_current_classifier(settings.out, train(settings, dataset))
    for group in filled_groups(dataset):
        train(task.detector, dataset, group, parent_of(task.detector))
    tuned = tune(settings)
    scored = submit(settings, ["model"], task.test) if task.test else None
    metrics = evaluate(scored, task.answers, settings.out) if scored and task.answers else None
    return tuned, metrics, prepared.every_file_whole and not (scored and scored.problems)
