import shutil

import pytest
import torch

from birdnd import devices
from birdnd.errors import InputError

CUDA = torch.device("cuda")
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nMore lines."


@pytest.fixture
def failing_gpu(monkeypatch):
    """A GPU that torch lists, and on which the first kernel fails with the given words."""

    def install(said):
        def ones(*_, **__):
            raise RuntimeError(said)

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch, "ones", ones)

    devices._best_device.cache_clear()
    yield install
    devices._best_device.cache_clear()


@pytest.mark.parametrize(
    ("said", "remedy"),
    [(NO_KERNEL, "pytorch.org"), ("CUDA error: out of memory", "Stop the other")],
)
def test_auto_says_once_why_the_gpu_fails_and_takes_the_cpu(failing_gpu, capsys, said, remedy):
    failing_gpu(said)
    assert [devices.choose_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    warning = " ".join(capsys.readouterr().err.split())
    assert warning.count(said.partition("\n")[0]) == 1 and remedy in warning
    assert "More lines" not in warning


def test_a_gpu_that_was_asked_for_is_not_replaced(failing_gpu):
    failing_gpu(NO_KERNEL)
    with pytest.raises(InputError, match=r"no kernel image.*device=cpu"):
        devices.choose_device("cuda")


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_gpu_that_torch_cannot_see_is_named_unless_it_was_hidden(
    failing_gpu, monkeypatch, capsys, is_hidden
):
    failing_gpu("Torch not compiled with CUDA enabled")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    if is_hidden:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.choose_device("auto").type == "cpu"
    assert ("not compiled" in capsys.readouterr().err) != is_hidden


@pytest.mark.parametrize(
    ("capability", "expected"),
    [((6, 0), torch.float32), ((7, 5), torch.float16), ((9, 0), torch.bfloat16)],
    ids=["P100", "T4", "H100"],
)
def test_each_gpu_trains_in_the_precision_that_it_has_hardware_for(
    monkeypatch, capability, expected
):
    def has_bf16(including_emulation=True):
        return including_emulation or capability >= (8, 0)

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", has_bf16)
    assert devices.training_precision("auto", CUDA) == expected
    assert devices.training_precision("fp32", CUDA) == torch.float32
