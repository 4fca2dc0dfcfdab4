"""Building a network on a frozen backbone, and settling how far to trust that backbone."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from birdnd.arrays import Floats
from birdnd.decision.rule import IMPOSSIBLE
from birdnd.decision.scopes import Scope
from birdnd.metrics import species_rankings
from birdnd.models.frozen_heads import FrozenNetwork, Scaling, TwinHeads
from birdnd.models.networks import Network
from birdnd.training.embedding import Embeddings
from birdnd.training.nocall_method import NocallMethod
from birdnd.training.views import ViewMixer

# The backbone's share where it ranks a species' clips without fault, and where there are no clips.
FAULTLESS_SHARE, UNTAUGHT_SHARE = 0.78, 0.85
# With this many clips, a species' share lies halfway between those two.
TEACHING_CLIPS = 3
# With this many, its own precision counts as much as that of all species.
TELLING_CLIPS = 8


def frozen_network(
    embeddings: Embeddings,
    species: int,
    method: NocallMethod | None = None,
    scopes: Sequence[Scope] = (),
) -> FrozenNetwork:
    scaling, known = Scaling(embeddings.width), list(embeddings.backbone.known)
    if method:
        inner = method.network(embeddings.encoder, scaling, len(scopes))
        return FrozenNetwork(scaling, inner, known, scopes)
    inner = Network(None, TwinHeads(scaling.width, species))
    return FrozenNetwork(scaling, inner, known, [(each,) for each in range(species)])


def suit_to_corpus(network: FrozenNetwork, mixer: ViewMixer, scopes: Sequence[Scope]) -> None:
    """Set what gradients do not: the scale of the features, and the backbone's shares."""
    usable = np.flatnonzero(mixer.is_usable)
    network.scaling.fit(mixer.features[usable[:: len(usable) // 4096 + 1]])
    shares = backbone_shares(mixer)
    by_output = [shares[list(scope)].min() for scope in scopes] or shares
    network.shares.copy_(torch.tensor(by_output))


def backbone_shares(mixer: ViewMixer) -> Floats:
    """For each species, by the backbone's average precision on the clips as they were recorded.

    It is low for a call type that the backbone lacks, or for a name that was matched wrongly.
    """
    assert mixer.store.embeddings
    backbone, shares = mixer.store.embeddings.backbone, np.zeros(len(mixer.dataset.species))
    known, views = list(backbone.known), np.flatnonzero(mixer.is_usable & mixer.is_plain)
    if not known:
        return shares
    targets = mixer.targets(mixer.clips[views])[:, known]
    logits = mixer.features[views, 0, -len(known) :].float().cpu().numpy()
    # A clip that may or may not hold the species ranks last, and so counts neither way.
    precision = species_rankings(targets == 1, np.where(np.isnan(targets), IMPOSSIBLE, logits))[1]
    clips, is_measured = (targets == 1).sum(axis=0), ~np.isnan(precision)
    usual = precision[is_measured].mean() if is_measured.any() else 1.0
    own = np.where(is_measured, precision, usual)
    taught = FAULTLESS_SHARE * (clips * own + TELLING_CLIPS * usual) / (clips + TELLING_CLIPS)
    shares[known] = (clips * taught + TEACHING_CLIPS * UNTAUGHT_SHARE) / (clips + TEACHING_CLIPS)
    # It cannot tell apart the call types of one species.
    call_types = Counter(backbone.columns)
    shares[known] /= [call_types[column] for column in backbone.columns]
    return shares
