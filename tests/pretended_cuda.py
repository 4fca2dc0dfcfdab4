"""A CUDA device made of CPU tensors, which keeps CUDA's rules and notes each wait for it."""

import threading
import traceback
from contextlib import contextmanager
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
WAITING = {"item", "tolist", "nonzero", "unique", "masked_select", "equal", "allclose"} | {
    f"__{kind}__" for kind in ("bool", "int", "float", "index")
}
ACROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as"}


def _tensors(*nested):
    return [each for each in tree_leaves(nested) if isinstance(each, Tensor)]


class PretendedCuda(TorchFunctionMode):
    """`waits` has the place of each call at which a real GPU would have held up the host."""

    # Cached tensors outlive a test.
    on_gpu, pinned = WeakSet(), WeakSet()

    def __init__(self):
        super().__init__()
        self.waits = []

    def holds(self, tensor):
        return tensor.untyped_storage() in self.on_gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        inputs = _tensors(args, kwargs)
        is_cuda = any(map(self.holds, inputs))
        if name == "__get__" and is_cuda:
            facts = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if function.__self__ in (getattr(Tensor, each) for each in facts):
                return facts[function.__self__.__name__]
        if name == "pin_memory":
            self.pinned.add((copy := args[0].clone()).untyped_storage())
            return copy
        if name in ("to", "cpu"):
            return self._moved(*args, *["cpu"] * (name == "cpu"), **kwargs)
        if is_cuda:
            self._check(name, args, inputs)
        if kwargs.get("device") is not None and name != "_parse_to":
            is_cuda, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
            if is_cuda and name in ("tensor", "as_tensor"):
                self._wait()
        result = function(*args, **kwargs)
        if is_cuda and name not in ("copy_", "expand_as", "view_as"):
            self.on_gpu.update(each.untyped_storage() for each in _tensors(result))
        return result

    def _check(self, name, args, inputs):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("__getitem__", "__setitem__") and self.holds(args[0]):
            if any(each.dtype == torch.bool or not self.holds(each) for each in _tensors(args[1])):
                self._wait()
        elif name in WAITING:
            self._wait()
        elif name not in ACROSS_DEVICES and any(
            each.ndim and not self.holds(each) for each in inputs
        ):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")

    def _moved(self, tensor, *args, **kwargs):
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(
            *args, **{key: value for key, value in kwargs.items() if key != "copy"}
        )
        was_cuda = self.holds(tensor)
        is_cuda = device.type == "cuda" if device else was_cuda
        if is_cuda != was_cuda and not (non_blocking and tensor.untyped_storage() in self.pinned):
            self._wait()
        result = tensor.to(
            dtype or tensor.dtype,
            copy=is_cuda != was_cuda or kwargs.get("copy", False),
            memory_format=kwargs.get("memory_format", torch.preserve_format),
        )
        if is_cuda:
            self.on_gpu.add(result.untyped_storage())
        return result

    def _wait(self):
        own = [each.name for each in traceback.extract_stack() if "/birdnd/" in each.filename]
        self.waits.append(own)


@contextmanager
def pretended_cuda(monkeypatch):
    mode, run = PretendedCuda(), threading.Thread.run

    def run_in_mode(thread):
        with mode:
            run(thread)

    monkeypatch.setattr(threading.Thread, "run", run_in_mode)
    for name, stand_in in {
        "device_count": lambda: 1,
        "empty_cache": lambda: None,
        "synchronize": lambda *_: None,
        "mem_get_info": lambda _: (1 << 34, 1 << 34),
        "get_device_name": lambda *_: "pretended GPU",
        "make_graphed_callables": lambda module, *_, **__: module,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    with mode:
        yield mode
