"""The scale of a spectrogram, [frame, band]: the natural log of power."""

import math

import numpy as np
from numpy.typing import NDArray

# Plain power would underflow 16 bits.
Spectrogram = NDArray[np.float16]
# About the rounding noise of 24-bit audio.
POWER_FLOOR = 1e-12
SILENCE = math.log(POWER_FLOOR) + 0.1
