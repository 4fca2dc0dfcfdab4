"""BirdNET+ V3.0's published graph, given the input and outputs that birdnd expects."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from birdnd.pretrained.drafting import rename, table_of
from birdnd.runtime import open_session

NAMES = ("audio", "embedding", "logits")
# The probabilities nearest to 0 and 1 that float32 holds, whose logits are finite.
LEAST, MOST = np.finfo(np.float32).tiny, 1 - np.finfo(np.float32).epsneg


def renamed_graph(content: bytes, samples: int) -> bytes:
    """The published one takes audio of any length, and gives probabilities and then embeddings."""
    audio, species, width = _signature(content, samples)
    model = onnx.load_from_string(content)
    graph = model.graph
    probabilities, embedding = (each.name for each in graph.output[:2])
    logits = _before_sigmoid(graph, probabilities) or _add_logit(graph, probabilities)
    names = {name: f"published/{name}" for name in NAMES}
    rename(graph, names | dict(zip((audio, embedding, logits), NAMES, strict=True)))
    for described in (graph.input, graph.output, graph.value_info):
        del described[:]
    graph.input.append(table_of("audio", ["window", samples]))
    graph.output.append(table_of("embedding", ["window", width]))
    graph.output.append(table_of("logits", ["window", species]))
    return model.SerializeToString()


def _signature(content: bytes, samples: int) -> tuple[str, int, int]:
    """The input's name and the outputs' widths, which the file need not state."""
    session = open_session(content, threads=1)
    audio = session.get_inputs()[0].name
    probabilities, embedding, *_ = session.run(None, {audio: np.zeros((1, samples), np.float32)})
    return audio, probabilities.shape[1], embedding.shape[1]


def _before_sigmoid(graph: onnx.GraphProto, value: str) -> str | None:
    makers = {output: node for node in graph.node for output in node.output}
    while makers[value].op_type == "Identity":
        value = makers[value].input[0]
    return makers[value].input[0] if makers[value].op_type == "Sigmoid" else None


def _add_logit(graph: onnx.GraphProto, probabilities: str) -> str:
    """For a graph that goes on after its sigmoid, as one that averages over time does."""
    for name, number in {"least": LEAST, "most": MOST, "one": 1}.items():
        constant = numpy_helper.from_array(np.array(number, np.float32), f"logit/{name}")
        graph.initializer.append(constant)
    steps = [
        ("Clip", [probabilities, "logit/least", "logit/most"], "logit/for"),
        ("Sub", ["logit/one", "logit/for"], "logit/against"),
        ("Div", ["logit/for", "logit/against"], "logit/odds"),
        ("Log", ["logit/odds"], "logit/result"),
    ]
    graph.node.extend(helper.make_node(kind, inputs, [output]) for kind, inputs, output in steps)
    return "logit/result"
