from pathlib import Path

import numpy as np
import pytest
import torch

from birdnd.corpus.synthetic import write_synthetic_corpus
from birdnd.encoders.waveform.running import TORCH_BATCHES
from birdnd.pretrained.installing import installed
from birdnd.training import capturing, views
from tests.pretended_cuda import pretended_cuda
from tests.small_birdnet import publish, write_birdnet
from tests.support import QUICK, read_csv

ON_BIRDNET = ["backbone=birdnet", "train.steps=4", "split.fold=0"]


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(capturing, "WINDOWS_AT_ONCE", 32)
    monkeypatch.setattr(views, "VIEWS_PER_ROOT", 5)
    monkeypatch.setitem(TORCH_BATCHES, "cuda", 8)
    with pretended_cuda(monkeypatch) as mode:
        yield mode


def test_the_pretended_gpu_keeps_the_rules_of_a_real_one(gpu):
    there, here = torch.ones(2, device="cuda"), torch.ones(2)
    assert (there * here[0]).is_cuda and not there.cpu().is_cuda and not here.is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        there + here
    with pytest.raises(TypeError, match="numpy"):
        there[1:].numpy()
    gpu.waits.clear()
    here.pin_memory().to("cuda", non_blocking=True).sum()
    assert not gpu.waits
    here.to("cuda"), there.sum().item(), there[there > 0]
    assert len(gpu.waits) == 3


@pytest.fixture
def data():
    write_synthetic_corpus(Path("data"), recordings_each=2, test_files=2)


@pytest.mark.parametrize(
    "keys",
    [
        [*QUICK, "split.fold=all", "data.unlabelled=data/noise"],
        ON_BIRDNET,
        [*QUICK, "detector=per_species", "detector.backbone=birdnet"],
    ],
    ids=["CNN", "BirdNET", "both"],
)
def test_a_whole_run_keeps_to_its_device_and_no_step_waits(
    birdnd, data, gpu, monkeypatch, tmp_path, keys
):
    publish(monkeypatch)
    installed("birdnet", write_birdnet(tmp_path / "published"))
    small = ["split.folds=2", "split.groups=1", "train.precision=fp32"]
    birdnd("run", *keys, *small, "device=cuda", "gate.rule=soft")
    in_training = [stack[stack.index("fit") + 1 :] for stack in gpu.waits if "fit" in stack]
    assert ["require_finite"] in in_training
    in_steps = [stack for stack in in_training if {"forward", "batch"} & set(stack)]
    # The noise is uploaded once.
    assert [stack[-1] for stack in in_steps] in ([], ["_noise_stretches"])

    for device in ("cpu", "cuda"):
        own = (f"device={device}", "submission.format=scores", f"submission.path={device}.csv")
        gpu.waits.clear()
        birdnd("predict", "--submission", *own)
        assert bool(gpu.waits) == (device == "cuda")
    assert any("log_mel" in stack for stack in gpu.waits) == (keys != ON_BIRDNET)
    cpu, cuda = (read_csv(f"{name}.csv").iloc[:, 1:].astype(float) for name in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda, cpu, atol=0.01)
