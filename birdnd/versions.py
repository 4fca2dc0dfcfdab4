"""Naming the code that a stored thing depends on, so that it is never taken for another's."""

import importlib
from collections.abc import Mapping
from typing import Literal

from birdnd.errors import InputError
from birdnd.storage import digest

Stage = Literal["mel", "networks", "training", "detectors"]
Versions = dict[Stage, str]
# What a trained network needs unchanged, to give the scores that it gave.
FRONT_END: tuple[Stage, ...] = ("mel", "networks")

# A stage's version follows from the numbers that these modules name.
MODULES: dict[Stage, tuple[str, ...]] = {
    "mel": ("audio.mel", "audio.windows"),
    "networks": ("models.networks", "models.detectors"),
    "training": (
        *("audio.activity", "corpus.dataset", "nocall.validation", "training.augment"),
        *("training.batches", "training.calibration", "training.criteria", "training.frames"),
        *("training.loop", "training.losses", "training.refit", "training.sampling"),
        *("training.scenes", "training.schedule", "training.survey", "training.validation"),
    ),
    "detectors": ("training.bank", "training.detector_scale"),
}
# The name of each stage's present numbers. Where a change leaves results alone, keep the name
# under the new digest. Where other logic gives other results, change the name.
NAMES: dict[Stage, dict[str, str]] = {
    "mel": {"303a7f70de3d": "1"},
    "networks": {"2e48f855e67f": "1"},
    "training": {"7fc321cab445": "1"},
    "detectors": {"0a7172ff7d03": "2"},
}
# Format 1 recorded no versions, and had these.
FORMAT_1: Versions = dict.fromkeys(MODULES, "1")


def version_of(stage: Stage) -> str:
    """Numbers that have no name go by their digest. All stages but the first load torch."""
    numbers = {
        f"{module}.{name}": f"{value:.9g}" if isinstance(value, float) else repr(value)
        for module in MODULES[stage]
        for name, value in vars(importlib.import_module(f"birdnd.{module}")).items()
        if name.isupper() and _is_numeric(value)
    }
    return NAMES[stage].get(digest(numbers), digest(numbers))


def _is_numeric(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return all(map(_is_numeric, value))
    return isinstance(value, int | float)


def require_version(recorded: Versions, stage: Stage, subject: object) -> None:
    """Refuse to run a network behind a front end other than the one that it learned with."""
    if recorded[stage] != version_of(stage):
        raise InputError(
            f"{subject} was trained with another version of birdnd's {stage} code, so its scores "
            "would be wrong. Use the birdnd that trained it, or train it again."
        )
