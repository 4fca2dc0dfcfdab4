import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from birdnd.audio.levels import POWER_FLOOR
from birdnd.corpus.dataset import ClipKind
from birdnd.decision.rule import IMPOSSIBLE, probability, smoothed
from birdnd.decision.validation import Kind
from birdnd.inference.engine import Engine
from birdnd.models.model_file import read_model
from birdnd.runs.current import current_classifier
from birdnd.training.batches import Batch
from birdnd.training.frames import FrameStore
from birdnd.training.mixer import Mixer, SamplingHints, default_pieces
from birdnd.training.out_of_fold import OutOfFoldScores
from birdnd.training.refit import Refit, trained_classifier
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
    tiny_classifier,
    write_audio,
)

CPU = torch.device("cpu")
OUT = Path("outputs/default")
FOLDS = ("split.fold=all", "split.folds=3")


def test_every_recording_is_validated_once_and_learned_from(birdnd, data):
    birdnd("run", *QUICK, *FOLDS)
    run = current_classifier(OUT)
    rows = read_csv(run.folder.windows)
    birds = rows[rows.kind == "bird"]
    assert (birds.groupby("file").fold.nunique() == 1).all() and birds.file.nunique() == 60
    assert len(rows) == len(run.validation().kind) and len(runs_in(OUT)) == 16
    dataset = dataset_of(data, *FOLDS)
    assert not dataset.held_out.any()
    assert (sum(turn.held_out for turn in dataset.fold_turns()) == 1).all()


def test_another_refit_reuses_the_folds(birdnd, data):
    birdnd("train", "classifier", *QUICK, *FOLDS)
    said = birdnd("train", "classifier", "-m", *QUICK, *FOLDS, "refit.distil=0.1,0.9").err
    assert len(runs_in(OUT, "fold")) == 3 and len(runs_in(OUT, "classifier")) == 3
    assert "cannot tell them apart" in said


def test_the_final_network_goes_on_from_the_folds(birdnd, data):
    write_audio("field/a.wav", songs("riser", None, seed=50))
    for number in range(3):
        write_audio(f"quiet/{number}.wav", noise(12, seed=number))
    keys = [
        "refit.average=true",
        "refit.pseudo_labels=0.25",
        "refit.hard_negatives=0.5",
        "refit.choose_windows=true",
    ]
    birdnd(
        "train",
        "classifier",
        *QUICK,
        *FOLDS,
        *keys,
        "data.unlabelled=field",
        "data.nocall=quiet",
        "train.steps=1",
        "train.lr=1e-5",
    )
    run = current_classifier(OUT)
    final, *folds = (trained_classifier(each, CPU).state_dict() for each in (run, *run.members()))
    counted = next(name for name in final if name.endswith("num_batches_tracked"))
    assert final[counted] == folds[0][counted] + 1 and run.config.unlabelled


def test_the_start_is_the_mean_and_no_single_fold(birdnd, data):
    birdnd("train", "classifier", *QUICK, *FOLDS, "train.lr=0.01")
    run = current_classifier(OUT)
    refit = Refit(run.config.refit, run.members(), FrameStore(dataset_of(data, *FOLDS), CPU))
    network = trained_classifier(run, CPU)
    refit.start(network)
    for name in ("head.1.weight", "encoder.trunk.conv1.0.weight"):
        folds = torch.stack([each.get_parameter(name) for each in refit.networks])
        torch.testing.assert_close(network.get_parameter(name), folds.mean(dim=0))
        assert not any(
            torch.allclose(network.get_parameter(name), each, atol=1e-4) for each in folds
        )


def test_an_ensemble_is_the_mean_of_its_networks(birdnd, data):
    birdnd("run", *QUICK, *FOLDS, "preset=accurate", "detector=loudness")
    model, run = read_model(OUT / "model.safetensors"), current_classifier(OUT)
    windows = np.random.default_rng(0).normal(size=(2, 64, 32)).astype(np.float16)
    power = torch.from_numpy(windows).float().exp()
    votes = [trained_classifier(each, CPU)(power).detach() for each in (run, *run.members())]
    found, *_ = Engine(model, model.info.decisions["none"], "cpu").score(windows)
    np.testing.assert_allclose(found, np.mean(votes, axis=0), atol=1e-4)


def test_a_network_that_scores_higher_than_its_folds_is_lowered_by_that_much(birdnd, data):
    birdnd("train", "classifier", *QUICK, *FOLDS, "refit.average=false")
    run = current_classifier(OUT)
    refit = Refit(run.config.refit, run.members(), FrameStore(dataset_of(data, *FOLDS), CPU))
    network = trained_classifier(run, CPU)
    calibrated = network.head[1].bias.detach().clone()
    network.head[1].bias.data += 3
    assert refit.calibrate(network) == pytest.approx(run.result.ensemble_offset, abs=1e-4)
    torch.testing.assert_close(network.head[1].bias.data, calibrated, atol=1e-4, rtol=0)


def test_an_ensemble_needs_folds(birdnd, experiment):
    assert "split.fold=all" in birdnd("tune", "tune.ensemble=true", status=2).err


def test_hidden_species_are_met_as_nocall_and_never_learned_by_their_fold(birdnd, data):
    keys = (*FOLDS, "split.strangers=0.34")
    birdnd("run", *QUICK, *keys, "detector=loudness")
    validation = current_classifier(OUT).validation()
    turns = dataset_of(data, *keys).fold_turns()
    assert (sum(turn.split.hidden for turn in turns) == 1).all()
    for turn in turns:
        assert not turn.truth(np.flatnonzero(~turn.held_out))[:, turn.split.hidden].any()
        own = validation.fold == turn.split.validation_fold
        assert (validation.kind[own] == Kind.HIDDEN).any()
        assert not validation.truth[own][:, turn.split.hidden].any()


@pytest.fixture
def refit_of(trained, corpus):
    """The test model as the only fold network, on a corpus that it has not heard."""

    def make(dataset, *keys):
        run = current_classifier(trained)
        return Refit(
            settings_of(*keys).refit,
            [run],
            FrameStore(altered(dataset, "split", fold=0 * dataset.split.fold), CPU),
        )

    return make


def test_pseudo_labels_name_the_birds_in_unlabelled_windows(refit_of, corpus):
    write_audio("field/a.wav", songs("riser", None, "hooter", seed=50))
    dataset = dataset_of(corpus, "data.unlabelled=field")
    hints = refit_of(dataset, "refit.pseudo_labels=0.25").hints()
    clips = np.flatnonzero(dataset.kind == ClipKind.UNLABELLED)
    named = [
        [dataset.species[each] for each in np.flatnonzero(hints.pseudo_labels[clip] > 0.5)]
        for clip in clips
    ]
    assert named == [["riser"], [], ["hooter"]]
    mixer = Mixer(FrameStore(dataset, CPU), recipe_of(*TINY), hints)
    np.testing.assert_allclose(mixer.targets(clips)[0], hints.pseudo_labels[clips[0]], atol=1e-6)


def test_a_bird_somewhat_under_its_threshold_is_not_labelled_absent(refit_of, corpus, monkeypatch):
    write_audio("field/a.wav", songs(None))
    refit = refit_of(dataset_of(corpus, "data.unlabelled=field"))
    logits = np.array([[9, 2.5, 1.5, -0.5, -1.5, -9]])
    monkeypatch.setattr("birdnd.training.refit.score_windows", lambda *_: logits)
    monkeypatch.setattr(
        "birdnd.training.refit.search", lambda *_: SimpleNamespace(thresholds=[3] * 6)
    )
    (targets,) = refit.hints().pseudo_labels.values()
    np.testing.assert_array_equal(targets, [1, 1, np.nan, np.nan, 0, 0])


def test_distilling_blends_the_labels_with_a_folds_scores(refit_of, corpus):
    refit = refit_of(dataset_of(corpus), "refit.distil=0.25")
    plain = Batch(torch.rand(2, 32, 32), torch.eye(2, 6), torch.ones(2))
    found = refit.distilled(lambda rng: plain, torch.float32)(np.random.default_rng(0)).targets
    torch.testing.assert_close(
        found, 0.75 * plain.targets + 0.25 * refit.networks[0](plain.inputs).sigmoid()
    )


def test_scores_choose_the_windows_of_birds_and_the_hard_negatives(refit_of, data, monkeypatch):
    write_audio(data / "train_audio" / "faller" / "faller000.wav", noise(20))
    for number in range(2):
        write_audio(f"quiet/{number}.wav", noise(5, seed=number))
    dataset = dataset_of(data, "data.nocall=quiet")
    hard, easy = np.flatnonzero(dataset.kind == ClipKind.NOCALL)
    long = dataset.audio.frame_count.argmax()
    logits = np.full((6, 6), -9.0)
    logits[2, dataset.labels[long, 0]] = logits[4, 3] = 5
    out_of_fold = OutOfFoldScores(
        np.array([*[long] * 4, hard, easy]), np.array([0, 64, 128, 192, 0, 0]), logits
    )
    monkeypatch.setattr(OutOfFoldScores, "read", lambda path: out_of_fold)
    hints = refit_of(dataset, "refit.choose_windows=true", "refit.hard_negatives=0.5").hints()
    mixer, rng = (
        Mixer(FrameStore(dataset.holding_out(None), CPU), recipe_of(*TINY), hints),
        np.random.default_rng(0),
    )
    starts = mixer.starts.draw(np.full(500, long), rng)
    assert ((starts > 96) & (starts < 192)).mean() > 0.8
    assert (mixer.nocall.draw(2000, rng) == hard).mean() == pytest.approx(0.75, abs=0.04)


def test_secondary_labels_are_masked_only_in_long_recordings(corpus):
    dataset = dataset_of(corpus)
    taught = np.column_stack([dataset.labels[:, 0], (dataset.labels[:, 0] + 1) % 6])
    counts = np.r_[500, 64, dataset.audio.frame_count[2:]]
    store = FrameStore(
        replace(altered(dataset, "audio", frame_count=counts), training_labels=taught), CPU
    )
    mixer = Mixer(store, recipe_of(*TINY, "train.mask_secondary=true"), SamplingHints())
    long, short = mixer.targets(np.arange(2))
    np.testing.assert_equal(long[taught[0]], [1, np.nan])
    assert short[taught[1]].tolist() == [1, 1] and np.nansum(long) == 1


def test_a_window_scores_as_its_best_piece_that_is_not_silence():
    network = tiny_classifier(32).eval()
    pieces = torch.rand(3, 32, 32) ** 8
    each = network(pieces)
    torch.testing.assert_close(network(pieces.reshape(1, 96, 32))[0], each.amax(dim=0))
    pieces[1:] = POWER_FLOOR
    torch.testing.assert_close(network(pieces.reshape(1, 96, 32))[0], each[0])


def test_bags_of_pieces_train_with_masked_labels(birdnd, data):
    for number in range(9):
        write_audio(
            data / f"train_audio/riser/riser00{number}.wav",
            songs("riser", None, "piper", seed=number),
        )
    table = read_csv(data / "train.csv")
    table.loc[table.primary_label == "riser", "secondary_labels"] = "piper"
    table.to_csv(data / "train.csv", index=False)
    birdnd("run", *QUICK, *FOLDS, "train.pieces=3", "train.mask_secondary=true", "detector=arcface")
    assert json.loads((OUT / "metrics.json").read_text())["rows"]


@given(st.integers(0, 999), st.floats(0, 0.5), st.integers(1, 9))
def test_smoothing_blends_neighbours_and_leaves_silence_alone(seed, share, count):
    logits = np.random.default_rng(seed).normal(0, 4, (count, 2)).astype(np.float32)
    logits[0, 1] = IMPOSSIBLE
    found, scores = smoothed(logits, share), probability(logits[:, 0])
    expected = (1 - share) * scores[1:-1] + share * (scores[:-2] + scores[2:]) / 2
    np.testing.assert_allclose(probability(found[1:-1, 0]), expected, atol=1e-5)
    assert found[0, 1] == IMPOSSIBLE and found.max() <= logits.max() + 1e-4


def test_whole_recordings_get_the_threshold_that_names_their_birds(corpus):
    dataset = dataset_of(corpus)
    clips = np.arange(30).repeat(4)
    logits = np.where(dataset.truth(clips), 6.0, 2.0)
    assert OutOfFoldScores(clips, 0 * clips, logits).whole_threshold(dataset) == 4
    assert OutOfFoldScores(clips[:40], 0 * clips[:40], logits[:40]).whole_threshold(dataset) is None


def test_only_rows_for_whole_recordings_use_their_threshold(birdnd, experiment, data):
    write_audio(data / "test_audio" / "long.wav", songs("riser", None, None))
    (data / "test.csv").write_text("site,row_id,seconds,audio_id\ns,first,5,long\ns,whole,,long\n")
    (data / "sample_submission.csv").unlink(missing_ok=True)
    result = current_classifier(experiment).folder.result
    for threshold, whole in [
        (None, "riser"),
        (39, "nocall"),
        (-39, "faller hooter piper riser ticker warbler"),
    ]:
        result.write_text(
            json.dumps(json.loads(result.read_text()) | {"whole_threshold": threshold})
        )
        birdnd("tune", "gate.rule=none")
        birdnd("predict", "--submission", "data.root=data")
        assert list(read_csv(experiment / "submission.csv").birds) == ["riser", whole]


def test_only_a_corpus_of_long_recordings_is_learned_in_bags(corpus):
    short = dataset_of(corpus)
    long = altered(short, "audio", frame_count=short.audio.frame_count * 12)
    assert (default_pieces(short), default_pieces(long)) == (1, 3)
