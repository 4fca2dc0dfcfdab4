"""Answer the Kaggle test set under `data.root`."""

from functools import partial
from pathlib import Path

from birdnd.errors import InputError
from birdnd.experiment.jobs import Done, Jobs, require_distinct
from birdnd.experiment.model_choice import open_model
from birdnd.formats.kaggle import read_test_set
from birdnd.inference.asked_species import for_corpus
from birdnd.results.submission import check_submission_path, write_submission
from birdnd.terminal import show_sweep


def submit(jobs: Jobs) -> Done[Path]:
    if any(job.input for job in jobs):
        raise InputError("--submission answers the test set under data.root=, so drop input=.")
    paths, whole = [job.submission.path for job in jobs], True
    require_distinct(paths, "submission.path=${out}/${gate.rule}.csv")
    for job in jobs:
        test = read_test_set(job.data.root)
        check_submission_path(job)
        # Also while there is no audio: a model that will not load should fail before it is scored.
        as_asked = partial(for_corpus, root=job.data.root, test=test)
        answered = write_submission(job, *open_model(job, "submission", as_asked), test)
        whole &= not (answered and answered.problems)
    if len(jobs) > 1:
        show_sweep("Sweep", [job.swept for job in jobs], ["submission"], zip(paths))
    return Done(paths, whole)
