"""A whole model as one module from samples to calls, for ONNX that runs without birdnd.

A graph cannot call the front end or the decision rule, so both are restated here in torch.
Tests hold them to the originals.
"""

import numpy as np
import torch
from torch import Tensor, nn

from birdnd.audio.mel import POWER_FLOOR, RIPPLE, analysis_at
from birdnd.audio.silence import CELL, dither_power
from birdnd.models.graph import Listener
from birdnd.models.loading import load_networks
from birdnd.models.model_file import CLASSIFIER, Model
from birdnd.nocall.decision import IMPOSSIBLE, LOGIT_LIMIT, OPEN, Decision
from birdnd.settings import MelSettings


class FrontEnd(nn.Module):
    """Samples [window, sample] to log mel power. ONNX's STFT is slow, so it is a convolution."""

    def __init__(self, mel: MelSettings) -> None:
        super().__init__()
        analysis = analysis_at(mel, mel.sample_rate)
        waves = np.fft.rfft(np.diag(analysis.window.astype(np.float64)), norm="forward").view(
            np.float64
        )
        self.kernels = torch.tensor(waves.T[: analysis.parts, None], dtype=torch.float32)
        self.filters = torch.from_numpy(analysis.filters[: analysis.parts])
        self.hop, lead = mel.hop_size, -int(analysis.starts(0, 1)[0])
        self.padding = [lead, mel.fft_size - mel.hop_size - lead]

    def forward(self, audio: Tensor) -> Tensor:
        padded = nn.functional.pad(audio[:, None], self.padding, "reflect")
        squares = nn.functional.conv1d(padded, self.kernels, stride=self.hop).transpose(1, 2) ** 2
        power = squares @ self.filters
        is_constant = power.sum(dim=2, keepdim=True) < RIPPLE * squares[..., :1]
        return power.masked_fill(is_constant, 0).clamp(min=POWER_FLOOR).log().half().float()


class Standalone(nn.Module):
    """Samples [window, sample] to scores and calls, both [window, species]."""

    def __init__(self, model: Model, decision: Decision) -> None:
        super().__init__()
        self.info, self.decision = model.info, decision
        self.front_end = FrontEnd(model.info.mel)
        self.listeners = nn.ModuleDict(
            {
                name: Listener(network, not self.info.parts[name].scopes)
                for name, network in load_networks(model).items()
            }
        )

    def forward(self, audio: Tensor) -> tuple[Tensor, Tensor]:
        log_power, rule = self.front_end(audio), self.decision.rule
        heard = {
            name: self.listeners[name](log_power)
            for name, part in self.info.parts.items()
            if not part.scopes
        }
        logits = torch.stack([each[0] for each in heard.values()]).mean(dim=0)
        logits = logits.masked_fill(self._is_dither(log_power)[:, None], IMPOSSIBLE)
        allowed = logits > IMPOSSIBLE
        if rule != "none":
            outlier, group_of = (
                self._outlier(log_power, heard[CLASSIFIER][1]),
                list(self.info.group_of),
            )
            objects = outlier > torch.tensor(self.decision.cutoffs)
            if rule == "soft":
                absent, odds = (
                    each.clamp(max=LOGIT_LIMIT).exp() for each in (-logits, outlier[:, group_of])
                )
                logits = -(absent + odds + absent * odds).log()
            elif rule == "routed":
                allowed = allowed & ~objects[:, group_of]
            else:
                needed = len(set(group_of)) if rule == "all" else 1
                allowed = allowed & (objects.sum(dim=1, keepdim=True) < needed)
        calls = allowed & (logits > torch.tensor(self.decision.thresholds))
        # ONNX Runtime's sigmoid is too coarse near 0 to rank by.
        return 1 / (1 + (-logits.clamp(min=-2 * LOGIT_LIMIT)).exp()), calls

    def _is_dither(self, log_power: Tensor) -> Tensor:
        cells = nn.functional.avg_pool2d(log_power.exp()[:, None], CELL)[:, 0] * CELL**2
        limits = torch.tensor(dither_power(self.info.mel), dtype=torch.float32)
        return (cells / limits).amax(dim=(1, 2)) < 1

    def _outlier(self, log_power: Tensor, features: Tensor) -> Tensor:
        """[window, group]. A group without a detector never objects."""
        outputs = torch.cat(
            [
                self.listeners[name](features if self.info.shares_trunk(name) else log_power)[0]
                for name, part in self.info.parts.items()
                if part.scopes
            ],
            dim=1,
        )
        columns = [
            outputs[:, np.flatnonzero(own).tolist()].amin(dim=1)
            if own.any()
            else torch.full_like(outputs[:, 0], -OPEN)
            for own in self.info.watched.T
        ]
        return torch.stack(columns, dim=1)
