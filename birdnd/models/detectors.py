"""The networks of the nocall methods. Each gives outlier logits, [window, output]."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, normalize

from birdnd.models.networks import DROPOUT, RELATIVE_FLOOR, Encoder, Network, level
from birdnd.settings import Method

HIDDEN_WIDTH = 128
# Embeddings kept for each species.
BANK_SIZE = 64
# Logits for a difference of 1 in cosine.
COSINE_SLOPE = 10.0
# About a short call: 0.15 s, and a tenth of an octave.
LOUD_FRAMES, LOUD_BANDS = 8, 4
# Steady noise alone peaks some 5 dB over its own mean. These only set the scale; cutoffs are tuned.
QUIET_DB, DB_PER_LOGIT = 8.0, 3.0


class Detector(Network):
    def logits(self, features: Tensor) -> Tensor:
        """A window is normal if any piece is."""
        return self.head(features).amin(dim=1)


class OutlierHead(nn.Sequential):
    """For each output a softmax over normal and outlier, returned as the outlier's log-odds."""

    def __init__(self, width: int, outputs: int) -> None:
        hidden, last = nn.Linear(width, HIDDEN_WIDTH), nn.Linear(HIDDEN_WIDTH, 2 * outputs)
        super().__init__(nn.Dropout(DROPOUT), hidden, nn.ReLU(), last)

    def forward(self, features: Tensor) -> Tensor:
        both = super().forward(features)
        return both[..., 1::2] - both[..., ::2]


class ArcFaceHead(nn.Module):
    """A window is an outlier to a species if it is far from all that species' `bank`.

    `pivot` is the cosine at which that is even odds.
    """

    bank: Tensor
    pivot: Tensor

    def __init__(self, width: int, species: int) -> None:
        super().__init__()
        # Centred, or all would huddle opposite the centres, where a margin costs nothing.
        self.projection = nn.Sequential(
            nn.Dropout(DROPOUT),
            nn.Linear(width, HIDDEN_WIDTH, bias=False),
            nn.BatchNorm1d(HIDDEN_WIDTH, affine=False),
        )
        # Only their directions count, and short vectors turn faster.
        self.centres = nn.Parameter(0.01 * torch.randn(species, HIDDEN_WIDTH))
        self.register_buffer("bank", torch.zeros(species, BANK_SIZE, HIDDEN_WIDTH))
        self.register_buffer("pivot", torch.zeros(()))

    def embed(self, features: Tensor) -> Tensor:
        embeddings = normalize(self.projection(features.flatten(end_dim=-2)))
        return embeddings.reshape(*features.shape[:-1], HIDDEN_WIDTH)

    def to_centres(self, embeddings: Tensor) -> Tensor:
        return embeddings @ normalize(self.centres).T

    def to_bank(self, embeddings: Tensor) -> Tensor:
        cosines = embeddings @ self.bank.flatten(end_dim=1).T
        return cosines.reshape(*cosines.shape[:-1], -1, BANK_SIZE).amax(dim=-1)

    def forward(self, features: Tensor) -> Tensor:
        return COSINE_SLOPE * (self.pivot - self.to_bank(self.embed(features)))


class LoudnessGate(Network):
    """How little a window's loudest moment rises above its background. It takes mel power.

    Absolute level would measure the recorder's gain.
    """

    shared = False

    def __init__(self) -> None:
        super().__init__(None, nn.Identity())

    def logits(self, power: Tensor) -> Tensor:
        smooth = avg_pool1d((power / level(power)).transpose(1, 2), LOUD_FRAMES)
        decibels = 10 * torch.log10(smooth + RELATIVE_FLOOR)
        rise = decibels.amax(dim=2) - decibels.mean(dim=2)
        loudest = rise.topk(LOUD_BANDS, dim=1).values.mean(dim=1, keepdim=True)
        return (QUIET_DB - loudest) / DB_PER_LOGIT


def detector(method: Method, outputs: int, encoder: Encoder, shared: bool) -> Network:
    """With `shared`, the network takes the features of `encoder` and does not hold it."""
    head = ArcFaceHead if method == "arcface" else OutlierHead
    return Detector(None if shared else encoder, head(encoder.width, outputs))
