"""Training with several processes under torchrun.

All take the same steps on batches of their own. The first validates and writes, and the others
read what it wrote, so they need one file system.
"""

import atexit
import os
from datetime import timedelta

import torch
from torch import distributed, nn

from birdnd.errors import InputError

# The others wait while the first validates, tunes or predicts.
PATIENCE = timedelta(days=1)


def join(device: torch.device) -> torch.device:
    """Meet the others if there are any, and return this process's own device."""
    if not (distributed.is_available() and distributed.is_torchelastic_launched()):
        return device
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        if device.index >= torch.cuda.device_count():
            raise InputError(
                f"torch finds {torch.cuda.device_count()} GPUs on this machine. "
                "Lower --nproc-per-node."
            )
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=PATIENCE)
        atexit.register(distributed.destroy_process_group)
    return device


def size() -> int:
    return (
        distributed.get_world_size()
        if distributed.is_available() and distributed.is_initialized()
        else 1
    )


def rank() -> int:
    return distributed.get_rank() if size() > 1 else 0


def is_main() -> bool:
    return rank() == 0


def as_main_sees(fact: bool) -> bool:
    """So that all decide alike."""
    shared = torch.tensor(int(fact and is_main()))
    if size() > 1:
        distributed.all_reduce(shared)
    return bool(shared)


def wait() -> None:
    as_main_sees(True)


def synchronised(step: nn.Module) -> nn.Module:
    """Some backbones have layers that only their own classifier would use."""
    if size() == 1:
        return step
    return nn.parallel.DistributedDataParallel(step, find_unused_parameters=True)
