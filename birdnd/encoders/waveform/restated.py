"""The steps around a waveform model's graph, in torch for ONNX. Tests hold them to the others."""

import math
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor, nn

from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.encoders.waveform.samples import DITHER_SPAN, PEAK

# Near soxr's: flat up to 0.91 of the lower Nyquist frequency, and over 100 dB down at that one.
CUTOFF, ZERO_CROSSINGS, KAISER_BETA = 0.955, 96, 12.0
MOST_PHASES = 1000


class Framing(nn.Module):
    """Samples to frames, and whether those are only dither."""

    def __init__(self, encoder: WaveformEncoder) -> None:
        super().__init__()
        self.shape = -1, encoder.window_frames, encoder.frame_samples

    def forward(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        return audio.reshape(self.shape), audio.amax(dim=1) - audio.amin(dim=1) < DITHER_SPAN


class Resampling(nn.Module):
    """Another encoder's windows, of so many `samples` at `rate`, to this one's."""

    def __init__(self, rate: int, samples: int, encoder: WaveformEncoder) -> None:
        super().__init__()
        ratio = Fraction(encoder.sample_rate, rate).limit_denominator(MOST_PHASES)
        up, self.stride = ratio.as_integer_ratio()
        cutoff = CUTOFF * min(float(ratio), 1)
        reach = math.ceil(ZERO_CROSSINGS / cutoff)
        # From each output sample of one period to the input samples around it.
        away = np.arange(-reach, reach + self.stride) - np.arange(up)[:, None] / float(ratio)
        taper = np.i0(KAISER_BETA * np.sqrt((1 - (away / reach) ** 2).clip(min=0)))
        kernels = cutoff * np.sinc(cutoff * away) * taper / np.i0(KAISER_BETA)
        self.kernels = torch.tensor((away == 0) if ratio == 1 else kernels).float()[:, None]
        self.padding = [reach, reach + self.stride]
        self.made, self.wanted = round(samples * ratio), encoder.grid.window_samples

    def forward(self, audio: Tensor) -> Tensor:
        padded = nn.functional.pad(audio[:, None], self.padding)
        phases = nn.functional.conv1d(padded, self.kernels, stride=self.stride)
        samples = phases.transpose(1, 2).flatten(1)[:, : self.made]
        return samples.repeat(1, math.ceil(self.wanted / self.made))[:, : self.wanted]


class Pieces(nn.Module):
    """`samples.in_pieces`: from [window, sample] to [piece of any window, sample]."""

    def __init__(self, encoder: WaveformEncoder) -> None:
        super().__init__()
        self.starts = [each * encoder.frame_samples for each in encoder.piece_starts]
        self.size = encoder.piece_samples

    def forward(self, audio: Tensor) -> Tensor:
        pieces = torch.stack([audio[:, each : each + self.size] for each in self.starts], dim=1)
        pieces = pieces - pieces.mean(dim=2, keepdim=True)
        peaks = pieces.abs().amax(dim=2, keepdim=True)
        pieces = pieces * (PEAK / peaks.clamp(min=torch.finfo(torch.float32).tiny))
        if len(self.starts) > 1:
            is_loudest = torch.arange(len(self.starts))[:, None] == peaks.argmax(1, keepdim=True)
            loudest = (pieces * is_loudest).sum(dim=1, keepdim=True)
            least = peaks.amax(dim=1, keepdim=True).clamp(max=DITHER_SPAN / 2)
            pieces = torch.where(peaks < least, loudest, pieces)
        return pieces.reshape(-1, self.size)


class Features(nn.Module):
    """From the model's outputs for each piece to [window, piece, feature]."""

    def __init__(self, encoder: WaveformEncoder) -> None:
        super().__init__()
        self.pieces = encoder.pieces

    def forward(self, *outputs: Tensor) -> Tensor:
        features = torch.cat(outputs, dim=1).nan_to_num(posinf=0, neginf=0)
        return features.reshape(features.shape[0] // self.pieces, self.pieces, -1)
