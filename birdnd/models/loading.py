"""Rebuilding trained networks from stored weights."""

import torch

from birdnd.encoders.on_device import EncoderNetwork
from birdnd.encoders.protocol import BackboneSettings, TrainableEncoder
from birdnd.errors import InputError
from birdnd.models.model_file import GRAPH, Weights
from birdnd.versions import HEADS, Versions


def load_into[Module: torch.nn.Module](network: Module, arrays: Weights, origin: object) -> Module:
    weights = {name: torch.tensor(array) for name, array in arrays.items() if name != GRAPH}
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"The weights of {origin} do not fit the network that they are meant for. "
            "Use the version of timm that they were trained with, or train again."
        ) from error
    return network.eval()


def trained_body(
    encoder: TrainableEncoder, backbone: str, frames: int, versions: Versions, subject: object
) -> EncoderNetwork:
    """The encoder's network, ready for the weights that were trained under `versions`."""
    for stage in (encoder.code.network, HEADS):
        stage.require(versions, subject)
    return encoder.network(BackboneSettings.bare(backbone), frames)
