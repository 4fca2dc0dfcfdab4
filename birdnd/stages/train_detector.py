"""`train detector group=A`."""

from collections.abc import Sequence

from birdnd.config import Job
from birdnd.corpus.dataset import Dataset
from birdnd.errors import InputError
from birdnd.experiment.runs import Run, current_classifier, find_current_classifier
from birdnd.settings import GROUP_NAMES, Settings
from birdnd.stages.prepare import prepare_each, record, require_one_split
from birdnd.stages.training import check_trainable, show_runs, train


def main(jobs: Sequence[Job]) -> bool:
    require_one_split(jobs)
    each = [job.settings("detector") for job in jobs]
    for settings in each:
        _check_group(settings)
        check_trainable(settings)
    parents = [parent_of(settings) for settings in each]
    corpora = prepare_each(each)
    for settings, parent, prepared in zip(each, parents, corpora, strict=True):
        _check_fits(settings, parent, prepared.dataset)
    runs = []
    for settings, parent, prepared in zip(each, parents, corpora, strict=True):
        if find_current_classifier(settings.out) is None:
            record(settings, prepared)
        runs.append(train(settings, prepared.dataset, settings.group, parent))
    show_runs(jobs, runs, "accuracy")
    return all(prepared.every_file_whole for prepared in corpora)


def parent_of(settings: Settings) -> Run | None:
    return current_classifier(settings.out) if settings.detector.trunk == "shared" else None


def filled_groups(dataset: Dataset) -> list[str]:
    return [GROUP_NAMES[group] for group in sorted(set(dataset.group_of))]


def _check_group(settings: Settings) -> None:
    names = list(GROUP_NAMES[: settings.split.groups])
    if settings.group not in names:
        problem = f"There is no group {settings.group}" if settings.group else "Name a group"
        raise InputError(f"{problem}: use group={names[0]}, or -m group={','.join(names)} for all.")


def _check_fits(settings: Settings, parent: Run | None, dataset: Dataset) -> None:
    if settings.group not in filled_groups(dataset):
        raise InputError(
            f"Group {settings.group} has no species, since the corpus has only "
            f"{len(dataset.species)}. Choose from {', '.join(filled_groups(dataset))}."
        )
    if parent and parent.config.dataset != dataset.name:
        raise InputError(
            f"The recordings, labels or mel settings differ from those that {parent.name} was "
            "trained on. Run `birdnd train classifier` with them first."
        )
