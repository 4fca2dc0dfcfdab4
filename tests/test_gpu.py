import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import birdnd as library
from birdnd.models.model_file import read_model
from birdnd.pretrained.installing import installed
from birdnd.training import frames, loop
from birdnd.training.batches import classifier_batches
from birdnd.training.capturing import training_features
from birdnd.training.criteria import Presence
from birdnd.training.frames import FrameStore
from birdnd.training.losses.loss import Loss
from birdnd.training.mixer import Mixer
from tests.small_birdnet import publish, write_birdnet
from tests.support import QUICK, TINY, dataset_of, read_csv, settings_of, tiny_classifier

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda")
FOLDS = [*QUICK, "device=cuda", "train.precision=auto", "split.fold=all", "split.folds=2"]


def assert_devices_agree(birdnd, *keys):
    for device in ("cpu", "cuda"):
        own = (f"device={device}", "submission.format=scores", f"submission.path={device}.csv")
        birdnd("predict", "--submission", *own, *keys)
    cpu, cuda = (read_csv(f"{name}.csv").iloc[:, 1:].astype(float) for name in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda, cpu, atol=0.01)


@pytest.fixture
def small_birdnet(monkeypatch, tmp_path):
    publish(monkeypatch)
    installed("birdnet", write_birdnet(tmp_path / "published"))


def test_frames_live_on_the_gpu_and_equal_the_cache(corpus):
    dataset = dataset_of(corpus)
    store, clips = FrameStore(dataset, CUDA), np.arange(len(dataset.clips))
    assert store._resident.frames.is_cuda
    expected = FrameStore(dataset, torch.device("cpu")).signal(clips, clips)
    torch.testing.assert_close(store.signal(clips, clips).cpu(), expected)


def test_a_captured_network_gives_the_plain_one_s_gradients_and_statistics():
    plain = tiny_classifier(32).place(CUDA).train()
    captured, batches = copy.deepcopy(plain), torch.rand(3, 8, 32, 32, device=CUDA)
    features = training_features(captured, batches[0], compiled=False)
    assert features != captured.features
    # The last has another shape than the graph.
    for inputs in (*batches, batches[0, :5]):
        for network, forward in (plain, plain.features), (captured, features):
            network.zero_grad()
            forward(inputs).square().mean().backward()
        for ours, theirs in zip(captured.parameters(), plain.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-3, rtol=1e-2)
    torch.testing.assert_close(captured.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-3)


def test_a_backbone_that_cannot_be_captured_still_trains(capsys):
    network = tiny_classifier(32).place(CUDA).train()
    network.encoder.trunk.conv1.register_forward_hook(lambda _, __, out: out * bool(out.any()))
    inputs = torch.rand(8, 32, 32, device=CUDA)
    network.logits(training_features(network, inputs, compiled=False)(inputs)).sum().backward()
    assert next(network.parameters()).grad.any()
    assert "more slowly" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["ce", "anl", "nnpu"])
def test_a_step_never_waits_for_the_gpu(corpus, name):
    dataset = dataset_of(corpus, f"data.noise={corpus / 'noise'}")
    recipe = settings_of(*TINY, f"loss={name}").classifier
    batches = classifier_batches(Mixer(FrameStore(dataset, CUDA), recipe))
    network, criterion = tiny_classifier(32).place(CUDA, torch.bfloat16), Presence().to(CUDA)
    rng, loss = np.random.default_rng(0), recipe.loss.build(Loss, "loss")
    features = training_features(network.train(), batches(rng).inputs, compiled=False)
    try:
        for mode in ("default", "error"):
            torch.cuda.set_sync_debug_mode(mode)
            batch = batches(rng)
            criterion(features(batch.inputs), network, batch, loss).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert network.head[1].weight.grad.abs().sum() > 0


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_the_pipeline_learns_and_its_model_agrees_on_a_cpu(birdnd, data, precision):
    keys = ("device=cuda", f"train.precision={precision}", "train.steps=300", "train.lr=0.005")
    birdnd("run", *TINY, *keys)
    assert json.loads(Path("outputs/default/metrics.json").read_text())["macro_auc"] > 0.9
    assert_devices_agree(birdnd)


@pytest.mark.parametrize(
    "keys",
    [
        ["detector=oe", "detector.trunk=own", "refit.distil=0.5"],
        ["detector=arcface", "preset=accurate"],
        ["detector=per_species", "data.unlabelled=data/noise"],
        ["detector=loudness", "loss=nnpu"],
    ],
)
def test_each_nocall_method_runs_with_folds(birdnd, data, keys):
    birdnd("run", *FOLDS, *keys, "gate.rule=soft")
    assert_devices_agree(birdnd)


def test_the_corpus_is_copied_to_the_gpu_once(birdnd, data):
    frames.resident_frames.cache_clear()
    birdnd("run", *FOLDS)
    assert frames.resident_frames.cache_info().misses == 1


def test_an_interrupted_run_resumes_to_the_same_weights(birdnd, data, monkeypatch):
    line = ["run", *TINY, "device=cuda", "train.steps=6", "train.checkpoint_s=0"]
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    birdnd(*line, "out=unbroken")
    save = loop.save_checkpoint

    def save_then_stop(*state):
        save(*state)
        if len(state[-1]) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "save_checkpoint", save_then_stop)
        birdnd(*line, "out=resumed", status=130)
    birdnd(*line, "out=resumed")
    unbroken, resumed = (
        read_model(Path(f"{out}/model.safetensors")) for out in ("unbroken", "resumed")
    )
    for name, weights in unbroken.weights.items():
        if name.startswith("classifier.") and weights.dtype == np.float32:
            np.testing.assert_allclose(resumed.weights[name], weights, atol=1e-5)


@pytest.mark.parametrize(
    "keys", [["backbone=birdnet"], ["detector=per_species", "detector.backbone=birdnet"]]
)
def test_a_model_on_birdnet_trains_and_agrees_on_a_cpu(birdnd, data, small_birdnet, keys):
    birdnd(
        "run",
        "device=cuda",
        *["backbone=test_resnet", "backbone.pretrained=false"] * (len(keys) > 1),
        "train.steps=4",
        *keys,
        "gate.rule=soft",
    )
    assert_devices_agree(birdnd)


def test_birdnet_s_own_scores_agree_on_a_cpu(data, small_birdnet):
    recording = min((data / "test_audio").iterdir())
    cpu, cuda = (
        library.Model("birdnet", device=device).scores(recording) for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(cuda.select_dtypes("number"), cpu.select_dtypes("number"), atol=0.01)
