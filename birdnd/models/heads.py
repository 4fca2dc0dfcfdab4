"""The head of most nocall detectors. A detector gives outlier logits, [window, output]."""

from torch import Tensor, nn

from birdnd.models.networks import DROPOUT, Network

HIDDEN_WIDTH = 128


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
