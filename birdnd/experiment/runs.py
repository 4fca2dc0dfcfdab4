"""Runs: one trained network each, in a folder named by everything that shaped it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from birdnd.errors import InputError, some_of
from birdnd.models.model_file import CLASSIFIER
from birdnd.nocall.methods import Scope
from birdnd.nocall.validation import Validation
from birdnd.settings import (
    DetectorSettings,
    Frozen,
    MelSettings,
    Recipe,
    RefitSettings,
    TeacherSettings,
)
from birdnd.storage import digest, file_digest, write_json

CURRENT_NAME = "current.json"
SHARED_FOLDS = (
    "Runs that differ only in refit.* share their folds, so validation cannot tell them apart. "
    "scripts/crossval.py can."
)


class RunConfig(Recipe):
    """`part` is the network's name in a model. `parent` is the classifier whose trunk it shares.

    `dataset` and `unlabelled` are digests of the audio and labels that it learns from. The
    network of a `fold` serves one that learns from all folds, which names those as `members`.
    """

    dataset: str
    unlabelled: str | None
    label_noise: str
    mel: MelSettings
    seed: int
    processes: int = 1
    part: str = CLASSIFIER
    detector: DetectorSettings | None = None
    parent: str | None = None
    teacher: TeacherSettings | None = None
    refit: RefitSettings | None = None
    fold: int | None = None
    members: tuple[str, ...] = ()

    @property
    def frames(self) -> int:
        return self.train.crop_frames(self.mel)

    @property
    def has_trunk(self) -> bool:
        return not self.parent and self.learns

    @property
    def learns(self) -> bool:
        return not (self.detector and self.detector.name == "loudness")

    def identity(self) -> dict[str, Any]:
        """All that shapes the network."""
        identity = self.model_dump(mode="json", exclude={"train": {"checkpoint_s", "compile"}})
        if not self.learns:
            return {
                "dataset": self.dataset,
                "part": self.part,
                "detector": {"name": self.part},
                "fold": self.fold,
            }
        if self.parent:
            del identity["backbone"]
        return identity

    @property
    def name(self) -> str:
        identity = self.identity()
        if self.has_trunk and self.backbone.file:
            identity["backbone"]["file"] = file_digest(self.backbone.file)
        if self.teacher and self.teacher.file:
            identity["teacher"]["file"] = file_digest(self.teacher.file)
        kind = ("" if self.fold is None else f"fold{self.fold}-") + "detector-" * bool(
            self.detector
        )
        return f"{kind}{self.part}-{digest(identity)}"


class RunResult(Frozen):
    """Runs of one kind are ranked by `score`: row F1, or a detector's accuracy.

    A classifier has a `whole_threshold` if it was validated on enough long recordings.
    `ensemble_offset` is added to thresholds where its folds vote with it.
    """

    species: tuple[str, ...]
    group_of: tuple[int, ...]
    groups: int
    scopes: tuple[Scope, ...]
    score: float | None
    auc: float | None
    whole_threshold: float | None
    ensemble_offset: float = 0


class Timing(Frozen):
    """Seconds of training, and of scoring every window of an hour of audio."""

    training_s: float | None
    per_hour_s: float


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def weights(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def features(self) -> Path:
        return self.path / "features.safetensors"

    @property
    def survey(self) -> Path:
        return self.path / "survey.safetensors"

    @property
    def timing(self) -> Path:
        return self.path / "timing.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def windows(self) -> Path:
        return self.path / "validation.csv"

    @property
    def validation(self) -> Path:
        return self.path / "validation.safetensors"

    @property
    def result(self) -> Path:
        """Written last, so it marks the run as finished."""
        return self.path / "result.json"


def run_folder(out: Path, name: str) -> RunFolder:
    return RunFolder(out / "runs" / name)


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: RunFolder
    config: RunConfig
    result: RunResult

    @classmethod
    def read(cls, folder: RunFolder) -> "Run":
        try:
            config = RunConfig.model_validate_json(folder.config.read_bytes())
            return cls(folder, config, RunResult.model_validate_json(folder.result.read_bytes()))
        except ValidationError as error:
            raise InputError(
                f"{folder.path} is not a run of this version of birdnd. Move it away, "
                "or set another out=."
            ) from error

    @property
    def name(self) -> str:
        return self.folder.path.name

    def weights(self) -> Path:
        if not self.folder.weights.is_file():
            raise InputError(f"{self.folder.path} has lost its weights. Delete it and train again.")
        return self.folder.weights

    def members(self) -> list["Run"]:
        folders = [RunFolder(self.folder.path.with_name(name)) for name in self.config.members]
        if lost := [each.path for each in folders if not each.result.is_file()]:
            raise InputError(f"{lost[0]} is gone, and {self.name} builds on it. Train that again.")
        return list(map(Run.read, folders))

    def timing(self) -> Timing:
        return Timing.model_validate_json(self.folder.timing.read_bytes())

    def validation(self) -> Validation:
        return Validation.read(self.folder.validation)


def finished_runs(out: Path, kind: str) -> list[Run]:
    """kind: classifier or detector."""
    return [
        Run.read(RunFolder(path.parent)) for path in sorted(out.glob(f"runs/{kind}-*/result.json"))
    ]


def best_of(runs: Iterable[Run]) -> Run:
    return max(runs, key=lambda run: (run.result.score or 0, run.result.auc or 0))


def set_current_classifier(out: Path, run: Run) -> None:
    write_json(out / CURRENT_NAME, {"classifier": run.name})


def find_current_classifier(out: Path) -> Run | None:
    if not (out / CURRENT_NAME).is_file():
        return None
    folder = run_folder(out, json.loads((out / CURRENT_NAME).read_bytes())["classifier"])
    return Run.read(folder) if folder.result.is_file() else None


def current_classifier(out: Path) -> Run:
    """The classifier last asked for, or the best of the last sweep."""
    run = find_current_classifier(out)
    if run is None:
        if inner := sorted(str(path.parent) for path in out.glob(f"*/{CURRENT_NAME}")):
            raise InputError(
                f"{out} holds several experiments. Set out= to one of {some_of(inner)}."
            )
        raise InputError(
            f"{out.absolute()} has no trained classifier. "
            "Run `birdnd train classifier` first, or set out= to an experiment that has one."
        )
    return run
