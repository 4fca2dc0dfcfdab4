"""`birdnd.Experiment`, `info`, and what the terminal says."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
from safetensors.torch import save_file

import birdnd as api
from birdnd.corpus.synthetic import TARGETS
from birdnd.figures import figure
from birdnd.models.model_file import read_model, write_model
from birdnd.runs.current import current_classifier
from birdnd.runs.gates import best_gates
from birdnd.training.estimate import expected_seconds
from birdnd.training.planning import plan_classifier
from tests.support import QUICK, TINY, dataset_of, read_csv, runs_in, settings_of

OUT = Path("outputs/default")


def test_the_steps_from_python_give_the_model_of_run(birdnd, data):
    birdnd("run", *QUICK, "out=command")
    experiment = api.Experiment(*QUICK)
    assert list(experiment.prepare().species) == sorted(TARGETS)
    assert (experiment.train_classifier() / "weights.safetensors").is_file()
    assert [len(experiment.train_detector(each)) for each in ("A", None)] == [1, 3]
    model = experiment.tune()
    assert isinstance(model, api.Model) and experiment.every_file_whole
    assert (OUT / "model.safetensors").read_bytes() == Path(
        "command/model.safetensors"
    ).read_bytes()
    assert (
        experiment.evaluate().items()
        <= json.loads(Path("command/metrics.json").read_text()).items()
    )
    assert experiment.submit().read_text() == Path("command/submission.csv").read_text()
    (data / "test_audio/broken.wav").write_text("junk")
    assert experiment.predict("input=data/test_audio") == OUT / "results/test_audio"
    assert not experiment.every_file_whole


def test_each_job_of_a_sweep_returns_its_own_model(experiment):
    lenient, strict = api.Experiment("-m", "tune.nocall_share=0.05,0.95").tune()
    assert strict.thresholds.mean() > lenient.thresholds.mean()


def test_the_terminal_tells_the_plan_first_and_the_outcome_last(birdnd, data):
    said = birdnd("run", *QUICK, "split.fold=all", "split.folds=2", "out=my model").out
    in_order = [
        "Found 60 recordings",
        "6 species",
        "Training 3 classifiers and 9 nocall detectors on the CPU. That will take under a minute",
        "is weak",
        "On the test set (31 labelled rows)",
        "measured on 60 recordings held out",
        "Weak in validation",
        "birdnd predict input=FOLDER 'out=my model'",
    ]
    places = list(map(said.index, in_order))
    assert places == sorted(places) and len(runs_in(Path("my model"))) == 12
    assert "routed" not in said and "routed" in Path("my model/validation.html").read_text()


def test_one_progress_runs_through_all_the_networks(birdnd, data, monkeypatch):
    monkeypatch.setattr("birdnd.terminal.LOG_INTERVAL_S", -1)
    shares = list(map(int, re.findall(r"Training: (\d+)%", birdnd("run", *QUICK).err)))
    assert shares == sorted(shares) and shares[0] < 20 and shares[-1] == 100


def test_the_expected_time_follows_the_steps(corpus):
    dataset = dataset_of(corpus)
    plans = [
        plan_classifier(settings_of(*TINY, f"train.steps={each}"), dataset)
        for each in (10**5, 10**6)
    ]
    short, long = expected_seconds([plan[0] for plan in plans])
    assert long / short == pytest.approx(10, rel=0.05)


def test_the_summary_counts_what_validation_found(trained):
    info, run = read_model(trained / "model.safetensors").info, current_classifier(trained)
    (gate,) = best_gates(trained, run)
    rows, figures = gate.tuning_set(0.55), info.card.validation
    calls = rows.calls(info.own_decision("submission"))
    assert figures.overall.recall == pytest.approx(calls[rows.truth].mean())
    assert figures.by_species[2].recall == pytest.approx(calls[rows.truth[:, 2], 2].mean())
    weights = rows.weights[np.nonzero(calls)[0]]
    assert figures.overall.precision == pytest.approx(
        np.average(rows.truth[calls], weights=weights)
    )
    assert (
        figures.recordings
        == read_csv(trained / "split.csv").query("fold == '0' and birds != 'nocall'").file.nunique()
    )


def test_info_describes_a_model_file_alone(birdnd, trained):
    shutil.copy(trained / "model.safetensors", "m.safetensors")
    said, model = birdnd("info", "model=m.safetensors").out, api.Model("m.safetensors")
    counts = read_csv(trained / "species.csv").set_index("species").training
    for species, threshold in model.thresholds.items():
        assert re.search(rf"{species} +{counts[species]} .* {figure(threshold)} ", said)
    for fact in (
        f"birdnd {api.__version__}",
        "test_resnet",
        "random weights",
        "for 300 steps",
        "macro AUC",
    ):
        assert fact in said
    assert birdnd("--version").out == f"birdnd {api.__version__}\n" and not Path("outputs").exists()


def test_a_model_knows_the_licence_of_the_weights_that_it_started_from(birdnd, data, monkeypatch):
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, "published.safetensors")
    monkeypatch.setattr(
        "birdnd.encoders.mel.backbone._download", lambda _: Path("published.safetensors")
    )
    birdnd("train", "classifier", *QUICK, "backbone.pretrained=true")
    assert "no model file" in birdnd("info", status=2).err
    birdnd("tune")
    assert "published weights is apache-2.0" in birdnd("info").out


def test_info_names_a_licence_that_only_the_detectors_bring(birdnd, model):
    plain = read_model(model)
    card = plain.info.card.model_copy(update={"detector_licence": "CC BY-NC-SA 4.0"})
    bound = replace(plain, info=plain.info.model_copy(update={"card": card}))
    write_model(Path("bound.safetensors"), bound)
    assert "licence is CC BY-NC-SA 4.0" in birdnd("info", "model=bound.safetensors").out
    assert "Their backbone" not in birdnd("info", f"model={model}").out


def test_the_methods_paragraph_speaks_of_the_thresholds_and_gate_in_use(experiment):
    info = api.Experiment("tune.field_nocall_share=0.95").info
    assert "raised to suit 95%" in info()
    assert "raised" not in info("predict.tuned_for=submission")
    assert "of our own" in info("predict.threshold=0.5") and "raised" not in info(
        "predict.threshold=0.5"
    )
    assert "(oe, trunk = shared; loss ce)" in info("gate.rule=routed")
