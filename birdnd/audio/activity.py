"""Where in a recording something stands out from the background."""

import math

import numpy as np
from numpy.typing import NDArray

from birdnd.arrays import Floats
from birdnd.audio.levels import Spectrogram

SLOT_FRAMES = 16
# The background is judged afresh after this many frames, about five minutes.
ACTIVITY_FRAMES = 1024 * SLOT_FRAMES
LOUDEST_BANDS = 4
# 40 dB in nats. Further down than this, a band holds only the codec's noise.
DEPTH = 9.2
# 4 dB in nats: steady noise alone fluctuates by about this much.
MARGIN = 0.9


def slot_activity(frames: Spectrogram) -> NDArray[np.float16]:
    """For each slot of frames, how far its loudest bands rise above their own median."""
    firsts = np.arange(0, len(frames), SLOT_FRAMES)
    power = np.add.reduceat(np.exp(frames, dtype=np.float32), firsts)
    levels = np.log(power / np.diff(firsts, append=len(frames))[:, None])
    levels = levels.clip(min=np.median(levels.max(axis=1)) - DEPTH)
    excess = levels - np.quantile(levels, 0.5, axis=0, method="lower")
    rise = np.partition(excess, -LOUDEST_BANDS, axis=1)[:, -LOUDEST_BANDS:].mean(axis=1)
    return (rise - MARGIN).clip(min=0).astype(np.float16)


def prominence_db(activity: Floats) -> float:
    """How far the loudest of these slots stands out from the background."""
    return 10 * float(activity.max()) / math.log(10)


def window_activity(activity: Floats, frames: int, wrap: bool = False) -> Floats:
    """The mean activity of `frames` frames from each slot on.

    Without `wrap`, only from the slots where that many fit, or else from the first.
    """
    width = min(max(frames // SLOT_FRAMES, 1), len(activity))
    if wrap:
        activity = np.concatenate([activity, activity[: width - 1]])
    total = np.concatenate([[0], activity.cumsum(dtype=np.float64)])
    return (total[width:] - total[:-width]) / width
