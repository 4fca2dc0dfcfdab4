"""Which of an experiment's classifiers is the one to tune and predict with."""

from pathlib import Path

from birdnd.errors import InputError, some_of
from birdnd.ownership import publishing_file
from birdnd.runs.finished import Run
from birdnd.runs.record import damaged_record
from birdnd.runs.run_files import run_folder
from birdnd.storage import write_json
from birdnd.values import Frozen

CURRENT_NAME = "current.json"


class Current(Frozen):
    """The classifier that `tune` takes, and the corpus as it was for that. Format 1 lacks it."""

    classifier: str
    listing: str | None = None
    corpus_stamp: str | None = None


def write_current(out: Path, current: Current) -> None:
    with publishing_file(out / CURRENT_NAME) as staged:
        write_json(staged, current.model_dump())


def read_current(out: Path) -> Current | None:
    path = out / CURRENT_NAME
    return Current.read(path, damaged_record(path)) if path.is_file() else None


def find_current_classifier(out: Path) -> Run | None:
    current = read_current(out)
    folder = current and run_folder(out, current.classifier)
    return Run.read(folder) if folder and folder.result.is_file() else None


def current_classifier(out: Path) -> Run:
    """The classifier last asked for, or the best of the last sweep."""
    run = find_current_classifier(out)
    if run is None:
        if inner := sorted(str(path.parent) for path in out.glob(f"*/{CURRENT_NAME}")):
            raise InputError(
                f"{out} holds several experiments. Set out= to one of {some_of(inner)}."
            )
        raise InputError(
            f"{out.absolute()} has no trained classifier. "
            "Run `birdnd train classifier` first, or set out= to an experiment that has one. "
            "model=birdnet predicts without training."
        )
    return run
