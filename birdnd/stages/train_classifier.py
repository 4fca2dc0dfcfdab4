"""`train classifier`."""

from collections.abc import Sequence

from birdnd.config import Job
from birdnd.experiment.runs import best_of, by_validation, current_classifier
from birdnd.stages.prepare import prepare_each, require_one_split
from birdnd.stages.training import (
    check_negatives,
    check_trainable,
    make_current,
    show_runs,
    train_recorded,
    try_backbones,
)
from birdnd.terminal import say


def main(jobs: Sequence[Job]) -> bool:
    require_one_split(jobs)
    each = [job.settings("classifier") for job in jobs]
    for settings in each:
        check_trainable(settings)
    corpora = prepare_each(each, before_decoding=lambda: try_backbones(each))
    for prepared in corpora:
        check_negatives(prepared.dataset)
    runs = list(map(train_recorded, each, corpora))
    for out in {settings.out for settings in each}:
        own = [run for run in runs if run.folder.path.is_relative_to(out)]
        best = runs.index(best_of(by_validation(own)[0] if len(own) > 1 else own))
        make_current(each[best], corpora[best], runs[best])
    show_runs(jobs, runs, "row F1")
    if len(jobs) > 1:
        for settings in {settings.out: settings for settings in each}.values():
            say(f"`birdnd tune` takes {current_classifier(settings.out).name}")
    return all(prepared.every_file_whole for prepared in corpora)
