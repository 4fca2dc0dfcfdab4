"""BirdNET 2.4's TFLite files as ONNX graphs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tflite import ActivationFunctionType, Padding

from birdnd.pretrained.drafting import Draft
from birdnd.pretrained.flatbuffer import LiteModel, Operation, Unconvertible
from birdnd.pretrained.spectrograms import draw_spectrogram, read_spectrogram

ELEMENTWISE = {
    "ADD": "Add",
    "DIV": "Div",
    "GREATER": "Greater",
    "LESS": "Less",
    "LOGISTIC": "Sigmoid",
    "MUL": "Mul",
    "SELECT_V2": "Where",
    "SIN": "Sin",
    "SUB": "Sub",
}


@dataclass(frozen=True)
class Value:
    name: str
    # Without the first axis: (column,), or (channel, height, width) where TFLite has channels last.
    shape: tuple[int, ...]


def acoustic_graph(content: bytes, samples: int) -> bytes:
    """From `audio` [window, sample] to `embedding` and `logits`, with one Gemm between the two."""
    model = LiteModel(content)
    translation = Translation(model, Value("audio", (samples,)))
    head = model.last("FULLY_CONNECTED", model.output)
    logits = translation.value(head.output)
    embedding = translation.table(head.inputs[0])
    return translation.finished("window", embedding=embedding, logits=logits)


def range_graph(content: bytes) -> bytes:
    """From `place` [row, (latitude, longitude, week)] to `occurrence` [row, species]."""
    model = LiteModel(content)
    translation = Translation(model, Value("place", (3,)))
    return translation.finished("row", occurrence=translation.value(model.output))


class Translation:
    """Works back from the outputs, and so never meets the file's arithmetic on shapes."""

    def __init__(self, model: LiteModel, given: Value) -> None:
        self.model = model
        self.given = given
        self.draft = Draft()
        self._values = {model.input: given}
        self._tables: dict[int, Value] = {}
        self._rules: dict[str, Callable[[Operation], Value]] = {
            **dict.fromkeys(ELEMENTWISE, self._elementwise),
            "AVERAGE_POOL_2D": partial(self._pool, "AveragePool"),
            "CONCATENATION": self._concatenation,
            "CONV_2D": self._convolution,
            "DEPTHWISE_CONV_2D": self._convolution,
            "EXPAND_DIMS": self._expansion,
            "FULLY_CONNECTED": self._dense,
            "MAX_POOL_2D": partial(self._pool, "MaxPool"),
            "MEAN": self._mean,
            "REDUCE_MAX": partial(self._extreme, "ReduceMax"),
            "REDUCE_MIN": partial(self._extreme, "ReduceMin"),
            # It only gives a mean back the two axes that it keeps here.
            "RESHAPE": lambda operation: self.value(operation.inputs[0]),
            "STRIDED_SLICE": self._column,
        }

    def finished(self, rows: str, **outputs: Value) -> bytes:
        named = {name: (value.name, value.shape[0]) for name, value in outputs.items()}
        return self.draft.finished(rows, {self.given.name: self.given.shape[0]}, named)

    def value(self, tensor: int) -> Value:
        if tensor not in self._values:
            # From the input onwards, as the network is too deep to recurse through.
            chain = [each for each in self.model.upstream(tensor) if each.kind == "CONV_2D"]
            for earlier in reversed(chain):
                if earlier.output != tensor:
                    self.value(earlier.output)
            operation = self.model.makers[tensor]
            if operation.kind not in self._rules:
                raise Unconvertible(f"it uses {operation.kind}")
            value = self._rules[operation.kind](operation)
            self._values[tensor] = self._activated(value, operation)
        return self._values[tensor]

    def table(self, tensor: int) -> Value:
        value = self.value(tensor)
        if len(value.shape) > 1 and tensor not in self._tables:
            shape = value.shape[:1]
            self._tables[tensor] = Value(self.draft.add("Reshape", value.name, [-1, *shape]), shape)
        return self._tables.get(tensor, value)

    def _activated(self, value: Value, operation: Operation) -> Value:
        activation = getattr(operation.options, "FusedActivationFunction", int)()
        if activation == ActivationFunctionType.NONE:
            return value
        if activation != ActivationFunctionType.RELU:
            raise Unconvertible(f"it uses activation {activation}")
        return replace(value, name=self.draft.add("Relu", value.name))

    def _elementwise(self, operation: Operation) -> Value:
        model = self.model
        values = {
            each: self.value(each) for each in operation.inputs if not model.is_constant(each)
        }
        shape = np.broadcast_shapes(*(value.shape for value in values.values()))
        inputs: list[str | NDArray[Any]] = []
        for tensor in operation.inputs:
            if tensor in values:
                inputs.append(values[tensor].name)
            elif len(shape) == 3:
                inputs.append(model.constant(tensor).reshape(1, -1, 1, 1))
            else:
                inputs.append(model.constant(tensor))
                shape = np.broadcast_shapes(shape, model.constant(tensor).shape[-1:])
        return Value(self.draft.add(ELEMENTWISE[operation.kind], *inputs), shape)

    def _extreme(self, kind: str, operation: Operation) -> Value:
        return Value(self.draft.add(kind, self.value(operation.inputs[0]).name, [1]), (1,))

    def _column(self, operation: Operation) -> Value:
        """It stays a table of one column."""
        source = self.value(operation.inputs[0])
        column = int(self.model.constant(operation.inputs[1])[1])
        return Value(self.draft.cut(source.name, 1, column, column + 1), (1,))

    def _expansion(self, operation: Operation) -> Value:
        """The last step of a spectrogram, or else a column, which has its axis already."""
        if self.model.makers[operation.inputs[0]].kind != "TRANSPOSE":
            return self.value(operation.inputs[0])
        spectrogram = read_spectrogram(self.model, operation.output)
        audio = self.value(self.model.last("STRIDED_SLICE", operation.output).inputs[0])
        [samples] = audio.shape
        name = draw_spectrogram(self.draft, audio.name, samples, spectrogram)
        return Value(name, (1, len(spectrogram.kernel), spectrogram.frames(samples)))

    def _concatenation(self, operation: Operation) -> Value:
        parts = [self.value(tensor) for tensor in operation.inputs]
        name = self.draft.add("Concat", *(part.name for part in parts), axis=1)
        return Value(name, (sum(part.shape[0] for part in parts), *parts[0].shape[1:]))

    def _mean(self, operation: Operation) -> Value:
        source = self.value(operation.inputs[0])
        return Value(self.draft.add("GlobalAveragePool", source.name), (source.shape[0], 1, 1))

    def _dense(self, operation: Operation) -> Value:
        source = self.table(operation.inputs[0])
        weights = [self.model.constant(each) for each in operation.inputs[1:] if each >= 0]
        return Value(self.draft.add("Gemm", source.name, *weights, transB=1), (len(weights[0]),))

    def _pool(self, kind: str, operation: Operation) -> Value:
        source = self.value(operation.inputs[0])
        kernel = (operation.options.FilterHeight(), operation.options.FilterWidth())
        sizes, sliding = _sliding(source, kernel, operation.options)
        return Value(self.draft.add(kind, source.name, **sliding), (source.shape[0], *sizes))

    def _convolution(self, operation: Operation) -> Value:
        tensor, margins = operation.inputs[0], np.zeros((2, 2), int)
        if (maker := self.model.makers[tensor]).kind == "PAD":
            tensor, margins = maker.inputs[0], self.model.constant(maker.inputs[1])[1:3]
        source = self.value(tensor)
        weight, bias = map(self.model.constant, operation.inputs[1:])
        depthwise = operation.kind == "DEPTHWISE_CONV_2D"
        weight = weight.transpose((3, 0, 1, 2) if depthwise else (0, 3, 1, 2))
        sizes, sliding = _sliding(source, weight.shape[2:], operation.options, margins)
        group = source.shape[0] if depthwise else 1
        name = self.draft.add("Conv", source.name, weight, bias, group=group, **sliding)
        return Value(name, (len(weight), *sizes))


def _sliding(
    source: Value, kernel: tuple[int, ...], options: Any, margins: NDArray[Any] | None = None
) -> tuple[list[int], dict[str, list[int]]]:
    """The height and width that a kernel leaves, and the attributes of its node."""
    sizes, strides = np.array(source.shape[1:]), np.array([options.StrideH(), options.StrideW()])
    # [axis, (before, after)]
    pads = np.zeros((2, 2), int) if margins is None else margins
    if options.Padding() == Padding.SAME:
        steps = (sizes + pads.sum(axis=1) - 1) // strides
        missing = np.maximum(steps * strides + kernel - sizes - pads.sum(axis=1), 0)
        pads = pads + np.stack([missing // 2, missing - missing // 2], axis=1)
    sizes = (sizes + pads.sum(axis=1) - kernel) // strides + 1
    attributes = {"kernel_shape": list(kernel), "strides": strides.tolist()}
    return sizes.tolist(), {**attributes, "pads": pads.T.ravel().tolist()}
