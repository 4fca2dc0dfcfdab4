"""BirdNET 2.4's spectrograms, as matrix products.

Each is the real part of a windowed Fourier transform times a filterbank, squared and raised to a
learned power. Up to the square that is one linear map of a frame's samples.
"""

from dataclasses import dataclass

import numpy as np

from birdnd.arrays import Floats
from birdnd.pretrained.drafting import Draft
from birdnd.pretrained.flatbuffer import LiteModel, Unconvertible


@dataclass(frozen=True)
class Spectrogram:
    # [band, sample of a frame], from the highest band down.
    kernel: Floats
    hop: int
    power: float

    def frames(self, samples: int) -> int:
        return (samples - self.kernel.shape[1]) // self.hop + 1


def read_spectrogram(model: LiteModel, tensor: int) -> Spectrogram:
    filterbank = model.constant(model.last("FULLY_CONNECTED", tensor).inputs[1])
    window = model.constant(model.last("MUL", model.last("RFFT2D", tensor).output).inputs[1])
    size = len(window)
    cosines = np.fft.fft(filterbank.astype(np.float64), size).real
    power = model.constant(model.last("POW", tensor).inputs[1]).item()
    return Spectrogram((cosines * window)[::-1], _hop(model, size), power)


def _hop(model: LiteModel, size: int) -> int:
    """The file counts frames as (samples - size) // hop + 1."""
    for division in model.makers.values():
        left = model.makers.get(division.inputs[0])
        is_count = division.kind == "FLOOR_DIV" and left and left.kind == "SUB"
        if left and is_count and model.constant(left.inputs[1]) == size:
            return model.constant(division.inputs[1]).item()
    raise Unconvertible(f"frames of {size} samples have no hop")


def draw_spectrogram(draft: Draft, audio: str, samples: int, spectrogram: Spectrogram) -> str:
    """From [window, sample] to [window, 1, band, frame]."""
    bands, size = spectrogram.kernel.shape
    x = draft.add("Reshape", audio, [-1, 1, samples])
    y = draft.add("Conv", x, spectrogram.kernel[:, None], strides=[spectrogram.hop])
    y = draft.add("Pow", draft.add("Mul", y, y), spectrogram.power)
    return draft.add("Reshape", y, [-1, 1, bands, spectrogram.frames(samples)])
