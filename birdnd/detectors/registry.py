"""Rebuilding a model's networks in torch. A model file can name only birdnd's own methods."""

from birdnd.components import Component, shipped
from birdnd.errors import InputError
from birdnd.models.loading import load_into, trained_body
from birdnd.models.model_file import CLASSIFIER, Model, weights_of
from birdnd.models.networks import Network, classifier
from birdnd.training.nocall_method import NocallMethod


def built_in_method(name: str) -> NocallMethod:
    if not (keys := shipped("detector", name)):
        raise InputError(f"The model has detector={name}, which this birdnd lacks. Upgrade it.")
    return Component.model_validate(keys).build(NocallMethod, "detector")


def load_networks(model: Model) -> dict[str, Network]:
    """Each part by its name, except those that run only as their stored graphs."""
    info, encoder = model.info, model.info.trainable
    parts = {name: part for name, part in info.parts.items() if not part.is_graph_only}
    bodies = {
        name: trained_body(encoder, part.backbone, part.frames, info.versions, "The model")
        for name, part in parts.items()
        if part.backbone
    }
    networks = {}
    for name, part in parts.items():
        body = bodies.get(name, bodies[CLASSIFIER])
        if part.scopes and info.detector:
            trunk = "shared" if part.shared else "own"
            method = built_in_method(info.detector).model_copy(update={"trunk": trunk})
            network = method.network(encoder, body, len(part.scopes))
        else:
            network = classifier(body, len(info.species))
        networks[name] = load_into(network, weights_of(model.weights, name), f"the model's {name}")
    return networks
