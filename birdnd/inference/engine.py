"""A model file's networks, ready to score windows."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from birdnd.arrays import Floats
from birdnd.audio.mel import SILENCE, LogMel
from birdnd.devices import has_fast_bf16, upload
from birdnd.models import networks
from birdnd.models.loading import bare_encoder, load_into
from birdnd.models.model_file import CLASSIFIER, ModelInfo
from birdnd.nocall.decision import IMPOSSIBLE, Decision, detectors_needed
from birdnd.settings import GROUP_NAMES

CPU_BATCH, GPU_BATCH = 8, 256


class Engine:
    """Detectors with their own trunk run only where they can change what `decision` says."""

    def __init__(
        self, path: Path, info: ModelInfo, decision: Decision, device: torch.device
    ) -> None:
        self.info, self.decision, self.device = info, decision, device
        self.batch_size = CPU_BATCH if device.type == "cpu" else GPU_BATCH
        self.group_of = np.array(info.group_of)
        self._encoder = bare_encoder(str(info.parts[CLASSIFIER].backbone), info.mel)
        built = {CLASSIFIER: networks.classifier(self._encoder, len(info.species))}
        for name, part in info.parts.items():
            if name != CLASSIFIER:
                own = bare_encoder(part.backbone, info.mel) if part.backbone else None
                built[name] = networks.detector(own or self._encoder, shared=own is None)
        bf16 = device.type == "cuda" and has_fast_bf16(device)
        for name, network in built.items():
            load_into(network, path, name).place(device, bf16)
        self._classifier = built.pop(CLASSIFIER)
        self._detectors = {GROUP_NAMES.index(name): network for name, network in built.items()}

    def score(self, windows: LogMel) -> tuple[Floats, Floats]:
        """Species logits [window, species] and outlier logits [window, group]."""
        parts = []
        done = 0
        while done < len(windows):
            batch = windows[done : done + self.batch_size]
            try:
                parts.append(self._score_batch(batch))
                done += len(batch)
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size //= 2
        logits, outlier = zip(*parts, strict=True)
        return np.concatenate(logits), np.concatenate(outlier)

    @torch.inference_mode()
    def _score_batch(self, windows: LogMel) -> tuple[Floats, Floats]:
        count = len(windows)
        log_power = upload(windows, self.device).float()
        silent = log_power.amax(dim=(1, 2)) < SILENCE
        power = log_power.exp_()
        features = self._encoder(self._padded(power))
        logits = self._classifier.head(features)[:count]
        # The front end ignores level, so it would make something of digital silence.
        species = logits.masked_fill(silent[:, None], IMPOSSIBLE).cpu().numpy()
        needed = detectors_needed(species, self.group_of, self.decision)
        outlier = np.full(needed.shape, np.nan, np.float32)
        for group, detector in self._detectors.items():
            if detector.encoder is None:
                outlier[:, group] = detector(features)[:count, 0].cpu().numpy()
            elif len(rows := np.flatnonzero(needed[:, group])):
                scored = detector(self._padded(power[upload(rows, self.device)]))
                outlier[rows, group] = scored[: len(rows), 0].cpu().numpy()
        return species, outlier

    def _padded(self, power: Tensor) -> Tensor:
        """Kernels are chosen by shape, so one shape makes scores independent of the batching."""
        spare = max(self.batch_size - len(power), 0)
        return torch.cat([power, power[:1].expand(spare, -1, -1)]) if spare else power
