"""The one file that prediction needs: safetensors weights with a JSON description."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError, model_validator
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from birdnd.errors import InputError
from birdnd.nocall.decision import Decision
from birdnd.settings import (
    GROUP_NAMES,
    Frozen,
    GateSettings,
    MelSettings,
    Rule,
    SpeciesName,
    TuneSettings,
)
from birdnd.storage import write_bytes

FORMAT_VERSION = 1
METADATA_KEY = "birdnd"
CLASSIFIER = "classifier"
# The prefix of the weights in a checkpoint, which holds one network.
NETWORK = "network"


class Part(Frozen):
    """One network. `backbone` is None for a detector on the classifier's trunk."""

    run: str
    backbone: str | None


class ModelInfo(Frozen):
    """`parts` are the classifier and the detectors by group. `auto` means `best_rule`."""

    format_version: int = FORMAT_VERSION
    species: tuple[str, ...]
    names: dict[str, SpeciesName]
    group_of: tuple[int, ...]
    mel: MelSettings
    parts: dict[str, Part]
    weights_digest: str
    decisions: dict[Rule, Decision]
    best_rule: Rule
    gate: GateSettings
    tune: TuneSettings

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        groups = (
            len(self.decisions[self.best_rule].cutoffs) if self.best_rule in self.decisions else 0
        )
        sizes = {(len(each.thresholds), len(each.cutoffs)) for each in self.decisions.values()}
        if (
            sizes != {(len(self.species), groups)}
            or len(self.group_of) != len(self.species)
            or not set(self.group_of) <= set(range(groups))
            or not {CLASSIFIER} <= set(self.parts) <= {CLASSIFIER, *GROUP_NAMES[:groups]}
        ):
            raise ValueError("species, groups and thresholds do not match")
        return self


def digest_weights(weights: Mapping[str, NDArray[np.generic]]) -> str:
    """Stays the same when only thresholds change, so that stored scores stay valid."""
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()


def write_model(path: Path, info: ModelInfo, weights: Mapping[str, NDArray[np.generic]]) -> None:
    """`weights` are named <part>.<parameter>."""
    write_bytes(path, save(dict(weights), {METADATA_KEY: info.model_dump_json()}))


def read_model_info(path: Path) -> ModelInfo:
    if not path.is_file():
        raise InputError(
            f"There is no model file {path.absolute()}. "
            "Check model=, or make one with `birdnd run`."
        )
    try:
        with safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})[METADATA_KEY])
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {description['format_version']}, and this birdnd "
                f"reads up to {FORMAT_VERSION}. Upgrade birdnd."
            )
        return ModelInfo.model_validate(description)
    except SafetensorError as error:
        raise InputError(
            f"{path} is cut short or is not a model file ({error}). "
            "Copy it again, or write it anew with `birdnd tune`."
        ) from error
    except (KeyError, TypeError, json.JSONDecodeError, ValidationError) as error:
        raise InputError(
            f"{path} is not a birdnd model. Set model= to a file that `birdnd tune` wrote."
        ) from error


def read_weights(path: Path, part: str) -> dict[str, NDArray[np.generic]]:
    """The tensors named <part>.<name> in a model file or a checkpoint, by name."""
    prefix = f"{part}."
    with safe_open(path, "numpy") as file:
        names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}
