"""What a person's verdicts have changed about a model, for one results folder."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from birdnd.arrays import Floats
from birdnd.decision.rule import OPEN, Decision, logit
from birdnd.errors import InputError, some_of
from birdnd.models.model_file import METADATA_KEY, ModelInfo, digest_weights
from birdnd.ownership import publishing_file
from birdnd.results.embeddings import Background, Embedded
from birdnd.storage import digest, write_bytes
from birdnd.values import SpeciesName, shown_names

RETRAINED_NAME = "retrained.safetensors"
FORMAT_VERSION = 1
NEW_THRESHOLD = 0.5


def new_threshold(asked: float | None) -> float:
    """The logit for a species that the model does not know, under that `predict.threshold`."""
    return float(logit(np.array(NEW_THRESHOLD if asked is None else asked)))


@dataclass(frozen=True)
class Head:
    """Corrections to the logits of some `species`, which may be new to the model.

    `weights` [species, width] apply to departures from the `background`. Those that are looked for
    `everywhere` were confirmed where the range model does not expect them.
    """

    species: tuple[str, ...]
    background: Background
    weights: Floats
    biases: Floats
    everywhere: tuple[str, ...]

    def corrections(self, stored: Embedded) -> Floats:
        """[window, species]"""
        return self.background.similarities(stored, self.weights) + self.biases

    def arrays(self) -> dict[str, Floats]:
        own = {"weights": self.weights, "biases": self.biases}
        return own | {"mean": self.background.mean, "scale": self.background.weights}

    @cached_property
    def digest(self) -> str:
        return digest([self.species, digest_weights(self.arrays())])


@dataclass(frozen=True)
class Retrained:
    """For the model's `scorer`: a head if one was trained, and `thresholds` that were raised."""

    scorer: str
    head: Head | None = None
    thresholds: Mapping[str, float] = field(default_factory=dict)

    @property
    def species(self) -> tuple[str, ...]:
        return self.head.species if self.head else ()

    @property
    def overall_scorer(self) -> str:
        return f"m{digest([self.scorer, self.head.digest])}" if self.head else self.scorer

    def scorer_of(self, species: str) -> str:
        return self.overall_scorer if species in self.species else self.scorer

    def widened(self, info: ModelInfo) -> ModelInfo:
        """With the new species after the model's own."""
        new = sorted(set(self.species) - set(info.species))
        update = {
            "species": (*info.species, *new),
            "names": info.names | {label: SpeciesName(label, "") for label in new},
        }
        return info.model_copy(update=update) if new else info

    def deciding(self, decision: Decision, info: ModelInfo, for_new: float | None) -> Decision:
        """With a threshold for each of `info`'s species. None is lower than it was."""
        thresholds = chain(decision.thresholds, repeat(new_threshold(for_new)))
        raised = {label: float(logit(np.array(each))) for label, each in self.thresholds.items()}
        both = zip(info.species, thresholds, strict=False)
        own = tuple(max(each, raised.get(label, -OPEN)) for label, each in both)
        return decision.model_copy(update={"thresholds": own})

    def notes(self, info: ModelInfo) -> list[str]:
        names = shown_names(info.species, info.names)
        changed = {
            "Retrained on your verdicts": [names[each] for each in self.species],
            "Thresholds that you raised": [
                f"{names.get(each, each)} ({own:.4g})" for each, own in self.thresholds.items()
            ],
        }
        notes = [f"{what}: {some_of(own)}." for what, own in changed.items() if own]
        return [*notes, "predict.retrained=false gives the model's own results."] if notes else []

    def write(self, results: Path) -> None:
        described: dict[str, Any] = {"format_version": FORMAT_VERSION, "scorer": self.scorer}
        described |= {"species": self.species, "thresholds": self.thresholds}
        described["everywhere"] = self.head.everywhere if self.head else ()
        arrays = self.head.arrays() if self.head else {}
        content = save(
            {name: np.ascontiguousarray(each) for name, each in arrays.items()},
            {METADATA_KEY: json.dumps(described)},
        )
        with publishing_file(results / RETRAINED_NAME) as staged:
            write_bytes(staged, content)

    @classmethod
    def read(cls, results: Path) -> Self | None:
        path = results / RETRAINED_NAME
        if not path.is_file():
            return None
        try:
            with safe_open(path, "numpy") as file:
                described: dict[str, Any] = json.loads((file.metadata() or {})[METADATA_KEY])
                if described["format_version"] > FORMAT_VERSION:
                    raise InputError(f"{path} is from a newer birdnd. Upgrade birdnd.")
                head = None
                if species := tuple(described["species"]):
                    names = "mean", "scale", "weights", "biases"
                    mean, scale, weights, biases = map(file.get_tensor, names)
                    head = Head(
                        species,
                        Background(mean, scale),
                        weights,
                        biases,
                        tuple(described["everywhere"]),
                    )
                return cls(described["scorer"], head, described["thresholds"])
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged. Delete it, and retrain in `birdnd serve`."
            ) from error
