"""Opening a results folder with what it remembers of the commands that wrote it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from birdnd.decision.rule import Decision
from birdnd.errors import InputError
from birdnd.formats.detections import SCORES_NAME
from birdnd.models.model_file import Model, ModelInfo
from birdnd.models.published import PublishedInfo
from birdnd.ownership import Ledger
from birdnd.results.folder import ResultsFolder, results_path
from birdnd.results.outputs import FORMATS, RemovedCalls
from birdnd.results.publish import ORIGIN, needs_every_score
from birdnd.results.retrained import RETRAINED_NAME, Retrained
from birdnd.results.store import open_store
from birdnd.settings import PredictSettings, Region, Settings
from birdnd.terminal import warn


def reopened(
    settings: Settings, source: Path, recordings: list[Path], model: Model, decision: Decision
) -> ResultsFolder:
    path = results_path(settings, source)
    settings = with_former_tables(settings, path)
    choices = _output_choices(settings, path, model.info)
    # What is scored now must serve all the folder's outputs.
    every_score = needs_every_score(choices)
    results = ResultsFolder(settings, source, recordings, model, decision, choices, every_score)
    if choices.retrained and (retrained := Retrained.read(path)):
        if retrained.scorer == results.retrained.scorer:
            results.follow(retrained)
        else:
            warn(
                f"{path / RETRAINED_NAME} was made for another model, gate or smoothing, and is "
                "not used. Retrain in `birdnd serve`."
            )
    return results


def origin_of(results: Path) -> dict[str, Any]:
    """The terminal and the report say what holds, so a spoilt file may say nothing."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((results / ORIGIN).read_bytes()))
    return {}


def _output_choices(settings: Settings, results: Path, info: ModelInfo) -> PredictSettings:
    """A results folder keeps its place and kinds of output, unless the user says otherwise."""
    if (results / SCORES_NAME).is_file() and not Ledger(results).series:
        # Format 1 lists its outputs in the store, and opening that moves them to the ledger.
        with open_store(results, info, windowing="", sparse=False):
            pass
    former = Ledger(results).series
    kept: dict[str, Any] = {
        "formats": tuple(name for name, output in FORMATS.items() if output.is_among(former)),
        "removed": RemovedCalls.is_among(former),
    }
    has_ranges = isinstance(info, PublishedInfo) and info.published.has_ranges
    if has_ranges and ORIGIN in former:
        kept |= _former_region(results)
    # One coordinate alone can only be null, which drops the place.
    if settings.given & {"predict.latitude", "predict.longitude"}:
        kept |= {"latitude": settings.predict.latitude, "longitude": settings.predict.longitude}
    if kept.get("latitude") is None and not settings.sites:
        kept.pop("occurrence", None)
    return settings.over("predict", settings.predict.model_copy(update=kept))


def with_former_tables(settings: Settings, results: Path) -> Settings:
    """A results folder keeps its table of sites too, and the verdicts that its history follows."""
    for key in {"sites", "review.folder"} - settings.given:
        with suppress(ValueError, LookupError, TypeError):
            former = origin_of(results)[key]
            settings = settings.giving({key: Path(former)})
    return settings


def require_verdicts(settings: Settings, choices: PredictSettings) -> None:
    """Without them, detections that a person has ruled out would count again."""
    folder = settings.review.folder
    if "history" in choices.formats and "review.folder" in settings.given and not folder.is_dir():
        raise InputError(
            f"The history follows the verdicts in {folder.absolute()}, which is not there. "
            "Say where they are with review.folder=, or name an empty folder to go without."
        )


def _former_region(results: Path) -> dict[str, Any]:
    with suppress(ValueError, LookupError, TypeError):
        keys = origin_of(results)["predict"]
        return dict(Region(**{name: keys[name] for name in Region.model_fields}))
    return {}
