"""Fetching windows of a dataset's frames onto the device."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from birdnd.arrays import Floats, Integers
from birdnd.audio.windows import frame_indices
from birdnd.corpus.dataset import Dataset
from birdnd.devices import upload
from birdnd.training.embedding import Embeddings, Wanted

# The rest of the GPU's free memory is left for the network.
RESIDENT_SHARE = 0.5
COPY_FRAMES = 1 << 20


class FrameStore:
    """Keeps the frames on the GPU where they fit, and reads them from the cache otherwise.

    With the `embeddings` of a frozen backbone, networks take those, and signals stay on the host.
    """

    def __init__(
        self, dataset: Dataset, device: torch.device, embeddings: Embeddings | None = None
    ) -> None:
        self.dataset, self.device, self.embeddings = dataset, device, embeddings
        self.signal_device = device = torch.device("cpu") if embeddings else device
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
        shape = len(clips), 1, -1 if len(clips) else audio.encoder.frame_width
        return upload(steady.reshape(shape), self.signal_device)

    def frames(self, clips: Integers, starts: Integers, offsets: Integers | None = None) -> Tensor:
        """[window, frame, width]: the frames `offsets` after each start."""
        if offsets is None:
            offsets = np.arange(self.dataset.grid.window_frames)
        rows = frame_indices(starts, self._audio.frame_count[clips], offsets)
        rows += self._first_frame[clips, None]
        if self._resident is None:
            return upload(self._audio.frames[rows], self.signal_device)
        return self._resident[upload(rows, self.device)]

    def signal(self, clips: Integers, starts: Integers, offsets: Integers | None = None) -> Tensor:
        return self.acoustics.signal(self.frames(clips, starts, offsets))

    def inputs(self, clips: Integers, starts: Integers) -> Tensor:
        """Plain windows, as networks take them."""
        if not self.embeddings:
            return self.signal(clips, starts)
        return self.embeddings.features(self.wanted(clips, starts)).to(self.device).float()

    def wanted(self, clips: Integers, starts: Integers) -> Wanted:
        def make(clip: int, start: int, _: object) -> tuple[Tensor, list[int]]:
            return self.signal(np.array([clip]), np.array([start])), []

        return [
            (f"{self._audio.content[clip]} {start}", partial(make, clip, start))
            for clip, start in zip(clips.tolist(), starts.tolist(), strict=True)
        ]
