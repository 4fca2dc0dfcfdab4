"""The network: a timm CNN on mel power, [window, frame, band], at any level."""

import torch
from torch import Tensor, nn
from torch.jit import is_tracing  # type: ignore[attr-defined]

from birdnd.audio.levels import POWER_FLOOR, SILENCE
from birdnd.encoders.on_device import EncoderNetwork
from birdnd.errors import InputError

# 20 dB under the window's mean. What lies lower differs more by recorder than by bird.
RELATIVE_FLOOR = 1e-2
# Removing all of each band's mean would also remove a song that fills the window.
BAND_MEAN_REMOVED = 0.3
# 40 dB under the window's mean. Whitening would otherwise raise the holes that a codec leaves.
WHITENING_FLOOR = 1e-4
# What plain noise comes out as, before this is taken off.
BACKGROUND_VALUE = 0.8
# A frame is muted if it lies 2 dB under the usual log power in each of these ranges.
PITCH_RANGES, MUTED_BELOW = 8, 0.5


def level(power: Tensor) -> Tensor:
    """Each window's mean power, leaving out the lowest bands, where wind and traffic rule."""
    return power[..., power.shape[-1] // 8 :].mean(dim=(-2, -1), keepdim=True) + POWER_FLOOR


def unmuted(power: Tensor) -> Tensor:
    """[window, frame, 1]: 0 in a dropout or a fade, and otherwise 1.

    Those lower every pitch at once. Between two calls, some range of pitch keeps its background.
    """
    log_power = power.log()
    sounds = (log_power.amax(dim=2, keepdim=True) > SILENCE).float()
    ranges = nn.functional.avg_pool1d(log_power, max(int(power.shape[2]) // PITCH_RANGES, 1))
    usual = _mean_of_frames(ranges, sounds)
    # A range above the recording's highest pitch cannot fall.
    is_kept_up = (ranges > usual - MUTED_BELOW) & (usual > SILENCE)
    return sounds * is_kept_up.float().amax(dim=2, keepdim=True)


def _mean_of_frames(values: Tensor, counted: Tensor) -> Tensor:
    return (counted / counted.sum(dim=1, keepdim=True).clamp(min=1)).transpose(1, 2) @ values


def whitened(power: Tensor, skip_muted: bool) -> Tensor:
    """How far each band rises above its own background, which takes out the recorder and site.

    The geometric mean stands for the background, since calls hardly move it.
    """
    floored = power / level(power) + WHITENING_FLOOR
    if skip_muted:
        # Muted frames do move it, and all the rest would then pass for a harsh call.
        log_power, counted = floored.log(), unmuted(power)
        rise = (log_power - _mean_of_frames(log_power, counted)) * counted
        return torch.log(rise.exp() + 1) - BACKGROUND_VALUE
    background = floored.log().mean(dim=1, keepdim=True).exp()
    return torch.log(floored / background + 1) - BACKGROUND_VALUE


def levelled(power: Tensor) -> Tensor:
    """Log power relative to the window's own level."""
    log_power = torch.log(power / level(power) + RELATIVE_FLOOR)
    band_mean = log_power.mean(dim=1, keepdim=True)
    return log_power - band_mean.mean(dim=2, keepdim=True).lerp(band_mean, BAND_MEAN_REMOVED)


def to_image(power: Tensor, whiten: bool, skip_muted: bool = False) -> Tensor:
    """Channels-last [window, 1, band, frame]."""
    image = (whitened(power, skip_muted) if whiten else levelled(power)).transpose(1, 2)
    image = image.contiguous()
    # ONNX Runtime would really move the numbers.
    return image[:, None] if is_tracing() else image[..., None].permute(0, 3, 1, 2)


def _over_bands(feature_map: Tensor) -> Tensor:
    """The mean, which ONNX Runtime takes many times faster as a pooling."""
    if is_tracing():
        return nn.functional.avg_pool2d(feature_map, (int(feature_map.shape[2]), 1))[:, :, 0]
    return feature_map.mean(dim=2)


def _in_pieces(power: Tensor, frames: int) -> Tensor:
    """[window, piece, frame, band]. Pieces overlap as much as they must to cover the window."""
    length = int(power.shape[1])
    count = -(-length // frames)
    if count == 1:
        return power[:, None]
    if length % frames:
        starts = [piece * (length - frames) // (count - 1) for piece in range(count)]
        power = torch.cat([power[:, start : start + frames] for start in starts], dim=1)
    pieces = power.reshape(-1, count, frames, power.shape[2])
    # Level is ignored, so digital silence could pass for something. The loudest piece stands in.
    peaks = pieces.amax(dim=(2, 3))
    own = torch.arange(count, device=power.device)
    chosen = torch.where(peaks.log() > SILENCE, own, peaks.argmax(dim=1, keepdim=True))
    first = torch.arange(power.shape[0], device=power.device)[:, None] * count
    return pieces.flatten(end_dim=1)[first + chosen]


class MelCnn(EncoderNetwork):
    """A timm trunk and its pooling: mel power in, [window, piece, feature] out.

    A window longer than `frames` is scored piece by piece, as in training.
    """

    def __init__(self, trunk: nn.Module, bands: int, frames: int, whiten: bool) -> None:
        super().__init__()
        self.trunk, self.frames, self.whiten = trunk, frames, whiten
        try:
            with torch.no_grad():
                shape = self.eval()._feature_map(torch.zeros(1, 1, bands, frames)).shape
        except RuntimeError, AssertionError, ValueError:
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
        pieces = _in_pieces(power, self.frames)
        # Training fills nearly every gap with noise.
        image = to_image(pieces.flatten(end_dim=1), self.whiten, skip_muted=not self.training)
        is_half = self.precision != torch.float32
        # A CUDA graph must cast the weights anew at each step.
        with torch.autocast(
            image.device.type, self.precision if is_half else None, is_half, cache_enabled=False
        ):
            feature_map = self._feature_map(image)
        by_time = _over_bands(feature_map.float())
        # The mean suits a long song, and the maximum a single call.
        return (by_time.mean(dim=2) + by_time.amax(dim=2)).reshape(-1, pieces.shape[1], self.width)
