"""A whole model as one ONNX graph from samples to calls, which runs without birdnd.

It joins the encoder's front end, the model's stored graphs, and the decision rule. A graph cannot
call that rule, so it is restated here in torch. Tests hold it to the original.
"""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from birdnd.decision.rule import IMPOSSIBLE, LOGIT_LIMIT, OPEN, Decision
from birdnd.models.graph import to_onnx
from birdnd.models.model_file import CLASSIFIER, ModelInfo


def standalone_graph(info: ModelInfo, graphs: Mapping[str, bytes], decision: Decision) -> bytes:
    """From `audio` [window, sample] to `scores` and `calls`, both [window, species]."""
    parts = {
        name: part
        for name, part in info.parts.items()
        if decision.rule != "none" or not part.scopes
    }
    audio = {"audio": torch.zeros(2, info.encoder.grid.window_samples)}
    front_end = to_onnx(info.encoder.exported_front_end(), audio, ["frames", "silent"])
    examples = {"silent": torch.zeros(2, dtype=torch.bool)} | {
        f"{name}.logits": torch.zeros(2, len(part.scopes or info.species))
        for name, part in parts.items()
    }
    rule = to_onnx(
        _Rule(info, decision, [bool(part.scopes) for part in parts.values()]),
        examples,
        ["scores", "calls"],
    )

    whole, last = onnx.load_from_string(front_end), onnx.load_from_string(rule).graph
    for name, part in parts.items():
        graph = onnx.compose.add_prefix_graph(onnx.load_from_string(graphs[name]).graph, f"{name}.")
        source = f"{CLASSIFIER}.features" if part.shared else "frames"
        whole.graph.node.append(onnx.helper.make_node("Identity", [source], [graph.input[0].name]))
        _append(whole.graph, graph)
    own: dict[str, Any] = {"rename_inputs": False, "rename_outputs": False}
    _append(whole.graph, onnx.compose.add_prefix_graph(last, "rule:", **own))
    del whole.graph.output[:]
    whole.graph.output.extend(last.output)
    return whole.SerializeToString()


def _append(whole: onnx.GraphProto, part: onnx.GraphProto) -> None:
    whole.node.extend(part.node)
    whole.initializer.extend(part.initializer)


class _Rule(nn.Module):
    """It takes which windows are silent, and then the logits of each of the model's parts."""

    def __init__(self, info: ModelInfo, decision: Decision, is_detector: list[bool]) -> None:
        super().__init__()
        self.info, self.decision, self.is_detector = info, decision, is_detector

    def forward(self, silent: Tensor, *outputs: Tensor) -> tuple[Tensor, Tensor]:
        rule, group_of = self.decision.rule, list(self.info.group_of)
        votes = [
            each for each, detects in zip(outputs, self.is_detector, strict=True) if not detects
        ]
        logits = torch.stack(votes).mean(dim=0).masked_fill(silent[:, None], IMPOSSIBLE)
        allowed = logits > IMPOSSIBLE
        if rule != "none":
            outlier = self._by_group(torch.cat(list(compress(outputs, self.is_detector)), dim=1))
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

    def _by_group(self, outputs: Tensor) -> Tensor:
        """A group without a detector never objects."""
        columns = [
            outputs[:, np.flatnonzero(own).tolist()].amin(dim=1)
            if own.any()
            else torch.full_like(outputs[:, 0], -OPEN)
            for own in self.info.watched.T
        ]
        return torch.stack(columns, dim=1)
