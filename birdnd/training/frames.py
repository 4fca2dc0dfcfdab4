"""Fetching windows of a dataset's frames onto the device."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from birdnd.arrays import Floats, Integers
from birdnd.audio.windows import frame_indices
from birdnd.corpus.dataset import ClipAudio, Dataset
from birdnd.devices import upload
from birdnd.training.embedding import Embeddings, Wanted

# The rest of the GPU's free memory is left for the network.
RESIDENT_SHARE = 0.5
COPY_FRAMES = 1 << 20


class Resident(NamedTuple):
    frames: Tensor
    first_frame: Integers


@lru_cache(maxsize=1)
def resident_frames(audio: ClipAudio, device: torch.device) -> Resident | None:
    """Copied once for all networks, if they fit. The cache on disk may hold other corpora too."""
    ends = audio.frame_count.cumsum()
    first_frame, shape = ends - audio.frame_count, (int(ends[-1]), audio.encoder.frame_width)
    if device.type == "cuda":
        # What earlier networks have freed would otherwise still count as used.
        torch.cuda.empty_cache()
        if shape[0] * audio.frames[0].nbytes > RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
            return None
    frames = torch.empty(shape, dtype=torch.float16, device=device)
    for start in range(0, shape[0], COPY_FRAMES):
        rows = np.arange(start, min(start + COPY_FRAMES, shape[0]))
        moved = (audio.first_frame - first_frame)[ends.searchsorted(rows, "right")]
        frames[start : start + len(rows)] = torch.from_numpy(audio.frames[rows + moved])
    return Resident(frames, first_frame)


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
        self._steady: dict[int, Floats] = {}
        self._resident = resident_frames(self._audio, device) if device.type == "cuda" else None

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
        source = self._resident or self._audio
        rows += source.first_frame[clips, None]
        if self._resident is None:
            return upload(self._audio.frames[rows], self.signal_device)
        return self._resident.frames[upload(rows, self.device)]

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
