"""Carrying one run from its config to its result."""

import math
import statistics
from pathlib import Path

import numpy as np
import torch

from birdnd.corpus.dataset import Dataset
from birdnd.devices import is_out_of_memory
from birdnd.errors import InputError
from birdnd.experiment.runs import Run, RunConfig, RunFolder, RunResult, Timing, run_folder
from birdnd.formats.tables import write_table
from birdnd.nocall.methods import Scope, group_evidence, is_normal
from birdnd.nocall.search import search
from birdnd.nocall.sweep import best_accuracy_cutoff
from birdnd.nocall.validation import Kind, Validation
from birdnd.report.metrics import defined_mean, species_rankings
from birdnd.storage import PARTIAL_SUFFIX, exclusive, write_json
from birdnd.terminal import say
from birdnd.training.checkpoint import save_network
from birdnd.training.frames import FrameStore
from birdnd.training.learner import Learner
from birdnd.training.loop import require_finite
from birdnd.training.validation import describe_rows, plan_rows, validate

# Windows that a classifier sees, per square root of the corpus's size in windows.
WINDOWS_PER_ROOT = 2400
# Further windows of one recording add little that is new.
WINDOWS_THAT_COUNT = 3
SHARED_DETECTOR_SHARE, OWN_DETECTOR_SHARE = 0.1, 0.33
# Fixed, so that the scores of an experiment's runs can be compared.
RANKING_NOCALL_SHARE = 0.55


def default_steps(dataset: Dataset, config: RunConfig) -> int:
    frames = dataset.frame_count[(dataset.primary >= 0) & ~dataset.held_out]
    size = np.clip(frames / dataset.mel.window_frames, 1, WINDOWS_THAT_COUNT).sum()
    windows = WINDOWS_PER_ROOT * math.sqrt(size)
    if config.detector:
        windows *= SHARED_DETECTOR_SHARE if config.parent else OWN_DETECTOR_SHARE
    return math.ceil(windows / config.train.crop / config.train.batch_size)


def complete_run(out: Path, config: RunConfig, dataset: Dataset, device: torch.device) -> Run:
    """Train, resume or simply find the run that `config` names."""
    steps = config.train.steps or default_steps(dataset, config)
    config = config.model_copy(update={"train": config.train.model_copy(update={"steps": steps})})
    folder = run_folder(out, config.name)
    with exclusive(out / "locks" / config.name, f"training {config.name}"):
        if folder.result.exists():
            say(f"{config.name} is already trained")
        else:
            for left_by_a_kill in folder.path.glob(f".*{PARTIAL_SUFFIX}"):
                left_by_a_kill.unlink()
            try:
                _train(out, folder, config, FrameStore(dataset, device))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                raise InputError(f"{device} ran out of memory. Lower train.batch_size.") from error
        folder.checkpoint.unlink(missing_ok=True)
    return Run.read(folder)


def _train(out: Path, folder: RunFolder, config: RunConfig, store: FrameStore) -> None:
    dataset = store.dataset
    write_json(folder.config, config.model_dump(mode="json"))
    parent = run_folder(out, config.parent).weights if config.parent else None
    learner = Learner(config, store, parent)
    training_s = learner.learn(folder)
    rows = plan_rows(dataset)
    validation = validate(learner.logits, store, rows)
    require_finite(torch.from_numpy(validation.logits), learner.title)
    save_network(folder.weights, learner.network)
    validation.write(folder.validation)
    write_table(folder.windows, describe_rows(dataset, rows), text=["file"])
    timing = Timing(training_s=training_s, per_hour_s=learner.seconds_per_hour())
    write_json(folder.timing, timing.model_dump())
    write_json(folder.result, _result(validation, dataset, learner.scopes).model_dump())


def _result(validation: Validation, dataset: Dataset, scopes: tuple[Scope, ...]) -> RunResult:
    natural = validation.kind != Kind.STRANGER
    logits, truth = validation.logits[natural], validation.truth[natural]
    if scopes:
        truth = ~is_normal(truth, scopes)
        score = statistics.fmean(
            [best_accuracy_cutoff(*pair)[1] for pair in zip(logits.T, truth.T, strict=True)]
        )
    else:
        evidence = group_evidence(
            validation,
            validation.logits[:, :0],
            (),
            dataset.group_of,
            dataset.groups,
            RANKING_NOCALL_SHARE,
        )
        score = evidence.weighted_f1(evidence.calls(search(evidence, "none", "row_f1")))
    auc = defined_mean(species_rankings(truth, logits)[0])
    return RunResult(
        species=dataset.species,
        group_of=tuple(dataset.group_of.tolist()),
        groups=dataset.groups,
        scopes=scopes,
        score=None if auc is None else score,
        auc=auc,
    )
