"""Which encoder the settings, a run or a model file has."""

from typing import Any

from pydantic import Field

from birdnd.encoders.mel.encoder import MelEncoder
from birdnd.encoders.protocol import Encoder, TrainableEncoder
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.values import Frozen, is_none

# The sections that have keys. A waveform encoder follows from the backbone.
KEYED_SECTIONS = ("mel",)
# What format 1 did, where it had no key.
FORMAT_1_ENCODER = {"mel.whiten": False}


class HasEncoder(Frozen):
    """Each kind of encoder keeps its settings in a section of its own."""

    mel: MelEncoder
    waveform: WaveformEncoder | None = Field(default=None, exclude_if=is_none)

    @property
    def encoder(self) -> Encoder:
        return self.waveform or self.trainable

    @property
    def trainable(self) -> TrainableEncoder:
        return self.mel

    def encoder_sections(self) -> dict[str, Any]:
        """To give another `HasEncoder` the same one."""
        return {name: getattr(self, name) for name in HasEncoder.model_fields}
