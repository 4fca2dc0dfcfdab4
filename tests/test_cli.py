import subprocess
import sys
from pathlib import Path

import pytest

from birdnd.commands.usage import COMMANDS
from birdnd.experiment.experiment import Experiment
from tests.support import QUICK, recipe_of, settings_of


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(birdnd, command):
    assert f"\n  birdnd {command}" in birdnd(command, "--help").out


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("trian classifier", "Did you mean train?"),
        ("train", "train classifier"),
        ("predict", "--submission"),
        ("tune --fast", "birdnd tune --help"),
        ("run train.step=3", "Did you mean train.steps?"),
        ("run detector.train.step=3", "Did you mean train.steps?"),
        ("run classifier.loss=ce detector.loss=ce loss=lq loss.q=0.2", "use loss.q"),
        ("run -m seed=range(0)", "no values"),
        ("run detector.backbone=resnet18", "detector.trunk=own"),
        ("run steps", "key=value"),
        ("run loss=l1", "Choose from"),
        ("run loss.q=0.3", "loss=lq"),
        ("run loss=lq loss.q=3", "loss.q=3 is not valid"),
        ("run train.steps=many", "train.steps=many is not valid"),
        ("run gate.rule=best", "'routed'"),
        ("run seed=1,2", "Add -m"),
        ("run seed=[1", "cannot be read"),
        ("run out=${nothing}", "must name another key"),
        ("run device=gpu", "cuda"),
        ("run device=cuda:99", "device=auto"),
        ("run mel.max_hz=20000", "half of mel.sample_rate"),
        ("run backbone=resnet81", "Did you mean resnet18?"),
        ("run backbone.file=gone.safetensors", "backbone.pretrained=false"),
        ("run", "data.root="),
        ("train detector group=D", "There is no group D"),
        ("train detector group=A", "train classifier"),
        ("train classifier -m split.seed=0,1", "run -m"),
        ("tune +experiment=sweep_q", "birdnd compare"),
        ("tune", "train classifier"),
        ("evaluate", "labels="),
        ("predict --submission", "data.root="),
    ],
)
def test_a_mistake_gets_one_line_with_the_remedy(birdnd, line, remedy):
    outcome = birdnd(*line.split(), status=2)
    assert remedy in outcome.err and outcome.err.count("\n") == 1
    assert not Path("outputs").exists()


@pytest.mark.parametrize("arguments", [["--help"], ["run", "sed=1"]])
def test_help_and_mistakes_do_not_load_torch(arguments):
    code = f"import sys, birdnd.cli; birdnd.cli.main({arguments}); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    "path", ["my birds", "a,b", "[2024] (é)", "2024", "it's", "a=b", "C:\\x\\"]
)
def test_paths_need_no_quoting(path):
    settings = settings_of(f"out={path}", f"data.root={path}")
    assert settings.data.root == Path(path) and settings.model.parent == Path(path)


def test_a_sweep_is_the_product_of_its_values():
    jobs = Experiment("-m", "group=A,B", "loss=lq", "loss.q=0.1,0.3", "seed=range(2)").jobs
    found = {(job.group, job.detector.loss.q, job.seed) for job in jobs}
    assert len(jobs) == len(found) == 8


def test_classifier_and_detectors_can_be_set_alike_or_alone():
    keys = ("loss=lq", "loss.q=0.5", "train.lr=0.1", "detector.loss=ce", "classifier.train.steps=7")
    classifier, detector = recipe_of(*keys), settings_of(*keys).detector
    assert (classifier.loss.q, classifier.train.lr, classifier.train.steps) == (0.5, 0.1, 7)
    assert (detector.loss.name, detector.train.lr, detector.train.steps) == ("ce", 0.1, None)


def test_an_unwritable_output_gets_a_plain_message(birdnd, data):
    Path("taken").touch()
    assert "taken" in birdnd("run", *QUICK, "out=taken/x", status=2).err


def test_a_role_keeps_the_common_keys_that_fit_it():
    keys = ("loss.q=0.1", "backbone.pretrained=false", "classifier.backbone=resnet18")
    settings = recipe_of(*keys, "classifier.loss=lq", "detector.loss=lq")
    assert (settings.loss.q, settings.backbone.pretrained) == (0.1, False)
