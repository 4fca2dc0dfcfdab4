"""Runs: one trained network each, in a folder named by everything that shaped it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from birdnd.errors import InputError, some_of
from birdnd.nocall.validation import Validation
from birdnd.settings import DetectorSettings, Frozen, MelSettings, Recipe
from birdnd.storage import digest, file_digest, write_json

CURRENT_NAME = "current.json"


class RunConfig(Recipe):
    """`parent` is the classifier whose trunk a detector shares. A classifier has no `group`."""

    dataset: str
    mel: MelSettings
    seed: int
    group: str | None = None
    detector: DetectorSettings | None = None
    parent: str | None = None

    @property
    def name(self) -> str:
        identity: dict[str, Any] = self.model_dump(mode="json", exclude={"train": {"checkpoint_s"}})
        if self.parent:
            del identity["backbone"]
        elif self.backbone.file:
            identity["backbone"]["file"] = file_digest(self.backbone.file)
        return f"{f'detector-{self.group}' if self.group else 'classifier'}-{digest(identity)}"


class RunResult(Frozen):
    """Runs of one kind are ranked by `score`: row F1, or a detector's accuracy."""

    species: tuple[str, ...]
    group_of: tuple[int, ...]
    groups: int
    score: float | None
    auc: float | None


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
        config = RunConfig.model_validate_json(folder.config.read_bytes())
        return cls(folder, config, RunResult.model_validate_json(folder.result.read_bytes()))

    @property
    def name(self) -> str:
        return self.folder.path.name

    def checkpoint(self) -> Path:
        if not self.folder.checkpoint.is_file():
            raise InputError(f"{self.folder.path} has lost its weights. Delete it and train again.")
        return self.folder.checkpoint

    def validation(self) -> Validation:
        return Validation.read(self.folder.validation)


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


def best_detectors(out: Path, classifier: Run) -> dict[str, Run]:
    """Each group's best detector among those that fit the classifier."""
    finished = sorted((out / "runs").glob("detector-*/result.json"))
    fitting: Sequence[Run] = [
        run
        for run in (Run.read(RunFolder(path.parent)) for path in finished)
        if run.config.dataset == classifier.config.dataset
        and run.config.parent in (None, classifier.name)
    ]
    groups = sorted({str(run.config.group) for run in fitting})
    return {group: best_of(run for run in fitting if run.config.group == group) for group in groups}
