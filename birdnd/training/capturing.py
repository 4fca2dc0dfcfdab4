"""Keeping a GPU busy with small batches.

A step is hundreds of short operations, and Python takes longer to start each than a GPU takes to
do it. So the encoder's are recorded once as a CUDA graph, and many batches are mixed at once.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from birdnd.models.networks import Network
from birdnd.settings import TrainSettings
from birdnd.terminal import warn

# Mixing this many takes a GPU hardly longer than mixing one.
WINDOWS_AT_ONCE = 384


def steps_per_draw(train: TrainSettings, device: torch.device) -> int:
    return max(WINDOWS_AT_ONCE // train.batch_size, 1) if device.type == "cuda" else 1


def training_features(
    network: Network, example: Tensor, compiled: bool
) -> Callable[[Tensor], Tensor]:
    """`network.features`, quickest for inputs like the `example`.

    The head and the loss stay outside the graph, since a user's own may branch or keep state.
    """
    if compiled:
        return torch.compile(network.features, mode="reduce-overhead")
    if not (example.is_cuda and network.encoder):
        return network.features
    statistics = [each.clone() for each in network.encoder.buffers()]
    try:
        # It replaces the `forward` of what it is given, so the encoder goes in a wrapper.
        captured: Any = torch.cuda.make_graphed_callables(
            nn.Sequential(network.encoder), (example.clone(),), allow_unused_input=True
        )
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        warn("This backbone cannot be recorded as a CUDA graph, so it trains more slowly.")
        return network.features
    finally:
        # Recording takes a few trial steps, which batch norm must not remember.
        for buffer, before in zip(network.encoder.buffers(), statistics, strict=True):
            buffer.copy_(before)
    return lambda inputs: (captured if inputs.shape == example.shape else network.features)(inputs)
