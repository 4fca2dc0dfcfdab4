"""The keys `mel.*`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from birdnd.values import Count, Frozen, NonNegative, Positive, SampleRate

# CNNs shrink their input 32-fold.
LEAST_FRAMES = 32


class MelSettings(Frozen):
    sample_rate: SampleRate
    fft_size: Annotated[Count, Field(le=2**16)]
    hop_size: Count
    bands: Annotated[Count, Field(ge=32, le=1024)]
    min_hz: NonNegative
    max_hz: Positive
    window_frames: Annotated[Count, Field(ge=LEAST_FRAMES, le=4096)]
    # Left out where false, so that the runs of format 1 keep their names.
    whiten: bool = Field(default=False, exclude_if=lambda whiten: not whiten)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.min_hz < self.max_hz <= self.sample_rate / 2:
            raise ValueError("mel.max_hz must lie between mel.min_hz and half of mel.sample_rate")
        if self.hop_size > self.fft_size:
            raise ValueError("mel.hop_size must not exceed mel.fft_size")
        return self
