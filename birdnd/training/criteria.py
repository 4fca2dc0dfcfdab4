"""What a training step minimises: a loss applied to a network's outputs for a batch."""

import torch
from torch import Tensor, nn

from birdnd.models.detectors import ArcFaceHead
from birdnd.models.networks import Network
from birdnd.settings import (
    AnlSettings,
    ArcFaceSettings,
    LossSettings,
    NnpuSettings,
)
from birdnd.training.batches import Batch
from birdnd.training.losses import binary_losses, class_losses, nnpu_risk

PRIOR_SMOOTHING = 0.02
# An estimated prior feeds on itself, so it would otherwise collapse to 0 or run away to 1.
# The floor is relative to the share of labelled positives, which falls with the species count.
LEAST_PRIOR_RATIO, MOST_PRIOR = 0.1, 0.5


class Criterion(nn.Module):
    """Its buffers and parameters are kept in the checkpoint."""

    def forward(
        self, features: Tensor, network: Network, batch: Batch, loss: LossSettings
    ) -> Tensor:
        value = self.of_features(features, network, batch, loss)
        if isinstance(loss, AnlSettings):
            # `value` is a mean over outputs, and must not lose ground as there are more of them.
            size = torch.stack([weights.abs().sum() for weights in network.parameters()]).sum()
            value = value + loss.delta * size / batch.targets.shape[1]
        return value

    def of_features(
        self, features: Tensor, network: Network, batch: Batch, loss: LossSettings
    ) -> Tensor:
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

    def of_features(
        self, features: Tensor, network: Network, batch: Batch, loss: LossSettings
    ) -> Tensor:
        logits = network.logits(features)
        logits, balance = (-logits, 1.0) if self.is_detector else (logits, loss.balance)
        if_present, if_absent = binary_losses(logits, loss)
        present, absent = batch.targets.nan_to_num(), (1 - batch.targets).nan_to_num()
        weight = (absent.sum().clamp(min=1) / present.sum().clamp(min=1)) ** balance
        if not isinstance(loss, NnpuSettings):
            return (weight * present * if_present + absent * if_absent).mean()
        unlabelled = absent * batch.unlisted[:, None]
        risk = nnpu_risk(
            weight * _mean(if_present, present),
            _mean(if_absent, present),
            _mean(if_absent, unlabelled),
            self._prior(loss, _mean(logits >= 0, unlabelled), present.mean()),
        )
        known = weight * present * if_present + (absent - unlabelled) * if_absent
        return known.mean() + unlabelled.mean() * risk

    def _prior(self, loss: NnpuSettings, called: Tensor, labelled: Tensor) -> Tensor:
        if loss.prior:
            return self.prior.fill_(loss.prior)
        self.prior.lerp_(called, PRIOR_SMOOTHING)
        return self.prior.maximum(LEAST_PRIOR_RATIO * labelled).clamp(max=MOST_PRIOR)


class PresenceAndLikeness(Presence):
    """Also turns the features, through a linear map, toward a teacher's embeddings."""

    def __init__(self, width: int, teacher_width: int, weight: float) -> None:
        super().__init__()
        self.projection, self.weight = nn.Linear(width, teacher_width), weight

    def of_features(
        self, features: Tensor, network: Network, batch: Batch, loss: LossSettings
    ) -> Tensor:
        value = super().of_features(features, network, batch, loss)
        if batch.embeddings is None:
            return value
        own = self.projection(features[-len(batch.embeddings) :, 0])
        unlike = 1 - torch.cosine_similarity(own, batch.embeddings).mean()
        return value + self.weight * unlike / batch.targets.shape[1]


class AngularMargin(Criterion):
    """ArcFace: a softmax over species on cosines, with the labelled ones' angles widened."""

    def __init__(self, settings: ArcFaceSettings) -> None:
        super().__init__()
        self.settings = settings

    def of_features(
        self, features: Tensor, network: Network, batch: Batch, loss: LossSettings
    ) -> Tensor:
        head, targets = network.head, batch.targets.nan_to_num()
        assert isinstance(head, ArcFaceHead)
        cosines = head.to_centres(head.embed(features)).amax(dim=1)
        # The slope of acos is infinite at both ends, and past pi a wider angle would score better.
        angles = cosines.clamp(-0.9999, 0.9999).acos() + self.settings.margin * targets
        log_p = (self.settings.scale * angles.clamp(max=torch.pi).cos()).log_softmax(dim=1)
        shares = targets / targets.sum(dim=1, keepdim=True).clamp(min=1)
        return (shares * class_losses(log_p, loss)).mean()


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
