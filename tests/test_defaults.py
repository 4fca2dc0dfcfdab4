"""The split, steps, rates and thresholds that users get, on a network small enough to test."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import birdnd as api
from birdnd.cli import main
from birdnd.corpus.synthetic import TARGETS, scene, write_synthetic_corpus
from birdnd.decision.field_thresholds import LEAST_KEPT, for_field
from birdnd.decision.rule import Decision
from birdnd.decision.scopes import ranking_set
from birdnd.decision.validation import Kind, TuningSet
from birdnd.detectors import arcface
from birdnd.detectors.registry import load_networks
from birdnd.models.model_file import read_model
from birdnd.runs.current import current_classifier
from birdnd.runs.gates import best_gates
from birdnd.storage import write_json
from birdnd.training import distributed, learner, planning
from birdnd.training.frames import FrameStore
from birdnd.training.planning import plan_classifier, plan_detectors
from birdnd.training.validation_rows import plan_rows, score_rows, validation_of
from tests.support import (
    QUICK,
    SMALL_MEL,
    TINY,
    dataset_of,
    read_csv,
    settings_of,
    songs,
    tiny_classifier,
    write_audio,
)

OUT = Path("outputs/default")
SMALL = [*SMALL_MEL, "backbone=test_resnet", "backbone.pretrained=false", "device=cpu"]


def field_windows(voices, level, seed):
    rng = np.random.default_rng(seed)
    sound = np.concatenate([scene([voice] * 2 if voice else [], 5, level, rng) for voice in voices])
    return 0.5 * sound / np.abs(sound).max()


@pytest.fixture(scope="module")
def by_default(made_once):
    return made_once("defaults", run_by_default) / "out"


def run_by_default(folder):
    write_synthetic_corpus(folder / "data", recordings_each=6, test_files=2)
    places = [
        f"{key}={folder / name}"
        for key, name in [("data.root", "data"), ("out", "out"), ("cache", "cache")]
    ]
    fit = learner.fit

    def overconfident(network, batches, criterion, plan):
        """As a final network is on real birds. On synthetic ones it hardly is."""
        seconds = fit(network, batches, criterion, plan)
        if plan.title == "Classifier":
            network.head[1].bias.data += 4
        return seconds

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learner, "fit", overconfident)
        assert main(["run", *SMALL, *places]) == 0


def test_the_tuned_thresholds_fit_the_final_network(by_default):
    """On new recordings, it scores other birds as its folds did, at near the best F1."""
    run, model = current_classifier(by_default), read_model(by_default / "model.safetensors")
    assert len(run.members()) == 3 and run.config.automatic == ("steps", "lr")
    write_synthetic_corpus(Path("new"), recordings_each=20, test_files=1, seed=1)
    dataset = replace(dataset_of("new", "split.folds=2"), group_of=np.array(run.result.group_of))
    rows = plan_rows(dataset, alone=False)
    logits = score_rows(
        load_networks(model)["classifier"], FrameStore(dataset, torch.device("cpu")), rows
    )
    new = ranking_set(validation_of(logits.numpy(), dataset, rows), dataset.group_of)
    promised, decision = (
        ranking_set(run.validation(), dataset.group_of),
        model.info.decisions["none"],
    )

    false_levels = [
        np.quantile(each.logits[each.kind == Kind.SYNTHETIC].max(axis=1), 0.8)
        for each in (promised, new)
    ]
    assert false_levels[1] == pytest.approx(false_levels[0], abs=1.2)
    f1 = {
        shift: new.weighted_f1(replace(new, logits=new.logits + shift).calls(decision))
        for shift in range(-8, 9)
    }
    assert f1[0] > max(0.68, max(f1.values()) - 0.05) > max(f1[-8], f1[4])


def test_field_audio_and_submissions_have_thresholds_of_their_own(birdnd, by_default):
    path = shutil.copy(by_default / "model.safetensors", "m.safetensors")
    field, lenient = (
        api.Model(path, tuned_for=each).thresholds for each in ("field", "submission")
    )
    assert (field > lenient).all()
    write_audio("cards/a.wav", songs(*TARGETS, seed=7))
    for keys, expected in [
        ((), field),
        (("predict.tuned_for=submission",), lenient),
        (("tune.nocall_share=0.55",), lenient),
    ]:
        birdnd("predict", "input=cards", "results=found", f"model={path}", *keys)
        used = json.loads(Path("found/settings.json").read_text())["thresholds"]
        assert (
            used == pytest.approx(expected.to_dict()) and len(read_csv("found/detections.csv")) >= 4
        )
    submit = (
        "predict",
        "--submission",
        f"model={path}",
        f"data.root={by_default.with_name('data')}",
    )
    birdnd(*submit, "predict.tuned_for=submission")
    assert (OUT / "submission.csv").read_text() == (by_default / "submission.csv").read_text()


@pytest.mark.parametrize(("kind", "rise"), [(Kind.SYNTHETIC, 1.5), (Kind.NOCALL, 7)])
def test_only_real_nocall_raises_the_field_thresholds_far(kind, rise):
    logits, truth = np.array([[8.0], [6.0]]), np.array([[True], [False]])
    weights, kinds = np.array([0.05, 0.95]), np.array([Kind.BIRD, kind])
    evidence = TuningSet(
        logits, np.nan * logits, truth, truth, weights, kinds, kinds, np.zeros(1, int)
    )
    before = Decision(rule="none", thresholds=(0,), cutoffs=(0,))
    assert for_field(evidence, before).thresholds == (rise,)


def test_one_share_of_nocall_tunes_both_sets(birdnd, experiment):
    birdnd("tune", "tune.nocall_share=0.7")
    info = read_model(OUT / "model.safetensors").info
    assert info.field_decisions == info.decisions


@given(st.integers(0, 999), st.floats(0, 3))
def test_field_thresholds_only_rise_and_keep_most_birds(seed, skill):
    rng = np.random.default_rng(seed)
    truth = (rng.random((200, 3)) < 0.2) & (np.arange(200) < 100)[:, None]
    logits = rng.normal(size=truth.shape) + skill * truth
    weights = np.where(truth.any(axis=1), 0.05, 0.95)
    rows, nothing = np.arange(200), np.full((200, 1), np.nan)
    evidence = TuningSet(
        logits, nothing, truth[:, :1], truth, weights, rows, 0 * rows, np.zeros(3, int)
    )
    before = Decision(rule="none", thresholds=(0, 0.5, -0.5), cutoffs=(0,))
    lenient, strict = evidence.calls(before), evidence.calls(for_field(evidence, before))
    assert (
        not (strict & ~lenient).any()
        and (strict & truth).sum() >= LEAST_KEPT * (lenient & truth).sum()
    )
    assert evidence.weighted_f1(strict) > evidence.weighted_f1(lenient)


@pytest.mark.parametrize("species", [["riser"], ["riser", "hooter"]])
def test_one_or_two_species_need_nocall_audio_and_then_give_a_usable_model(birdnd, corpus, species):
    for name in species:
        shutil.copytree(corpus / "train_audio" / name, f"data/{name}")
    keys = (
        *TINY,
        "split.fold=all",
        "split.folds=2",
        "train.steps=200",
        "train.lr=0.005",
        "detector.train.steps=2",
    )
    said = birdnd("run", *keys, f"data.noise={corpus / 'noise'}", status=2)
    assert "data.nocall=" in said.err and "F1" not in said.out and not (OUT / "runs").exists()
    others = [voice for name, voice in TARGETS.items() if name not in species]
    write_audio("others/0.wav", field_windows(others * 2, 8, seed=0))
    assert "one recording" in birdnd("run", *keys, "data.nocall=others", status=2).err
    for number in range(1, 6):
        write_audio(f"others/{number}.wav", field_windows(others * 2, 8, seed=number))
    said = birdnd("run", *keys, "data.nocall=others").out
    assert "nocall audio" in said and ("other birds" in said) == (len(species) > 1)
    write_audio("cards/a.wav", field_windows([TARGETS["riser"]] * 6 + others * 6, 8, seed=9))
    birdnd("predict", "input=cards", "results=found")
    starts = read_csv("found/detections.csv").start_s.astype(float)
    assert (starts < 30).sum() >= 4 and (starts >= 30).sum() <= 2


def schedule_of(corpus, *keys, part="classifier"):
    settings, dataset = settings_of(*SMALL, *keys), dataset_of(corpus)
    classifier = plan_classifier(settings, dataset)[-1]
    run = (
        classifier
        if part == "classifier"
        else plan_detectors(settings, dataset, classifier, part)[-1]
    )
    train = run.config.train
    return train.steps, train.lr


@pytest.mark.parametrize("processes", [1, 4])
def test_a_large_batch_keeps_enough_steps_and_raises_the_rate(corpus, monkeypatch, processes):
    usual, rate = schedule_of(corpus)
    of_detector = schedule_of(corpus, part="A")
    monkeypatch.setattr(distributed, "size", lambda: processes)
    assert schedule_of(corpus, "train.batch_size=256", part="A") == of_detector
    steps, raised = schedule_of(corpus, "train.batch_size=256")
    assert (rate, steps) == (6e-4, 500) and raised == pytest.approx(rate * (usual / 500) ** 0.5)
    assert schedule_of(corpus, "train.batch_size=256", "train.steps=9") == (9, rate)
    assert schedule_of(corpus, "train.batch_size=256", "train.lr=0.1") == (500, 0.1)


def test_a_gpu_takes_larger_batches_unless_the_run_is_chosen_or_begun(corpus, monkeypatch):
    def plan(device, *keys):
        monkeypatch.setattr(planning, "choose_device", lambda _: torch.device(device))
        return plan_classifier(settings_of(*SMALL, *keys), dataset)

    def batches(*asked):
        return {run.config.train.batch_size for run in plan(*asked)}

    dataset = dataset_of(corpus)
    assert (batches("cpu"), batches("cuda")) == ({24}, {96})
    usual, larger = (plan(device)[-1].config.train for device in ("cpu", "cuda"))
    assert larger.steps < usual.steps and larger.lr > usual.lr
    for key in "train.batch_size=24", "classifier.train.batch_size=24", "train.steps=9":
        assert batches("cuda", key) == {24}
    detectors = plan_detectors(settings_of(*SMALL), dataset, plan("cuda")[-1])
    assert {run.config.train.batch_size for run in detectors} == {24}
    begun, finished = plan("cuda")[0].folder.checkpoint, plan("cpu")[0].folder.result
    write_json(begun, {})
    assert batches("cpu") == {96}
    write_json(finished, {})
    assert batches("cuda") == {24}


def test_a_crop_that_does_not_divide_the_window_is_heard_in_overlapping_pieces(birdnd, data):
    network = tiny_classifier(40).eval()
    window = torch.rand(1, 96, 32) ** 8
    pieces = torch.cat([window[:, start : start + 40] for start in (0, 28, 56)])
    torch.testing.assert_close(network(window)[0], network(pieces).amax(dim=0))
    said = birdnd("run", *QUICK, "train.crop=0.6").err
    model = read_model(OUT / "model.safetensors")
    assert model.info.parts["classifier"].frames == 38 and model.graphs(), said


def test_cutoffs_follow_a_final_detector_that_has_another_scale(birdnd, data, monkeypatch):
    fill_bank = arcface.fill_bank

    def cutoffs(out, shift):
        def shifted(head, encoder, scenes, *rest):
            fill_bank(head, encoder, scenes, *rest)
            head.pivot += shift / 10 * (scenes.dataset.split.validation_fold is None)

        monkeypatch.setattr(arcface, "fill_bank", shifted)
        birdnd(
            "run",
            *QUICK,
            "split.fold=all",
            "split.folds=2",
            "detector=arcface",
            "tune.objective=accuracy",
            f"out={out}",
        )
        return np.array(read_model(Path(out, "model.safetensors")).info.decisions["routed"].cutoffs)

    assert cutoffs("shifted", 3) - cutoffs("plain", 0) == pytest.approx([3, 3, 3], abs=1e-3)
    (gate,) = best_gates(Path("plain"), current_classifier(Path("plain")))
    assert len(gate.detectors[0].result.fold_offsets) == 2


def test_a_compiled_trunk_takes_the_same_steps(birdnd, data, monkeypatch):
    """Through dynamo's tracing. Generating code would take a minute and a C++ compiler."""
    compiled, compile_ = [], torch.compile

    def traced(function, mode):
        compiled.append(mode)
        return compile_(function, backend="aot_eager")

    monkeypatch.setattr(torch, "compile", traced)
    losses = []
    for flag in ("true", "false"):
        birdnd("train", "classifier", *QUICK, f"train.compile={flag}", f"out={flag}")
        losses.append(read_csv(current_classifier(Path(flag)).folder.metrics).loss.astype(float))
    assert len(compiled) == 1 and list(losses[0]) == pytest.approx(list(losses[1]), rel=1e-3)
