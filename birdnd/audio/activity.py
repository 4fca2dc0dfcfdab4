"""Where in a recording something stands out from the background."""

import numpy as np
import torch
from numpy.typing import NDArray

from birdnd.arrays import Floats
from birdnd.audio.mel import LogMel

SLOT_FRAMES = 16
# The background is judged afresh after this many frames, about five minutes.
ACTIVITY_FRAMES = 1024 * SLOT_FRAMES
LOUDEST_BANDS = 4
# 40 dB in nats. Further down than this, a band holds only the codec's noise.
DEPTH = 9.2
# 4 dB in nats: steady noise alone fluctuates by about this much.
MARGIN = 0.9


def slot_activity(frames: LogMel) -> NDArray[np.float16]:
    """For each slot of frames, how far its loudest bands rise above their own median."""
    power = torch.from_numpy(frames).float().exp().T
    levels = torch.nn.functional.avg_pool1d(power, SLOT_FRAMES, ceil_mode=True).log()
    levels = levels.clamp(min=levels.amax(dim=0).median() - DEPTH)
    excess = levels - levels.median(dim=1, keepdim=True).values
    rise = excess.topk(LOUDEST_BANDS, dim=0).values.mean(dim=0)
    return (rise - MARGIN).clamp(min=0).half().numpy()


def window_activity(activity: NDArray[np.float16], frames: int, wrap: bool = False) -> Floats:
    """The mean activity of `frames` frames from each slot on.

    Without `wrap`, only from the slots where that many fit, or else from the first.
    """
    width = min(max(frames // SLOT_FRAMES, 1), len(activity))
    if wrap:
        activity = np.concatenate([activity, activity[: width - 1]])
    total = np.concatenate([[0], activity.cumsum(dtype=np.float64)])
    return (total[width:] - total[:-width]) / width
