"""A model's networks, ready to score windows."""

import copy
import shutil
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from birdnd.arrays import Floats
from birdnd.audio.decode import ArrayStream
from birdnd.audio.windows import Frames
from birdnd.decision.rule import IMPOSSIBLE, Decision, detectors_needed
from birdnd.decision.scopes import by_group
from birdnd.encoders.waveform.running import Embedder
from birdnd.inference.onnx_backend import OnnxBackend
from birdnd.models.model_file import CLASSIFIER, Model
from birdnd.models.published import PublishedInfo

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
    """Detectors with their own encoder run only where they can change what `decision` says.

    `workers` threads may score at once, best with `batch_size` windows each.
    """

    def __init__(self, model: Model, decision: Decision, device: str, engine: str = "auto") -> None:
        self.info, self.decision = model.info, decision
        self.group_of, self.encoder = np.array(self.info.group_of), self.info.encoder
        self.columns = len(self.info.species), self.info.groups
        self._classifiers = [name for name, part in self.info.parts.items() if not part.scopes]
        self._classifiers.remove(CLASSIFIER)
        self.device = device = _device(device)
        self.backend = _backend(model, device, engine)
        self._embedder = None
        if waveform := self.info.waveform or (self.needs_samples and self.info.detector_waveform):
            info = self.info
            graph = info.graph if isinstance(info, PublishedInfo) else model.backbone_graph()
            self._embedder = Embedder(
                graph, waveform, device, engine == "torch", is_wide=info.untrained
            )
        pace = (self.info.waveform and self._embedder) or self.backend
        self.workers, self.batch_size = pace.workers, pace.batch_size

    @property
    def needs_samples(self) -> bool:
        """Whether `score` takes each window's samples beside its frames."""
        return bool(self.info.detector_waveform) and self.decision.rule != "none"

    @property
    def holds_samples(self) -> bool:
        return self.needs_samples or bool(self.info.waveform)

    def deciding(self, decision: Decision) -> Engine:
        """The same networks and rule, with other thresholds."""
        other = copy.copy(self)
        other.decision = decision
        return other

    def score(
        self, windows: Frames, embed: bool = False, excerpts: Sequence[ArrayStream] = ()
    ) -> Scored:
        logits, features = self.classify(windows)
        embeddings = None
        if embed:
            width = self._embedder.width if self._embedder and self.info.waveform else None
            embeddings = self.backend.to_numpy(features).mean(axis=1)[:, :width]
        return Scored(logits, self.detect(windows, logits, features, excerpts), embeddings)

    def classify(self, windows: Frames) -> tuple[Floats, Any]:
        """The species logits, and the features that heads take."""
        logits, features = self._vote(windows)
        logits[self.encoder.is_silent(windows)] = IMPOSSIBLE
        return logits, features

    def detect(
        self, windows: Frames, logits: Floats, features: Any, excerpts: Sequence[ArrayStream]
    ) -> Floats:
        """The outlier logits, given what `classify` said."""
        backend, watched = self.backend, self.info.watched
        needed = detectors_needed(logits, self.group_of, self.decision)
        outputs = np.full((len(windows), len(watched)), np.nan, np.float32)
        embedded = cache(lambda row: self._embed_beside(excerpts[row]))
        first = 0
        for name, part in self.info.parts.items():
            columns, first = slice(first, first + len(part.scopes)), first + len(part.scopes)
            if part.shared and part.scopes:
                outputs[:, columns] = backend.to_numpy(backend.run(name, features)[0])
            elif len(rows := np.flatnonzero((needed & watched[columns].any(axis=0)).any(axis=1))):
                inputs = np.concatenate(list(map(embedded, rows))) if part.frozen else windows[rows]
                outputs[rows, columns] = backend.to_numpy(backend.run(name, inputs)[0])
        return by_group(outputs, watched)

    def _vote(self, windows: Frames) -> tuple[Floats, Any]:
        backend = self.backend
        if self._embedder and self.info.waveform:
            inputs = features = self._embedder(windows)
            if isinstance(self.info, PublishedInfo):
                logits = features[..., self._embedder.width :].max(axis=1)
                return logits[:, self.info.columns] if self.info.asked else logits, features
            (own,) = backend.run(CLASSIFIER, features)
        else:
            inputs, (own, features) = windows, backend.run(CLASSIFIER, windows)
        votes = [own, *(backend.run(name, inputs)[0] for name in self._classifiers)]
        return np.mean([backend.to_numpy(vote) for vote in votes], axis=0), features

    def _embed_beside(self, excerpt: ArrayStream) -> Floats:
        encoder = self.info.detector_waveform
        assert encoder and self._embedder
        windows = encoder.grid.windows(encoder.frames(excerpt), encoder.window_frames)
        return self._embedder(next(windows))


def _device(name: str) -> str:
    """torch alone takes longer to load than an hour of audio to score, so it is imported late."""
    if name == "cpu" or (name == "auto" and not _may_have_gpu()):
        return "cpu"
    from birdnd.devices import choose_device

    return str(choose_device(name))


def _backend(model: Model, device: str, engine: str) -> Backend:
    """The heads on a frozen backbone are too small to gain from a GPU."""
    graphs = {} if model.info.untrained else model.graphs()
    if graphs is not None and (model.info.waveform or (device, engine) == ("cpu", "auto")):
        return OnnxBackend(graphs)
    from birdnd.inference.torch_backend import TorchBackend

    return TorchBackend(model, device)


def _may_have_gpu() -> bool:
    """Apple's does not count, so that a Mac predicts in ONNX Runtime, as the tests do."""
    has_driver = any(Path(each).exists() for each in GPU_DRIVERS) or shutil.which("nvidia-smi")
    return bool(has_driver and find_spec("torch"))
