"""Carrying one run from its config to its result."""

import math
import statistics
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from birdnd.arrays import Floats
from birdnd.corpus.dataset import Dataset
from birdnd.corpus.teacher import Embeddings
from birdnd.devices import is_out_of_memory
from birdnd.errors import InputError
from birdnd.experiment.runs import Run, RunConfig, RunFolder, RunResult, Timing, run_folder
from birdnd.formats.tables import write_table
from birdnd.nocall.methods import is_normal, ranking_evidence
from birdnd.nocall.search import search
from birdnd.nocall.sweep import best_accuracy_cutoff
from birdnd.nocall.validation import Kind, Validation
from birdnd.report.metrics import defined_mean, species_rankings
from birdnd.settings import RefitSettings
from birdnd.storage import PARTIAL_SUFFIX, exclusive, write_bytes, write_json
from birdnd.terminal import say
from birdnd.training import team
from birdnd.training.checkpoint import save_network
from birdnd.training.frames import FrameStore
from birdnd.training.learner import Learner
from birdnd.training.loop import require_finite
from birdnd.training.scenes import default_pieces
from birdnd.training.survey import Survey, take_survey
from birdnd.training.validation import describe_rows, hear_rows, plan_rows, validation_of

# Windows that a classifier sees, per square root of the corpus's size in windows.
WINDOWS_PER_ROOT = 1600
# Further windows of one recording add little that is new.
WINDOWS_THAT_COUNT = 3
SHARED_DETECTOR_SHARE, OWN_DETECTOR_SHARE = 0.05, 0.25
HEAD_BATCH = 256


def default_steps(dataset: Dataset, config: RunConfig, shared: bool) -> int:
    frames = dataset.frame_count[(dataset.primary >= 0) & ~dataset.held_out]
    size = np.clip(frames / dataset.mel.window_frames, 1, WINDOWS_THAT_COUNT).sum()
    windows = WINDOWS_PER_ROOT * math.sqrt(size)
    if config.detector:
        windows *= SHARED_DETECTOR_SHARE if shared else OWN_DETECTOR_SHARE
    pieces = config.train.pieces or default_pieces(dataset)
    return math.ceil(windows / config.train.crop / pieces / config.train.batch_size / team.size())


@dataclass(frozen=True)
class Trainer:
    """Trains, resumes or simply finds runs in the experiment `out`."""

    out: Path
    device: torch.device
    teacher: Embeddings | None = None

    def complete(
        self, config: RunConfig, dataset: Dataset, refit: RefitSettings, parent: Run | None
    ) -> Run:
        """Where nothing is held out, a network for each fold is trained first."""
        config = _with_steps(config, dataset, parent)
        members = []
        if dataset.validation_fold is None:
            members = self.folds(config, dataset, refit, parent)
            config = config.model_copy(update={"members": tuple(run.name for run in members)})
        if members and not config.detector:
            config = config.model_copy(update={"refit": refit})
            if refit.pseudo_labels:
                config = config.model_copy(update={"unlabelled": dataset.unlabelled_name})
        return self._one(config, dataset, parent, members)

    def folds(
        self, config: RunConfig, dataset: Dataset, refit: RefitSettings, parent: Run | None = None
    ) -> list[Run]:
        # A detector's cutoffs carry over only if its folds have trained as long as it does.
        config = _with_steps(config, dataset, parent, 1 if config.detector else refit.fold_steps)
        turns = dataset.fold_turns()
        parents = parent.members() if parent else [None] * len(turns)
        return [
            self._one(config.model_copy(update={"fold": turn.validation_fold}), turn, each)
            for turn, each in zip(turns, parents, strict=True)
        ]

    def _one(
        self, config: RunConfig, dataset: Dataset, parent: Run | None, members: Sequence[Run] = ()
    ) -> Run:
        config = config.model_copy(
            update={"parent": parent and parent.name, "processes": team.size()}
        )
        name = config.name
        folder = run_folder(self.out, name)
        with (
            exclusive(self.out / "locks" / name, f"training {name}")
            if team.leads()
            else nullcontext()
        ):
            if not team.leaders_view(folder.result.exists()):
                try:
                    self._train(folder, config, FrameStore(dataset, self.device), parent, members)
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                    raise InputError(
                        f"{self.device} ran out of memory. Lower train.batch_size."
                    ) from error
            elif config.fold is None:
                say(f"{name} is already trained")
            team.wait()
            for leftover in [folder.checkpoint, *folder.path.glob(f".*{PARTIAL_SUFFIX}")]:
                leftover.unlink(missing_ok=True)
        return Run.read(folder)

    def _train(
        self,
        folder: RunFolder,
        config: RunConfig,
        store: FrameStore,
        parent: Run | None,
        members: Sequence[Run],
    ) -> None:
        write_json(folder.config, config.model_dump(mode="json"))
        learner = Learner(config, store, parent)
        spent = [
            learner.learn(folder, members, self.teacher),
            *(run.timing().training_s for run in members),
        ]
        if not team.leads():
            return
        require_finite(torch.tensor(learner.ensemble_offset), learner.title)
        if members:
            _gather(folder, members)
        else:
            _validate(folder, learner, parent)
        training_s = None if None in spent else sum(filter(None, spent))
        timing = Timing(training_s=training_s, per_hour_s=learner.seconds_per_hour())
        write_json(folder.timing, timing.model_dump())
        save_network(folder.weights, learner.network, learner.graph())
        write_json(folder.result, _result(folder, learner).model_dump())


def _with_steps(
    config: RunConfig, dataset: Dataset, parent: Run | None, share: float = 1
) -> RunConfig:
    steps = math.ceil(share * (config.train.steps or default_steps(dataset, config, bool(parent))))
    return config.model_copy(update={"train": config.train.model_copy(update={"steps": steps})})


def _validate(folder: RunFolder, learner: Learner, parent: Run | None) -> None:
    store, dataset, network = learner.store, learner.store.dataset, learner.network
    rows = plan_rows(dataset, alone=learner.config.fold is None)
    if parent:
        features = load_file(parent.folder.features)["features"].to(store.device)
        logits = _in_batches(network, features)
    elif learner.scopes:
        logits = hear_rows(network, store, rows).cpu().numpy()
    else:
        # Kept, so that detectors on this trunk need not hear the rows again.
        features = hear_rows(network.features, store, rows)
        logits = _in_batches(network.logits, features)
        write_bytes(folder.features, save({"features": features.cpu()}))
        take_survey(network, store).write(folder.survey)
    require_finite(torch.from_numpy(logits), learner.title)
    validation_of(logits, dataset, rows).write(folder.validation)
    write_table(folder.windows, describe_rows(dataset, rows), text=["file"])


@torch.inference_mode()
def _in_batches(head: Callable[[Tensor], Tensor], features: Tensor) -> Floats:
    return torch.cat([head(part) for part in features.split(HEAD_BATCH)]).cpu().numpy()


def _gather(folder: RunFolder, members: Sequence[Run]) -> None:
    """A network that has learned from everything is judged by what its folds made of theirs."""
    Validation.joined([run.validation() for run in members]).write(folder.validation)
    tables = [run.folder.windows.read_bytes().partition(b"\n") for run in members]
    write_bytes(folder.windows, b"".join([*tables[0][:2], *(table[2] for table in tables)]))
    if not members[0].config.detector:
        Survey.joined([Survey.read(run.folder.survey) for run in members]).write(folder.survey)


def _result(folder: RunFolder, learner: Learner) -> RunResult:
    dataset, scopes = learner.store.dataset, learner.scopes
    validation = Validation.read(folder.validation)
    natural = validation.kind != Kind.STRANGER
    logits, truth = validation.logits[natural], validation.truth[natural]
    if scopes:
        truth = ~is_normal(truth, scopes)
        score = statistics.fmean(
            [best_accuracy_cutoff(*pair)[1] for pair in zip(logits.T, truth.T, strict=True)]
        )
    else:
        evidence = ranking_evidence(validation, dataset.group_of)
        score = evidence.weighted_f1(evidence.calls(search(evidence, "none", "row_f1")))
    auc = defined_mean(species_rankings(truth, logits)[0])
    return RunResult(
        species=dataset.species,
        group_of=tuple(dataset.group_of.tolist()),
        groups=dataset.groups,
        scopes=scopes,
        score=None if auc is None else score,
        auc=auc,
        ensemble_offset=learner.ensemble_offset,
        whole_threshold=None if scopes else Survey.read(folder.survey).whole_threshold(dataset),
    )
