"""Writing a Kaggle submission."""

from pathlib import Path

from birdnd.decision.rule import Decision
from birdnd.errors import some_of
from birdnd.formats.kaggle import SAMPLE_NAME, TestSet, species_columns, submission_table
from birdnd.formats.tables import write_table
from birdnd.inference.rows import AnsweredRows, answer_test_set
from birdnd.models.model_file import Model
from birdnd.ownership import adopt, publishing_file, require_own
from birdnd.settings import Settings
from birdnd.terminal import say, warn


def check_submission_path(settings: Settings) -> None:
    path = settings.submission.path
    if settings.given & {"submission.path", "model"} and _may_be_of_format_1(path, settings):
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


def write_submission(
    settings: Settings, model: Model, decision: Decision, test: TestSet
) -> AnsweredRows | None:
    """None while the test set has no audio, as before a notebook is scored."""
    path = settings.submission.path
    if test.sample and not test.files:
        with publishing_file(path) as staged:
            write_table(staged, test.sample.cells)
        say(f"{test.folder} has no audio yet, so {path} holds the rows of {test.sample.path.name}")
        return None
    answered = answer_test_set(settings, model, decision, test)
    layout, species = settings.submission.format or test.default_format(), answered.species
    columns = list(species)
    if layout == "scores" and test.sample and test.default_format() == "scores":
        columns = species_columns(test.sample)
    asked = {row.species for row in answered.rows if row.species} | set(columns)
    if unknown := sorted(asked - set(species)):
        warn(f"The model does not know {some_of(unknown)}, and answers that they are absent.")
    predicted = answered.predicted
    table = submission_table(
        layout, answered.rows, species, predicted.calls, predicted.scores, columns
    )
    with publishing_file(path) as staged:
        write_table(staged, table, float_format="%.9g")
    say(f"Wrote {path}: {len(table)} rows")
    return answered
