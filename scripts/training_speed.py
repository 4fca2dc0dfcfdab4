"""The training half of benchmark.py: birdnd's loop, its bare backbone, and a plain loop.

Speeds are in whole windows a second, so two of birdnd's half windows count as one.
"""

import time
from collections.abc import Callable, Iterator
from itertools import count, repeat
from pathlib import Path

import librosa
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler

from birdnd.audio.workers import core_count
from birdnd.config.resolving import settings_for
from birdnd.corpus.dataset import Dataset
from birdnd.devices import choose_device, training_precision
from birdnd.encoders.mel.backbone import starting_trunk
from birdnd.encoders.mel.encoder import MelEncoder
from birdnd.encoders.protocol import BackboneSettings
from birdnd.experiment.prepare import load_corpora
from birdnd.models.networks import classifier
from birdnd.settings import Settings
from birdnd.training import loop
from birdnd.training.batches import classifier_batches
from birdnd.training.capturing import steps_per_draw
from birdnd.training.criteria import Presence
from birdnd.training.frames import FrameStore
from birdnd.training.losses.loss import Loss
from birdnd.training.mixer import Mixer
from birdnd.training.schedule import GPU_FACTOR, USUAL_BATCH, USUAL_RATE

WARM_UP_STEPS = 10
STEPS = {"cpu": 150, "mps": 150, "cuda": 800}
PLAIN_STEPS = 20
KEYS = ["train.pieces=1"]


def now(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def own_step_s(settings: Settings, dataset: Dataset, device: torch.device, work: Path) -> float:
    recipe, steps = settings.classifier, STEPS[device.type]
    frames = recipe.train.crop_frames(settings.encoder)
    encoder = settings.encoder.network(BackboneSettings.bare(recipe.backbone.name), frames)
    network = classifier(encoder, len(dataset.species))
    network.place(device, training_precision(recipe.train.precision, device))
    at_once = steps_per_draw(recipe.train, device)
    source = classifier_batches(Mixer(FrameStore(dataset, device), recipe.drawing(at_once)))
    done, marks = count(1), []

    def on_step() -> None:
        if next(done) in (WARM_UP_STEPS, WARM_UP_STEPS + steps):
            marks.append(now(device))

    train = recipe.train.model_copy(update={"lr": recipe.train.lr or USUAL_RATE})
    loss, files = (
        recipe.loss.build(Loss, "loss"),
        (work / "checkpoint", work / "metrics", work / "events"),
    )
    plan = loop.Plan("birdnd", train, loss, WARM_UP_STEPS + steps, 0, 0, *files, on_step, at_once)
    loop.fit(network, source, Presence(), plan)
    return (marks[1] - marks[0]) / steps


def backbone_step_s(
    trunk: nn.Module,
    forward: Callable[[Tensor], Tensor],
    images: Iterator[Tensor],
    steps: int,
    precision: torch.dtype,
) -> float:
    device = next(trunk.parameters()).device
    optimiser = torch.optim.AdamW(trunk.parameters(), fused=True)
    for step in range(WARM_UP_STEPS + steps):
        if step == WARM_UP_STEPS:
            began = now(device)
        with torch.autocast(device.type, precision, enabled=precision != torch.float32):
            loss = forward(next(images).to(device, non_blocking=True)).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return (now(device) - began) / steps


class DecodedWindows(torch.utils.data.Dataset[Tensor]):
    """As most training code has it: each window decoded and turned to mel as it is needed."""

    def __init__(self, paths: list[Path], mel: MelEncoder) -> None:
        self.paths, self.mel = paths, mel

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        mel = self.mel
        sound, _ = librosa.load(self.paths[index], sr=mel.sample_rate, duration=mel.grid.window_s)
        sound = np.resize(sound, mel.window_frames * mel.hop_size - 1)
        power = librosa.feature.melspectrogram(
            y=sound,
            sr=mel.sample_rate,
            n_fft=mel.fft_size,
            hop_length=mel.hop_size,
            n_mels=mel.bands,
        )
        return torch.from_numpy(librosa.power_to_db(power))[None]


def training_speeds(
    corpus: Path, device_name: str, work: Path, keys: list[str]
) -> dict[str, float]:
    device = choose_device(device_name)
    places = [f"data.root={corpus}", f"out={work / 'out'}", f"cache={work / 'cache'}"]
    batch = USUAL_BATCH * (GPU_FACTOR if device.type == "cuda" else 1)
    settings = settings_for(*places, *KEYS, f"train.batch_size={batch}", *keys)
    dataset, mel, recipe = load_corpora([settings])[0].dataset, settings.mel, settings.classifier
    size, frames = recipe.train.batch_size, recipe.train.crop_frames(mel)
    bare = BackboneSettings.bare(recipe.backbone.name)
    windows = size * frames / mel.window_frames
    speeds = {"birdnd": windows / own_step_s(settings, dataset, device, work)}

    trunk = starting_trunk(bare).to(device, memory_format=torch.channels_last)
    # With the same care as birdnd takes, or it would be the slower of the two.
    loop.tune_for(trunk, device)
    forward = trunk.forward_features
    if recipe.train.compile or device.type == "cuda":
        forward = torch.compile(forward, mode="reduce-overhead")
    image = torch.randn(size, mel.bands, frames, 1, device=device).permute(0, 3, 1, 2)
    step_s = backbone_step_s(
        trunk,
        forward,
        repeat(image),
        STEPS[device.type],
        training_precision(recipe.train.precision, device),
    )
    speeds["bare backbone"] = windows / step_s

    trunk = starting_trunk(bare).to(device)
    decoded = DecodedWindows([clip.path for clip in dataset.clips if clip.species], mel)
    # Enough steps that the batches which the workers made during the warm-up do not flatter it.
    steps = PLAIN_STEPS + 8 * core_count()
    sampler = RandomSampler(decoded, True, size * (WARM_UP_STEPS + steps))
    loader = DataLoader(decoded, size, sampler=sampler, num_workers=core_count())
    speeds["fp32 with librosa"] = size / backbone_step_s(
        trunk, trunk.forward_features, iter(loader), steps, torch.float32
    )
    return speeds
