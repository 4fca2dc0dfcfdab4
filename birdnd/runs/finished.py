"""Finished runs: reading them, and ranking them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from birdnd.audio.fingerprint import Sounds
from birdnd.decision.scopes import Scope
from birdnd.decision.validation import Validation
from birdnd.errors import InputError
from birdnd.models.model_card import TrainingFacts
from birdnd.models.model_file import NETWORK, Weights, digest_weights, weights_of
from birdnd.runs.run_config import RunConfig
from birdnd.runs.run_files import RunFolder, read_validation
from birdnd.storage import damaged_run, read_arrays
from birdnd.terminal import warn
from birdnd.values import Frozen


class RunResult(Frozen):
    """Runs of one kind are ranked by `score`: row F1, or a detector's accuracy.

    A classifier has a `whole_threshold` if it was validated on enough long recordings.
    `ensemble_offset` is added to thresholds where its folds vote with it. A detector's
    `fold_offsets` are added to the logits of its folds, which puts them on its own scale.
    `learned_before` are the recordings that the model which it started from had learned.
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
    learned_before: tuple[int, ...] = ()
    weights_digest: str | None = None
    training: TrainingFacts | None = None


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
    def read(cls, folder: RunFolder) -> Run:
        damaged = InputError(
            f"The config.json or result.json in {folder.path} is damaged, or from a newer birdnd. "
            "Upgrade, or move that folder away and train again."
        )
        config = RunConfig.read(folder.config, damaged)
        return cls(folder, config, RunResult.read(folder.result, damaged))

    @classmethod
    def beside(cls, folder: RunFolder, name: str) -> Run:
        """One that the run in `folder` builds on."""
        other = RunFolder(folder.path.with_name(name))
        if not other.result.is_file():
            raise InputError(
                f"{other.path} is gone, and {folder.path.name} builds on it. "
                "Run the command that trained it again."
            )
        return cls.read(other)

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

    def members(self) -> list[Run]:
        return [Run.beside(self.folder, name) for name in self.config.members]

    def timing(self) -> Timing:
        return Timing.read(self.folder.timing, damaged_run(self.folder.timing))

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
    refitted = {run.name: run.config.members for run in runs if run.config.refit}
    if len(set(refitted.values())) < len(refitted):
        warn(
            "Runs that differ only in refit.* share their folds, so validation cannot tell them "
            "apart. scripts/crossval.py can."
        )
    if len(runs) > 1 and len(by_validation(runs)) > 1:
        warn(
            "These runs were validated on different recordings, so their scores cannot be "
            "compared. To choose among them, evaluate each on the same test set."
        )


def total_seconds(spent: Collection[float | None]) -> float | None:
    """Of training, which is unknown if any part of it is."""
    return None if None in spent else sum(filter(None, spent))


def best_of(runs: Iterable[Run]) -> Run:
    return max(runs, key=lambda run: (run.result.score or 0, run.result.auc or 0))
