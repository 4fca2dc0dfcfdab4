"""Keeping the recordings that a model learned from out of its evaluation."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from birdnd.config import Job
from birdnd.corpus.dataset import build_dataset
from birdnd.corpus.sources import list_sources
from birdnd.errors import InputError, some_of
from birdnd.experiment.run_files import run_folder
from birdnd.inference.overlap import trained_on
from birdnd.models.model_file import CLASSIFIER, Model
from birdnd.settings import Settings
from birdnd.terminal import warn


def heard_in_training(model: Model, settings: Settings, paths: Collection[Path]) -> set[Path]:
    """Those of the recordings to leave out, which the user is told of. Some must remain."""
    heard = trained_on(knowing_its_corpus(model, settings), paths, settings.predict.channel)
    names = some_of(sorted(path.name for path in heard), 3)
    if heard and len(heard) == len(paths):
        raise InputError(
            f"The model was trained on all {len(heard)} of these recordings ({names}), or on "
            "copies or reviewed windows of them, so they would flatter it. "
            "Evaluate on other recordings."
        )
    if heard:
        warn(
            f"Left out, because the model was trained on them, or on copies or reviewed windows of "
            f"them: {len(heard)} of {len(paths)} recordings ({names})."
        )
    return heard


def knowing_its_corpus(model: Model, settings: Settings) -> Model:
    """A model of format 1 does not describe its recordings, but its experiment can find them."""
    if model.learned_from:
        return model
    if run_folder(settings.out, model.info.parts[CLASSIFIER].run).result.is_file():
        with suppress(InputError):
            recorded = Job({"out": str(settings.out)}).settings()
            recorded = recorded.model_copy(update={"mel": model.info.mel})
            dataset, _ = build_dataset(recorded, list_sources(recorded))
            return replace(model, learned_from=dataset.learned_from)
    warn(
        "This model is from before birdnd noted which recordings a model learns from, and its "
        "corpus is not here. The figures hold only if it was not trained on these."
    )
    return model
