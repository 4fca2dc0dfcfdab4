"""Networks on a frozen backbone. They take its features, [window, piece, feature].

The last features are the backbone's own logits for the species that it knows.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from birdnd.decision.scopes import Scope
from birdnd.encoders.on_device import EncoderNetwork
from birdnd.models.networks import Network

HIDDEN_UNITS, FROZEN_DROPOUT, FIRST_LOGIT = 256, 0.5, -3.0
# The logits at which a call is worth making in the field. A head has heard no other birds, and
# is too sure of itself. BirdNET chooses among thousands, and is too unsure.
HEAD_EVEN, BACKBONE_EVEN = 2.5, -2.3


class Scaling(EncoderNetwork):
    """The embedding's direction, centred, and on one scale whatever the backbone."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, features: Tensor) -> None:
        directions = normalize(features[:, 0, : self.width].float())
        self.mean.copy_(directions.mean(dim=0))
        self.spread.copy_((directions - self.mean).std().clamp(min=1e-6))

    def forward(self, features: Tensor) -> Tensor:
        return (normalize(features[..., : self.width], dim=-1) - self.mean) / self.spread


class TwinHeads(nn.Module):
    """One head learns from the first half of each batch, and one from the second. Both vote."""

    def __init__(self, width: int, species: int) -> None:
        super().__init__()
        self.twins = nn.ModuleList()
        for _ in range(2):
            hidden, output = nn.Linear(width, HIDDEN_UNITS), nn.Linear(HIDDEN_UNITS, species)
            nn.init.zeros_(output.weight)
            nn.init.constant_(output.bias, FIRST_LOGIT)
            self.twins.append(nn.Sequential(nn.Dropout(FROZEN_DROPOUT), hidden, nn.ReLU(), output))

    def forward(self, features: Tensor) -> Tensor:
        first, second = self.twins
        if not self.training:
            return (first(features) + second(features)) / 2
        halves = features.chunk(2)
        return torch.cat([first(halves[0]), second(halves[1])])


class FrozenNetwork(Network):
    """The head of `inner` learns alone. Its logits are then blended with the backbone's.

    `shares` says for each output how much the backbone counts. A detector has `scopes`.
    """

    shares: Tensor
    columns: Tensor
    offset: Tensor

    def __init__(
        self, scaling: Scaling, inner: Network, known: Sequence[int], scopes: Sequence[Scope]
    ) -> None:
        # Not Network's, which would hold the head's weights under a second name.
        nn.Module.__init__(self)
        self.encoder = inner.encoder = None
        self.scaling, self.inner = scaling, inner
        self._has_prior, self._sign = bool(known), 1 if isinstance(inner.head, TwinHeads) else -1
        column_of = {species: scaling.width + column for column, species in enumerate(known)}
        # Padded by repeating. An output with a species that is not known gets no share.
        most = max(map(len, scopes))
        columns = [[column_of.get(each, 0) for each in (scope * most)[:most]] for scope in scopes]
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.register_buffer("shares", torch.zeros(len(scopes)))
        self.register_buffer("offset", torch.zeros(()))

    @property
    def head(self) -> nn.Module:  # type: ignore[override]
        return self.inner.head

    def features(self, inputs: Tensor) -> Tensor:
        return self.scaling(inputs)

    def logits(self, features: Tensor) -> Tensor:
        """The head's own, which are what training changes."""
        return self.inner.logits(features)

    def forward(self, inputs: Tensor) -> Tensor:
        pieces = inputs.flatten(end_dim=1)
        present = self._sign * self.logits(self.features(pieces[:, None])) - HEAD_EVEN
        if self._has_prior:
            prior = pieces[:, self.columns].amax(dim=2) - BACKBONE_EVEN
            present = (1 - self.shares) * present + self.shares * prior
        by_piece = present.reshape(inputs.shape[0], inputs.shape[1], -1)
        return self._sign * by_piece.amax(dim=1) + self.offset

    def lower_by(self, logits: float) -> None:
        self.offset -= logits
