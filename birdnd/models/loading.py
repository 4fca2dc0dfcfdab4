"""Rebuilding trained networks from stored weights."""

from pathlib import Path

import torch

from birdnd.errors import InputError
from birdnd.models.backbone import bare_trunk
from birdnd.models.model_file import read_weights
from birdnd.models.networks import Encoder, Network
from birdnd.settings import MelSettings


def bare_encoder(backbone: str, mel: MelSettings) -> Encoder:
    return Encoder(bare_trunk(backbone), mel.bands, mel.window_frames)


def load_into(network: Network, path: Path, part: str) -> Network:
    weights = {name: torch.from_numpy(array) for name, array in read_weights(path, part).items()}
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"The weights of {part} in {path} do not fit the network that they are meant for. "
            "Use the version of timm that they were trained with, or train again."
        ) from error
    return network.eval()
