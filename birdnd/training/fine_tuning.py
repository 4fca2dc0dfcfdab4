"""What a network takes over from an earlier model."""

import numpy as np
import torch

from birdnd.audio.fingerprint import Sounds
from birdnd.corpus.dataset import Dataset
from birdnd.encoders.on_device import EncoderNetwork
from birdnd.encoders.protocol import BackboneSettings, TrainableEncoder
from birdnd.models.earlier import earlier_model
from birdnd.models.loading import load_into, trained_body
from birdnd.models.model_file import CLASSIFIER, Model, weights_of
from birdnd.models.networks import Network


def starting_body(
    encoder: TrainableEncoder, backbone: BackboneSettings, frames: int
) -> EncoderNetwork:
    if not (earlier := earlier_model(backbone.file)):
        return encoder.network(backbone, frames)
    body = trained_body(encoder, backbone.name, frames, earlier.info.versions, backbone.file)
    return load_into(body, weights_of(earlier.weights, f"{CLASSIFIER}.encoder"), backbone.file)


def keep_known_species(network: Network, earlier: Model, species: tuple[str, ...]) -> None:
    """The outputs for labels that both have start where they were."""
    _, now, then = np.intersect1d(species, earlier.info.species, return_indices=True)
    for name, stored in weights_of(earlier.weights, f"{CLASSIFIER}.head").items():
        network.head.get_parameter(name).data[now] = torch.tensor(stored[then])


def all_learned_from(dataset: Dataset, backbone: BackboneSettings) -> Sounds:
    earlier = earlier_model(backbone.file)
    before = [earlier.learned_from] if earlier and earlier.learned_from else []
    return Sounds.joined([*before, dataset.identity.sounds])


def learned_before(dataset: Dataset, backbone: BackboneSettings) -> tuple[int, ...]:
    """The recordings that the earlier model has learned, so that no fold can test on them."""
    sounds, own = all_learned_from(dataset, backbone), dataset.identity.sounds.content
    if not (count := len(sounds.content) - len(own)):
        return ()
    repeated = own[sounds.first_copies()[count:] < count]
    contents = np.array([int(each.split()[0], 16) for each in dataset.audio.content], np.uint64)
    return tuple(np.unique(dataset.split.recording[np.isin(contents, repeated)]).tolist())
