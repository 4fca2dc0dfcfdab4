"""`predict --submission`: answer the test set under `data.root`."""

from collections.abc import Collection, Sequence
from pathlib import Path

from birdnd.config import Job
from birdnd.errors import InputError, some_of
from birdnd.formats.kaggle import (
    SAMPLE_NAME,
    TestSet,
    read_test_set,
    species_columns,
    submission_table,
)
from birdnd.formats.tables import write_table
from birdnd.inference.engine import Engine
from birdnd.inference.rows import RowScores, answer_rows, score_test_files
from birdnd.models.model_file import Model
from birdnd.nocall.decision import Decision
from birdnd.ownership import adopt, publishing_file, require_own
from birdnd.settings import Settings, SubmissionFormat
from birdnd.stages.model import open_model
from birdnd.terminal import say, show_table, warn, warn_of_files


def main(jobs: Sequence[Job]) -> bool:
    each = [job.settings() for job in jobs]
    if len({settings.submission.path for settings in each}) < len(each):
        raise InputError(
            "The jobs of this sweep would overwrite each other's submission. "
            "Put the swept key in the path, as in 'submission.path=${out}/${gate.rule}.csv'."
        )
    whole = True
    for job, settings in zip(jobs, each, strict=True):
        scored = submit(settings, job.overrides, read_test_set(settings.data.root))
        whole &= not (scored and scored.problems)
    if len(jobs) > 1:
        rows = [(job.label, done.submission.path) for job, done in zip(jobs, each, strict=True)]
        show_table("Sweep", ("job", "submission"), rows)
    return whole


def check_submission_path(settings: Settings, typed: Collection[str]) -> None:
    path = settings.submission.path
    if ("submission.path" in typed or "model" in typed) and _may_be_of_format_1(path, settings):
        # With no digest, it is kept aside before it is replaced.
        adopt(path.parent, [(path.name, "")])
    require_own(path.parent, [path.name])


def _may_be_of_format_1(path: Path, settings: Settings) -> bool:
    """That left no record of submissions outside an experiment."""
    is_answers = settings.labels and settings.labels.resolve() == path.resolve()
    if is_answers or path.name in (SAMPLE_NAME, "solution.csv", "test.csv") or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(7) == b"row_id,"


def submit(settings: Settings, typed: Collection[str], test: TestSet) -> RowScores | None:
    path = settings.submission.path
    check_submission_path(settings, typed)
    if test.sample and not test.files:
        # A model that will not load should fail now, and not when the notebook is scored.
        open_model(settings, typed, "submission")
        with publishing_file(path) as staged:
            write_table(staged, test.sample.cells)
        say(f"{test.folder} has no audio yet, so {path} holds the rows of {test.sample.path.name}")
        return None
    scored = score_test_set(settings, *open_model(settings, typed, "submission"), test)
    layout = _layout(settings, test)
    columns = list(scored.species)
    if layout == "scores" and test.sample and test.default_format() == "scores":
        columns = species_columns(test.sample)
    asked = {row.species for row in scored.rows if row.species} | set(columns)
    if unknown := sorted(asked - set(scored.species)):
        warn(f"The model does not know {some_of(unknown)}, and answers that they are absent.")
    table = submission_table(
        layout, scored.rows, scored.species, scored.calls, scored.scores, columns
    )
    with publishing_file(path) as staged:
        write_table(staged, table, float_format="%.9g")
    say(f"Wrote {path}: {len(table)} rows")
    return scored


def score_test_set(
    settings: Settings, model: Model, decision: Decision, test: TestSet
) -> RowScores:
    files = score_test_files(
        Engine(model, decision, settings.device, settings.predict.engine),
        test,
        settings.predict.channel,
    )
    scored = answer_rows(files, model.info, decision, test, _layout(settings, test))
    warn_of_files("Replace these recordings; rows without audio say nocall", scored.problems)
    return scored


def _layout(settings: Settings, test: TestSet) -> SubmissionFormat:
    return settings.submission.format or test.default_format()
