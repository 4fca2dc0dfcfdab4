"""A model file's networks, ready to score windows."""

from itertools import pairwise, starmap

import numpy as np
import torch
from torch import Tensor

from birdnd.arrays import Floats
from birdnd.audio.mel import SILENCE, LogMel
from birdnd.devices import is_out_of_memory, predicts_in_bf16, upload
from birdnd.errors import InputError
from birdnd.models.loading import load_networks
from birdnd.models.model_file import CLASSIFIER, Model
from birdnd.nocall.decision import IMPOSSIBLE, Decision, detectors_needed
from birdnd.nocall.methods import by_group

BATCH_SIZES = {"cpu": 8, "mps": 32, "cuda": 256}
# Own trunks see few windows of a batch.
DETECTOR_BATCH = 32
# The frames at its edges also hear what comes before and after a silence.
EDGE_FRAMES = 4


class Engine:
    """Detectors with their own trunk run only where they can change what `decision` says."""

    def __init__(self, model: Model, decision: Decision, device: torch.device) -> None:
        self.info, self.decision, self.device = model.info, decision, device
        self.batch_size = BATCH_SIZES[device.type]
        self.group_of = np.array(self.info.group_of)
        bf16 = predicts_in_bf16(device)
        built = {name: each.place(device, bf16) for name, each in load_networks(model).items()}
        self._classifier = built.pop(CLASSIFIER)
        self._members = [
            built.pop(name) for name in list(built) if not self.info.parts[name].scopes
        ]
        ends = np.cumsum([len(self.info.parts[name].scopes) for name in built]).tolist()
        self._detectors = list(
            zip(starmap(slice, pairwise([0, *ends])), built.values(), strict=True)
        )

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
        padded = _padded(power, self.batch_size)
        features = self._classifier.features(padded)
        votes = [self._classifier.logits(features), *(member(padded) for member in self._members)]
        logits = torch.stack(votes).mean(dim=0)[:count]
        # The front end ignores level, so it would make something of digital silence.
        species = logits.masked_fill(silent[:, None], IMPOSSIBLE).cpu().numpy()
        needed = detectors_needed(species, self.group_of, self.decision)
        watched = self.info.watched
        outputs = np.full((count, len(watched)), np.nan, np.float32)
        for columns, detector in self._detectors:
            if detector.shared:
                outputs[:, columns] = detector(features)[:count].cpu().numpy()
                continue
            wanted = np.flatnonzero((needed & watched[columns].any(axis=0)).any(axis=1))
            size = min(self.batch_size, DETECTOR_BATCH)
            for rows in (wanted[first : first + size] for first in range(0, len(wanted), size)):
                scored = detector(_padded(power[upload(rows, self.device)], size))
                outputs[rows, columns] = scored[: len(rows)].cpu().numpy()
        return species, by_group(outputs, watched)


def _padded(power: Tensor, size: int) -> Tensor:
    """Kernels are chosen by shape, so one shape makes scores independent of the batching."""
    spare = max(size - len(power), 0)
    return torch.cat([power, power[:1].expand(spare, -1, -1)]) if spare else power
