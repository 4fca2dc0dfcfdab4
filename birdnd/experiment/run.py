"""Everything in turn: the classifier, the detectors, thresholds, the submission, the evaluation."""

from birdnd import api
from birdnd.config.overrides import without_role
from birdnd.encoders.choice import KEYED_SECTIONS
from birdnd.experiment.evaluate import answers_path, evaluate_answered
from birdnd.experiment.jobs import Done, Jobs
from birdnd.experiment.model_choice import with_decision
from birdnd.experiment.prepare import Prepared, load_corpora
from birdnd.experiment.train import check_trainable, classifier_plan, train_plans
from birdnd.experiment.tune import check_model_path, say_how_good, show_tuned, write_tuned
from birdnd.formats.kaggle import Answers, TestSet, has_test_set, read_answers, read_test_set
from birdnd.hints import command, key
from birdnd.ownership import require_own
from birdnd.results.metrics_files import measured, metrics_files, show_metrics
from birdnd.results.submission import check_submission_path, write_submission
from birdnd.runs.finished import warn_if_incomparable
from birdnd.runs.tuning import check_ensemble
from birdnd.settings import Settings
from birdnd.terminal import say
from birdnd.training import distributed
from birdnd.training.planning import plan_detectors

# For each species. BirdNET learned most of its own from hundreds.
FEW_RECORDINGS = 200


def run(jobs: Jobs) -> Done[api.Model]:
    jobs = list(map(_in_own_folder, jobs))
    backbones = check_trainable(jobs, classifier=True, detectors=True)
    tests = list(map(_checked_test, jobs))
    corpora, plans = load_corpora(jobs, backbones), []
    if any(map(_would_gain_from_birdnet, corpora)):
        say(
            "For birds with this few recordings, backbone=birdnet is likely to do better. "
            "Its models predict more slowly, and are for non-commercial use only."
        )
    for prepared in corpora:
        plan = classifier_plan(prepared)
        plans.append(plan + plan_detectors(prepared.settings, prepared.dataset, plan[-1]))
    classifiers = [own[0] for own in train_plans(corpora, plans, as_current=True)]
    if not distributed.is_main():
        return Done([])

    models, metrics, whole = [], [], all(each.every_file_whole for each in corpora)
    for job, classifier, (test, answers) in zip(jobs, classifiers, tests, strict=True):
        models.append(model := write_tuned(job, classifier))
        if not test:
            continue
        _, decision = with_decision(job, model, classifier, "submission")
        answered = write_submission(job, model, decision, test)
        whole &= not (answered and answered.problems)
        if answered and answers:
            metrics.append(evaluate_answered(job, model, decision, answered, answers, job.out))
    if len(jobs) > 1:
        warn_if_incomparable(classifiers)
        show_tuned(jobs, models)
    if len(metrics) == len(jobs):
        show_metrics(jobs, metrics)
    if len(jobs) > 1:
        say(f"Next, see them side by side:\n  {command('compare', key('out', jobs[0].out.parent))}")
    else:
        say_how_good(jobs[0], models[0], measured(metrics[0], "the test set") if metrics else None)
    return Done([api.Model(job.model, device=job.device) for job in jobs], whole)


def _would_gain_from_birdnet(prepared: Prepared) -> bool:
    """Someone who has chosen a backbone or a front end of their own needs no such advice."""
    job, dataset = prepared.settings, prepared.dataset
    chosen = (without_role(name).partition(".")[0] for name in job.given)
    if job.waveform or not {"backbone", *KEYED_SECTIONS}.isdisjoint(chosen):
        return False
    recordings = len(set(dataset.split.recording[dataset.is_bird]))
    return recordings < FEW_RECORDINGS * len(dataset.species)


def _in_own_folder(job: Settings) -> Settings:
    if not job.swept:
        return job
    out = job.out / job.folder_name
    submission = job.submission.model_copy(update={"path": out / job.submission.path.name})
    moved = {"out": out, "model": out / job.model.name, "submission": submission}
    return job.model_copy(update=moved)


def _checked_test(job: Settings) -> tuple[TestSet | None, Answers | None]:
    """Read everything small first, so that no mistake surfaces after the training."""
    check_model_path(job)
    check_ensemble(job)
    root, path = job.data.root, answers_path(job)
    test = read_test_set(root) if job.labels or has_test_set(root) else None
    answers = read_answers(path) if job.labels or (test and path.is_file()) else None
    if test and test.rows and answers and not answers.is_pairs:
        answers.of(test.rows, ())
    if test:
        check_submission_path(job)
    if answers:
        require_own(job.out, metrics_files(job.out))
    return test, answers
