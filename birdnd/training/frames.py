"""Fetching windows of a dataset's frames onto the device."""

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


class FrameStore:
    """Keeps the frames on the GPU where they fit, and reads them from the cache otherwise."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self._audio, self.acoustics = dataset.audio, dataset.audio.encoder.acoustics()
        self._first_frame = self._audio.first_frame
        self._steady: dict[int, Floats] = {}
        self._resident: Tensor | None = None
        size = int(self._audio.frame_count.sum()) * self._audio.frames[0].nbytes
        if device.type == "cuda":
            # An earlier run's frames would otherwise still count as used.
            torch.cuda.empty_cache()
            if size < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
                self.make_resident()

    def make_resident(self) -> None:
        """Copy this dataset's frames to the device. The cache may hold other corpora too."""
        counts = self._audio.frame_count
        ends = counts.cumsum()
        self._first_frame = ends - counts
        shape = (int(ends[-1]), self._audio.encoder.frame_width)
        self._resident = torch.empty(shape, dtype=torch.float16, device=self.device)
        for start in range(0, shape[0], COPY_FRAMES):
            rows = np.arange(start, min(start + COPY_FRAMES, shape[0]))
            moved = (self._audio.first_frame - self._first_frame)[ends.searchsorted(rows, "right")]
            block = torch.from_numpy(self._audio.frames[rows + moved])
            self._resident[start : start + len(rows)] = block

    def steady_noise(self, clips: Integers) -> Tensor:
        """Each clip's background, [clip, 1, width]."""
        audio = self._audio
        for clip in set(clips.tolist()) - self._steady.keys():
            frames = audio.frames[audio.first_frame[clip] :][: audio.frame_count[clip]]
            self._steady[clip] = self.acoustics.background(frames)
        steady = np.array([self._steady[clip] for clip in clips.tolist()], np.float32)
        return upload(steady.reshape(-1, 1, audio.encoder.frame_width), self.device)

    def frames(self, clips: Integers, starts: Integers, offsets: Integers | None = None) -> Tensor:
        """[window, frame, width]: the frames `offsets` after each start."""
        if offsets is None:
            offsets = np.arange(self.dataset.grid.window_frames)
        rows = frame_indices(starts, self._audio.frame_count[clips], offsets)
        rows += self._first_frame[clips, None]
        if self._resident is None:
            return upload(self._audio.frames[rows], self.device)
        return self._resident[upload(rows, self.device)]

    def signal(self, clips: Integers, starts: Integers, offsets: Integers | None = None) -> Tensor:
        return self.acoustics.signal(self.frames(clips, starts, offsets))
