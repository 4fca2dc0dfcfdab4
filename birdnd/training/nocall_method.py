"""What training asks of a nocall method. The methods themselves are in `detectors/`."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from torch import nn

from birdnd.arrays import Integers
from birdnd.components import Plugin
from birdnd.corpus.dataset import Dataset
from birdnd.decision.scopes import Scope
from birdnd.encoders.on_device import EncoderNetwork
from birdnd.encoders.protocol import Encoder
from birdnd.models.heads import Detector, OutlierHead
from birdnd.models.networks import Network
from birdnd.training.batches import BatchSource, detector_batches, scoped_batches
from birdnd.training.criteria import Criterion, Presence
from birdnd.training.losses.loss import Loss
from birdnd.training.mixer import Mixer


class NocallMethod(Plugin):
    """By default one two-class network, to which every species is normal.

    With `trunk: shared` its networks are heads on the classifier's frozen features.
    """

    trunk: Literal["shared", "own"] = "shared"
    learns: ClassVar[bool] = True

    @property
    def shares_encoder(self) -> bool:
        return self.learns and self.trunk == "shared"

    def check(self, dataset: Dataset, loss: Loss) -> None:
        """Raise an InputError if it cannot learn from this corpus with this loss."""

    def scopes(self, group_of: Integers) -> dict[str, tuple[Scope, ...]]:
        """Its networks by name, and for each of their outputs the species that are normal to it."""
        return {self.name: (tuple(range(len(group_of))),)}

    def head(self, width: int, outputs: int) -> nn.Module:
        """From features [..., width] to outlier logits [..., output]."""
        return OutlierHead(width, outputs)

    def network(self, encoder: Encoder, body: EncoderNetwork | None, outputs: int) -> Network:
        """`body` is the classifier's if it is shared, and None if the method learns nothing."""
        assert body
        return Detector(None if self.shares_encoder else body, self.head(body.width, outputs))

    def batches(self, mixer: Mixer, scopes: Sequence[Scope]) -> BatchSource:
        """With a target for each scope, which is 1 where the window is normal to it."""
        return (
            detector_batches(mixer, scopes[0])
            if len(scopes) == 1
            else scoped_batches(mixer, scopes)
        )

    def criterion(self) -> Criterion:
        return Presence(is_detector=True)

    def finish(self, head: nn.Module, body: EncoderNetwork, mixer: Mixer, seed: int) -> None:
        """Called once a network is trained, to fill in what gradients do not."""
