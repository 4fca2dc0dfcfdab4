"""Where a key gets its value: config files, ready experiments and sweeps."""

import re
from pathlib import Path

import hydra
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd import Experiment, InputError
from tests.support import read_csv, settings_of, songs, write_audio


def with_file(text, *keys):
    path = Path("my [own], configs/experiment/mine.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return Experiment("--config-dir", path.parents[1], "+experiment=mine", *keys).jobs


def mine(text, *keys):
    (job,) = with_file(f"# @package _global_\n{text}", *keys)
    return job


def test_the_command_line_wins_over_a_file_and_that_over_the_record(experiment):
    assert mine("seed: 1").mel.bands == 32
    assert mine("mel: {bands: 128}").mel.bands == 128
    assert mine("mel: {bands: 128}", "mel.bands=64").mel.bands == 64
    assert mine("out: elsewhere").mel.bands == 128


def test_a_key_in_a_file_counts_as_given_even_at_its_default(birdnd, model):
    write_audio("cards/a.wav", songs("riser"))
    birdnd("predict", "input=cards", "results=found", f"model={model}", "predict.formats=raven")
    mine(f"model: {model}\ninput: cards\nresults: found\npredict: {{formats: []}}")
    birdnd("--config-dir", "my [own], configs", "predict", "+experiment=mine")
    assert len(read_csv("found/detections.csv")) == 1 and not list(Path("found").rglob("*.txt"))


def test_a_file_sets_the_classifier_and_the_detectors_apart():
    text = "defaults: [override /loss@detector.loss: lq]\n"
    text += "train: {lr: 0.1}\ndetector: {train: {steps: 7}, loss: {q: 0.5}}"
    job = mine(text)
    assert (job.classifier.loss.name, job.classifier.train.steps) == ("ce", None)
    assert (job.detector.loss.q, job.detector.train.steps, job.detector.train.lr) == (0.5, 7, 0.1)
    job = mine(text, "loss=lsoft", "train.steps=3")
    assert job.detector == job.classifier and job.detector.loss.name == "lsoft"


def test_a_file_may_name_a_built_in_loss_without_its_class():
    assert (
        mine("loss: {name: lq, q: 0.1}").classifier == mine("", "loss=lq", "loss.q=0.1").classifier
    )


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("seed: 1", "@package _global_"),
        ("# @package _global_\ntrain: {step: 1}", "Did you mean train.steps?"),
        ("# @package _global_\nloss: lq", "override /loss"),
        ("# @package _global_\nseed: -1", "seed=-1 is not valid"),
        ("# @package _global_\ndefaults: [override /loss: l1]", "loss/l1"),
        ("# @package _global_\nout: ${nothing}", "must name another key"),
    ],
)
def test_a_mistake_in_a_file_gets_its_remedy(text, remedy):
    with pytest.raises(InputError, match=re.escape(remedy)):
        with_file(text)


@pytest.mark.parametrize(("name", "key", "value"), [("lq", "q", 0.3), ("lsoft", "beta", 0.7)])
def test_the_reference_recipe_and_its_sweep(name, key, value):
    (job,) = Experiment(f"+experiment=reference_{name}").jobs
    assert (job.method.name, job.method.trunk, job.split.groups) == ("oe", "own", 3)
    assert (job.classifier.loss.name, job.detector.loss.keys[key]) == ("ce", value)
    swept = Experiment(f"+experiment=sweep_{key}", "-m", "seed=0,1").jobs
    assert len({(each.seed, each.detector.loss.keys[key]) for each in swept}) == 8
    assert {each.detector.loss.name for each in swept} == {name}
    assert len(Experiment(f"+experiment=sweep_{key}", f"detector.loss.{key}=0.2").jobs) == 1


@given(st.text("ab ,[]'\\{}=:é#", min_size=1, max_size=8).filter(lambda text: text[0] != "'"))
def test_any_path_arrives_as_typed(text):
    assert settings_of(f"input={text}").input == Path(text)


def test_a_callers_own_hydra_is_left_as_it_was():
    Path("theirs.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(Path.cwd()), version_base="1.3"):
        assert settings_of("seed=12").seed == 12
        assert hydra.compose("theirs").answer == 42


def test_a_typed_choice_wins_over_what_a_file_meant_for_another():
    text = "# @package _global_\ndefaults: [override /loss: lq]\nloss: {q: 0.5}\n"
    text += "tune: {ensemble: false}"
    ce, lq = with_file(text, "-m", "loss=glob([ce,lq])", "preset=accurate")
    assert (ce.classifier.loss.name, lq.classifier.loss.q, lq.tune.ensemble) == ("ce", 0.5, True)
    assert not with_file(text + "\nseed: 3", "~seed")[0].seed


def test_a_file_of_weights_goes_only_to_the_backbone_that_it_is_for():
    job = mine("defaults: [override /backbone@detector.backbone: resnet18]\nbackbone: {file: a}")
    assert (job.classifier.backbone.file, job.detector.backbone.file) == (Path("a"), None)


def test_a_file_that_one_of_birdnds_would_hide_is_refused():
    Path("lab/loss").mkdir(parents=True)
    Path("lab/loss/lq.yaml").write_text("q: 0.9")
    with pytest.raises(InputError, match="another name"):
        Experiment("--config-dir=lab", "loss=lq")
