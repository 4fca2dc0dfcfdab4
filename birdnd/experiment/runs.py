"""Runs: one trained network each, in a folder named by everything that shaped it."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from birdnd.audio.fingerprint import Sounds
from birdnd.errors import InputError, some_of
from birdnd.experiment.run_files import RunFolder, read_validation, run_folder
from birdnd.models.model_file import CLASSIFIER, NETWORK, Weights, digest_weights, weights_of
from birdnd.nocall.methods import Scope
from birdnd.nocall.validation import Validation
from birdnd.ownership import publishing_file
from birdnd.settings import (
    DetectorSettings,
    Frozen,
    MelSettings,
    Recipe,
    RefitSettings,
    TeacherSettings,
)
from birdnd.storage import damaged_run, digest, file_digest, read_arrays, write_json
from birdnd.terminal import warn
from birdnd.versions import FORMAT_1, Versions

CURRENT_NAME = "current.json"
SHARED_FOLDS = (
    "Runs that differ only in refit.* share their folds, so validation cannot tell them apart. "
    "scripts/crossval.py can."
)


class RunConfig(Recipe):
    """`part` is the network's name in a model. `parent` is the classifier whose trunk it shares.

    `dataset` and `unlabelled` are digests of the audio and labels that it learns from. The
    network of a `fold` serves one that learns from all folds, which names those as `members`.
    `automatic` are the keys of `train` that were not given, and followed from the corpus.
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
    automatic: tuple[str, ...] = ()
    versions: Versions = FORMAT_1
    # Format 1 heard a window whole, where its pieces did not fill one.
    overlaps_pieces: bool = False

    @property
    def frames(self) -> int:
        """How much of a window the network hears at once in prediction."""
        frames, window = self.train.crop_frames(self.mel), self.mel.window_frames
        return frames if self.overlaps_pieces or not window % frames else window

    @property
    def has_trunk(self) -> bool:
        return not self.parent and self.learns

    @property
    def learns(self) -> bool:
        return not (self.detector and self.detector.name == "loudness")

    def identity(self) -> dict[str, Any]:
        """All that shapes the network."""
        left_out: dict[str, Any] = {"train": {"checkpoint_s", "compile"}}
        left_out |= dict.fromkeys(("automatic", "versions", "overlaps_pieces"), True)
        identity = self.model_dump(mode="json", exclude=left_out)
        # Only what differs from format 1 counts, so that its runs keep their names.
        since: dict[str, Any] = {
            f"{stage}_version": version
            for stage, version in self.versions.items()
            if version != FORMAT_1[stage]
        }
        identity |= since | ({"overlaps_pieces": True} if self.overlaps_pieces else {})
        if not self.learns:
            return since | {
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
    `ensemble_offset` is added to thresholds where its folds vote with it. A detector's
    `fold_offsets` are added to the logits of its folds, which puts them on its own scale.
    """

    species: tuple[str, ...]
    group_of: tuple[int, ...]
    groups: int
    scopes: tuple[Scope, ...]
    score: float | None
    auc: float | None
    whole_threshold: float | None
    ensemble_offset: float = 0
    fold_offsets: tuple[float, ...] = ()
    weights_digest: str | None = None


class Timing(Frozen):
    """Seconds of training, and of scoring every window of an hour of audio."""

    training_s: float | None
    per_hour_s: float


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
        except (ValidationError, FileNotFoundError) as error:
            raise InputError(
                f"The config.json or result.json in {folder.path} is damaged, or from a newer "
                "birdnd. Upgrade, or move that folder away and train again."
            ) from error

    @property
    def name(self) -> str:
        return self.folder.path.name

    def weights(self) -> Weights:
        weights = weights_of(read_arrays(self.folder.weights), NETWORK)
        if self.result.weights_digest not in (None, digest_weights(weights)):
            raise damaged_run(self.folder.weights)
        return weights

    def learned_from(self) -> Sounds | None:
        path = self.folder.learned_from
        try:
            return Sounds.read(path) if path.exists() else None
        except InputError as error:
            raise InputError(
                f"{path} is damaged. Run the same training command again, which writes it anew "
                "without training."
            ) from error

    def members(self) -> list["Run"]:
        folders = [RunFolder(self.folder.path.with_name(name)) for name in self.config.members]
        if lost := [each.path for each in folders if not each.result.is_file()]:
            raise InputError(f"{lost[0]} is gone, and {self.name} builds on it. Train that again.")
        return list(map(Run.read, folders))

    def timing(self) -> Timing:
        try:
            return Timing.model_validate_json(self.folder.timing.read_bytes())
        except (ValidationError, FileNotFoundError) as error:
            raise damaged_run(self.folder.timing) from error

    def validation(self) -> Validation:
        stored = read_validation(self.folder, len(self.result.species), self.config.members)
        if not self.result.fold_offsets:
            return stored
        turn = np.unique(stored.fold, return_inverse=True)[1]
        offsets = np.array(self.result.fold_offsets, np.float32)[turn, None]
        return replace(stored, logits=stored.logits + offsets)


def finished_runs(out: Path, kind: str) -> list[Run]:
    """kind: classifier or detector."""
    return [
        Run.read(RunFolder(path.parent)) for path in sorted(out.glob(f"runs/{kind}-*/result.json"))
    ]


def by_validation(runs: Iterable[Run]) -> list[list[Run]]:
    """Sets of runs that can be ranked, the one validated on the most recordings first."""
    sets: dict[tuple[int, str, bytes], list[Run]] = defaultdict(list)
    for run in runs:
        validation = run.validation()
        recordings = np.unique(validation.recording[validation.recording >= 0])
        sounds = run.learned_from()
        files = sounds.content.tobytes() if sounds else b""
        sets[-len(recordings), validation.material, files].append(run)
    return [sets[key] for key in sorted(sets, key=lambda key: key[0])]


def warn_if_incomparable(runs: Collection[Run]) -> None:
    if len(runs) > 1 and len(by_validation(runs)) > 1:
        warn(
            "These runs were validated on different recordings, so their scores cannot be "
            "compared. To choose among them, evaluate each on the same test set."
        )


def best_of(runs: Iterable[Run]) -> Run:
    return max(runs, key=lambda run: (run.result.score or 0, run.result.auc or 0))


class Current(Frozen):
    """The classifier that `tune` takes, and the corpus as it was for that. Format 1 lacks it."""

    classifier: str
    listing: str | None = None
    corpus_stamp: str | None = None


def write_current(out: Path, current: Current) -> None:
    with publishing_file(out / CURRENT_NAME) as staged:
        write_json(staged, current.model_dump())


def read_current(out: Path) -> Current | None:
    path = out / CURRENT_NAME
    if not path.is_file():
        return None
    try:
        return Current.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or is not birdnd's. Move it away and run your training command "
            "again, which finds the networks that are already trained."
        ) from error


def find_current_classifier(out: Path) -> Run | None:
    current = read_current(out)
    folder = current and run_folder(out, current.classifier)
    return Run.read(folder) if folder and folder.result.is_file() else None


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
