"""How long and how fast a network trains, where the user does not say."""

import math
from collections.abc import Collection

import numpy as np
import torch

from birdnd.corpus.dataset import Dataset
from birdnd.runs.run_config import RunConfig
from birdnd.training import distributed
from birdnd.training.mixer import default_pieces

# Windows that a head on a frozen backbone sees, per square root of the corpus's size in windows.
WINDOWS_PER_ROOT = 1600
# Further windows of one recording add little that is new.
WINDOWS_THAT_COUNT = 3
# Against that.
CNN_CLASSIFIER_SHARE, SHARED_DETECTOR_SHARE, OWN_DETECTOR_SHARE = 1.5, 0.03, 0.25
# The recipe was chosen at this batch size and rate.
USUAL_BATCH, USUAL_RATE = 24, 6e-4
# Larger batches do not make up for fewer steps than this.
LEAST_STEPS = 500
# The usual batch leaves most of a GPU idle.
GPU_FACTOR = 4


def batch_choices(
    config: RunConfig, device: torch.device, given: Collection[str]
) -> list[RunConfig]:
    """With each batch size that some device would choose, and this device's own first.

    Someone who gives the steps or the rate has chosen them for the usual batch. Detectors and
    heads take too few steps to save any.
    """
    is_chosen = "train.batch_size" in given or "classifier.train.batch_size" in given
    if is_chosen or config.train.steps or config.train.lr or config.detector or config.frozen:
        return [config]
    larger = config.train.model_copy(update={"batch_size": GPU_FACTOR * config.train.batch_size})
    both = [config, config.model_copy(update={"train": larger})]
    return both[::-1] if device.type == "cuda" else both


def with_schedule(config: RunConfig, dataset: Dataset, shared: bool, share: float = 1) -> RunConfig:
    """With steps and a learning rate, and the `share` of the steps for a fold."""
    train, speed_up = config.train, 1.0
    steps = train.steps
    if not steps:
        pieces = _pieces_to_learn_from(dataset, config, shared)
        usual = math.ceil(pieces / USUAL_BATCH)
        in_proportion = pieces / train.batch_size / distributed.size()
        steps = max(math.ceil(in_proportion), min(usual, LEAST_STEPS))
        speed_up = usual / steps
    # For Adam, the rate that makes up for fewer steps grows with the square root.
    update = {"steps": math.ceil(share * steps), "lr": train.lr or USUAL_RATE * math.sqrt(speed_up)}
    return config.model_copy(update={"train": train.model_copy(update=update)})


def _pieces_to_learn_from(dataset: Dataset, config: RunConfig, shared: bool) -> float:
    frames = dataset.audio.frame_count[dataset.is_bird & ~dataset.held_out]
    size = np.clip(frames / dataset.grid.window_frames, 1, WINDOWS_THAT_COUNT).sum()
    windows = WINDOWS_PER_ROOT * math.sqrt(size)
    if config.detector:
        windows *= SHARED_DETECTOR_SHARE if shared else OWN_DETECTOR_SHARE
    elif not config.frozen:
        windows *= CNN_CLASSIFIER_SHARE
    return windows / config.train.crop / (config.train.pieces or default_pieces(dataset))
