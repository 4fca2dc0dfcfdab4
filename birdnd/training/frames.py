"""Fetching windows of a dataset's mel frames onto the device."""

import numpy as np
import torch
from torch import Tensor

from birdnd.arrays import Floats, Integers
from birdnd.audio.windows import frame_indices
from birdnd.corpus.dataset import Dataset
from birdnd.devices import upload

# The rest of the GPU's free memory is left for the network.
RESIDENT_SHARE = 0.5
COPY_FRAMES = 1 << 20
STEADY_FRAMES, STEADY_QUANTILE = 256, 0.3


class FrameStore:
    """Keeps the frames on the GPU where they fit, and reads them from the cache otherwise."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self._first_frame = dataset.first_frame
        self._steady: dict[int, Floats] = {}
        self._resident: Tensor | None = None
        size = int(dataset.frame_count.sum()) * dataset.frames[0].nbytes
        if device.type == "cuda":
            # An earlier run's frames would otherwise still count as used.
            torch.cuda.empty_cache()
            if size < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
                self.make_resident()

    def make_resident(self) -> None:
        """Copy this dataset's frames to the device. The cache may hold other corpora too."""
        counts = self.dataset.frame_count
        ends = counts.cumsum()
        self._first_frame = ends - counts
        shape = (int(ends[-1]), self.dataset.mel.bands)
        self._resident = torch.empty(shape, dtype=torch.float16, device=self.device)
        for start in range(0, shape[0], COPY_FRAMES):
            rows = np.arange(start, min(start + COPY_FRAMES, shape[0]))
            moved = (self.dataset.first_frame - self._first_frame)[ends.searchsorted(rows, "right")]
            block = torch.from_numpy(self.dataset.frames[rows + moved])
            self._resident[start : start + len(rows)] = block

    def steady_power(self, clips: Integers) -> Tensor:
        """Each clip's background, [clip, 1, band]: what its bands hold when they are quiet."""
        dataset = self.dataset
        for clip in set(clips.tolist()) - self._steady.keys():
            frames = dataset.frames[dataset.first_frame[clip] :][: dataset.frame_count[clip]]
            some = np.exp(frames[:: -(-len(frames) // STEADY_FRAMES)], dtype=np.float32)
            self._steady[clip] = np.sort(some, axis=0)[int(STEADY_QUANTILE * len(some))].copy()
        steady = np.array([self._steady[clip] for clip in clips.tolist()], np.float32)
        return upload(steady.reshape(-1, 1, dataset.mel.bands), self.device)

    def power(self, clips: Integers, starts: Integers, offsets: Integers | None = None) -> Tensor:
        """Mel power, [window, frame, band], of the frames `offsets` after each start."""
        if offsets is None:
            offsets = np.arange(self.dataset.mel.window_frames)
        rows = frame_indices(starts, self.dataset.frame_count[clips], offsets)
        rows += self._first_frame[clips, None]
        if self._resident is None:
            return upload(self.dataset.frames[rows], self.device).float().exp_()
        return self._resident[upload(rows, self.device)].float().exp_()
