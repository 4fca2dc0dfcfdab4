"""Rebuilding trained networks from stored weights."""

from typing import TypeVar

import torch

from birdnd.errors import InputError
from birdnd.models.backbone import bare_trunk
from birdnd.models.detectors import LoudnessGate, detector
from birdnd.models.model_file import CLASSIFIER, GRAPH, Model, Weights, weights_of
from birdnd.models.networks import Encoder, Network, classifier
from birdnd.settings import MelSettings
from birdnd.versions import require_version

Module = TypeVar("Module", bound=torch.nn.Module)


def bare_encoder(backbone: str, mel: MelSettings, frames: int) -> Encoder:
    return Encoder(bare_trunk(backbone), mel.bands, frames)


def load_into(network: Module, arrays: Weights, origin: object) -> Module:
    weights = {name: torch.tensor(array) for name, array in arrays.items() if name != GRAPH}
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"The weights of {origin} do not fit the network that they are meant for. "
            "Use the version of timm that they were trained with, or train again."
        ) from error
    return network.eval()


def load_networks(model: Model) -> dict[str, Network]:
    """Each part by its name."""
    info = model.info
    require_version(info.versions, "networks", "The model")
    encoders = {
        name: bare_encoder(part.backbone, info.mel, part.frames)
        for name, part in info.parts.items()
        if part.backbone
    }
    built = {}
    for name, part in info.parts.items():
        encoder = encoders.get(name, encoders[CLASSIFIER])
        if not part.scopes or not info.detector:
            built[name] = classifier(encoder, len(info.species))
        elif info.detector == "loudness":
            built[name] = LoudnessGate()
        else:
            built[name] = detector(info.detector, len(part.scopes), encoder, not part.backbone)
    return {
        name: load_into(network, weights_of(model.weights, name), f"the model's {name}")
        for name, network in built.items()
    }
