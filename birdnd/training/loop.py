"""The one loop that trains every network."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.jit import is_tracing  # type: ignore[attr-defined]
from torch.nn.functional import conv2d, pad

from birdnd.arrays import Floats
from birdnd.devices import keep_freed_memory, seed_torch
from birdnd.errors import InputError
from birdnd.models.networks import Network
from birdnd.settings import TrainSettings
from birdnd.training import distributed
from birdnd.training.batches import Batch, BatchSource
from birdnd.training.capturing import training_features
from birdnd.training.checkpoint import restore_checkpoint, save_checkpoint
from birdnd.training.criteria import Criterion
from birdnd.training.curves import Curves
from birdnd.training.losses.loss import Loss
from birdnd.training.losses.robust import Elementary

WARM_UP_SHARE = 0.05
# Looking at the loss makes the host wait for the GPU, so it is done seldom.
CHECK_EVERY_STEPS = 25


@dataclass(frozen=True)
class Plan:
    """The first `ce_steps` use CE: among many species, a bounded loss alone settles on absent.

    Each batch that is drawn serves `steps_per_draw` steps.
    """

    title: str
    train: TrainSettings
    loss: Loss
    steps: int
    ce_steps: int
    seed: int
    checkpoint: Path
    metrics: Path
    events: Path
    on_step: Callable[[], None] = lambda: None
    steps_per_draw: int = 1


def fit(network: Network, batches: BatchSource, criterion: Criterion, plan: Plan) -> float | None:
    """Train `network` on its device, going on from the checkpoint if there is one.

    Returns the seconds that all steps take at the pace of those that were left, if any were.
    """
    train = plan.train
    device = next(network.parameters()).device
    tune_for(network, device)
    criterion.to(device)
    warm_up = Elementary(name="ce", balance=plan.loss.balance)
    optimiser = torch.optim.AdamW(
        [*network.parameters(), *criterion.parameters()],
        weight_decay=train.weight_decay,
        fused=True,
    )
    assert train.lr
    rates = train.lr * _schedule(plan.steps)
    losses = torch.zeros(plan.steps, device=device)
    first = 0
    if plan.checkpoint.exists():
        so_far = restore_checkpoint(plan.checkpoint, network, criterion, optimiser)
        first = len(so_far)
        losses[:first] = so_far

    network.train()
    # Small gradients vanish in fp16, unless the loss is scaled up.
    is_fp16 = bool(network.encoder and network.encoder.precision == torch.float16)
    scaler = torch.GradScaler(device.type, enabled=is_fp16)
    drawn = batches(_seeded(plan, first - first % plan.steps_per_draw, device))
    features = training_features(network, drawn.share(0, plan.steps_per_draw).inputs, train.compile)
    step_of = distributed.synchronised(_Step(network, criterion, features))
    began = saved_at = time.monotonic()
    with closing(Curves(plan.metrics, plan.events, first)) as curves:
        for step in range(first, plan.steps):
            rng, number = _seeded(plan, step, device), step % plan.steps_per_draw
            drawn = drawn if number else batches(rng)
            kind = warm_up if step < plan.ce_steps else plan.loss
            loss = step_of(drawn.share(number, plan.steps_per_draw), kind)
            optimiser.param_groups[0]["lr"] = float(rates[step])
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            losses[step] = loss.detach()
            plan.on_step()

            done = step + 1
            due = done == plan.steps or time.monotonic() - saved_at >= train.checkpoint_s
            if due or done % CHECK_EVERY_STEPS == 0:
                require_finite(losses[:done], plan.title)
            if due and distributed.is_main():
                curves.extend(rates[:done], losses[:done].tolist())
                save_checkpoint(plan.checkpoint, network, criterion, optimiser, losses[:done])
                saved_at = time.monotonic()
    network.eval()
    left = plan.steps - first
    return (time.monotonic() - began) * plan.steps / left if left else None


def _seeded(plan: Plan, step: int, device: torch.device) -> np.random.Generator:
    """Seeding each step, torch included, makes a resumed run equal an unbroken one."""
    rng = np.random.default_rng([plan.seed, step * distributed.size() + distributed.rank()])
    seed_torch(rng, device)
    return rng


class _Step(nn.Module):
    """All that a step trains, as the one module that DDP wants."""

    def __init__(
        self, network: Network, criterion: Criterion, features: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.network, self.criterion, self._features = network, criterion, features

    def forward(self, batch: Batch, loss: Loss) -> Tensor:
        return self.criterion(self._features(batch.inputs), self.network, batch, loss)


def require_finite(values: Tensor, title: str) -> None:
    if not values.isfinite().all():
        raise InputError(
            f"{title} diverged (NaN or infinite values), and no model was written. "
            "Lower train.lr, set train.precision=fp32, or check any loss of your own."
        )


def _schedule(steps: int) -> Floats:
    """A linear warm-up into a cosine decay, as a share of the peak rate."""
    step = np.arange(steps)
    return np.minimum((step + 1) / (WARM_UP_SHARE * steps), (1 + np.cos(np.pi * step / steps)) / 2)


def tune_for(network: nn.Module, device: torch.device) -> None:
    if device.type == "cpu":
        keep_freed_memory()
        for module in network.modules():
            if type(module) is nn.Conv2d and module.groups > 1:
                _avoid_slow_kernels(module)


def _avoid_slow_kernels(convolution: nn.Conv2d) -> None:
    """On a CPU, depthwise gradients take ten times as long in bf16.

    They take three times as long on a feature map that is lower than the kernel. The graph that
    is traced for prediction has no gradients, and is faster as it was.
    """
    usual, padding = convolution.forward, convolution.padding

    def plain(inputs: Tensor) -> Tensor:
        is_tall = is_tracing() or inputs.shape[2] >= convolution.kernel_size[0]
        if is_tall or isinstance(padding, str):
            return usual(inputs)
        padded = pad(inputs, (0, 0, padding[0], padding[0]))
        rest = convolution.stride, (0, padding[1]), convolution.dilation, convolution.groups
        return conv2d(padded, convolution.weight, convolution.bias, *rest)

    def forward(inputs: Tensor) -> Tensor:
        if inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
            return plain(inputs)
        with torch.autocast("cpu", enabled=False):
            return plain(inputs.float()).to(inputs.dtype)

    convolution.forward = forward  # type: ignore[method-assign,assignment]
