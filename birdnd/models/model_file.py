"""The one file that prediction needs: safetensors weights with a JSON description."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError, model_validator
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from birdnd.arrays import Flags
from birdnd.errors import InputError
from birdnd.nocall.decision import Decision
from birdnd.nocall.methods import Scope, watched_groups
from birdnd.settings import (
    Count,
    Frozen,
    GateSettings,
    MelSettings,
    Method,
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
# Beside a network's weights, the bytes of its ONNX graph, if it has one.
GRAPH, GRAPH_INPUT = "onnx", "inputs"


Weights = dict[str, NDArray[np.generic]]


class Part(Frozen):
    """One network. `backbone` is None without a trunk of its own. A classifier has no `scopes`.

    `frames` is the length of the pieces that it was trained on.
    """

    run: str
    backbone: str | None
    frames: Count
    scopes: tuple[Scope, ...] = ()


class ModelInfo(Frozen):
    """`parts` are the classifier, any others averaged with it, and the networks of `detector`.

    `auto` means `best_rule`. `candidates` names all the runs that the parts were chosen from.
    """

    format_version: int = FORMAT_VERSION
    species: tuple[str, ...]
    names: dict[str, SpeciesName]
    group_of: tuple[int, ...]
    mel: MelSettings
    detector: Method | None
    parts: dict[str, Part]
    candidates: str
    weights_digest: str
    decisions: dict[Rule, Decision]
    best_rule: Rule
    gate: GateSettings
    tune: TuneSettings

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        groups = self.groups if self.best_rule in self.decisions else 0
        sizes = {(len(each.thresholds), len(each.cutoffs)) for each in self.decisions.values()}
        if (
            sizes != {(len(self.species), groups)}
            or len(self.group_of) != len(self.species)
            or not set(self.group_of) <= set(range(groups))
            or not (CLASSIFIER in self.parts and self.parts[CLASSIFIER].backbone)
            or bool(self.detector) != bool(self.scopes)
            or not set().union(*self.scopes) <= set(range(len(self.species)))
        ):
            raise ValueError("species, groups and thresholds do not match")
        return self

    @property
    def groups(self) -> int:
        return len(self.decisions[self.best_rule].cutoffs)

    @property
    def scopes(self) -> list[Scope]:
        return [scope for part in self.parts.values() for scope in part.scopes]

    def shares_trunk(self, part: str) -> bool:
        return not self.parts[part].backbone and self.detector != "loudness"

    @cached_property
    def watched(self) -> Flags:
        """Which groups each of the detectors' outputs speaks for, [output, group]."""
        return watched_groups(self.scopes, np.array(self.group_of), self.groups)


@dataclass(frozen=True)
class Model:
    """A description, and for each part the file and prefix of its weights."""

    info: ModelInfo
    sources: Mapping[str, tuple[Path, str]]

    def graphs(self) -> dict[str, bytes] | None:
        """Each part's graph, if all have one."""
        graphs = {}
        for part, (path, prefix) in self.sources.items():
            with safe_open(path, "numpy") as file:
                if f"{prefix}.{GRAPH}" not in file.keys():  # noqa: SIM118
                    return None
                graphs[part] = file.get_tensor(f"{prefix}.{GRAPH}").tobytes()
        return graphs


def all_weights(sources: Mapping[str, tuple[Path, str]]) -> Weights:
    """Named <part>.<parameter>."""
    return {
        f"{part}.{name}": array
        for part, source in sources.items()
        for name, array in read_weights(*source).items()
    }


def digest_weights(weights: Weights) -> str:
    """Stays the same when only thresholds change, so that stored scores stay valid."""
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()


def write_model(path: Path, model: Model) -> None:
    metadata = {METADATA_KEY: model.info.model_dump_json()}
    write_bytes(path, save(all_weights(model.sources), metadata))


def read_model(path: Path) -> Model:
    info = read_model_info(path)
    return Model(info, {part: (path, part) for part in info.parts})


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


def read_weights(path: Path, part: str) -> Weights:
    """The tensors named <part>.<name> in a model file or a checkpoint, by name."""
    prefix = f"{part}."
    with safe_open(path, "numpy") as file:
        names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}
