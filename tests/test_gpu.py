import json
from pathlib import Path

import numpy as np
import pytest
import torch

from birdnd.training.batches import classifier_batches
from birdnd.training.criteria import Presence
from birdnd.training.frames import FrameStore
from birdnd.training.mixer import Mixer
from tests.support import TINY, dataset_of, read_csv, settings_of, tiny_classifier

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda")


def test_frames_live_on_the_gpu_and_equal_the_cache(corpus):
    dataset = dataset_of(corpus)
    store, clips = FrameStore(dataset, CUDA), np.arange(len(dataset.clips))
    assert store._resident.is_cuda
    expected = FrameStore(dataset, torch.device("cpu")).power(clips, clips)
    torch.testing.assert_close(store.signal(clips, clips).cpu(), expected)


@pytest.mark.parametrize("loss", ["ce", "anl", "nnpu"])
def test_a_step_never_waits_for_the_gpu(corpus, loss):
    criterion = Presence().to(CUDA)
    dataset, settings = (
        dataset_of(corpus, f"data.noise={corpus / 'noise'}"),
        settings_of(*TINY, f"loss={loss}"),
    )
    batches = classifier_batches(Mixer(FrameStore(dataset, CUDA), settings.classifier))
    network = tiny_classifier(32).place(CUDA, True)
    try:
        for mode in ("default", "error"):
            torch.cuda.set_sync_debug_mode(mode)
            batch = batches(np.random.default_rng(0))
            criterion(network.features(batch.inputs), network, batch, settings.loss).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert network.head[1].weight.grad.abs().sum() > 0


def test_the_pipeline_learns_in_bf16_and_its_model_agrees_on_a_cpu(birdnd, data):
    keys = ("device=cuda", "train.precision=auto", "train.steps=300", "train.lr=0.005")
    birdnd("run", *TINY, *keys)
    assert json.loads(Path("outputs/default/metrics.json").read_text())["macro_auc"] > 0.9
    for device in ("cpu", "cuda"):
        keys = (f"device={device}", "submission.format=scores", f"submission.path={device}.csv")
        birdnd("predict", "--submission", *keys)
    cpu, cuda = (read_csv(f"{name}.csv").iloc[:, 1:].astype(float) for name in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda, cpu, atol=0.1)
