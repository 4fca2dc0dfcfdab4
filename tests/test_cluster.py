import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import QUICK, TINY, read_csv, runs_in, songs, write_audio

OUT = Path("outputs/default")
LOCAL = ("hydra/launcher=submitit_local", "hydra.launcher.timeout_min=5")


def test_torchrun_trains_one_model_with_two_processes(data):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    keys = [
        *TINY,
        "split.fold=all",
        "split.folds=2",
        "split.groups=1",
        "train.batch_size=8",
        "train.lr=0.005",
    ]
    keys += ["train.steps=150", "refit.fold_steps=0.02", "refit.distil=0", "detector.train.steps=3"]
    done = subprocess.run([*torchrun, "-m", "birdnd", "run", *keys], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote outputs/default/model.safetensors") == 1
    assert {json.loads((run / "config.json").read_text())["processes"] for run in runs_in(OUT)} == {
        2
    }
    assert json.loads((OUT / "metrics.json").read_text())["macro_auc"] > 0.8


def test_a_sweep_runs_through_submitit(birdnd, data):
    said = birdnd("train", "classifier", "-m", "seed=0,1", *QUICK, *LOCAL).out
    assert "2 networks are already trained" in said and "Training" not in said


@pytest.fixture
def cards():
    for number, bird in enumerate(["riser", "hooter", None, "piper", "riser"]):
        write_audio(f"cards/{number}.wav", songs(bird, None, seed=number))


def test_a_split_prediction_merges_to_the_same_tables(birdnd, model, cards):
    line = ("predict", "input=cards", f"model={model}")
    birdnd(*line, "results=whole")
    assert "up to date" in birdnd(*line, "results=split", "predict.jobs=2", *LOCAL).out
    for name in ("detections.csv", "files.csv"):
        assert Path("split", name).read_bytes() == Path("whole", name).read_bytes()
    assert len(read_csv("split/detections.csv"))


def test_what_the_jobs_left_or_what_has_changed_since_is_scored_at_the_end(birdnd, model, cards):
    line = ("predict", "input=cards", f"model={model}", "results=split")
    assert "Scoring 3 of 5" in birdnd(*line, "predict.jobs=2", "predict.job=0").out
    assert not Path("split/detections.csv").exists()
    birdnd(*line, "predict.overlap_s=1")
    write_audio("cards/0.wav", songs(None))
    assert "Scoring 3 of 5" in birdnd(*line).out
    assert "up to date" in birdnd(*line, "predict.jobs=2", "predict.job=1").out


def test_a_launch_that_cannot_work_says_why(birdnd, model, cards):
    line = ("predict", "input=cards", f"model={model}")
    assert "nowhere" in birdnd(*line, "hydra/launcher=nowhere", status=2).err
    assert "Only train" in birdnd("tune", *LOCAL, status=2).err
    assert (
        "Job 0 failed" in birdnd(*line, "predict.overlap_s=9", "hydra/launcher=basic", status=2).err
    )


def test_a_sweep_from_a_config_file_is_launched_once_for_each_job(birdnd, experiment):
    keys = ("+experiment=sweep_q", "group=A", "detector.trunk=shared", "hydra/launcher=basic")
    said = birdnd("train", "detector", *keys, *QUICK).out
    assert said.count("Training 1 nocall detector") == 4 and "4 networks are already" in said
