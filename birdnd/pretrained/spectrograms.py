"""BirdNET 2.4's spectrograms, as matrix products.

Each is the real part of a windowed Fourier transform times a filterbank, squared and raised to a
learned power. Up to the square that is one linear map of a frame's samples.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from birdnd.arrays import Floats
from birdnd.pretrained.drafting import Draft
from birdnd.pretrained.flatbuffer import LiteModel, Unconvertible

# Added to the span of a window, so that silence divides by no zero.
LEAST_SPAN = 1e-6
# As a share of the strongest part of a kernel: the rounding of the stored window is this large.
NEGLIGIBLE = 2e-7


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
    # The file doubles the audio, to reach from -1 to 1.
    kernel = 2 * (cosines * window)[::-1]
    return Spectrogram(kernel, _hop(model, size), power)


def _hop(model: LiteModel, size: int) -> int:
    """The file counts frames as (samples - size) // hop + 1."""
    for division in model.makers.values():
        left = model.makers.get(division.inputs[0])
        is_count = division.kind == "FLOOR_DIV" and left and left.kind == "SUB"
        if left and is_count and model.constant(left.inputs[1]) == size:
            return model.constant(division.inputs[1]).item()
    raise Unconvertible(f"frames of {size} samples have no hop")


class FrontEnd:
    """Audio scaled to [-1/2, 1/2] by its own extremes, from which spectrograms are drawn.

    The scaled audio is held as a level and the swing about it. Digital silence then has no swing,
    where otherwise a sum would cancel to rounding noise, which the power magnifies.
    """

    def __init__(self, draft: Draft, audio: str, samples: int) -> None:
        self.draft = draft
        self.samples = samples
        low, high = draft.add("ReduceMin", audio, [1]), draft.add("ReduceMax", audio, [1])
        span = draft.add("Add", draft.add("Sub", high, low), LEAST_SPAN)
        rest = draft.add("Min", draft.add("Max", low, 0.0), high)
        # To [0, 1] by the file's own steps, whose rounding is all that an empty band holds.
        scaled, rest = (draft.add("Div", draft.add("Sub", x, low), span) for x in (audio, rest))
        self._level = draft.add("Reshape", draft.add("Sub", rest, 0.5), [0, 1, 1])
        self._swing = draft.add("Sub", scaled, rest)

    def draw(self, spectrogram: Spectrogram) -> str:
        """[window, 1, band, frame]"""
        draft = self.draft
        bands = draft.add("Mul", self._level, spectrogram.kernel.sum(axis=1))
        for product in self._products(spectrogram):
            bands = draft.add("Add", bands, product)
        # Pow takes ONNX Runtime longer than these three.
        logarithm = draft.add("Log", draft.add("Mul", bands, bands))
        bands = draft.add("Exp", draft.add("Mul", logarithm, spectrogram.power))
        shape = [0, 1, len(spectrogram.kernel), spectrogram.frames(self.samples)]
        return draft.add("Reshape", draft.add("Transpose", bands, perm=[0, 2, 1]), shape)

    def _products(self, spectrogram: Spectrogram) -> Iterator[str]:
        """Parts of the kernel's product with the swing, each [window, frame, band].

        With audio in rows of one hop, each hop's worth of every frame is a block of rows, and needs
        no Gather. Folding the kernel about its centre saves less than reversing the audio costs.
        """
        draft, hop, frames = self.draft, spectrogram.hop, spectrogram.frames(self.samples)
        starts = range(0, spectrogram.kernel.shape[1], hop)
        parts = [spectrogram.kernel[:, start : start + hop].T for start in starts]
        count = frames + len(parts) - 1
        padded = draft.add("Pad", self._swing, [0, 0, 0, count * hop - self.samples])
        rows = draft.add("Reshape", padded, [0, count, hop])
        basis = _basis(parts)
        if basis.shape[1] < hop / 2:
            rows = draft.add("MatMul", rows, basis)
            parts = [basis[: len(part)].T @ part for part in parts]
        for first, part in enumerate(parts):
            block = draft.add(
                "Slice", rows, [first, 0], [first + frames, len(part)], [1, 2], [1, 1]
            )
            yield draft.add("MatMul", block, part)


def _basis(parts: Sequence[Floats]) -> Floats:
    """[sample, direction], spanning the parts' columns. Bands of low pitch need few directions."""
    whole = np.hstack([np.pad(part, ((0, len(parts[0]) - len(part)), (0, 0))) for part in parts])
    directions, strengths, _ = np.linalg.svd(whole, full_matrices=False)
    return directions[:, strengths > NEGLIGIBLE * strengths[0]]
