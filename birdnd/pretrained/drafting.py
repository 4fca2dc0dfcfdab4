"""Writing an ONNX graph, a node at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

OPSET = 18
IR_VERSION = 9


class Draft:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add(self, kind: str, *inputs: ArrayLike, **attributes: Any) -> str:
        """Add a node and return its output. An input is such an output, or constant numbers."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{kind.lower()}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], name=output, **attributes))
        return output

    def cut(self, value: str, axis: int, start: int, stop: int, step: int = 1) -> str:
        return self.add("Slice", value, [start], [stop], [axis], [step])

    def _constant(self, numbers: ArrayLike) -> str:
        array = np.asarray(numbers)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def finished(
        self, rows: str, inputs: Mapping[str, int], outputs: Mapping[str, tuple[str, int]]
    ) -> bytes:
        """Inputs are widths by name, and outputs are values and widths by their new names."""
        renamed = {value: name for name, (value, _) in outputs.items()}
        graph = helper.make_graph(
            self._nodes,
            "network",
            [table_of(name, [rows, width]) for name, width in inputs.items()],
            [table_of(name, [rows, width]) for name, (_, width) in outputs.items()],
            self._constants,
        )
        rename(graph, renamed)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return model.SerializeToString()


def table_of(name: str, shape: Sequence[str | int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Rename values wherever nodes make or use them, in the branches of an If as well."""
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, names)
    described: onnx.ValueInfoProto | onnx.TensorProto
    for described in (*graph.value_info, *graph.initializer):
        described.name = names.get(described.name, described.name)
