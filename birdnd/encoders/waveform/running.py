"""Running a waveform model's graph: in ONNX Runtime on a CPU, and in torch on a GPU."""

import numpy as np

from birdnd.arrays import Floats
from birdnd.audio.windows import Frames
from birdnd.audio.workers import core_count
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.encoders.waveform.samples import in_pieces
from birdnd.errors import InputError
from birdnd.runtime import open_session
from birdnd.terminal import warn

# Pieces at once in torch. Kernels are chosen by shape, so one shape keeps scores independent.
TORCH_BATCHES = {"cpu": 2, "mps": 16, "cuda": 64}


class Embedder:
    """From windows to features [window, piece, feature].

    Those are the model's embedding, which is `width` wide, and then any logits that its graph
    gives. `workers` threads may call it at once, best with `batch_size` windows each.
    """

    def __init__(
        self, graph: bytes, encoder: WaveformEncoder, device: str = "cpu", in_torch: bool = False
    ) -> None:
        self._starts, self._piece_frames, self.width = encoder.piece_starts, encoder.piece_frames, 0
        self._session, self._network = None, None
        if in_torch or device != "cpu":
            from birdnd.pretrained.in_torch import TorchGraph, runs_in_torch

            if runs_in_torch(graph):
                self._network, self._device = TorchGraph(graph).to(device), device
                self.workers, self.batch_size = 1, TORCH_BATCHES[device.partition(":")[0]]
                return
            warn("This backbone runs only in ONNX Runtime, so it runs on the CPU.")
        try:
            self._session = open_session(graph, threads=1)
        except Exception as error:
            # ONNX Runtime's errors share no base class.
            raise InputError(
                "ONNX Runtime cannot load the backbone's graph. Copy the model file again."
            ) from error
        self.workers, self.batch_size = core_count(), 4

    def __call__(self, windows: Frames) -> Floats:
        pieces = [in_pieces(window, self._starts, self._piece_frames) for window in windows]
        run = self._in_torch if self._network else self._in_runtime
        outputs = run(np.concatenate(pieces) if len(pieces) > 1 else pieces[0])
        self.width = outputs[0].shape[1]
        # Some models divide by the variance, and silence has none.
        features = np.nan_to_num(np.hstack(outputs), copy=False, posinf=0, neginf=0)
        return features.reshape(len(windows), -1, features.shape[1])

    def _in_runtime(self, pieces: Floats) -> list[Floats]:
        assert self._session
        rows = [self._session.run(None, {"audio": piece[None]}) for piece in pieces]
        return [np.concatenate(output) for output in zip(*rows, strict=True)]

    def _in_torch(self, pieces: Floats) -> list[Floats]:
        import torch

        from birdnd.devices import upload

        assert self._network
        filled = np.pad(pieces, [(0, -len(pieces) % self.batch_size), (0, 0)], "edge")
        with torch.inference_mode():
            parts = upload(filled, torch.device(self._device)).split(self.batch_size)
            outputs = zip(*map(self._network, parts), strict=True)
            return [torch.cat(each)[: len(pieces)].cpu().numpy() for each in outputs]
