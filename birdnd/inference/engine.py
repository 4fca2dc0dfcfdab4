"""A model's networks, ready to score windows."""

import copy
import platform
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from birdnd.arrays import Floats
from birdnd.audio.windows import Frames
from birdnd.decision.rule import IMPOSSIBLE, Decision, detectors_needed
from birdnd.decision.scopes import by_group
from birdnd.models.model_file import CLASSIFIER, Model

# Device files of NVIDIA's and AMD's drivers on Linux.
GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd")


class Backend(Protocol):
    """Runs a model's parts. `workers` threads may call it at once."""

    batch_size: int
    workers: int

    def run(self, part: str, inputs: Any) -> Sequence[Any]:
        """What `models.graph.InferenceNetwork` gives, in arrays of the backend's own kind."""

    def to_numpy(self, array: Any) -> Floats: ...


class Scored(NamedTuple):
    """Species logits [window, species], outlier logits [window, group], and embeddings if asked."""

    logits: Floats
    outlier: Floats
    embeddings: Floats | None = None


class Engine:
    """Detectors with their own encoder run only where they can change what `decision` says."""

    def __init__(self, model: Model, decision: Decision, device: str, engine: str = "auto") -> None:
        self.info, self.decision = model.info, decision
        self.group_of = np.array(self.info.group_of)
        self.backend = _backend(model, device, engine)
        self._classifiers = [name for name, part in self.info.parts.items() if not part.scopes]
        self._classifiers.remove(CLASSIFIER)

    def deciding(self, decision: Decision) -> "Engine":
        """The same networks under another decision rule."""
        other = copy.copy(self)
        other.decision = decision
        return other

    def score(self, windows: Frames, embed: bool = False) -> Scored:
        backend, watched = self.backend, self.info.watched
        own, features = backend.run(CLASSIFIER, windows)
        votes = [own, *(backend.run(name, windows)[0] for name in self._classifiers)]
        logits = np.mean([backend.to_numpy(vote) for vote in votes], axis=0)
        logits[self.info.encoder.is_silent(windows)] = IMPOSSIBLE
        needed = detectors_needed(logits, self.group_of, self.decision)
        outputs = np.full((len(windows), len(watched)), np.nan, np.float32)
        first = 0
        for name, part in self.info.parts.items():
            columns, first = slice(first, first + len(part.scopes)), first + len(part.scopes)
            if part.shared:
                outputs[:, columns] = backend.to_numpy(backend.run(name, features)[0])
            elif (rows := (needed & watched[columns].any(axis=0)).any(axis=1)).any():
                outputs[rows, columns] = backend.to_numpy(backend.run(name, windows[rows])[0])
        embeddings = backend.to_numpy(features).mean(axis=1) if embed else None
        return Scored(logits, by_group(outputs, watched), embeddings)


def _backend(model: Model, device: str, engine: str) -> Backend:
    """Each is imported late: torch alone takes longer to load than an hour of audio to score."""
    if device != "cpu" and (device != "auto" or _may_have_gpu()):
        from birdnd.devices import choose_device

        device = str(choose_device(device))
    else:
        device = "cpu"
    if device == "cpu" and engine == "auto" and (graphs := model.graphs()):
        from birdnd.inference.onnx_backend import OnnxBackend

        return OnnxBackend(graphs)
    from birdnd.inference.torch_backend import TorchBackend

    return TorchBackend(model, device)


def _may_have_gpu() -> bool:
    has_driver = any(Path(each).exists() for each in GPU_DRIVERS) or shutil.which("nvidia-smi")
    return bool(has_driver) or (platform.system(), platform.machine()) == ("Darwin", "arm64")
