"""Naming the code that a stored thing depends on, so that it is never taken for another's."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass

from birdnd.errors import InputError
from birdnd.storage import digest

Versions = dict[str, str]
# Format 1 recorded no versions. Every stage had this one.
FIRST_VERSION = "1"


@dataclass(frozen=True)
class Stage:
    """Code whose version follows from the numbers that its `modules` name.

    `names` has the version of their present digest. Where a change leaves results alone, keep the
    version under the new digest. Where other logic gives other results, change the version.
    """

    key: str
    modules: tuple[str, ...]
    names: Mapping[str, str]

    def version(self) -> str:
        """Numbers that have no name go by their digest."""
        numbers = {
            f"{name}={value:.9g}" if isinstance(value, float) else f"{name}={value!r}"
            for module in self.modules
            for name, value in vars(importlib.import_module(f"birdnd.{module}")).items()
            if name.isupper() and _is_numeric(value)
        }
        return self.names.get(found := digest(sorted(numbers)), found)

    def recorded_in(self, versions: Versions) -> str:
        return versions.get(self.key, FIRST_VERSION)

    def require(self, versions: Versions, subject: object) -> None:
        """Refuse to run a network on code other than the one that it learned with."""
        if self.recorded_in(versions) != self.version():
            raise InputError(
                f"{subject} was trained with another version of birdnd's {self.key} code, so its "
                "scores would be wrong. Use the birdnd that trained it, or train it again."
            )


def installed_version() -> str:
    from importlib.metadata import version

    return version("birdnd")


def _is_numeric(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return all(map(_is_numeric, value))
    return isinstance(value, int | float)


HEADS = Stage(
    "heads",
    ("models.networks", "models.heads", "detectors.arcface", "detectors.loudness"),
    {"3c15d0c2f5d5": "1"},
)
TRAINING = Stage(
    "training",
    (
        *("audio.activity", "corpus.building", "decision.validation", "training.batches"),
        *("training.calibration", "training.frames", "training.loop", "training.losses.nnpu"),
        *("training.losses.robust", "training.mixer", "training.out_of_fold", "training.refit"),
        *("training.sampling", "training.schedule", "training.validation_rows"),
    ),
    {"547d5f2f716c": "1"},
)
DETECTORS = Stage("detectors", ("training.detector_scale",), {"f3e9d78c90a0": "2"})
TEACHING = Stage("teaching", ("training.teaching",), {"8903a395df59": "3"})
VIEWS = Stage("views", ("training.views",), {"48177de2da62": "1"})
