"""`train detector group=A`."""

from collections.abc import Sequence

from birdnd.config import Job
from birdnd.corpus.dataset import Dataset
from birdnd.errors import InputError
from birdnd.experiment.runs import Run, current_classifier, find_current_classifier
from birdnd.nocall.methods import network_scopes
from birdnd.settings import GROUP_NAMES, Settings
from birdnd.stages.prepare import prepare_each, require_one_split
from birdnd.stages.training import (
    check_detector,
    check_shared_backbone,
    check_trainable,
    shares_trunk,
    show_runs,
    train_recorded,
    try_backbones,
)


def main(jobs: Sequence[Job]) -> bool:
    require_one_split(jobs)
    each = [job.settings("detector") for job in jobs]
    for settings in each:
        _check_group(settings)
        check_trainable(settings)
    parents = [_parent(job, settings) for job, settings in zip(jobs, each, strict=True)]
    own = [settings for settings in each if settings.detector.trunk == "own"]
    corpora = prepare_each(each, before_decoding=lambda: try_backbones(own))
    for settings, prepared in zip(each, corpora, strict=True):
        _check_fits(settings, prepared.dataset)
    trained = [
        (job, train_recorded(settings, prepared, part, parent))
        for job, settings, prepared, parent in zip(jobs, each, corpora, parents, strict=True)
        for part in network_scopes(settings.detector, prepared.dataset.group_of, settings.group)
    ]
    show_runs([job for job, _ in trained], [run for _, run in trained], "accuracy")
    return all(prepared.every_file_whole for prepared in corpora)


def _parent(job: Job, settings: Settings) -> Run | None:
    if not shares_trunk(settings):
        return None
    classifier = current_classifier(settings.out)
    if {"backbone", "backbone.name"} & {key.removeprefix("detector.") for key in job.overrides}:
        check_shared_backbone(settings, classifier.config.backbone.name)
    # Raises if the weights that the detector builds on are gone.
    classifier.weights()
    return classifier


def _check_group(settings: Settings) -> None:
    names = list(GROUP_NAMES[: settings.split.groups])
    if settings.group not in names and (settings.group or settings.detector.name == "oe"):
        problem = f"There is no group {settings.group}" if settings.group else "Name a group"
        raise InputError(f"{problem}: use group={names[0]}, or -m group={','.join(names)} for all.")


def _check_fits(settings: Settings, dataset: Dataset) -> None:
    check_detector(settings, dataset)
    filled = [GROUP_NAMES[group] for group in sorted(set(dataset.group_of))]
    if settings.group not in (None, *filled):
        raise InputError(
            f"Group {settings.group} has no species, since the corpus has only "
            f"{len(dataset.species)}. Choose from {', '.join(filled)}."
        )
    classifier = find_current_classifier(settings.out)
    if classifier and classifier.config.dataset != dataset.name:
        raise InputError(
            f"The recordings, labels, data.noise, data.nocall, data.label_noise or mel settings "
            f"differ from those of {classifier.name}. "
            "Run `birdnd train classifier` with the new ones first."
        )
