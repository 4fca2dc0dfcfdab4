"""Running a waveform model's graph: in ONNX Runtime on a CPU, and in torch on a GPU."""

from pathlib import Path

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
# Pieces at once in ONNX Runtime, for a graph with thousands of outputs. Its weights do not stay in
# the cache, so reading them once for four saved BirdNET a sixth of its time. More saved no more.
WIDE_BATCH = 4


class Embedder:
    """From windows to features [window, piece, feature].

    Those are the model's embedding, which is `width` wide, and then any logits that its graph
    gives. `workers` threads may call it at once, best with `batch_size` windows each. A graph that
    `is_wide` takes any number of pieces, and has thousands of logits.
    """

    def __init__(
        self,
        graph: bytes | Path,
        encoder: WaveformEncoder,
        device: str = "cpu",
        in_torch: bool = False,
        is_wide: bool = False,
    ) -> None:
        self._starts, self._piece_frames, self.width = encoder.piece_starts, encoder.piece_frames, 0
        self._session, self._network = None, None
        self._at_once = WIDE_BATCH if is_wide else 1
        if in_torch or device != "cpu":
            from birdnd.pretrained.in_torch import TorchGraph, runs_in_torch

            graph = graph.read_bytes() if isinstance(graph, Path) else graph
            if runs_in_torch(graph):
                self._network, self._device = TorchGraph(graph).to(device), device
                self.workers, self.batch_size = 1, TORCH_BATCHES[device.partition(":")[0]]
                return
            warn("This backbone runs only in ONNX Runtime, so it runs on the CPU.")
        try:
            self._session = open_session(
                str(graph) if isinstance(graph, Path) else graph, threads=1
            )
        except Exception as error:
            # ONNX Runtime's errors share no base class.
            raise InputError(
                "ONNX Runtime cannot load the backbone's graph. Copy the model file again."
            ) from error
        self.workers, self.batch_size = core_count(), 4

    def __call__(self, windows: Frames | list[Frames]) -> Floats:
        pieces = [in_pieces(window, self._starts, self._piece_frames) for window in windows]
        run = self._in_torch if self._network else self._in_runtime
        outputs = run(np.concatenate(pieces) if len(pieces) > 1 else pieces[0])
        self.width = outputs[0].shape[1]
        # Some models divide by the variance, and silence has none.
        features = np.nan_to_num(np.hstack(outputs), copy=False, posinf=0, neginf=0)
        return features.reshape(len(windows), -1, features.shape[1])

    def _in_runtime(self, pieces: Floats) -> list[Floats]:
        assert self._session
        batches = _filled(pieces, self._at_once).reshape(-1, self._at_once, pieces.shape[1])
        rows = [self._session.run(None, {"audio": batch}) for batch in batches]
        return [np.concatenate(output)[: len(pieces)] for output in zip(*rows, strict=True)]

    def _in_torch(self, pieces: Floats) -> list[Floats]:
        import torch

        from birdnd.devices import upload

        assert self._network
        filled = _filled(pieces, self.batch_size)
        with torch.inference_mode():
            parts = upload(filled, torch.device(self._device)).split(self.batch_size)
            outputs = zip(*map(self._network, parts), strict=True)
            return [torch.cat(each)[: len(pieces)].cpu().numpy() for each in outputs]


def _filled(pieces: Floats, batch: int) -> Floats:
    """Up to a whole number of batches."""
    spare = -len(pieces) % batch
    return np.pad(pieces, [(0, spare), (0, 0)], "edge") if spare else pieces
