"""A window is nocall if its loudest moment hardly rises above its own background.

Absolute level would measure the recorder's gain.
"""

from typing import ClassVar

from torch import Tensor, nn

from birdnd.encoders.on_device import Acoustics, EncoderNetwork
from birdnd.encoders.protocol import Encoder
from birdnd.models.networks import Network
from birdnd.training.nocall_method import NocallMethod

# Steady noise alone peaks some 5 dB over its own mean. These only set the scale; cutoffs are tuned.
QUIET_DB, DB_PER_LOGIT = 8.0, 3.0


class Loudness(NocallMethod):
    learns: ClassVar[bool] = False

    def network(self, encoder: Encoder, body: EncoderNetwork | None, outputs: int) -> Network:
        return LoudnessGate(encoder.acoustics())


class LoudnessGate(Network):
    shared = False

    def __init__(self, acoustics: Acoustics) -> None:
        super().__init__(None, nn.Identity())
        self._rise_db = acoustics.rise_db

    def logits(self, signal: Tensor) -> Tensor:
        return (QUIET_DB - self._rise_db(signal)) / DB_PER_LOGIT
