"""About how long runs will take, from timing a few steps of their backbone on their device."""

import timeit
from collections.abc import Sequence

import torch

from birdnd.devices import training_precision
from birdnd.encoders.protocol import BackboneSettings
from birdnd.models.networks import classifier
from birdnd.runs.run_config import RunConfig
from birdnd.training.capturing import training_features
from birdnd.training.loop import tune_for
from birdnd.training.mixer import default_pieces
from birdnd.training.planning import PlannedRun
from birdnd.training.teaching import TEACHER_SHARE
from birdnd.training.validation_rows import plan_rows

TIMED_STEPS, MOST_TIMED_PIECES = 2, 48
# Runs of fewer pieces than this in all are over before a timing would be.
FEWEST_PIECES, USUAL_PIECE_S = 2000, 0.003
# Against a bare step of the backbone: making the batch, and a pass without gradients.
BATCH_COST, FORWARD_COST = 0.15, 0.3
# Building a network, and writing and checking its graph.
FIXED_S = 1.0
# A step of a head on a frozen backbone.
HEAD_STEP_S = 0.003


def expected_seconds(runs: Sequence[PlannedRun]) -> list[float]:
    heads = (HEAD_STEP_S * (run.config.train.steps or 0) * bool(run.config.frozen) for run in runs)
    return [sum(pair) for pair in zip(heads, _other_seconds(runs), strict=True)]


def _other_seconds(runs: Sequence[PlannedRun]) -> list[float]:
    work = list(map(_work, runs))
    if sum(work) < FEWEST_PIECES:
        return [FIXED_S + USUAL_PIECE_S * each for each in work]
    timed: dict[tuple[object, ...], float] = {}
    seconds = []
    for run, pieces in zip(runs, work, strict=True):
        config = run.config
        kind = (
            config.backbone.name,
            config.encoder,
            config.frames,
            config.train.precision,
            run.device,
        )
        if pieces and kind not in timed:
            timed[kind] = _piece_seconds(config, run.device)
        seconds.append(FIXED_S + pieces * timed.get(kind, 0))
    return seconds


def _work(run: PlannedRun) -> float:
    """In pieces through a bare training step."""
    config, train = run.config, run.config.train
    if not config.learns or config.frozen:
        return 0
    pieces: float = (
        (train.steps or 0) * train.batch_size * (train.pieces or default_pieces(run.dataset))
    )
    if config.parent:
        return pieces * (BATCH_COST + FORWARD_COST)
    rows = 0 if config.members else len(plan_rows(run.dataset, alone=config.fold is None))
    pieces *= (1 + BATCH_COST) * (1 + TEACHER_SHARE * bool(config.teacher))
    return pieces + FORWARD_COST * rows / train.crop


def _piece_seconds(config: RunConfig, device: torch.device) -> float:
    body = config.trainable.network(BackboneSettings.bare(config.backbone.name), config.frames)
    network = classifier(body, 1).place(device, training_precision(config.train.precision, device))
    tune_for(network.train(), device)
    count = min(config.train.batch_size, MOST_TIMED_PIECES)
    signal = torch.rand(count, config.frames, config.encoder.frame_width, device=device)

    features = training_features(network, signal, compiled=False)

    def step() -> None:
        features(signal).mean().backward()
        next(network.parameters()).cpu()

    # The first step also chooses kernels.
    return min(timeit.repeat(step, repeat=1 + TIMED_STEPS, number=1)) / count
