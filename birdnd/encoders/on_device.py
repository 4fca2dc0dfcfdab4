"""The half of the encoder protocol that needs torch.

A signal is [window, frame, width]: frames in the form in which two sounds simply add.
"""

from typing import Protocol

import torch
from torch import Tensor, nn

from birdnd.arrays import Floats
from birdnd.audio.windows import Frames


class EncoderNetwork(nn.Module):
    """A signal at any level in, features [window, piece, width] out."""

    width: int
    precision: torch.dtype = torch.float32


class Acoustics(Protocol):
    """What can be done to an encoder's signal. Augmentation and validation are made of this."""

    def signal(self, frames: Tensor) -> Tensor: ...

    def backwards(self, signal: Tensor) -> Tensor: ...

    def is_empty(self, frames: Tensor) -> Tensor:
        """Which windows are digital silence."""

    def rise_db(self, signal: Tensor) -> Tensor:
        """How far each window's loudest moment rises above its background, [window, 1]."""

    def from_db(self, decibels: Tensor) -> Tensor:
        """The factor that changes a signal's level by that much."""

    def background(self, frames: Frames) -> Floats:
        """A recording's steady noise, [width]."""

    def denoise(self, signal: Tensor, steady: Tensor) -> Tensor:
        """With each window's `steady` noise, [window, 1, width], turned down."""

    def steady_noise(self, like: Tensor, steady: Tensor) -> Tensor:
        """Noise like that of `steady`, at unit level."""

    def coloured_noise(self, like: Tensor) -> Tensor:
        """At unit level."""

    def shift_bands(self, signal: Tensor, shifts: Tensor) -> Tensor: ...

    def at_distance(self, signal: Tensor, low_db: float, high_db: float) -> Tensor:
        """At unit level, with the top band changed by a random amount in that range."""

    def reverberant(self, signal: Tensor, echo: Tensor) -> Tensor:
        """With an `echo` added: the share of a sound's power that arrives each number of frames
        later, [window, frame, 1]. What passes the window's end comes back at its start."""

    def mask(self, signal: Tensor, widest_frames: float, widest_bands: float) -> Tensor: ...

    def low_pass(self, signal: Tensor) -> Tensor: ...


def uniform(like: Tensor, low: float, high: float) -> Tensor:
    """One value per window, [window, 1, 1]."""
    return like.new_empty(len(like), 1, 1).uniform_(low, high)
