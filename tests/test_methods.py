import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from birdnd.corpus.dataset import ClipKind
from birdnd.corpus.label_noise import spoil_labels
from birdnd.decision.scopes import by_group, watched_groups
from birdnd.detectors.arcface import ArcFaceHead, fill_bank
from birdnd.detectors.loudness import LoudnessGate
from birdnd.inference.engine import Engine
from birdnd.models.model_file import read_model
from birdnd.runs.current import current_classifier
from birdnd.runs.gates import best_gates
from birdnd.training.batches import classifier_batches, detector_batches
from birdnd.training.frames import FrameStore
from birdnd.training.mixer import Mixer
from birdnd.training.nocall_method import NocallMethod
from birdnd.training.validation_rows import plan_rows
from tests.support import (
    QUICK,
    TINY,
    altered,
    dataset_of,
    noise,
    read_csv,
    recipe_of,
    runs_in,
    settings_of,
    songs,
    write_audio,
)

CPU = torch.device("cpu")
MODEL = Path("outputs/default/model.safetensors")
METHODS = [
    "oe",
    "arcface",
    "arcface detector.trunk=shared",
    "per_species",
    "per_species detector.trunk=own",
    "loudness",
    "supervised",
]


def field_folder():
    for number in range(4):
        write_audio(f"field/{number}.wav", songs("riser", None, seed=100 + number))
    return "data.unlabelled=field"


@pytest.mark.parametrize("method", METHODS)
def test_each_method_predicts_what_it_was_validated_on(birdnd, data, method):
    for number in range(5):
        write_audio(f"quiet/{number}.wav", noise(5, seed=number))
    birdnd("run", *QUICK, "data.nocall=quiet", *f"detector={method}".split(), "gate.rule=soft")
    model = read_model(MODEL)
    assert model.info.detector == method.split()[0]
    (gate,) = best_gates(MODEL.parent, current_classifier(MODEL.parent))
    dataset = dataset_of(data, "data.nocall=quiet")
    clip, start = plan_rows(dataset).iloc[:1, :2].to_numpy().T
    window = FrameStore(dataset, CPU).signal(clip, start).log().half().numpy()
    _, outlier, _ = Engine(model, model.info.decisions["soft"], "cpu").score(window)
    assert model.graphs()
    np.testing.assert_allclose(outlier[0], gate.tuning_set(0.5).outlier[0], atol=1e-3)


@pytest.mark.parametrize("method", ["oe", "arcface", "per_species"])
def test_methods_learn_which_birds_are_normal(birdnd, experiment, method):
    before = runs_in(experiment)
    keys = (
        f"detector={method}",
        "detector.trunk=shared",
        "group=A",
        "train.steps=60",
        "train.lr=0.01",
    )
    birdnd("train", "detector", *TINY, *keys)
    (run,) = set(runs_in(experiment)) - set(before)
    assert json.loads((run / "result.json").read_text())["auc"] > 0.85


@cache
def method_of(keys):
    return settings_of(*f"detector={keys}".split()).method.build(NocallMethod, "detector")


@given(st.lists(st.integers(0, 4), min_size=1, max_size=9), st.sampled_from(METHODS))
def test_every_species_is_normal_to_exactly_one_output(group_of, method):
    networks = method_of(method).scopes(np.array(group_of))
    listed = [each for scopes in networks.values() for scope in scopes for each in scope]
    assert sorted(listed) == list(range(len(group_of)))


def test_a_group_objects_as_much_as_its_mildest_output():
    watched = watched_groups([(0,), (1,), (2,)], np.array([0, 0, 1]), 3)
    found = by_group(np.array([[3, -1, 2], [np.nan, 5, 0]]), watched)
    np.testing.assert_equal(found, [[-1, 2, np.nan], [np.nan, 0, np.nan]])


@pytest.mark.parametrize("groups", [1, 5])
def test_any_number_of_groups_works(birdnd, data, groups):
    birdnd("run", *QUICK, f"split.groups={groups}", "gate.rule=all")
    assert len(read_model(MODEL).info.parts) == 1 + groups


def test_loudness_measures_the_call_and_not_the_recorder():
    steady = torch.rand(1, 64, 32) + 1
    call = steady.clone()
    call[:, 20:28, 10:14] *= 100
    quiet, loud, amplified = LoudnessGate(settings_of().encoder.acoustics())(
        torch.cat([steady, call, 1e4 * call])
    )[:, 0].tolist()
    assert quiet > 0 > loud and amplified == pytest.approx(loud, abs=1e-3)


@pytest.mark.parametrize(("clean", "has_stray"), [(0, True), (0.5, False)])
def test_cleaning_keeps_mislabelled_windows_out_of_the_bank(corpus, clean, has_stray):
    dataset = dataset_of(corpus)
    frames, taught = np.full_like(dataset.audio.frames, -20), dataset.training_labels.copy()
    for clip, first in enumerate(dataset.audio.first_frame):
        frames[first : first + dataset.audio.frame_count[clip], dataset.labels[clip, 0]] = 0
    taught[:, 1:] = -1
    taught[np.flatnonzero((dataset.labels[:, 0] == 1) & ~dataset.held_out)[:2], 0] = 0
    head = ArcFaceHead(32, 6).eval()
    head.centres.data = head.embed(torch.eye(6, 32)).detach()
    store = FrameStore(
        replace(altered(dataset, "audio", frames=frames), training_labels=taught), CPU
    )
    fill_bank(
        head,
        lambda power: power.mean(dim=1, keepdim=True),
        Mixer(store, recipe_of(*TINY)),
        clean,
        0,
    )
    assert (head.to_bank(head.centres)[1, 0] > 0.999) == has_stray


def test_arcface_embeddings_cannot_huddle_in_training():
    torch.manual_seed(0)
    embeddings = ArcFaceHead(32, 6).embed(100 + torch.randn(24, 1, 32))
    assert embeddings.mean(dim=0).norm() < 0.1


def weights_behind(results):
    return json.loads((MODEL.parent / "results" / results / "settings.json").read_text())[
        "weights_digest"
    ]


def test_tune_chooses_among_methods_unless_one_is_named(birdnd, experiment):
    write_audio("cards/a.wav", songs("riser"))
    with_oe = read_model(MODEL).info.weights_digest
    birdnd("train", "detector", "detector=loudness")
    birdnd("evaluate")
    for page in ("validation.html", "report.html"):
        assert "<td>loudness</td>" in (experiment / page).read_text()
    birdnd("tune", "detector=loudness")
    before = MODEL.read_bytes()
    assert read_model(MODEL).info.detector == "loudness"
    birdnd("predict", "input=cards", "detector=oe", "gate.rule=routed")
    assert weights_behind("cards") == with_oe
    assert "Tuning" not in birdnd("evaluate").out and MODEL.read_bytes() == before
    assert "only read" in birdnd("evaluate", "detector=oe", f"model={MODEL}", status=2).err


def test_a_group_is_gated_only_once_all_its_species_have_a_network(birdnd, experiment):
    birdnd("train", "detector", *QUICK, "detector=per_species", "detector.trunk=own", "group=A")
    assert "group B, C" in birdnd("tune", "detector=per_species").out
    (runs_in(experiment, "detector-species")[0] / "result.json").unlink()
    assert "group A, B, C" in birdnd("tune", "detector=per_species").out


def test_what_a_method_cannot_do_is_refused_before_training(birdnd, data):
    assert "data.nocall=" in birdnd("run", *QUICK, "detector=supervised", status=2).err
    assert "loss=" in birdnd("run", *QUICK, "detector=arcface", "loss=nnpu", status=2).err
    assert not runs_in(MODEL.parent)


def test_unlabelled_audio_can_be_added_for_a_detector_alone(birdnd, experiment):
    line = ("train", "detector", "group=A", *QUICK, "loss=nnpu")
    birdnd(*line)
    assert "already" not in birdnd(*line, field_folder()).out
    assert len(runs_in(experiment, "detector-A")) == 3


def test_only_nnpu_hears_unlabelled_audio_and_takes_it_as_unlisted(corpus):
    dataset = dataset_of(corpus, field_folder())
    frames = dataset.audio.frames.copy()
    for clip in np.flatnonzero(dataset.kind == ClipKind.UNLABELLED):
        frames[dataset.audio.first_frame[clip] :][: dataset.audio.frame_count[clip]] = np.nan
    store, rng = FrameStore(altered(dataset, "audio", frames=frames), CPU), np.random.default_rng(0)
    plain, nnpu = (Mixer(store, recipe_of(*TINY), uses_unlabelled=each) for each in (False, True))
    assert classifier_batches(plain)(rng).inputs.isfinite().all()
    batch = detector_batches(nnpu, (0, 1))(rng)
    assert torch.equal(batch.inputs.isnan().flatten(1).any(dim=1), batch.unlisted)
    assert batch.unlisted.sum() == 4 and not batch.targets[batch.unlisted].any()


def test_copies_of_the_corpus_are_not_taken_as_unlabelled(corpus):
    dataset = dataset_of(corpus, f"data.unlabelled={corpus / 'train_audio'}")
    assert not (dataset.kind == ClipKind.UNLABELLED).any()


@given(st.floats(0, 0.99), st.integers(0, 99))
def test_label_noise_spoils_the_share_asked_for(share, seed):
    labels = np.column_stack([np.arange(60) % 6, np.where(np.arange(60) % 3, -1, 7)])
    flipped, dropped = (spoil_labels(labels, 8, share, kind, seed) for kind in ("flip", "drop"))
    assert (flipped != labels).sum() == 80 - (dropped >= 0).sum() == round(80 * share)
    assert ((flipped >= 0) == (labels >= 0)).all() and (flipped[:, 0] != flipped[:, 1]).all()
    assert all(set(kept) <= {*had, -1} for kept, had in zip(dropped, labels, strict=True))


def test_label_noise_reaches_training_and_spares_validation(birdnd, data):
    birdnd("train", "classifier", *QUICK)
    (clean,) = runs_in(MODEL.parent)
    assert (
        "on purpose"
        in birdnd("run", *QUICK, "data.label_noise=0.9", "data.label_noise_kind=drop").err
    )
    (noisy,) = set(runs_in(MODEL.parent, "classifier")) - {clean}
    for name, same in [("validation.csv", True), ("weights.safetensors", False)]:
        assert ((clean / name).read_bytes() == (noisy / name).read_bytes()) == same
    assert (read_csv(MODEL.parent / "split.csv").taught == "").mean() > 0.8
