"""BirdNET 2.4's TFLite files as ONNX graphs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tflite import ActivationFunctionType, Padding

from birdnd.pretrained.drafting import Draft
from birdnd.pretrained.flatbuffer import LiteModel, Operation, Unconvertible
from birdnd.pretrained.spectrograms import FrontEnd, read_spectrogram

ELEMENTWISE = {
    "ADD": "Add",
    "GREATER": "Greater",
    "LESS": "Less",
    "LOGISTIC": "Sigmoid",
    "MUL": "Mul",
    "SELECT_V2": "Where",
    "SIN": "Sin",
    "SUB": "Sub",
}
# ONNX Runtime keeps images in its fast layout only where channels fill whole blocks. These are
# AVX2's. Blocks of 16 cost it more than they save with AVX-512.
CHANNEL_BLOCK = 8


@dataclass(frozen=True)
class Value:
    name: str
    # Without the first axis: (column,), or (channel, height, width) where TFLite has channels last.
    shape: tuple[int, ...]
    # Where the file's channels are, if spare ones have been added. No weight reads those.
    used: tuple[int, ...] | None = None

    @property
    def channels(self) -> tuple[int, ...]:
        return self.used or tuple(range(self.shape[0]))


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
            name = self.draft.add("Reshape", value.name, [0, value.shape[0]])
            if (width := len(value.channels)) < value.shape[0]:
                name = self.draft.cut(name, 1, 0, width)
            self._tables[tensor] = Value(name, (width,))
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
        first = next(iter(values.values()))
        inputs: list[str | NDArray[Any]] = []
        for tensor in operation.inputs:
            if tensor in values:
                inputs.append(values[tensor].name)
            elif len(shape) == 3:
                inputs.append(_spread(model.constant(tensor).reshape(1, -1, 1, 1), 1, first))
            else:
                inputs.append(model.constant(tensor))
                shape = np.broadcast_shapes(shape, model.constant(tensor).shape[-1:])
        return Value(self.draft.add(ELEMENTWISE[operation.kind], *inputs), shape, first.used)

    @cached_property
    def _front_end(self) -> FrontEnd:
        return FrontEnd(self.draft, self.given.name, *self.given.shape)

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
        shape = (1, len(spectrogram.kernel), spectrogram.frames(*self.given.shape))
        return Value(self._front_end.draw(spectrogram), shape)

    def _concatenation(self, operation: Operation) -> Value:
        parts = [self.value(tensor) for tensor in operation.inputs]
        name = self.draft.add("Concat", *(part.name for part in parts), axis=1)
        used: list[int] = []
        total = 0
        for part in parts:
            used += [total + channel for channel in part.channels]
            total += part.shape[0]
        return Value(name, (total, *parts[0].shape[1:]), tuple(used))

    def _mean(self, operation: Operation) -> Value:
        source = self.value(operation.inputs[0])
        name = self.draft.add("GlobalAveragePool", source.name)
        return Value(name, (source.shape[0], 1, 1), source.used)

    def _dense(self, operation: Operation) -> Value:
        source = self.table(operation.inputs[0])
        weights = [self.model.constant(each) for each in operation.inputs[1:] if each >= 0]
        return Value(self.draft.add("Gemm", source.name, *weights, transB=1), (len(weights[0]),))

    def _pool(self, kind: str, operation: Operation) -> Value:
        source = self.value(operation.inputs[0])
        kernel = (operation.options.FilterHeight(), operation.options.FilterWidth())
        sizes, sliding = _sliding(source, kernel, operation.options)
        name = self.draft.add(kind, source.name, **sliding)
        return Value(name, (source.shape[0], *sizes), source.used)

    def _convolution(self, operation: Operation) -> Value:
        tensor, margins = operation.inputs[0], np.zeros((2, 2), int)
        if (maker := self.model.makers[tensor]).kind == "PAD":
            tensor, margins = maker.inputs[0], self.model.constant(maker.inputs[1])[1:3]
        source = self.value(tensor)
        weight, bias = map(self.model.constant, operation.inputs[1:])
        sizes, sliding = _sliding(source, weight.shape[1:3], operation.options, margins)
        if operation.kind == "DEPTHWISE_CONV_2D":
            weight, group = weight.transpose(3, 0, 1, 2), source.shape[0]
            result = Value("", (group, *sizes), source.used)
        else:
            weight, group = _spread(weight.transpose(0, 3, 1, 2), 1, source), 1
            channels = len(weight) + -len(weight) % CHANNEL_BLOCK
            result = Value("", (channels, *sizes), tuple(range(len(weight))))
        weight, bias = _spread(weight, 0, result), _spread(bias, 0, result)
        name = self.draft.add("Conv", source.name, weight, bias, group=group, **sliding)
        return replace(result, name=name)


def _spread(weight: NDArray[Any], axis: int, over: Value) -> NDArray[Any]:
    """With zeros along an axis for the spare channels of a value."""
    weight = weight.swapaxes(0, axis)
    spread = np.zeros((over.shape[0], *weight.shape[1:]), weight.dtype)
    spread[list(over.channels)] = weight
    return spread.swapaxes(0, axis)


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
