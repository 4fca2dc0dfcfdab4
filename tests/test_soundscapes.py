"""Labelled soundscapes beside a Kaggle corpus."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.corpus.sources import list_sources
from birdnd.decision.validation import ENOUGH_SOUNDSCAPE_ROWS, Kind, Validation
from birdnd.metrics import summarise
from birdnd.runs.current import current_classifier
from tests.support import QUICK, dataset_of, read_csv, settings_of, songs, write_audio

OUT = Path("outputs/default")
HEARD = ("riser", None, "hooter", "piper")
LABELS = ("riser", "nocall", "hooter", "frog")


@pytest.fixture
def soundscapes(data):
    rows = ["row_id,birds"]
    for number in range(4):
        write_audio(
            data / f"train_soundscapes/{number}_SSW_20170429.wav", songs(*HEARD, seed=number + 70)
        )
        rows += [f"{number}_SSW_{5 * n},{label}" for n, label in enumerate(LABELS, 1)]
    (data / "train_soundscape_labels.csv").write_text("\n".join(rows))
    (data / "solution.csv").unlink()


def windows_of(dataset):
    return [(n, clip) for n, clip in enumerate(dataset.clips) if clip.is_soundscape]


def test_their_windows_are_learned_and_each_recording_stays_in_one_fold(data, soundscapes):
    dataset = dataset_of(data)
    found = windows_of(dataset)
    assert [clip.species for _, clip in found] == [("riser",), (), ("hooter",), ()] * 4
    assert len({(clip.path, dataset.split.fold[n]) for n, clip in found}) == 4
    assert not windows_of(dataset_of(data, "data.soundscapes=false"))
    (data / "sample_submission.csv").write_text("row_id,riser,frog\n")
    assert "frog" in dataset_of(data).species


def test_evaluate_gives_their_out_of_fold_figures(birdnd, data, soundscapes):
    said = birdnd("train", "classifier", *QUICK, "split.fold=all", "split.folds=2")
    assert "count as nocall: frog" in said.err and "not trained on" not in said.err
    assert "the fold that left it out" in birdnd("evaluate").out
    (path,) = OUT.rglob("metrics.json")
    metrics, run = json.loads(path.read_text()), current_classifier(OUT)
    own = (read_csv(run.folder.windows).kind == "soundscape").to_numpy()
    truth, logits = run.validation().truth[own], run.validation().logits[own]
    assert metrics["rows"] == 16 and truth.sum() == 8
    assert metrics["macro_auc"] == pytest.approx(summarise(truth, truth, logits)["macro_auc"])


def test_an_experiment_from_before_leaves_them_out(birdnd, data, soundscapes):
    birdnd("prepare", *QUICK, "data.soundscapes=false")
    record = json.loads((OUT / "experiment.json").read_text())
    del record["keys"]["data.soundscapes"]
    (OUT / "experiment.json").write_text(json.dumps(record))
    assert "are not trained on" in birdnd("prepare").err


@given(*[st.sampled_from([0, 1, ENOUGH_SOUNDSCAPE_ROWS - 1, ENOUGH_SOUNDSCAPE_ROWS])] * 2)
def test_enough_of_them_decide_the_thresholds_alone(birds, nocall):
    kinds = [Kind.BIRD, Kind.NOISE, Kind.SOUNDSCAPE_BIRD, Kind.SOUNDSCAPE_NOCALL]
    kind = np.repeat(kinds, [7, 5, birds, nocall])
    numbers, source = np.arange(len(kind)), np.isin(kind, kinds[::2])[:, None]
    validation = Validation(numbers[:, None] * 1.0, source, kind, numbers, 0 * numbers)
    rows = validation.tuning_set(source[:, :0] * 1.0, source[:, :0], np.zeros(1, int), 0.6)
    left = set(kind[rows.recording])
    assert (Kind.BIRD in left) == (birds < ENOUGH_SOUNDSCAPE_ROWS) != rows.on_soundscapes
    assert (Kind.NOISE in left) == (nocall < ENOUGH_SOUNDSCAPE_ROWS)
    assert rows.weights @ rows.truth[:, 0] == pytest.approx(0.4)
    assert rows.weights.sum() == pytest.approx(1)


def test_out_of_fold_figures_are_only_of_recordings_that_a_fold_left_out(birdnd, data, soundscapes):
    def evaluated(*keys):
        birdnd("evaluate", "results=found", *keys)
        metrics = json.loads(Path("found/metrics.json").read_text())
        return metrics["rows"], metrics["rows_trained_on"]

    birdnd("run", *QUICK, "split.folds=2", "gate.rule=soft")
    assert evaluated() == (8, 8)
    assert "Drop predict.smooth" in birdnd("evaluate", "predict.smooth=0.3", status=2).err

    write_audio("other/train_soundscapes/0_SSW_20170429.wav", songs(None, "riser", seed=99))
    Path("other/train_soundscape_labels.csv").write_text("row_id,birds\n0_SSW_10,riser")
    assert evaluated("data.root=other") == (1, 0)

    earlier = f"backbone.file={OUT / 'model.safetensors'}"
    birdnd("train", "classifier", *QUICK, "split.folds=2", earlier, "out=tuned")
    assert "data.soundscapes=false" in birdnd("evaluate", "out=tuned", status=2).err


def test_a_backbone_with_shorter_windows_leaves_them_out(data, soundscapes):
    listing = list_sources(settings_of("backbone=birdnet")).listing
    assert not any(clip.is_soundscape for clip in listing.clips)
    assert "are not trained on" in " ".join(listing.notes)
