"""What an augmentation of a user's own is. The built-in ones are the `Mixer`'s."""

import numpy as np
from torch import Tensor

from birdnd.components import Plugin
from birdnd.errors import InputError


class Augmentation(Plugin):
    """A further change to the training windows, after their sounds have been mixed."""

    def __call__(self, signal: Tensor, rng: np.random.Generator) -> Tensor:
        """From the encoder's signal, [window, frame, width], to one of the same shape."""
        raise InputError(
            f"The augmentation {self.name} needs a __call__(self, signal, rng). Add it."
        )

    def checked(self, signal: Tensor, rng: np.random.Generator) -> Tensor:
        if getattr(changed := self(signal, rng), "shape", None) != signal.shape:
            raise InputError(f"The augmentation {self.name} must return a tensor like its input.")
        return changed
