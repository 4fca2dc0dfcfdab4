"""Networks as ONNX graphs, which predict on a CPU faster than torch does and without it."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from birdnd.audio.mel import SILENCE
from birdnd.models.model_file import GRAPH_INPUT
from birdnd.models.networks import Network
from birdnd.nocall.decision import IMPOSSIBLE
from birdnd.runtime import open_session

OPSET = 18
# The frames at its edges also hear what comes before and after a silence.
EDGE_FRAMES = 4
TOLERANCE = 2e-3


class Listener(nn.Module):
    """A network as prediction runs it. It takes log mel power, or features if it is shared.

    It gives logits, and a classifier its features too.
    """

    def __init__(self, network: Network, is_classifier: bool) -> None:
        super().__init__()
        self.network, self.is_classifier = network, is_classifier

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        if self.network.shared:
            return (self.network(inputs),)
        log_power = inputs.float()
        features = self.network.features(log_power.exp())
        logits = self.network.logits(features)
        if not self.is_classifier:
            return (logits,)
        # The front end ignores level, so it would make something of digital silence.
        silent = (log_power.amax(dim=2) > SILENCE).sum(dim=1) <= EDGE_FRAMES
        return logits.masked_fill(silent[:, None], IMPOSSIBLE), features


def to_onnx(module: nn.Module, example: Tensor, takes: str, gives: Sequence[str]) -> bytes:
    """A graph for any number of rows like those of `example`."""
    graph = io.BytesIO()
    # The tracing exporter warns that it is old. It takes a tenth of the time of the new one.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            (example,),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=[takes],
            output_names=list(gives),
            dynamic_axes={name: {0: "window"} for name in (takes, *gives)},
        )
    return graph.getvalue()


def checked_graph(
    module: nn.Module,
    examples: Tensor,
    takes: str = GRAPH_INPUT,
    gives: Sequence[str] = ("logits", "features"),
) -> bytes | None:
    """None if the module cannot be exported, or its graph does not agree with it."""
    with torch.no_grad():
        expected = module.eval()(examples)
    try:
        graph = to_onnx(module, examples[:2], takes, gives[: len(expected)])
        found = open_session(graph, threads=1).run(None, {takes: examples.numpy()})
    except Exception:
        # Any timm CNN can be a backbone, and the exporter's errors share no base class.
        return None
    pairs = zip(found, expected, strict=True)
    return graph if all(np.allclose(a, b.numpy(), TOLERANCE, TOLERANCE) for a, b in pairs) else None
