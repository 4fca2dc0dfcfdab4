"""What a training step minimises: a loss applied to a network's outputs for a batch."""

import torch
from torch import Tensor, nn

from birdnd.models.networks import Network
from birdnd.training.batches import Batch
from birdnd.training.losses.loss import BinaryTerms, Loss


class Criterion(nn.Module):
    """Its buffers and parameters are kept in the checkpoint."""

    def forward(self, features: Tensor, network: Network, batch: Batch, loss: Loss) -> Tensor:
        value = self.of_features(features, network, batch, loss)
        # `value` is a mean over outputs, and must not lose ground as there are more of them.
        return value + loss.penalty(network) / batch.targets.shape[1]

    def of_features(self, features: Tensor, network: Network, batch: Batch, loss: Loss) -> Tensor:
        raise NotImplementedError


class Presence(Criterion):
    """A choice of present or absent for each output.

    A detector's logits are for absent, and its two classes always weigh alike.
    """

    prior: Tensor

    def __init__(self, is_detector: bool = False) -> None:
        super().__init__()
        self.is_detector = is_detector
        self.register_buffer("prior", torch.zeros(()))

    def of_features(self, features: Tensor, network: Network, batch: Batch, loss: Loss) -> Tensor:
        logits = network.logits(features)
        logits, balance = (-logits, 1.0) if self.is_detector else (logits, loss.balance)
        if_present, if_absent = loss.binary(logits)
        present, absent = batch.targets.nan_to_num(), (1 - batch.targets).nan_to_num()
        weight = (absent.sum().clamp(min=1) / present.sum().clamp(min=1)) ** balance
        terms = logits, if_present, if_absent, present, absent, weight, batch.unlisted, self.prior
        return loss.risk(BinaryTerms(*terms))


class PresenceWithTeacher(Presence):
    """Also turns the features, through a linear map, toward a teacher's embeddings."""

    def __init__(self, width: int, teacher_width: int, weight: float) -> None:
        super().__init__()
        self.projection, self.weight = nn.Linear(width, teacher_width), weight

    def of_features(self, features: Tensor, network: Network, batch: Batch, loss: Loss) -> Tensor:
        value = super().of_features(features, network, batch, loss)
        if batch.embeddings is None:
            return value
        own = self.projection(features[-len(batch.embeddings) :, 0])
        unlike = 1 - torch.cosine_similarity(own, batch.embeddings).mean()
        return value + self.weight * unlike / batch.targets.shape[1]
