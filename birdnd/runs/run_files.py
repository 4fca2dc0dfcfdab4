"""The files in a run's folder."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from birdnd.decision.validation import Validation
from birdnd.errors import InputError
from birdnd.models.model_file import Weights
from birdnd.storage import read_arrays, write_arrays

# Past this, arrays of every window by every species would outgrow the corpus itself.
MANY_SPECIES = 400


@dataclass(frozen=True)
class _File:
    name: str

    def __get__(self, folder: RunFolder, _: type) -> Path:
        return folder.path / self.name


@dataclass(frozen=True)
class RunFolder:
    path: Path
    config = _File("config.json")
    checkpoint = _File("checkpoint.safetensors")
    weights = _File("weights.safetensors")
    features = _File("features.safetensors")
    out_of_fold = _File("survey.safetensors")
    learned_from = _File("learned_from.safetensors")
    timing = _File("timing.json")
    metrics = _File("metrics.csv")
    windows = _File("validation.csv")
    validation = _File("validation.safetensors")
    # Written last, so it marks the run as finished.
    result = _File("result.json")

    @property
    def events(self) -> Path:
        """For TensorBoard, which shows all the runs under one folder side by side."""
        return self.path.parents[1] / "tensorboard" / self.path.name


def run_folder(out: Path, name: str) -> RunFolder:
    return RunFolder(out / "runs" / name)


def read_validation(folder: RunFolder, species: int, members: Sequence[str] = ()) -> Validation:
    """With many species, what can be worked out from other files is not stored again."""
    if members and not folder.validation.exists():
        folds = (RunFolder(folder.path.with_name(name)) for name in members)
        return Validation.joined([read_validation(each, species) for each in folds])
    arrays = read_arrays(folder.validation)
    if "source" not in arrays:
        source = np.zeros((len(arrays["kind"]), species), bool)
        source[tuple(arrays.pop("source_at").T)] = True
        arrays["source"] = source
    if "logits" not in arrays:
        weight, bias = arrays.pop("head_weight"), arrays.pop("head_bias")
        features = read_arrays(folder.features)["features"].astype(np.float32)
        pieces = (piece @ weight.T for piece in features.swapaxes(0, 1))
        arrays["logits"] = reduce(np.maximum, pieces) + bias
    return Validation(**arrays)


def write_validation(folder: RunFolder, validation: Validation, head: Weights | None) -> None:
    """`head` is a classifier's last layer, which makes its logits from its features."""
    arrays = dict(vars(validation))
    if validation.source.shape[1] > MANY_SPECIES:
        arrays["source_at"] = np.argwhere(arrays.pop("source"))
        if head:
            del arrays["logits"]
            arrays |= {f"head_{name}": array for name, array in head.items()}
    write_arrays(folder.validation, arrays)


def keep_backbone(folder: RunFolder, name: str, graph: Callable[[], bytes]) -> None:
    """An experiment's runs share one copy of a frozen backbone's graph."""
    try:
        read_backbone(folder, name)
    except InputError:
        content = graph()
        arrays = {"graph": content, "hash": xxh3_128_digest(content)}
        arrays_of_bytes = {key: np.frombuffer(each, np.uint8) for key, each in arrays.items()}
        write_arrays(_backbone_path(folder, name), arrays_of_bytes)


def read_backbone(folder: RunFolder, name: str) -> NDArray[np.uint8]:
    path = _backbone_path(folder, name)
    with suppress(InputError, KeyError):
        arrays = read_arrays(path)
        if xxh3_128_digest(arrays["graph"].data) == arrays["hash"].tobytes():
            return arrays["graph"]
    raise InputError(
        f"{path} is missing or damaged. Run the same training command again, which writes it "
        "anew without training."
    )


def _backbone_path(folder: RunFolder, name: str) -> Path:
    return folder.path.parents[1] / "backbones" / f"{name}.safetensors"
