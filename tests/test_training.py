import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

from birdnd.encoders.mel import backbone
from birdnd.experiment import train as training
from birdnd.models.model_file import read_model
from birdnd.training import learner, loop
from tests.support import QUICK, TINY, read_csv, recipe_of, runs_in, settings_of, songs, write_audio

OUT = Path("outputs/default")


def weights_of(out):
    (run,) = runs_in(Path(out))
    return (run / "weights.safetensors").read_bytes()


def test_the_five_example_lines(birdnd, data):
    for line in [
        "train classifier",
        "train detector group=A",
        "predict --submission",
        "train detector -m group=A,B,C loss=lq loss.q=0.1,0.3",
        "train detector -m group=A,B,C loss=lsoft loss.beta=0.3,0.7",
    ]:
        outcome = birdnd(*line.split(), *QUICK)
        if "predict" in line:
            assert "has no detector for group B, C" in outcome.out
    assert len(runs_in(OUT, "detector")) == 13
    assert outcome.out.partition("scored on validation")[2].count("detector-") == 6
    assert "Tuning" in birdnd("predict", "--submission").out
    assert "Tuning" not in birdnd("predict", "--submission").out


def test_the_pipeline_learns_the_synthetic_birds(trained):
    metrics = json.loads((trained / "metrics.json").read_text())
    assert metrics["macro_auc"] > 0.9
    assert metrics["row_f1"] > metrics["always_nocall_f1"] + 0.1


def test_a_run_keeps_its_config_metrics_and_logits(trained):
    (run,) = runs_in(trained, "classifier")
    assert json.loads((run / "config.json").read_text())["train"]["steps"] == 300
    losses = read_csv(run / "metrics.csv").loss.astype(float)
    assert len(losses) == 300 and losses[-20:].mean() < losses[:20].mean()
    assert set(read_csv(run / "validation.csv").kind) == {"bird", "stranger", "noise"}


def test_the_same_seed_gives_the_same_weights(birdnd, data):
    for out, seed in [("a", 0), ("b", 0), ("c", 1)]:
        birdnd("train", "classifier", *QUICK, f"out={out}", f"seed={seed}", f"cache={out}/cache")
    assert weights_of("a") == weights_of("b") != weights_of("c")


@pytest.mark.parametrize(("loss", "at_once"), [("ce", 1), ("nnpu", 1), ("ce", 4)])
def test_an_interrupted_run_resumes_to_the_same_weights(birdnd, data, monkeypatch, loss, at_once):
    monkeypatch.setattr(learner, "steps_per_draw", lambda *_: at_once)
    line = ["train", "classifier", *TINY, "train.steps=6", "train.checkpoint_s=0", f"loss={loss}"]
    birdnd(*line, "out=unbroken")
    save = loop.save_checkpoint

    def save_then_stop(path, network, criterion, optimiser, losses):
        save(path, network, criterion, optimiser, losses)
        if len(losses) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "save_checkpoint", save_then_stop)
    birdnd(*line, status=130)
    assert "Resuming" in birdnd(*line).out
    assert weights_of(OUT) == weights_of("unbroken")
    assert "already trained" in birdnd(*line).out


def test_divergence_stops_without_a_model(birdnd, data):
    assert "Lower train.lr" in birdnd("run", *QUICK, "train.lr=1e30", status=2).err
    assert not list(OUT.rglob("*.safetensors"))


def test_an_experiment_remembers_its_corpus_and_refuses_another(birdnd, corpus, data):
    birdnd("prepare", f"data.root={corpus}", "out=x", *TINY)
    birdnd("train", "classifier", "out=x", *QUICK[6:])
    assert settings_of("out=x").data.root == corpus and settings_of("out=x").mel.bands == 32
    assert "already trained" in birdnd("train", "classifier", "out=x", "data.root=data", *QUICK).out
    assert "out=" in birdnd("prepare", "out=x", "split.seed=1", status=2).err
    other = shutil.copytree(data, "other")
    read_csv(data / "train.csv")[:30].to_csv(f"{other}/train.csv", index=False)
    assert "out=" in birdnd("prepare", "out=x", "data.root=other", status=2).err


def test_a_changed_corpus_starts_new_runs(birdnd, data):
    birdnd("run", *QUICK)
    write_audio(data / "train_audio" / "riser" / "riser000.wav", songs("riser"))
    assert "train classifier" in birdnd("train", "detector", "group=A", *QUICK, status=2).err
    birdnd("train", "classifier", *QUICK)
    assert len(runs_in(OUT, "classifier")) == 2
    assert "group A, B, C" in birdnd("tune").out


def test_tune_takes_the_best_of_a_sweep_and_detectors_that_fit_it(birdnd, experiment):
    (old,) = runs_in(experiment, "classifier")
    birdnd("train", "detector", "group=B", "detector.trunk=own", *QUICK)
    birdnd("train", "classifier", "-m", *TINY, "train.steps=60,1", "train.lr=0.005")
    runs = [run for run in runs_in(experiment, "classifier") if run != old]
    best = max(runs, key=lambda run: json.loads((run / "result.json").read_text())["score"])
    said = birdnd("tune").out
    parts = read_model(experiment / "model.safetensors").info.parts
    assert list(parts) == ["classifier", "B"] and parts["classifier"].run == best.name
    assert "group A, C" in said


def test_tune_needs_neither_audio_nor_cache(birdnd, experiment):
    birdnd("tune", "data.root=gone", "cache=gone", "tune.objective=accuracy")
    info = read_model(experiment / "model.safetensors").info
    assert info.tune.objective == "accuracy" and len(info.decisions) == 5


def test_a_swept_run_makes_an_experiment_per_job(birdnd, data):
    assert "mean" in birdnd("run", "seed=0,1", "-m", *QUICK).out
    assert all((OUT / f"seed-{seed}" / "submission.csv").exists() for seed in (0, 1))


def test_unreadable_recordings_are_named_before_training(birdnd, data):
    (data / "train_audio" / "riser" / "riser000.wav").write_bytes(b"junk" * 100)
    (data / "train_audio" / "riser" / "riser001.wav").write_bytes(b"")
    (data / "train_audio" / "riser" / "riser002.wav").unlink()
    said = birdnd("train", "classifier", *QUICK, status=3).err
    assert all(f"riser00{number}.wav" in said for number in range(3)) and "Replace" in said
    assert len(read_csv(OUT / "split.csv")) == 57


@pytest.mark.parametrize("rows", [slice(0, 1), slice(0, 10), slice(0, 11)])
def test_tiny_corpora_train_and_say_what_is_lacking(birdnd, data, rows):
    read_csv(data / "train.csv")[rows].to_csv(data / "train.csv", index=False)
    said = birdnd("run", *QUICK, "data.nocall=data/noise").err
    assert "Too few species to fill group" in said
    assert ("to validate 1 species" in said) == (rows.stop != 10)
    assert (OUT / "submission.csv").exists()


def test_nocall_recordings_are_trained_and_validated_on(birdnd, data):
    birdnd("run", *QUICK, "data.nocall=data/noise")
    assert "nocall" in set(read_csv(runs_in(OUT)[0] / "validation.csv").kind)


def test_two_processes_share_an_experiment(data, spawn):
    processes = [spawn("run", *QUICK) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0] and len(runs_in(OUT)) == 4


@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext", "test_nfnet"])
def test_other_timm_cnns_train(birdnd, data, name):
    birdnd("train", "classifier", *QUICK, f"backbone={name}", "train.precision=bf16")
    assert (runs_in(OUT)[0] / "result.json").exists()


def test_a_transformer_is_refused(birdnd, data):
    assert "timm CNN" in birdnd("train", "classifier", *QUICK, "backbone=test_vit", status=2).err


def test_pretrained_weights_come_from_a_download_or_a_file(monkeypatch):
    published = timm.create_model("test_resnet")
    save_file(published.state_dict(), "weights.safetensors")
    monkeypatch.setattr(backbone, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(backbone, "hf_hub_download", lambda *_: "weights.safetensors")
    for keys in ([], ["backbone.file=weights.safetensors"]):
        trunk = backbone.starting_trunk(recipe_of("backbone=test_resnet", *keys).backbone)
        assert torch.equal(trunk.layer1[0].conv1.weight, published.layer1[0].conv1.weight)


def test_a_failed_download_or_a_pickle_is_not_worked_around(birdnd, data, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(backbone, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(backbone, "hf_hub_download", offline)
    said = birdnd("run", *QUICK, "backbone.pretrained=true", status=2).err
    assert "backbone.file=" in said and "backbone.pretrained=false" in said
    save_file({"conv1.0.weight": torch.zeros(16, 3, 3, 3)}, "part.safetensors")
    assert "does not hold" in birdnd("run", *QUICK, "backbone.file=part.safetensors", status=2).err
    assert not Path("outputs").exists()
    torch.save({}, "weights.pth")
    assert "safetensors" in birdnd("run", *QUICK, "backbone.file=weights.pth", status=2).err


def test_a_failed_training_leaves_the_experiment_working(birdnd, experiment):
    birdnd("train", "classifier", *QUICK, "data.noise=null", "train.lr=1e30", status=2)
    birdnd("train", "detector", "group=B", *QUICK)
    own = ("train", "detector", "group=B", "detector.trunk=own", "data.noise=null", *QUICK)
    assert "data.noise" in birdnd(*own, status=2).err


def test_run_keeps_its_classifier_when_another_becomes_current(birdnd, data, monkeypatch):
    birdnd("train", "classifier", *QUICK, "seed=7")
    (other,) = runs_in(OUT)
    monkeypatch.setattr(training, "write_current", lambda *_: None)
    birdnd("run", *QUICK)
    parts = read_model(OUT / "model.safetensors").info.parts
    assert parts["classifier"].run != other.name and len(parts) == 4


def test_an_experiment_can_move_alone_or_with_its_project(birdnd, data, tmp_path):
    birdnd("prepare", *TINY)
    shutil.copytree(OUT, "alone")
    assert settings_of("out=alone").data.root == data
    for name in ("data", "outputs"):
        shutil.copytree(name, f"copy/{name}")
    assert settings_of("out=copy/outputs/default").data.root == tmp_path / "copy/data"


@pytest.mark.parametrize(("height", "stride"), [(2, 1), (4, 1), (4, 2), (8, 1)])
def test_quicker_depthwise_kernels_give_the_same_results(height, stride):
    convolution = torch.nn.Conv2d(6, 6, 5, stride, 2, groups=6)
    inputs = torch.randn(3, 6, height, 4)
    expected = convolution(inputs)
    loop.tune_for(convolution, torch.device("cpu"))
    torch.testing.assert_close(convolution(inputs), expected)
