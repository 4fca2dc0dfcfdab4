"""The front end's transform on a GPU, which leaves the cores free to decode."""

from functools import cache

import numpy as np
import torch

from birdnd.arrays import Integers
from birdnd.audio.ffmpeg import Samples
from birdnd.audio.windows import Frames
from birdnd.devices import upload
from birdnd.encoders.mel.exported import mel_power
from birdnd.encoders.mel.front_end import FRAMES_AT_ONCE, Analysis
from birdnd.encoders.mel.parameters import MelSettings


class GpuAnalysis(Analysis):
    # Each call waits for the work that is queued on the GPU, so there should be few.
    least_frames = 2048

    def __init__(self, settings: MelSettings, rate: int, device: str) -> None:
        super().__init__(settings, rate)
        self._device = torch.device(device)
        self._window = upload(self.window, self._device)
        self._filters = upload(self.filters[: self.parts], self._device)

    def log_mel(self, samples: Samples, starts: Integers) -> Frames:
        # cuFFT makes a plan for each number of frames that it meets.
        filled = np.pad(starts, (0, -len(starts) % FRAMES_AT_ONCE))
        try:
            stretches = upload(samples, self._device).unfold(0, self.size, 1)
            frames = stretches[upload(filled, self._device)] * self._window
            spectrum = torch.view_as_real(torch.fft.rfft(frames, norm="forward")).flatten(1)
            power = mel_power(spectrum[:, : self.parts].square(), self._filters)
            return power[: len(starts)].log().half().cpu().numpy()
        except torch.OutOfMemoryError:
            return super().log_mel(samples, starts)


gpu_analysis_at = cache(GpuAnalysis)
