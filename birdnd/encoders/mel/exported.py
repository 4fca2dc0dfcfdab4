"""The front end restated in torch, for ONNX. Tests hold it to the original."""

import numpy as np
import torch
from torch import Tensor, nn

from birdnd.audio.levels import POWER_FLOOR
from birdnd.encoders.mel.front_end import RIPPLE, analysis_at
from birdnd.encoders.mel.parameters import MelSettings
from birdnd.encoders.mel.silence import CELL, dither_power


def mel_power(squares: Tensor, filters: Tensor) -> Tensor:
    """From each frame's squared real and imaginary parts."""
    power = squares @ filters
    is_constant = power.sum(dim=-1, keepdim=True) < RIPPLE * squares[..., :1]
    return power.masked_fill(is_constant, 0).clamp(min=POWER_FLOOR)


class FrontEnd(nn.Module):
    """Samples to log mel power, and whether that is only dither.

    ONNX's STFT is slow, so it is a convolution.
    """

    def __init__(self, mel: MelSettings) -> None:
        super().__init__()
        analysis = analysis_at(mel, mel.sample_rate)
        waves = np.fft.rfft(np.diag(analysis.window.astype(np.float64)), norm="forward").view(
            np.float64
        )
        self.kernels = torch.tensor(waves.T[: analysis.parts, None], dtype=torch.float32)
        self.filters = torch.from_numpy(analysis.filters[: analysis.parts])
        self.dither = torch.tensor(dither_power(mel), dtype=torch.float32)
        self.hop, lead = mel.hop_size, -int(analysis.starts(0, 1)[0])
        self.padding = [lead, mel.fft_size - mel.hop_size - lead]

    def forward(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        padded = nn.functional.pad(audio[:, None], self.padding, "reflect")
        squares = nn.functional.conv1d(padded, self.kernels, stride=self.hop).transpose(1, 2) ** 2
        power = mel_power(squares, self.filters)
        cells = nn.functional.avg_pool2d(power[:, None], CELL)[:, 0] * CELL**2
        return power.log().half(), (cells / self.dither).amax(dim=(1, 2)) < 1
