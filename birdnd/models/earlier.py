"""An earlier birdnd model as `backbone.file`, from which a new one is fine-tuned."""

from functools import lru_cache
from pathlib import Path

from safetensors import SafetensorError, safe_open

from birdnd.errors import InputError
from birdnd.models.model_file import CLASSIFIER, METADATA_KEY, Model, ModelInfo, read_model
from birdnd.storage import file_stamp


def earlier_model(path: Path | None) -> Model | None:
    """None for any other file of weights."""
    return _read(path.absolute(), file_stamp(path)) if path else None


@lru_cache(maxsize=2)
def _read(path: Path, stamp: str) -> Model | None:
    try:
        with safe_open(path, "numpy") as file:
            if METADATA_KEY not in (file.metadata() or {}):
                return None
    except SafetensorError, OSError:
        return None
    model = read_model(path)
    if (part := model.info.parts[CLASSIFIER]).frozen:
        raise InputError(
            f"{path} is a head on backbone={part.backbone}, and has no CNN to fine-tune. "
            "Drop backbone.file=, and train on that backbone again."
        )
    return model


def classifier_licences(info: ModelInfo) -> tuple[str, ...]:
    """Those that bind its classifier, and so any that starts from it."""
    if info.card and info.card.training:
        return info.card.training.licences
    licence = info.encoder.licence(info.parts[CLASSIFIER].backbone or "")
    return (licence,) if licence else ()
