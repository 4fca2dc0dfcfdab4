"""What an augmentation of a user's own is. The built-in ones are the `Mixer`'s."""

import numpy as np
from torch import Tensor

from birdnd.components import Plugin


class Augmentation(Plugin):
    """A further change to the training windows, after their sounds have been mixed."""

    def __call__(self, signal: Tensor, rng: np.random.Generator) -> Tensor:
        """From the encoder's signal, [window, frame, width], to one of the same shape."""
        raise NotImplementedError(f"{type(self).__name__} needs a __call__(self, signal, rng).")
