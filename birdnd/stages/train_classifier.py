"""`train classifier`."""

from collections.abc import Sequence

from birdnd.config import Job
from birdnd.experiment.runs import best_of, set_current_classifier
from birdnd.stages.prepare import prepare_each, record, require_one_split
from birdnd.stages.training import check_trainable, show_runs, train


def main(jobs: Sequence[Job]) -> bool:
    require_one_split(jobs)
    each = [job.settings("classifier") for job in jobs]
    for settings in each:
        check_trainable(settings)
    corpora = prepare_each(each)
    runs = []
    for settings, prepared in zip(each, corpora, strict=True):
        record(settings, prepared)
        runs.append(train(settings, prepared.dataset))
    best = runs.index(best_of(runs))
    # A sweep may vary the mel settings or the noise, and detectors must follow the winner.
    record(each[best], corpora[best])
    set_current_classifier(each[best].out, runs[best])
    show_runs(jobs, runs, "row F1")
    return all(prepared.every_file_whole for prepared in corpora)
