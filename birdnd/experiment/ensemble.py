"""One model from the classifiers of several experiments, whose logits are averaged."""

from pathlib import Path

from birdnd import api
from birdnd.config.resolving import settings_for
from birdnd.errors import InputError
from birdnd.experiment.jobs import Done, Jobs, only_job
from birdnd.experiment.tune import check_model_path, publish_model, say_how_good
from birdnd.hints import key
from birdnd.models.model_file import CLASSIFIER, read_model
from birdnd.ownership import publishing, require_own
from birdnd.runs.current import current_classifier, find_current_classifier
from birdnd.runs.finished import Run
from birdnd.runs.record import RECORD_NAME, read_record, write_record
from birdnd.runs.tuning import tuned_model
from birdnd.settings import Settings


def ensemble(jobs: Jobs) -> Done[api.Model]:
    """The first experiment lends its detectors, and its record of the corpus."""
    job = only_job(jobs, "ensemble writes one model")
    if find_current_classifier(job.out):
        raise InputError(
            f"{job.out} is an experiment with a model of its own. "
            "Give the ensemble a new folder with out=."
        )
    check_model_path(job)
    require_own(job.out, [RECORD_NAME])
    (home, first), *others = _classifiers(job).items()
    for folder, other in others:
        _require_alike(home, first, folder, other)
    partners = [other for _, other in others]
    model = publish_model(job, tuned_model(job.giving({"out": home}), first, partners))
    record, recorded = read_record(home), settings_for(key("out", home)).giving({"out": job.out})
    with publishing(job.out) as staging:
        write_record(staging, recorded, record.listing, record.names, record.aliases)
    say_how_good(job, model)
    return Done([api.Model(job.model, device=job.device)])


def _classifiers(job: Settings) -> dict[Path, Run]:
    runs = {}
    for path in job.models:
        folder = path.parent if path.is_file() else path
        runs[folder] = run = current_classifier(folder)
        if path.is_file() and read_model(path).info.parts[CLASSIFIER].run != run.name:
            raise InputError(
                f"{path} does not hold the present classifier of {folder}. Name the folder "
                "instead, or run that model's training command again."
            )
    if len(job.models) < 2 or len({run.name for run in runs.values()}) < len(job.models):
        raise InputError(
            "An ensemble needs two or more different classifiers. Name the out= folder of each "
            "once, as in models=outputs/a,outputs/b. Another seed= gives another classifier."
        )
    return runs


def _require_alike(home: Path, first: Run, folder: Path, other: Run) -> None:
    ours, theirs = first.config, other.config
    if (ours.encoder, ours.frozen) != (theirs.encoder, theirs.frozen):
        raise InputError(
            f"{home} and {folder} hear audio through different front ends, and a model has one. "
            "Train them with the same. To have BirdNET check a CNN, use detector.backbone=birdnet."
        )
    if ours.dataset != theirs.dataset or not first.validation().has_rows_of(other.validation()):
        raise InputError(
            f"{home} and {folder} were validated on different windows, so they cannot be tuned "
            "together. Train both with this birdnd, on the same recordings, data.noise, "
            "data.nocall and split.*."
        )
