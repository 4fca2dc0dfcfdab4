"""The classifier and its parts. They take mel power, [window, frame, band], at any level."""

import torch
from torch import Tensor, nn

from birdnd.audio.mel import POWER_FLOOR
from birdnd.errors import InputError

# 20 dB under the window's mean. What lies lower differs more by recorder than by bird.
RELATIVE_FLOOR = 1e-2
# Removing all of each band's mean would also remove a song that fills the window.
BAND_MEAN_REMOVED = 0.3
DROPOUT = 0.2


def level(power: Tensor) -> Tensor:
    """Each window's mean power, leaving out the lowest bands, where wind and traffic rule."""
    return power[..., power.shape[-1] // 8 :].mean(dim=(-2, -1), keepdim=True) + POWER_FLOOR


def to_image(power: Tensor) -> Tensor:
    """Log power relative to the window's own level, as channels-last [window, 1, band, frame]."""
    log_power = torch.log(power / level(power) + RELATIVE_FLOOR)
    band_mean = log_power.mean(dim=1, keepdim=True)
    baseline = band_mean.mean(dim=2, keepdim=True).lerp(band_mean, BAND_MEAN_REMOVED)
    image = (log_power - baseline).transpose(1, 2).contiguous()
    return image[..., None].permute(0, 3, 1, 2)


class Encoder(nn.Module):
    """A timm trunk and its pooling: mel power in, [window, feature] out."""

    def __init__(self, trunk: nn.Module, bands: int, frames: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.bf16 = False
        try:
            with torch.no_grad():
                shape = self.eval()._feature_map(torch.zeros(1, 1, bands, frames)).shape
        except (RuntimeError, AssertionError, ValueError):
            shape = torch.Size()
        if len(shape) != 4 or getattr(trunk, "output_fmt", "NCHW") != "NCHW":
            raise InputError(
                f"{type(trunk).__name__} does not give a feature map for a {bands} by {frames} "
                "spectrogram. Set backbone= to a timm CNN, such as resnet18."
            )
        self.width = shape[1]

    def _feature_map(self, image: Tensor) -> Tensor:
        return self.trunk.forward_features(image)  # type: ignore[operator]

    def forward(self, power: Tensor) -> Tensor:
        image = to_image(power)
        with torch.autocast(image.device.type, torch.bfloat16, enabled=self.bf16):
            feature_map = self._feature_map(image)
        by_time = feature_map.float().mean(dim=2)
        # The mean suits a long song, and the maximum a single call.
        return by_time.mean(dim=2) + by_time.amax(dim=2)


class Network(nn.Module):
    """One logit per species or detector output. If `shared`, it takes the classifier's features."""

    def __init__(self, encoder: Encoder | None, head: nn.Module, shared: bool = False) -> None:
        super().__init__()
        self.encoder, self.head, self.shared = encoder, head, shared

    def features(self, inputs: Tensor) -> Tensor:
        return self.encoder(inputs) if self.encoder else inputs

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.features(inputs))

    def place(self, device: torch.device, bf16: bool) -> "Network":
        if self.encoder:
            self.encoder.bf16 = bf16
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def classifier(encoder: Encoder, species: int) -> Network:
    output = nn.Linear(encoder.width, species)
    # Starting at the share of positives spares the first steps from only learning that.
    nn.init.constant_(output.bias, -torch.tensor(float(species)).log().item())
    return Network(encoder, nn.Sequential(nn.Dropout(DROPOUT), output))
