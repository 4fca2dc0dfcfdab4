"""Carrying one run from its config to its result."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from birdnd.corpus.dataset import Dataset
from birdnd.devices import has_fast_bf16, is_out_of_memory, predicts_in_bf16
from birdnd.errors import InputError
from birdnd.experiment.runs import Run, RunConfig, RunFolder, RunResult, run_folder
from birdnd.formats.tables import write_table
from birdnd.models import networks
from birdnd.models.backbone import starting_trunk
from birdnd.models.loading import bare_encoder, load_into
from birdnd.models.model_file import NETWORK
from birdnd.nocall.search import search
from birdnd.nocall.sweep import best_accuracy_cutoff
from birdnd.nocall.validation import Kind, Validation, detector_rows
from birdnd.report.metrics import defined_mean, species_rankings
from birdnd.settings import GROUP_NAMES
from birdnd.storage import PARTIAL_SUFFIX, exclusive, write_json
from birdnd.terminal import say
from birdnd.training.batches import Batch, BatchSource, Scenes, classifier_batches, detector_batches
from birdnd.training.frames import FrameStore
from birdnd.training.loop import Plan, fit, require_finite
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
    if config.group:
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
                _train(out, folder, config, steps, FrameStore(dataset, device))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                raise InputError(f"{device} ran out of memory. Lower train.batch_size.") from error
    return Run.read(folder)


def _train(out: Path, folder: RunFolder, config: RunConfig, steps: int, store: FrameStore) -> None:
    dataset, device, mel = store.dataset, store.device, config.mel
    precision = config.train.precision
    bf16 = has_fast_bf16(device) if precision == "auto" else precision == "bf16"
    group = GROUP_NAMES.index(config.group) if config.group else None
    seed = config.seed if group is None else config.seed + (group + 1 << 32)
    torch.manual_seed(seed)
    if config.parent:
        parent = networks.classifier(bare_encoder(config.backbone.name, mel), len(dataset.species))
        load_into(parent, run_folder(out, config.parent).checkpoint, NETWORK).place(device, bf16)
        assert parent.encoder
        encoder = parent.encoder
    else:
        encoder = networks.Encoder(starting_trunk(config.backbone), mel.bands, mel.window_frames)

    scenes = Scenes(store, config)
    if group is None:
        network = networks.classifier(encoder, len(dataset.species))
        batches = classifier_batches(scenes)
    else:
        network = networks.detector(encoder, shared=bool(config.parent))
        batches = detector_batches(scenes, group)
    if config.parent:
        batches = partial(_as_features, encoder, batches)

    resuming = "Resuming" if folder.checkpoint.exists() else "Training"
    say(f"{resuming} {folder.path}: {steps} steps on {device} in {'bf16' if bf16 else 'fp32'}")
    write_json(folder.config, config.model_dump(mode="json"))
    title = f"Detector {config.group}" if config.group else "Classifier"
    ce_steps = 0 if config.group else round(config.train.ce_share * steps)
    plan = Plan(title, config, steps, ce_steps, seed, folder.checkpoint, folder.metrics)
    fit(network.place(device, bf16), batches, plan)

    # Thresholds must be tuned in the precision that prediction uses.
    encoder.bf16 = predicts_in_bf16(device)

    def logits(power: Tensor) -> Tensor:
        return network.head(encoder(power))

    rows = plan_rows(dataset)
    validation = validate(logits, store, rows)
    require_finite(torch.from_numpy(validation.logits), title)
    validation.write(folder.validation)
    write_table(folder.windows, describe_rows(dataset, rows), text=["file"])
    write_json(folder.result, _result(validation, dataset, group).model_dump())


def _as_features(
    encoder: networks.Encoder, batches: BatchSource, rng: np.random.Generator
) -> Batch:
    power, targets = batches(rng)
    with torch.no_grad():
        return encoder(power), targets


def _result(validation: Validation, dataset: Dataset, group: int | None) -> RunResult:
    logits, truth, group_of = validation.logits, validation.truth, dataset.group_of
    if group is None:
        no_detectors = np.full((len(truth), dataset.groups), np.nan)
        evidence = validation.evidence(no_detectors, group_of, RANKING_NOCALL_SHARE)
        score = evidence.weighted_f1(search(evidence, "none", "row_f1"))
        natural = validation.kind != Kind.STRANGER
        auc = defined_mean(species_rankings(truth[natural], logits[natural])[0])
    else:
        rows, outliers = detector_rows(validation.kind, truth, group_of, group)
        score = best_accuracy_cutoff(logits[rows, 0], outliers[rows])[1]
        auc = defined_mean(species_rankings(outliers[rows, None], logits[rows])[0])
    return RunResult(
        species=dataset.species,
        group_of=tuple(group_of.tolist()),
        groups=dataset.groups,
        score=None if auc is None else score,
        auc=auc,
    )
