"""The front end's transform on a GPU, which leaves the cores free to decode."""

import threading
from functools import cache

import numpy as np
import torch
from torch import Tensor

from birdnd.arrays import Integers
from birdnd.audio.ffmpeg import Samples
from birdnd.audio.windows import Frames
from birdnd.devices import is_out_of_memory, upload
from birdnd.encoders.mel.exported import mel_power
from birdnd.encoders.mel.front_end import FRAMES_AT_ONCE, Analysis
from birdnd.encoders.mel.parameters import MelSettings

# A core is done with fewer before the GPU would get to them.
FEWEST_FRAMES = 256
# Or each decoding thread would hold its own spectra on the GPU.
_ONE_AT_A_TIME = threading.Lock()


class GpuAnalysis(Analysis):
    # Each call waits for the work that is queued on the GPU, so there should be few.
    frames_per_call = 2048

    def __init__(self, settings: MelSettings, rate: int, device: str) -> None:
        super().__init__(settings, rate)
        self._device = torch.device(device)
        self._window = upload(self.window, self._device)
        self._filters = upload(self.filters[: self.parts], self._device)

    def log_mel(self, samples: Samples, starts: Integers) -> Frames:
        if len(starts) >= FEWEST_FRAMES:
            try:
                with _ONE_AT_A_TIME:
                    frames = self._transformed(samples, starts)
                return frames.cpu().numpy()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
        return super().log_mel(samples, starts)

    def _transformed(self, samples: Samples, starts: Integers) -> Tensor:
        # cuFFT makes a plan for each number of frames that it meets.
        filled = np.pad(starts, (0, -len(starts) % FRAMES_AT_ONCE))
        stretches = upload(samples, self._device).unfold(0, self.size, 1)
        frames = stretches[upload(filled, self._device)] * self._window
        spectrum = torch.view_as_real(torch.fft.rfft(frames, norm="forward")).flatten(1)
        power = mel_power(spectrum[:, : self.parts].square(), self._filters)
        return power[: len(starts)].log().half()


gpu_analysis_at = cache(GpuAnalysis)
