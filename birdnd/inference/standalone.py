"""A whole model as one ONNX graph from samples to calls, which runs without birdnd.

It joins the encoder's front end, any frozen backbone, the model's stored graphs, and the decision
rule. A graph cannot call that rule, so it is restated here in torch. Tests hold it to the original.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper
from onnx.version_converter import convert_version
from torch import Tensor, nn

from birdnd.decision.rule import IMPOSSIBLE, LOGIT_LIMIT, OPEN, Decision
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.encoders.waveform.restated import Features, Pieces, Resampling
from birdnd.models.graph import to_onnx
from birdnd.models.model_file import CLASSIFIER, Model, ModelInfo
from birdnd.pretrained.drafting import table_of

OUTPUTS = ("scores", "calls")


class Input(NamedTuple):
    """The windows that the graph takes. A frozen backbone can be given others than its own."""

    sample_rate: int
    window_samples: int


def standalone_graph(model: Model, decision: Decision, takes: Input) -> bytes:
    """From `audio` [window, sample] to `scores` and `calls`, both [window, species]."""
    info, whole = model.info, _Joined(takes)
    parts = {
        name: part
        for name, part in info.parts.items()
        if decision.rule != "none" or not part.scopes
    }
    audio = whole.resampled_for(info.waveform) if info.waveform else "audio"
    front_end = _traced(info.encoder.exported_front_end(), 2, info.encoder.grid.window_samples)
    frames, silent = whole.add(":front end", front_end, audio)
    features = ""
    if any(part.frozen for part in parts.values()):
        encoder = info.waveform or info.detector_waveform
        assert encoder
        heard = audio if info.waveform else whole.resampled_for(encoder)
        features = whole.embedded(heard, model.backbone_graph(), encoder)
    logits = []
    for name, part in parts.items():
        source = f"{CLASSIFIER}.features" if part.shared else frames
        logits.append(whole.add(name, model.graph(name), features if part.frozen else source)[0])
    examples = {"silent": torch.zeros(2, dtype=torch.bool)} | {
        f"{name}.logits": torch.zeros(2, len(part.scopes or info.species))
        for name, part in parts.items()
    }
    rule = _Rule(info, decision, [bool(part.scopes) for part in parts.values()])
    results = whole.add(":rule", to_onnx(rule, examples, OUTPUTS), silent, *logits)
    return whole.giving(results, len(info.species))


def _traced(module: nn.Module, outputs: int, *widths: int, rows: int = 2) -> bytes:
    examples = {f"input{number}": torch.ones(rows, width) for number, width in enumerate(widths)}
    return to_onnx(module, examples, [f"output{number}" for number in range(outputs)])


class _Joined:
    """Graphs that feed one another, each with a prefix to all its names."""

    def __init__(self, takes: Input) -> None:
        self._takes = takes
        self._models: list[onnx.ModelProto] = []
        self._sources: list[tuple[str, ...]] = []

    def add(self, name: str, graph: bytes, *sources: str) -> list[str]:
        """Returns the names of its outputs."""
        model = onnx.load_from_string(graph)
        onnx.compose.add_prefix_graph(model.graph, f"{name}.", inplace=True)
        self._models.append(model)
        self._sources.append(sources)
        return [each.name for each in model.graph.output]

    def resampled_for(self, encoder: WaveformEncoder) -> str:
        if self._takes == (encoder.sample_rate, encoder.grid.window_samples):
            return "audio"
        resampling = _traced(Resampling(*self._takes, encoder), 1, self._takes.window_samples)
        return self.add(":resampling", resampling, "audio")[0]

    def embedded(self, audio: str, backbone: bytes, encoder: WaveformEncoder) -> str:
        """The name of a frozen backbone's features of that audio."""
        pieces = self.add(
            ":pieces", _traced(Pieces(encoder), 1, encoder.grid.window_samples), audio
        )
        outputs = self.add(":backbone", backbone, *pieces)
        features = _traced(Features(encoder), 1, *[1] * len(outputs), rows=2 * encoder.pieces)
        return self.add(":features", features, *outputs)[0]

    def giving(self, results: Sequence[str], species: int) -> bytes:
        kinds = onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL
        graph = helper.make_graph(
            [],
            "birdnd",
            [table_of("audio", ["window", self._takes.window_samples])],
            [
                helper.make_tensor_value_info(name, kind, ["window", species])
                for name, kind in zip(OUTPUTS, kinds, strict=True)
            ],
        )
        # A graph has one version of each set of operators, and a backbone may bring its own.
        versions: dict[str, int] = {}
        for each in (each for model in self._models for each in model.opset_import):
            versions[each.domain] = max(each.version, versions.get(each.domain, 0))
        for model, sources in zip(self._models, self._sources, strict=True):
            is_older = any(not e.domain and e.version < versions[""] for e in model.opset_import)
            part = (convert_version(model, versions[""]) if is_older else model).graph
            graph.node.extend(map(_link, sources, (each.name for each in part.input), strict=True))
            graph.node.extend(part.node)
            graph.initializer.extend(part.initializer)
        graph.node.extend(map(_link, results, OUTPUTS, strict=True))
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*each) for each in versions.items()],
            ir_version=max(model.ir_version for model in self._models),
            functions=[each for model in self._models for each in model.functions],
        ).SerializeToString()


def _link(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [target])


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
        allowed, thresholds = logits > IMPOSSIBLE, torch.tensor(self.decision.thresholds)
        if rule != "none":
            outlier = self._by_group(torch.cat(list(compress(outputs, self.is_detector)), dim=1))
            objects = outlier > torch.tensor(self.decision.cutoffs)
            if self.decision.unheard is not None:
                is_heard = (allowed & (logits > thresholds)).any(dim=1, keepdim=True)
                outlier = torch.where(is_heard, outlier, self.decision.unheard)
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
        calls = allowed & (logits > thresholds)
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
