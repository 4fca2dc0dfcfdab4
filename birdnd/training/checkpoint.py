"""A run's resumable state, as one safetensors file."""

from collections import defaultdict
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn

from birdnd.errors import InputError
from birdnd.models.loading import load_into
from birdnd.models.model_file import GRAPH, NETWORK, weights_of
from birdnd.models.networks import Network
from birdnd.storage import read_arrays, write_bytes
from birdnd.terminal import warn


def save_checkpoint(
    path: Path,
    network: Network,
    criterion: nn.Module,
    optimiser: torch.optim.Optimizer,
    losses: Tensor,
) -> None:
    """`losses` has a value for each step taken, so its length is where to resume."""
    tensors = _named(network)
    tensors |= {f"criterion.{name}": value for name, value in criterion.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
    tensors["history.loss"] = losses
    _write(path, tensors)


def save_network(path: Path, network: Network, graph: bytes | None) -> None:
    """What is kept of a finished training."""
    tensors = _named(network)
    if graph:
        tensors[f"{NETWORK}.{GRAPH}"] = torch.frombuffer(bytearray(graph), dtype=torch.uint8)
    _write(path, tensors)


def _named(network: Network) -> dict[str, Tensor]:
    return {f"{NETWORK}.{name}": value for name, value in network.state_dict().items()}


def _write(path: Path, tensors: dict[str, Tensor]) -> None:
    write_bytes(path, save({name: value.cpu().contiguous() for name, value in tensors.items()}))


def restore_checkpoint(
    path: Path, network: Network, criterion: nn.Module, optimiser: torch.optim.Optimizer
) -> Tensor:
    """Load the state, and return the losses so far."""
    try:
        stored = read_arrays(path)
    except InputError:
        warn(f"{path} is damaged, so this network trains from its start again.")
        return torch.zeros(0)
    load_into(network, weights_of(stored, NETWORK), path)
    load_into(criterion, weights_of(stored, "criterion"), path)
    parameters = [each for group in optimiser.param_groups for each in group["params"]]
    states: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, array in weights_of(stored, "optimiser").items():
        index, name = key.split(".")
        value = torch.from_numpy(array)
        if value.ndim:
            # Fused optimisers walk memory, so the state must be laid out like its parameter.
            value = torch.empty_like(parameters[int(index)]).copy_(value)
        states[int(index)][name] = value
    optimiser.load_state_dict({**optimiser.state_dict(), "state": dict(states)})
    return torch.from_numpy(stored["history.loss"])
