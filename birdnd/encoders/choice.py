"""Which encoder the settings, a run or a model file has."""

from typing import Any

from birdnd.encoders.mel.encoder import MelEncoder
from birdnd.encoders.protocol import Encoder
from birdnd.values import Frozen


class HasEncoder(Frozen):
    """Each kind of encoder keeps its settings in a section of its own."""

    mel: MelEncoder

    @property
    def encoder(self) -> Encoder:
        return self.mel

    def encoder_sections(self) -> dict[str, Any]:
        """To give another `HasEncoder` the same one."""
        return {name: getattr(self, name) for name in HasEncoder.model_fields}
