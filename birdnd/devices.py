"""Choosing a device and its precision."""

import ctypes
import platform
from typing import Any

import torch
from numpy.typing import NDArray

from birdnd.errors import InputError

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def choose_device(name: str) -> torch.device:
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    device = torch.device(name)
    present = {
        "cpu": 1,
        "cuda": torch.cuda.device_count(),
        "mps": torch.backends.mps.is_available(),
    }
    if (device.index or 0) >= present[device.type]:
        raise InputError(f"torch finds no device {name} on this machine. Use device=auto.")
    return device


def has_fast_bf16(device: torch.device) -> bool:
    """Emulated bf16 is many times slower than fp32, so ask for the hardware."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def trains_in_bf16(precision: str, device: torch.device) -> bool:
    return has_fast_bf16(device) if precision == "auto" else precision == "bf16"


def predicts_in_bf16(device: torch.device) -> bool:
    """A CPU predicts in fp32, so that its scores do not depend on the processor."""
    return device.type == "cuda" and has_fast_bf16(device)


def is_out_of_memory(error: RuntimeError) -> bool:
    # MPS has no error class of its own for this.
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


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
