"""Reading the operations and weights of a TFLite file, without a runtime for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

DTYPES = {
    tflite.TensorType.FLOAT32: "<f4",
    tflite.TensorType.FLOAT16: "<f2",
    tflite.TensorType.INT32: "<i4",
}
OPTIONS = {
    number: name for name, number in vars(tflite.BuiltinOptions).items() if isinstance(number, int)
}


class Unconvertible(ValueError):
    """A network that is not built as BirdNET's are."""


@dataclass(frozen=True)
class Operation:
    kind: str
    # Tensors by number. An input that is left out is -1.
    inputs: tuple[int, ...]
    output: int
    options: Any


class LiteModel:
    def __init__(self, content: bytes) -> None:
        self._model = tflite.Model.GetRootAs(content)
        self._graph = self._model.Subgraphs(0)
        self.input: int = self._graph.Inputs(0)
        self.output: int = self._graph.Outputs(0)
        operations = map(self._operation, range(self._graph.OperatorsLength()))
        self.makers = {each.output: each for each in operations}

    def _operation(self, index: int) -> Operation:
        operator = self._graph.Operators(index)
        code = self._model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode()
        options = None
        if table := operator.BuiltinOptions():
            options = getattr(tflite, OPTIONS[operator.BuiltinOptionsType()])()
            options.Init(table.Bytes, table.Pos)
        inputs = tuple(operator.InputsAsNumpy().tolist())
        return Operation(tflite.opcode2name(code), inputs, operator.Outputs(0), options)

    def is_constant(self, tensor: int) -> bool:
        maker = self.makers.get(tensor)
        return maker.kind == "DEQUANTIZE" if maker else tensor != self.input

    def constant(self, tensor: int) -> NDArray[Any]:
        if tensor in self.makers and self.is_constant(tensor):
            return self.constant(self.makers[tensor].inputs[0]).astype(np.float32)
        stored = self._graph.Tensors(tensor)
        if not self.is_constant(tensor) or stored.Type() not in DTYPES:
            raise Unconvertible(f"tensor {tensor} is not a constant of plain numbers")
        content = self._model.Buffers(stored.Buffer()).DataAsNumpy()
        shape = [stored.Shape(axis) for axis in range(stored.ShapeLength())]
        return content.view(DTYPES[stored.Type()]).reshape(shape)

    def upstream(self, tensor: int) -> Iterator[Operation]:
        """The operation that makes a tensor, the one that makes its first input, and so on."""
        while operation := self.makers.get(tensor):
            yield operation
            tensor = operation.inputs[0]

    def last(self, kind: str, before: int) -> Operation:
        for operation in self.upstream(before):
            if operation.kind == kind:
                return operation
        raise Unconvertible(f"no {kind} leads to tensor {before}")
