"""A model file's networks, ready to score windows."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from birdnd.arrays import Floats
from birdnd.audio.mel import SILENCE, LogMel
from birdnd.devices import is_out_of_memory, predicts_in_bf16, upload
from birdnd.errors import InputError
from birdnd.models import networks
from birdnd.models.loading import bare_encoder, load_into
from birdnd.models.model_file import CLASSIFIER, ModelInfo
from birdnd.nocall.decision import IMPOSSIBLE, Decision, detectors_needed
from birdnd.settings import GROUP_NAMES

BATCH_SIZES = {"cpu": 8, "mps": 32, "cuda": 256}
# Own trunks see few windows of a batch.
DETECTOR_BATCH = 32
# The frames at its edges also hear what comes before and after a silence.
EDGE_FRAMES = 4


class Engine:
    """Detectors with their own trunk run only where they can change what `decision` says."""

    def __init__(
        self, path: Path, info: ModelInfo, decision: Decision, device: torch.device
    ) -> None:
        self.info, self.decision, self.device = info, decision, device
        self.batch_size = BATCH_SIZES[device.type]
        self.group_of = np.array(info.group_of)
        self._encoder = bare_encoder(str(info.parts[CLASSIFIER].backbone), info.mel)
        built = {CLASSIFIER: networks.classifier(self._encoder, len(info.species))}
        for name, part in info.parts.items():
            if name != CLASSIFIER:
                own = bare_encoder(part.backbone, info.mel) if part.backbone else None
                built[name] = networks.detector(own or self._encoder, shared=own is None)
        bf16 = predicts_in_bf16(device)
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
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.batch_size == 1:
                    raise InputError(f"{self.device} ran out of memory. Use device=cpu.") from error
                self.batch_size //= 2
        logits, outlier = zip(*parts, strict=True)
        return np.concatenate(logits), np.concatenate(outlier)

    @torch.inference_mode()
    def _score_batch(self, windows: LogMel) -> tuple[Floats, Floats]:
        count = len(windows)
        log_power = upload(windows, self.device).float()
        silent = (log_power.amax(dim=2) > SILENCE).sum(dim=1) <= EDGE_FRAMES
        power = log_power.exp_()
        features = self._encoder(_padded(power, self.batch_size))
        logits = self._classifier.head(features)[:count]
        # The front end ignores level, so it would make something of digital silence.
        species = logits.masked_fill(silent[:, None], IMPOSSIBLE).cpu().numpy()
        needed = detectors_needed(species, self.group_of, self.decision)
        outlier = np.full(needed.shape, np.nan, np.float32)
        for group, detector in self._detectors.items():
            if detector.encoder is None:
                outlier[:, group] = detector(features)[:count, 0].cpu().numpy()
                continue
            wanted, size = np.flatnonzero(needed[:, group]), min(self.batch_size, DETECTOR_BATCH)
            for rows in (wanted[first : first + size] for first in range(0, len(wanted), size)):
                scored = detector(_padded(power[upload(rows, self.device)], size))
                outlier[rows, group] = scored[: len(rows), 0].cpu().numpy()
        return species, outlier


def _padded(power: Tensor, size: int) -> Tensor:
    """Kernels are chosen by shape, so one shape makes scores independent of the batching."""
    spare = max(size - len(power), 0)
    return torch.cat([power, power[:1].expand(spare, -1, -1)]) if spare else power
