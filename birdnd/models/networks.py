"""A network is a head on an encoder. It takes that encoder's signal, or its features."""

import torch
from torch import Tensor, nn

from birdnd.encoders.on_device import EncoderNetwork

DROPOUT = 0.2


class Network(nn.Module):
    """A logit per species. Without an encoder, it takes another's features."""

    def __init__(self, encoder: EncoderNetwork | None, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def features(self, inputs: Tensor) -> Tensor:
        return self.encoder(inputs) if self.encoder else inputs

    def logits(self, features: Tensor) -> Tensor:
        """A bird in any piece is in the window."""
        return self.head(features).amax(dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.logits(self.features(inputs))

    def lower_by(self, logits: float) -> None:
        """Of a classifier."""
        self.get_parameter("head.1.bias").data -= logits

    @property
    def shared(self) -> bool:
        return self.encoder is None

    def place(self, device: torch.device, precision: torch.dtype = torch.float32) -> Network:
        """Only training lowers the precision, so that scores do not depend on the device."""
        if self.encoder:
            self.encoder.precision = precision
        # On MPS, channels-last batch norm gives wrong gradients in torch 2.11.
        layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
        return self.to(device, memory_format=layout)  # type: ignore[call-overload]


def classifier(encoder: EncoderNetwork, species: int) -> Network:
    output = nn.Linear(encoder.width, species)
    # Starting at the share of positives spares the first steps from only learning that.
    nn.init.constant_(output.bias, -torch.tensor(float(species)).log().item())
    return Network(encoder, nn.Sequential(nn.Dropout(DROPOUT), output))
