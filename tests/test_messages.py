"""What is damaged or past a limit gets a message with a remedy that works."""

import errno
import fcntl
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from birdnd import locks
from birdnd.corpus import cache
from birdnd.runs import run_files
from birdnd.runs.current import current_classifier
from birdnd.training import outcome, runner
from tests.support import QUICK, SMALL_MEL, runs_in, songs, write_audio

OUT = Path("outputs/default")


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("runs/classifier-*/validation.safetensors", ["tune"]),
        ("runs/classifier-*/weights.safetensors", ["tune"]),
        ("runs/classifier-*/learned_from.safetensors", ["tune"]),
        ("runs/classifier-*/timing.json", ["compare"]),
        ("runs/classifier-*/features.safetensors", ["train", "detector", "group=A", *QUICK]),
        ("current.json", ["tune"]),
        ("experiment.json", ["tune"]),
    ],
)
def test_a_file_that_is_cut_short_is_named(birdnd, experiment, name, command):
    (path,) = OUT.glob(name)
    os.truncate(path, path.stat().st_size // 2)
    assert str(path) in birdnd(*command, status=2).err


@pytest.mark.parametrize("name", ["current.json", "experiment.json"])
def test_a_garbled_record_is_mended_as_its_message_says(birdnd, data, name):
    birdnd("train", "classifier", *QUICK)
    (OUT / name).write_text('{"listing": 1, "names": 2, "paths": 3, "keys": 4}')
    assert str(OUT / name) in birdnd("tune", status=2).err
    (OUT / name).rename("elsewhere")
    assert "already trained" in birdnd("train", "classifier", *QUICK).out
    birdnd("tune")


def test_an_evaluation_does_without_a_lost_training_curve(birdnd, experiment):
    for path in OUT.glob("runs/classifier-*/metrics.csv"):
        path.write_text("")
    birdnd("evaluate")
    page = (OUT / "report.html").read_text()
    assert "Loss of Detector A" in page and "Loss of Classifier" not in page


def test_a_cut_checkpoint_costs_only_its_steps(birdnd, data, monkeypatch):
    birdnd("train", "classifier", *QUICK, "out=unbroken")

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(runner, "validate", stop)
        birdnd("train", "classifier", *QUICK, status=130)
    (run,) = runs_in(OUT)
    os.truncate(run / "checkpoint.safetensors", 1000)
    assert "checkpoint.safetensors is damaged" in birdnd("train", "classifier", *QUICK).err
    weights = [each / "weights.safetensors" for each in (run, *runs_in(Path("unbroken")))]
    assert weights[0].read_bytes() == weights[1].read_bytes()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            "mel.fft_size=65536 mel.bands=1024 mel.sample_rate=1000 mel.max_hz=500",
            "limit is 0.25 s",
        ),
        ("mel.hop_size=1", "frames a second"),
        ("-m seed=range(0,1000000000)", "up to 1000 jobs"),
        ("-m seed=range(100) train.steps=range(1,100)", "up to 1000 jobs"),
    ],
)
def test_settings_past_a_limit_are_refused(birdnd, keys, message):
    assert message in birdnd("prepare", *keys.split(), status=2).err


def test_a_full_cache_disk_is_named(birdnd, data, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache.shutil, "copyfileobj", full)
    said = birdnd("prepare", *SMALL_MEL, status=2).err
    assert "outputs/cache" in said and "cache=" in said


def test_a_name_cannot_steer_the_terminal(predict, birdnd):
    write_audio("cards/a.wav", songs("riser"))
    Path("cards/\x1b]0;title\x07\x1b[2J\rb.wav").touch()
    predict(status=3)
    for said in (predict.said.err, birdnd("predict", "input=\x1b[2J", status=2).err):
        assert "\\x1b[2J" in said and not set(said) & set("\x1b\x07\r")


def test_both_remedies_for_a_gate_without_detectors_work(birdnd, experiment):
    write_audio("cards/a.wav", songs("riser"))
    birdnd("tune", "gate.rule=routed")
    birdnd("train", "classifier", *QUICK)
    said = birdnd("predict", "input=cards", status=2).err
    assert "gate.rule=auto" in said
    birdnd("predict", "input=cards", "gate.rule=auto")
    birdnd(*shlex.split(said.rpartition("birdnd ")[2]), "train.steps=2")
    birdnd("predict", "input=cards")
    assert '"gate": "routed"' in (OUT / "results/cards/settings.json").read_text()


def test_without_flock_the_lock_of_a_job_killed_elsewhere_is_taken_over(monkeypatch, capsys):
    def no_flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    code = (
        "import os, socket; socket.gethostname = lambda: 'another-node'; import filelock; "
        "lock = filelock.SoftFileLease('a.lock.lease', lease_duration=0.5); "
        "lock.acquire(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(locks, "LEASE_S", 0.5)
    with locks.exclusive(Path("a.lock"), "testing"):
        assert "a.lock.lease" in capsys.readouterr().out


def test_many_species_store_no_array_of_every_window_by_every_species(birdnd, data, monkeypatch):
    keys = (*QUICK, "split.fold=all", "split.folds=2", "split.groups=1")
    birdnd("run", *keys, "out=plain")
    for module in (run_files, outcome):
        monkeypatch.setattr(module, "MANY_SPECIES", 5)
    birdnd("run", *keys)
    birdnd("audit", *keys)
    plain, compact = (current_classifier(each).validation() for each in (Path("plain"), OUT))
    assert (plain.source == compact.source).all()
    assert compact.logits == pytest.approx(plain.logits, abs=0.01)
    stored = [run_files.read_arrays(path) for path in OUT.glob("runs/*/validation.safetensors")]
    assert len(stored) == 4
    assert not [a for each in stored for a in each.values() if a.shape == (len(each["kind"]), 6)]
