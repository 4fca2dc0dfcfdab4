"""Networks as ONNX graphs, which predict on a CPU faster than torch does and without it."""

import io
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from birdnd.decision.rule import IMPOSSIBLE
from birdnd.encoders.on_device import Acoustics
from birdnd.models.model_file import GRAPH_INPUT, GRAPH_OUTPUTS
from birdnd.models.networks import Network
from birdnd.runtime import open_session

OPSET = 18
TOLERANCE = 2e-3


class InferenceNetwork(nn.Module):
    """A network as prediction runs it. It takes frames, or features if it is shared.

    It gives logits, and a classifier its features too.
    """

    def __init__(self, network: Network, acoustics: Acoustics, is_classifier: bool) -> None:
        super().__init__()
        self.network, self.acoustics, self.is_classifier = network, acoustics, is_classifier

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        if self.network.shared:
            return (self.network(inputs),)
        features = self.network.features(self.acoustics.signal(inputs))
        logits = self.network.logits(features)
        if not self.is_classifier:
            return (logits,)
        # An encoder ignores level, so it would make something of digital silence.
        return logits.masked_fill(self.acoustics.is_empty(inputs)[:, None], IMPOSSIBLE), features


def to_onnx(
    module: nn.Module,
    examples: Mapping[str, Tensor],
    gives: Sequence[str],
    any_length: bool = False,
) -> bytes:
    """A graph for any number of rows like those of the `examples`, which name its inputs.

    With `any_length`, a window may also have any number of frames or pieces.
    """
    axes = {name: {0: "window"} for name in (*examples, *gives)}
    axes |= {name: {0: "window", 1: "length"} for name in examples if any_length}
    graph = io.BytesIO()
    # The tracing exporter warns that it is old. It takes a tenth of the time of the new one.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(examples.values()),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(examples),
            output_names=list(gives),
            dynamic_axes=axes,
        )
    return graph.getvalue()


def checked_graph(module: InferenceNetwork, examples: Tensor, any_length: bool) -> bytes | None:
    """None if the module cannot be exported, or its graph does not agree with it."""
    with torch.no_grad():
        expected = module.eval()(examples)
    try:
        graph = to_onnx(
            module, {GRAPH_INPUT: examples[:2]}, GRAPH_OUTPUTS[: len(expected)], any_length
        )
        found = open_session(graph, threads=1).run(None, {GRAPH_INPUT: examples.numpy()})
    except Exception:
        # Any timm CNN can be a backbone, and the exporter's errors share no base class.
        return None
    pairs = zip(found, expected, strict=True)
    return graph if all(np.allclose(a, b.numpy(), TOLERANCE, TOLERANCE) for a, b in pairs) else None
