"""A sound that was trained on is never validated or evaluated on, under any name."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from birdnd.audio.fingerprint import SIZE, Sound, Sounds
from birdnd.corpus.dataset import ClipKind
from tests.support import QUICK, dataset_of, noise, read_csv, songs, write_audio

OUT = Path("outputs/default")
FOLDS = ("split.fold=all", "split.folds=3")


def quieter_copy(source, target, rate=32_000):
    return write_audio(target, soxr.resample(soundfile.read(source)[0] / 2, 32_000, rate), rate)


@pytest.mark.parametrize(("suffix", "rate"), [(".flac", 32_000), (".mp3", 44_100)])
def test_copies_stay_on_one_side(data, suffix, rate):
    (data / "train.csv").unlink()
    originals = sorted(data.glob("train_audio/*/*00[012].wav"))
    for path in originals:
        quieter_copy(path, path.with_name(f"copy of {path.stem}{suffix}"), rate)
    dataset = dataset_of(data, *FOLDS)
    fold = {
        clip.path.stem: fold for clip, fold in zip(dataset.clips, dataset.split.fold, strict=True)
    }
    assert all(fold[path.stem] == fold[f"copy of {path.stem}"] for path in originals)
    assert len(set(dataset.split.recording)) == 60


def test_unlabelled_copies_of_the_corpus_are_left_out(data):
    quieter_copy(data / "train_audio/riser/riser000.wav", "field/a.flac")
    write_audio("field/b.wav", songs("riser", seed=70))
    dataset = dataset_of(data, "data.unlabelled=field")
    kept = np.flatnonzero(dataset.kind == ClipKind.UNLABELLED)
    assert [dataset.clips[clip].path.name for clip in kept] == ["b.wav"]


@given(st.integers(0, 999))
def test_copies_are_linked_and_others_are_not(seed):
    rng = np.random.default_rng(seed)
    kinds, prints = rng.integers(8, size=20), rng.integers(-100, 100, (8, SIZE))
    sounds = [
        Sound(
            f"{n + 1:x}",
            5 + rng.uniform(0, 0.1),
            (prints[kind] + rng.integers(-20, 20, SIZE)).astype("i1").tobytes(),
        )
        for n, kind in enumerate(kinds)
    ]
    firsts = Sounds.of([*sounds, sounds[0]._replace(content="ff", duration_s=9)]).first_copies()
    assert firsts.tolist() == [*(kinds.tolist().index(kind) for kind in kinds), 20]


def review(birdnd, folder, rows):
    Path("v.csv").write_text("file,start_s,end_s,species,score,verdict\n" + "".join(rows))
    birdnd("review", "labels=v.csv", f"input={folder}", "review.folder=review")


@pytest.mark.parametrize("reviewed", ["quiet", "gone", "converted"])
def test_reviewed_windows_stay_with_their_recording(birdnd, data, reviewed):
    for number in range(9):
        path = write_audio(f"quiet/{number}.wav", noise(15, seed=number))
        write_audio(f"gone/{number}.wav", noise(15, seed=number))
        quieter_copy(path, f"converted/{number}.wav")
    review(birdnd, reviewed, [f"{n}.wav,5,10,riser,0.9,nocall\n" for n in range(9)])
    shutil.rmtree("gone")
    dataset = dataset_of(data, *FOLDS, "data.nocall=quiet", "data.reviewed=review")
    pairs = list(zip(dataset.clips, dataset.split.fold, strict=True))
    folds = {clip.path.name: fold for clip, fold in pairs}
    windows = [(clip, fold) for clip, fold in pairs if clip.is_excerpt]
    assert len(windows) == 9 and all(fold == folds[clip.source.name] for clip, fold in windows)


@pytest.mark.parametrize(
    ("species", "kind"), [(["riser"], ClipKind.NOCALL), (["riser", "piper"], ClipKind.NEGATIVE)]
)
def test_wrong_is_nocall_where_there_is_no_other_species(birdnd, data, species, kind):
    for name in species:
        shutil.copytree(data / "train_audio" / name, f"few/{name}")
    write_audio("cards/a.wav", songs("hooter", seed=60))
    review(birdnd, "cards", ["a.wav,0,5,riser,0.9,wrong\n"])
    dataset = dataset_of("few", "data.reviewed=review")
    assert list(dataset.kind[~dataset.is_bird]) == [kind]


def metrics_of(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def test_evaluation_leaves_out_what_was_trained_on(birdnd, data):
    write_audio("cards/reviewed.wav", songs("riser", None, seed=60))
    review(birdnd, "cards", ["reviewed.wav,0,5,riser,0.9,right\n"])
    birdnd("train", "classifier", *QUICK, "data.reviewed=review")
    birdnd("tune", "model=m.safetensors")
    quieter_copy(data / "train_audio/riser/riser000.wav", "cards/copy.flac")
    for folder in ("outputs", data):
        shutil.rmtree(folder)
    line = ("evaluate", "input=cards", "results=found", "model=m.safetensors", "data.complete=true")
    for stem in ("reviewed", "copy"):
        Path(f"cards/{stem}.txt").write_text("0\t4\triser\n")
    assert "trained on all 2" in birdnd(*line, status=2).err
    write_audio("cards/new.wav", songs("riser", None, None, seed=61))
    Path("cards/new.txt").write_text("0\t4\triser\n")
    assert "2 of 3 recordings" in birdnd(*line).err
    found = metrics_of("found")
    assert found["rows"] == 3 and found["rows_left_out"] == found["rows_trained_on"] >= 3


def test_a_test_set_loses_its_copies_of_training_recordings(birdnd, experiment, data):
    shutil.copy(data / "train_audio/riser/riser000.wav", data / "test_audio/leak.wav")
    for name, row in [("test", "site_1,leak_5,5,leak"), ("solution", "leak_5,riser")]:
        (data / f"{name}.csv").write_text(f"{(data / f'{name}.csv').read_text()}{row}\n")
    before = metrics_of(OUT)
    birdnd("evaluate", "data.root=data")
    assert (metrics_of(OUT)["rows"], metrics_of(OUT)["rows_trained_on"]) == (before["rows"], 1)


def test_without_complete_annotations_only_recall_is_shown(birdnd, model):
    write_audio("cards/a.wav", songs("riser", "riser", "riser", None, "hooter", seed=60))
    Path("cards/a.txt").write_text("1\t4\triser\n16\t19\tpiper\n")
    said = birdnd("evaluate", "input=cards", "results=found", f"model={model}").out
    figures = {k for k, v in metrics_of("found").items() if isinstance(v, float)}
    assert figures == {"recall"} and metrics_of("found")["recall"] == 0.5
    table = read_csv("found/metrics_by_species.csv")
    assert [name for name in table if (table[name] != "").any()] == ["species", "rows", "recall"]
    page = Path("found/evaluation.html").read_text()
    for text in (said, page[page.index("<main>") :].split("data:")[0]):
        assert [word for word in ("recision", "F1", "cmAP", "AUC") if word in text] == []
    assert "Precision" not in page and "Confusions" not in page


@pytest.mark.parametrize("padding", [0, 1e-6])
def test_padded_recordings_from_one_place_are_no_copies(padding):
    for number in range(12):
        hum = lfilter([1], [1, -1.6, 0.8], noise(2, seed=number)) / 4
        sound = np.pad(hum, (0, 96_000)) + padding * noise(5, seed=100 + number)
        write_audio(f"data/bird{number % 3}/{number}.wav", sound, subtype="FLOAT")
    assert len(set(dataset_of("data").split.recording)) == 12


def test_a_reviewed_recording_is_not_also_learned_as_unlabelled(birdnd, data):
    for number in range(2):
        write_audio(f"cards/{number}.wav", songs("riser", None, seed=60 + number))
    review(birdnd, "cards", ["0.wav,0,5,riser,0.9,right\n"])
    dataset = dataset_of(data, "data.reviewed=review", "data.unlabelled=cards")
    kept = np.flatnonzero(dataset.kind == ClipKind.UNLABELLED)
    assert {dataset.clips[clip].path.name for clip in kept} == {"1.wav"}


def test_clips_that_all_have_a_label_still_say_nothing_of_false_calls(birdnd, model):
    write_audio("cards/a.wav", songs("riser", "hooter", seed=60))
    Path("cards/a.txt").write_text("1\t9\triser\n")
    birdnd("evaluate", "input=cards", "results=found", f"model={model}")
    assert metrics_of("found")["precision"] is None
