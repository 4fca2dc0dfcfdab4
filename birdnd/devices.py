"""Choosing a device and its precision."""

import ctypes
import os
import platform
import shutil
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from birdnd.errors import InputError
from birdnd.terminal import warn

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# NVIDIA's compute capability of the V100. The T4 has 7.5.
FIRST_TENSOR_CORES = (7, 0)
# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return _best_device()
    device = torch.device(name)
    present = {
        "cpu": 1,
        "cuda": torch.cuda.device_count(),
        "mps": torch.backends.mps.is_available(),
    }
    if (device.index or 0) >= present[device.type]:
        raise InputError(f"torch finds no device {name} on this machine. Use device=auto.")
    if device.type == "cuda" and (fault := _fault_of(device)):
        raise InputError(f"{fault} Or use device=cpu.")
    return device


@cache
def _best_device() -> torch.device:
    # An empty list is how users and schedulers keep a program off the GPUs.
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_hidden and (torch.cuda.is_available() or shutil.which("nvidia-smi")):
        if not (fault := _fault_of(torch.device("cuda"))):
            return torch.device("cuda")
        warn(f"{fault} Until then birdnd uses the CPU.")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def _fault_of(gpu: torch.device) -> str | None:
    """torch can list a GPU for which it has no kernels, so one is tried."""
    try:
        torch.ones(1, device=gpu).sum().item()
    except (RuntimeError, AssertionError) as error:
        said = str(error).partition("\n")[0].rstrip(".")
        remedy = (
            "Stop the other programs on it"
            if "out of memory" in said
            else "Install the torch that suits the GPU and its driver, from "
            "https://pytorch.org/get-started/locally (older GPUs need the build for CUDA 12.6)"
        )
        return f"torch {torch.__version__} cannot use the GPU: {said}. {remedy}."
    return None


def training_precision(asked: str, device: torch.device) -> torch.dtype:
    """Emulated half precision is many times slower than fp32, so `auto` asks for the hardware."""
    if asked != "auto":
        return PRECISIONS[asked]
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        if torch.cuda.get_device_capability(device) >= FIRST_TENSOR_CORES:
            return torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def seed_torch(rng: np.random.Generator, device: torch.device) -> None:
    """`torch.manual_seed` would also note a traceback for each kind of device that is absent."""
    seed = int(rng.integers(2**63))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def is_out_of_memory(error: RuntimeError) -> bool:
    # MPS, cuBLAS and cuFFT have no error class of their own for this.
    is_said = "out of memory" in str(error) or "ALLOC_FAILED" in str(error)
    return isinstance(error, torch.OutOfMemoryError) or is_said


def upload(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Copy to the device without waiting for the work already queued there."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def keep_freed_memory() -> None:
    """Stop glibc from unmapping each batch's tensors, only to fault them in for the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
