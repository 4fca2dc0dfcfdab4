"""Names for what outputs were made from, to tell later whether they still hold."""

from pathlib import Path

from birdnd.decision.rule import Decision
from birdnd.formats.detections import WINDOWS_NAME
from birdnd.models.model_file import ModelInfo
from birdnd.results.retrained import RETRAINED_NAME
from birdnd.results.store import stored_state
from birdnd.settings import Settings
from birdnd.storage import content_hash, digest


def basis_of_index(results: Path, settings: Settings, info: ModelInfo, decision: Decision) -> str:
    sites = settings.sites and content_hash(settings.sites)
    places = [str(each and each.resolve()) for each in (settings.input, settings.review.folder)]
    model = info.scorer(decision), decision.model_dump(), _retraining(results, settings)
    return digest([model, sites, places, stored_state(results)])


def basis_of_history(results: Path, settings: Settings) -> str:
    """What a person changes. The rest changes only together with the tables."""
    verdicts = content_hash(settings.review.folder / WINDOWS_NAME)
    return digest([verdicts, _retraining(results, settings)])


def _retraining(results: Path, settings: Settings) -> str:
    return content_hash(results / RETRAINED_NAME) if settings.predict.retrained else ""
