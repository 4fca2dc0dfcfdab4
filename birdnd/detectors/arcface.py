"""ArcFace: a window is nocall if its embedding is far from those of the training windows."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from birdnd.arrays import Integers
from birdnd.corpus.dataset import Dataset
from birdnd.decision.scopes import Scope
from birdnd.encoders.on_device import EncoderNetwork
from birdnd.errors import InputError
from birdnd.models.heads import HIDDEN_WIDTH
from birdnd.models.networks import DROPOUT, Network
from birdnd.training.batches import Batch, BatchSource, single_bird_batches
from birdnd.training.criteria import Criterion
from birdnd.training.losses.loss import Loss
from birdnd.training.mixer import Mixer
from birdnd.training.nocall_method import NocallMethod
from birdnd.values import Positive

# Of augmented training windows, this share is further from the bank than even odds.
PIVOT_QUANTILE = 0.05
PIVOT_BATCHES = 8
# Embeddings kept for each species.
BANK_SIZE = 64
# Logits for a difference of 1 in cosine.
COSINE_SLOPE = 10.0


class ArcFace(NocallMethod):
    """`margin` is in radians. `clean` is the share of each species' bank that is dropped."""

    margin: Annotated[float, Field(ge=0, le=1)]
    scale: Positive
    clean: Annotated[float, Field(ge=0, lt=1)]

    def check(self, dataset: Dataset, loss: Loss) -> None:
        if len(dataset.species) < 2:
            raise InputError("arcface tells species apart, so it needs two. Set another detector=.")
        if loss.uses_unlabelled:
            raise InputError(
                f"{loss.name} needs two classes, which arcface lacks. Set another loss=."
            )

    def scopes(self, group_of: Integers) -> dict[str, tuple[Scope, ...]]:
        return {self.name: tuple((each,) for each in range(len(group_of)))}

    def head(self, width: int, outputs: int) -> nn.Module:
        return ArcFaceHead(width, outputs)

    def batches(self, mixer: Mixer, scopes: Sequence[Scope]) -> BatchSource:
        return single_bird_batches(mixer)

    def criterion(self) -> Criterion:
        return AngularMargin(self)

    def finish(self, head: nn.Module, body: EncoderNetwork, mixer: Mixer, seed: int) -> None:
        assert isinstance(head, ArcFaceHead)
        fill_bank(head, body, mixer, self.clean, seed)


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


class AngularMargin(Criterion):
    """A softmax over species on cosines, with the labelled ones' angles widened."""

    def __init__(self, settings: ArcFace) -> None:
        super().__init__()
        self.settings = settings

    def of_features(self, features: Tensor, network: Network, batch: Batch, loss: Loss) -> Tensor:
        head, targets = network.head, batch.targets.nan_to_num()
        assert isinstance(head, ArcFaceHead)
        cosines = head.to_centres(head.embed(features)).amax(dim=1)
        # The slope of acos is infinite at both ends, and past pi a wider angle would score better.
        angles = cosines.clamp(-0.9999, 0.9999).acos() + self.settings.margin * targets
        log_p = (self.settings.scale * angles.clamp(max=torch.pi).cos()).log_softmax(dim=1)
        shares = targets / targets.sum(dim=1, keepdim=True).clamp(min=1)
        return (shares * loss(log_p)).mean()


@torch.no_grad()
def fill_bank(
    head: ArcFaceHead, encoder: EncoderNetwork, mixer: Mixer, clean: float, seed: int
) -> None:
    """Keep each species' windows nearest its centre, and drop the share `clean`.

    A mislabelled or empty window in the bank would make everything like it normal.
    """
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    for species in range(len(head.bank)):
        pool = mixer.pool((mixer.dataset.training_labels == species).any(axis=1))
        if not pool:
            continue
        clips = pool.draw(math.ceil(BANK_SIZE / (1 - clean)), rng)
        parts = mixer.alone(clips, rng).split(mixer.train.batch_size)
        embeddings = torch.cat([head.embed(encoder(part)[:, 0]) for part in parts])
        nearest = head.to_centres(embeddings)[:, species].topk(BANK_SIZE).indices
        head.bank[species] = embeddings[nearest]
    batches = single_bird_batches(mixer)
    features = torch.cat([encoder(batches(rng).inputs) for _ in range(PIVOT_BATCHES)])
    head.pivot.copy_(head.to_bank(head.embed(features)).amax(dim=(1, 2)).quantile(PIVOT_QUANTILE))
