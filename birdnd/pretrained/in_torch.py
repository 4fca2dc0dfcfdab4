"""Running the graphs of birdnd's own converter in torch, and so on a GPU."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

Numbers = Sequence[int]


def _pad(x: Tensor, pads: Numbers, /) -> Tensor:
    """ONNX lists all starts and then all ends, and torch pairs from the last axis back."""
    half = len(pads) // 2
    pairs = [pads[axis + side] for axis in reversed(range(half)) for side in (0, half)]
    return functional.pad(x, pairs) if any(pairs) else x


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    /,
    *,
    kernel_shape: Numbers,
    strides: Numbers = (1, 1),
    pads: Numbers = (0, 0, 0, 0),
    group: int = 1,
) -> Tensor:
    if pads[:2] != pads[2:]:
        x, pads = _pad(x, pads), (0, 0)
    return functional.conv2d(x, weight, bias, strides, pads[:2], groups=group)


def _pool(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, /, *, kernel_shape, strides, pads=(): pool(x, kernel_shape, strides)


def _slice(x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers, steps: Numbers, /) -> Tensor:
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


def _gather(x: Tensor, indices: Tensor, /, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    # Indexing by a tensor without axes would read it back from the device.
    chosen = x.index_select(axis, indices.flatten() % x.shape[axis])
    return chosen.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _gemm(x: Tensor, weight: Tensor, bias: Tensor | None = None, /, *, transB: int = 0) -> Tensor:
    return functional.linear(x, weight if transB else weight.T, bias)


# Inputs go by position and attributes by name, so a signature says which nodes are supported.
CALLS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda a, b, /: a + b,
    "AveragePool": _pool(functional.avg_pool2d),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "Div": lambda a, b, /: a / b,
    "Exp": lambda x, /: x.exp(),
    "Gather": _gather,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x, /: x.mean(tuple(range(2, x.ndim)), keepdim=True),
    "Greater": lambda a, b, /: a > b,
    "Identity": lambda x, /: x,
    "Less": lambda a, b, /: a < b,
    "Log": lambda x, /: x.log(),
    "MatMul": lambda a, b, /: a @ b,
    "Max": lambda a, b, /: a.maximum(b),
    "MaxPool": _pool(functional.max_pool2d),
    "Min": lambda a, b, /: a.minimum(b),
    "Mul": lambda a, b, /: a * b,
    "Pad": _pad,
    "ReduceMax": lambda x, axes, /, *, keepdims=1: x.amax(axes, bool(keepdims)),
    "ReduceMin": lambda x, axes, /, *, keepdims=1: x.amin(axes, bool(keepdims)),
    "Relu": lambda x, /: x.relu(),
    "Reshape": lambda x, shape, /: x.reshape([n or x.shape[i] for i, n in enumerate(shape)]),
    "Sigmoid": lambda x, /: x.sigmoid(),
    "Sin": lambda x, /: x.sin(),
    "Slice": _slice,
    "Sub": lambda a, b, /: a - b,
    "Transpose": lambda x, /, *, perm: x.permute(perm),
    "Where": lambda condition, a, b, /: a.where(condition, b),
}
# After their first input these take sizes and axes, which stay on the host.
SHAPING = ("Pad", "ReduceMax", "ReduceMin", "Reshape", "Slice")


class Step(NamedTuple):
    kind: str
    inputs: tuple[str, ...]
    sizes: tuple[Numbers, ...]
    attributes: dict[str, Any]
    output: str


def _steps(graph: onnx.GraphProto) -> list[Step]:
    """Raises ValueError for a graph that needs more than `CALLS` can do."""
    constants = {each.name: each for each in graph.initializer}
    steps = []
    for node in graph.node:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        split = 1 if node.op_type in SHAPING else len(node.input)
        try:
            inspect.signature(CALLS[node.op_type]).bind(*node.input, **attributes)
            sizes = [numpy_helper.to_array(constants[name]).tolist() for name in node.input[split:]]
        except (KeyError, TypeError) as error:
            raise ValueError(f"This form of {node.op_type} does not run in torch.") from error
        if (
            node.domain
            or len(node.output) > 1
            or not all(node.input)
            or len(attributes.get("kernel_shape", (1, 1))) != 2
            or (node.op_type.endswith("Pool") and any(attributes.get("pads", ())))
            or (node.op_type == "Slice" and min(sizes[-1]) < 0)
        ):
            raise ValueError(f"This form of {node.op_type} does not run in torch.")
        inputs = tuple(node.input[:split])
        steps.append(Step(node.op_type, inputs, tuple(sizes), attributes, node.output[0]))
    return steps


def runs_in_torch(graph: bytes) -> bool:
    try:
        _steps(onnx.load_from_string(graph).graph)
    except ValueError:
        return False
    return True


class TorchGraph(nn.Module):
    """Its weights move with it, but are in no state dict and learn nothing.

    Call it outside autocast: a spectrogram's quiet bands need all of float32.
    """

    def __init__(self, graph: bytes) -> None:
        super().__init__()
        parsed = onnx.load_from_string(graph).graph
        self._steps = _steps(parsed)
        constants = {each.name: each for each in parsed.initializer}
        self._inputs = [each.name for each in parsed.input if each.name not in constants]
        self._outputs = [each.name for each in parsed.output]
        self._last_use = {name: step.output for step in self._steps for name in step.inputs}
        self._last_use |= dict.fromkeys(self._outputs, "")
        # A buffer's name may hold no dot.
        used = [name for name in constants if name in self._last_use]
        self._weights = {name: f"weight_{index}" for index, name in enumerate(used)}
        for name, buffer in self._weights.items():
            weight = torch.tensor(numpy_helper.to_array(constants[name]))
            self.register_buffer(buffer, weight, persistent=False)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        values = {name: getattr(self, buffer) for name, buffer in self._weights.items()}
        values.update(zip(self._inputs, inputs, strict=True))
        for step in self._steps:
            given = (values[name] for name in step.inputs)
            values[step.output] = CALLS[step.kind](*given, *step.sizes, **step.attributes)
            # Or a batch would hold every layer's output until the end.
            for name in set(step.inputs):
                if self._last_use[name] == step.output:
                    del values[name]
        return tuple(values[name] for name in self._outputs)
