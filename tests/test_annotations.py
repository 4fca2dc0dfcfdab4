import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from birdnd.corpus.annotated import read_annotations
from birdnd.corpus.label_files import annotation_files
from birdnd.errors import InputError
from birdnd.formats.annotations import Selection, label_windows
from birdnd.formats.audacity import read_audacity
from birdnd.formats.selection_tables import read_selection_table
from birdnd.training.batches import classifier_batches
from birdnd.training.frames import FrameStore
from birdnd.training.mixer import Mixer
from tests.support import QUICK, TINY, dataset_of, read_csv, settings_of, songs, write_audio

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\t"
labels = st.sampled_from(["NA", "0123", "Great Tit", "Mönch", "Tit, Blue"])
selections = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 100), labels), unique=True).map(
    lambda rows: [Selection(start / 8, (start + size) / 8, label) for start, size, label in rows]
)


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


def matched(*recordings, channel=None):
    found = read_annotations(annotation_files(Path(), False), list(map(Path, recordings)), channel)
    return {str(path): [each[:3] for each in own] for path, own in found.selections.items()}


@given(selections, st.sampled_from(["Annotation", "Species", "Common Name"]), st.sampled_from(".,"))
def test_raven_tables_read_back(selections, column, point):
    lines = [RAVEN + column]
    for number, (start, end, label, *_) in enumerate(selections):
        times = f"{start}\t{end}".replace(".", point)
        lines += [
            f"{number}\t{view} 1\t1\t{times}\t0\t8000\t{label}"
            for view in ("Waveform", "Spectrogram")
        ]
    found = read_selection_table(write("t.txt", "\r\n".join(lines))).selections(column)
    assert found == [each._replace(channel=1) for each in selections]


@given(selections, st.sampled_from(".,"), st.sampled_from(["", "\\\t100.0\t900.0\n"]))
def test_audacity_labels_read_back(selections, point, extra):
    lines = [
        f"{s:.6f}\t{e:.6f}".replace(".", point) + f"\t{label}\n{extra}"
        for s, e, label, *_ in selections
    ]
    assert read_audacity(write("t.txt", "".join(lines))) == selections


@given(selections, st.booleans())
def test_every_selection_labels_a_window_and_none_is_taken_for_nocall(selections, complete):
    starts = np.arange(0.0, 70, 5)
    found = label_windows(selections, starts, starts + 5, complete)
    nocall = found.usable & [not names for names in found.species]
    for start, end, label, *_ in selections:
        touched = (starts + 5 > start) & (starts < max(end, start + 0.01))
        assert any(label in found.species[window] for window in np.flatnonzero(touched))
        assert not nocall[touched].any()
    assert nocall[-1] == complete


def test_tables_find_their_recordings_and_other_text_is_ignored():
    write("a/x.Table.1.selections.txt", RAVEN + "Annotation\n1\tv\t1\t1\t2\t0\t9\towl")
    write("b/x.txt", "3\t4\tjay\n")
    write("tables/y.v2_labels.txt", "5\t5\twren\n")
    write("z.txt", RAVEN + "Annotation\n")
    write("CONFIG.TXT", "Gain : mäßig\n", "cp1252")
    assert matched("a/x.wav", "b/x.wav", "y.v2.WAV", "y.wav", "z.wav") == {
        "a/x.wav": [(1, 2, "owl")],
        "b/x.wav": [(3, 4, "jay")],
        "y.v2.WAV": [(5, 5, "wren")],
        "z.wav": [],
    }


def test_a_raven_table_of_several_files():
    rows = (
        "1\tv\t1\t1\t2\t0\t9\towl\tD:\\a\\x.wav\t1\n2\tv\t1\t123\t125\t0\t9\tjay\tD:\\b\\x.wav\t3"
    )
    write("all.txt", f"{RAVEN}Species\tBegin Path\tFile Offset (s)\n{rows}")
    expected = {"a/x.wav": [(1, 2, "owl")], "b/x.wav": [(3, 5, "jay")]}
    assert matched(*expected, "c.wav") == expected
    write("all.files.txt", "D:\\c.wav\n")
    assert matched(*expected, "c.wav") == expected | {"c.wav": []}


@pytest.mark.parametrize("present", [True, False])
def test_another_sites_table_is_not_taken_for_a_recording_of_the_same_name(present):
    write("a/x.txt", "1\t2\towl")
    write("b/x.txt", "3\t4\tjay")
    if present:
        write("a/x.wav", "")
    assert matched("b/x.wav") == {"b/x.wav": [(3, 4, "jay")]}


def test_detections_lying_about_are_not_taken_for_labels():
    write("x.BirdNET.selection.table.txt", RAVEN + "Common Name\n1\tv\t1\t1\t2\t0\t9\towl")
    write("x.txt", RAVEN + "Species\tConfidence\n1\tv\t1\t1\t2\t0\t9\towl\t0.1")
    write("results/scores.sqlite", "")
    write("results/audacity/x.wav.labels.txt", "1\t2\towl")
    assert matched("x.wav") == {}


def test_ravens_fullest_label_column_and_the_chosen_channel_count():
    rows = "1\tv\t1\t1\t2\t0\t9\tfaint\towl\n2\tv\t2\t3\t4\t0\t9\t\tjay"
    write("x.txt", f"{RAVEN}Annotation\tCommon Name\n{rows}")
    assert matched("x.wav", channel=1) == {"x.wav": [(1, 2, "owl")]}


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (RAVEN + "Notes\n1\tv\t1\t1\t2\t0\t9\towl", "utf-8", "data.label_column=Notes"),
        (RAVEN + "Species\n1\tv\t1\t1\t2\t0\t9\t", "utf-8", "has no labels"),
        (RAVEN + "Species\n1\tv\t1\t3\t2\t0\t9\towl", "utf-8", "line 2"),
        (RAVEN + "Species\n1\tv\t1\t1\t2\t0\t9\towl", "utf-16", "not UTF-8"),
        ("Survey\n" + RAVEN + "Species\n1\tv\t1\t3\t2\t0\t9\towl", "utf-8", "line 3"),
        (
            "Begin Time (s)\tEnd Time (s)\tSpecies\tBegin File\n1\t2\ta\tw\n1\t2\ta\ty",
            "utf-8",
            "File Offset",
        ),
        ("1\t2\towl\nthree\t4\tjay", "utf-8", "line 2"),
        (
            'Begin Time (s)\tEnd Time (s)\tSpecies\tNotes\n1\t2\ta\t"\n3\t4\ta\t"',
            "utf-8",
            "quotation",
        ),
        ("1\t2\towl", "utf-8", "could mean"),
    ],
)
def test_doubtful_annotations_are_refused(text, encoding, message):
    write("x.txt", text, encoding)
    with pytest.raises(InputError, match=message):
        matched("x.wav", "x.flac")


@pytest.fixture
def annotated():
    for number in range(5):
        write_audio(f"field/{number}.wav", songs("riser", None, "hooter", None, seed=number))
        write(f"field/{number}.txt", "1\t4\triser\n11\t14\thooter\n")
    return Path("field")


def test_unselected_audio_is_nocall_only_if_the_annotation_is_complete(annotated):
    for complete, expected in [
        ("false", {0: "riser", 2: "hooter"}),
        ("true", {0: "riser", 1: "", 2: "hooter", 3: ""}),
    ]:
        dataset = dataset_of(annotated, f"data.complete={complete}")
        assert {clip.window: "".join(clip.species) for clip in dataset.clips} == expected
        assert (
            len(
                {
                    (clip.name, fold)
                    for clip, fold in zip(dataset.clips, dataset.split.fold, strict=True)
                }
            )
            == 5
        )


def test_a_model_trained_on_annotations_finds_their_birds(birdnd, annotated):
    keys = ("data.root=field", "data.complete=true", "train.steps=120", "train.lr=0.005")
    birdnd("train", "classifier", *TINY, *keys)
    write_audio("new/a.wav", songs("hooter", None, "riser", seed=9))
    birdnd("predict", "input=new", "results=found", "predict.threshold=0.5")
    assert list(read_csv("found/detections.csv").species) == ["hooter", "riser"]
    write("new/a.txt", "1\t4\thooter\n11\t14\triser\n")
    assert "1 windows have no label" in birdnd("evaluate", "input=new").err


def evaluation(birdnd, model, *keys):
    said = birdnd("evaluate", f"model={model}", *keys).out
    metrics = json.loads(Path(re.search(r"Wrote (.*metrics.json)", said)[1]).read_text())
    return metrics["rows"], metrics["row_f1"]


def test_evaluating_against_annotations(birdnd, model):
    write_audio("field/a.wav", songs("riser", None, "hooter", None))
    write("field/a.txt", "1\t4\tRiser\n11\t14\tpiper\n16\t17\tdodo\n")
    assert evaluation(birdnd, model, "input=field") == (3, None)
    assert evaluation(birdnd, model, "input=field/a.wav", "data.complete=true") == (4, 0.75)


def test_birdnds_own_tables_read_back_as_perfect_labels(birdnd, model, predict, annotated):
    shutil.copytree(annotated, "cards", ignore=shutil.ignore_patterns("*.txt"))
    predict("predict.formats=raven,audacity")
    for source in ("found/raven", "found/audacity", "found/combined.selections.txt"):
        assert evaluation(
            birdnd, model, "input=cards", f"labels={source}", "data.complete=true"
        ) == (20, 1)


@pytest.mark.parametrize(
    ("table", "text", "folder"),
    [
        (
            "example_test_audio_summary",
            "birds,filename,seconds\nriser,7_SSW,5\n,7_SSW,10",
            "example_test_audio",
        ),
        (
            "train_soundscape_labels",
            "audio_id,seconds,birds\n7,5,riser\n7.0,10,nocall",
            "train_soundscapes",
        ),
        (
            "train_soundscape_labels",
            "row_id,birds\n7_SSW_5,riser\n7_SSW_10,nocall",
            "train_soundscapes",
        ),
        (
            "train_soundscapes_labels",
            "filename,start,end,primary_label\n7_SSW_20170429.ogg,00:00:00,00:00:05,riser;dodo\n"
            "7_SSW_20170429.ogg,00:00:10,00:00:15,hooter",
            "train_soundscapes",
        ),
    ],
)
def test_evaluating_against_kaggles_soundscape_labels(birdnd, model, table, text, folder):
    write_audio(f"data/{folder}/7_SSW_20170429.ogg", songs("riser", None, "hooter"))
    write(f"data/{table}.csv", text)
    assert evaluation(birdnd, model) == (2, 1)


@pytest.fixture
def folders():
    names = ["Avis alta_Riser", "NA", "NA,0123", "Noise", "other", "-NA", "NA/2024"]
    for number, name in enumerate(names * 2):
        write_audio(f"birds/{name}/{number}.wav", songs("riser", seed=number))
    return Path("birds")


def test_a_folder_per_species(folders):
    write_audio("birds/test_audio/a.wav", songs(None))
    dataset = dataset_of(folders)
    assert {
        clip.name.rpartition("/")[0]: (clip.species, clip.absent) for clip in dataset.clips
    } == {
        "Avis alta_Riser": (("Avis alta_Riser",), ()),
        "NA": (("NA",), ()),
        "NA/2024": (("NA",), ()),
        "NA,0123": (("NA", "0123"), ()),
        "Noise": ((), ()),
        "other": ((), ()),
        "-NA": ((), ("NA",)),
    }
    assert dataset.names == {"Avis alta_Riser": ("Riser", "Avis alta")}


def test_not_a_says_nothing_about_other_species(birdnd, folders):
    settings = settings_of(*TINY, "augment=none", "train.batch_size=64")
    scenes = Mixer(FrameStore(dataset_of(folders), torch.device("cpu")), settings.classifier)
    _, targets, *_ = classifier_batches(scenes)(np.random.default_rng(0))
    partly_known = targets[targets.isnan().any(dim=1)]
    assert len(partly_known) and partly_known[:, :2].isnan().all() and not partly_known[:, 2].any()
    birdnd("run", "data.root=birds", *QUICK)


def test_a_stray_annotation_among_species_folders_is_not_guessed_at(birdnd, folders):
    write("birds/NA/1.txt", "1\t2\towl")
    assert "data.layout=folders" in birdnd("prepare", "data.root=birds", status=2).err
    assert "3 species" in birdnd("prepare", "data.root=birds", "data.layout=folders").out


def test_tables_and_corpora_past_the_limits_are_refused(birdnd):
    with write("data/train.csv", "").open("r+b") as file:
        file.truncate(600 << 20)
    assert "limit of 512 MiB" in birdnd("prepare", status=2).err
    write(
        "data/train.csv",
        "filename,primary_label\n" + "".join(f"a.wav,s{n}\n" for n in range(20_001)),
    )
    write("data/a.wav", "")
    assert "limit is 20000" in birdnd("prepare", status=2).err
