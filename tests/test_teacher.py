from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper

from birdnd.corpus.dataset import ClipKind
from birdnd.corpus.teacher import teacher_embeddings
from birdnd.errors import InputError
from birdnd.experiment.retraining import recipe_keys
from birdnd.models.model_file import read_model
from birdnd.runs.differences import describe
from birdnd.runs.finished import finished_runs
from birdnd.training.batches import classifier_batches
from birdnd.training.frames import FrameStore
from birdnd.training.mixer import Mixer, SamplingHints
from birdnd.training.teaching import ask_published, favouring_heard, with_teacher
from tests.support import QUICK, dataset_of, runs_in, settings_of, write_audio
from tests.tone_birdnet import BLACKBIRD, RATE, TIT, calls, install

OUT = Path("outputs/default")


def embeddings_of(dataset, *keys):
    return teacher_embeddings(settings_of(*keys).teacher, dataset, Path("cache"), None)


def write_onnx_teacher(path, samples=16_000):
    """Its embedding is a window's loudest sample."""
    node = helper.make_node("ReduceMax", ["audio"], ["peak"], axes=[1])
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", size])
        for name, size in (("audio", samples), ("peak", 1))
    ]
    graph = helper.make_graph([node], "teacher", ends[:1], ends[1:])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )


def test_embeddings_find_their_recordings_by_the_end_of_the_path(corpus):
    dataset = dataset_of(corpus)
    files = [r"C:\birds\riser\riser001.wav", "faller002.wav", "other/riser003.wav", "faller002.wav"]
    np.savez("e.npz", X=np.eye(4), files=files, start=[1.25, 0, 0, 999])
    found = embeddings_of(dataset, "teacher.file=e.npz")
    assert [dataset.clips[clip].path.name for clip in found.clip] == [
        "riser001.wav",
        "faller002.wav",
    ]
    assert found.start.tolist() == [16, 0] and found.vectors[:, 0].tolist() == [0.5, -0.5]


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        ({"X": np.eye(2), "start": [0, 0]}, "not a file of embeddings"),
        ({"X": np.eye(1), "files": np.array(["a"], object), "start": [0]}, "no Python objects"),
        ({"X": np.eye(2), "files": ["a"], "start": [0]}, "not a file of embeddings"),
        ({"X": [[np.nan]], "files": ["a"], "start": [0]}, "NaN"),
        ({"X": np.eye(1), "files": ["a.wav"], "start": [0]}, "No window"),
    ],
)
def test_a_bad_file_of_embeddings_is_refused(corpus, arrays, reason):
    np.savez("e.npz", **arrays)
    with pytest.raises(InputError, match=reason):
        embeddings_of(dataset_of(corpus), "teacher.file=e.npz")


def test_an_onnx_teacher_changes_what_is_learned(birdnd, data):
    write_onnx_teacher("t.onnx")
    line = ("train", "classifier", *QUICK)
    assert "teacher.sample_rate=" in birdnd(*line, "teacher.file=t.onnx", status=2).err
    keys = ("teacher.file=t.onnx", "teacher.sample_rate=8000")
    assert "60 of 60 clips" in birdnd(*line, *keys).out
    birdnd(*line, *keys, "teacher.weight=100")
    assert len({(run / "weights.safetensors").read_bytes() for run in runs_in(OUT)}) == 2
    Path("junk.onnx").write_bytes(b"junk")
    assert "not an ONNX model" in birdnd(*line, "teacher.file=junk.onnx", status=2).err


CPU = torch.device("cpu")
FIELD = ("data.unlabelled=field", "data.nocall=quiet", "split.fold=all", "split.folds=2")


@pytest.fixture
def tones():
    """A long recording of a tit with a blackbird at its end, and a frog that BirdNET lacks."""
    install()
    sounds = {
        f"data/{TIT}/long": (None, TIT, None, None, None, BLACKBIRD),
        f"data/{TIT}/short": (TIT,),
        f"data/{BLACKBIRD}/a": (BLACKBIRD,),
        "data/frog/a": (None,),
        "quiet/mistaken": (TIT,),
        "field/a": (BLACKBIRD,),
    }
    for number, (name, birds) in enumerate(sounds.items()):
        write_audio(f"{name}.wav", calls(*birds, seconds=3 + number / 5), RATE)


def test_birdnet_adds_unlisted_birds_and_overrules_no_label(tones):
    keys = (*QUICK, *FIELD, "augment=none", "train.batch_size=200")
    settings, dataset = settings_of(*keys), dataset_of("data", *FIELD)
    teacher = ask_published("birdnet", dataset, settings, CPU)
    assert dataset.species == (BLACKBIRD, TIT, "frog")
    mixer = Mixer(FrameStore(dataset, CPU), settings.classifier)

    def taught(rows):
        some = type(teacher)(*(each[rows] for each in teacher[:4]))
        batch = with_teacher(classifier_batches(mixer), mixer, some)(np.random.default_rng(0))
        assert len(batch.inputs) == 200 + len(batch.embeddings) == 300
        return set(map(tuple, batch.targets[200:].nan_to_num(-1).round().tolist()))

    long = next(n for n, clip in enumerate(dataset.clips) if clip.path.stem == "long")
    assert taught(teacher.clip == long) == {(0, -1, 0), (0, 1, 0), (1, -1, 0)}
    with patch.dict(vars(dataset), is_soundscape=np.ones(len(dataset.clips), bool)):
        assert taught(teacher.clip == long) == {(0, -1, 0), (0, 1, 0)}
    assert taught(dataset.kind[teacher.clip] == ClipKind.NOCALL) == {(0, 0, 0)}
    assert taught(dataset.kind[teacher.clip] == ClipKind.UNLABELLED) == {(1, 0, -1)}

    slots = favouring_heard(SamplingHints(), teacher, dataset).slot_weights[long]
    seconds = np.flatnonzero(slots > 0.5) * 18 / len(slots)
    assert seconds.min() >= 1.5 and seconds.max() <= 6


def test_a_model_taught_by_birdnet_has_its_licence_and_predicts_without_it(
    birdnd, tones, monkeypatch
):
    assert "binds your model" in birdnd("run", *QUICK, *FIELD, "teacher=birdnet").out
    monkeypatch.setenv("BIRDND_HOME", "nowhere")
    birdnd("predict", "input=field")
    assert "CC BY-NC-SA 4.0" in birdnd("info").out
    assert "teacher.name=birdnet" in recipe_keys(OUT, read_model(OUT / "model.safetensors").info)
    said = birdnd("run", *QUICK, "teacher=birdnet", "teacher.file=t.onnx", status=2).err
    assert "one teacher" in said


def test_a_taught_model_is_told_from_others_and_binds_an_ensemble(birdnd, tones):
    birdnd("train", "classifier", *QUICK, *FIELD, "out=plain")
    birdnd("train", "classifier", *QUICK, *FIELD, "teacher=none")
    birdnd("train", "classifier", *QUICK, *FIELD, "teacher=birdnet")
    names = describe([run.config for run in finished_runs(OUT, "classifier")])
    assert sorted("teacher.name=birdnet" in each for each in names) == [False, True]
    birdnd("ensemble", f"models=plain,{OUT}")
    card = read_model(Path("outputs/ensemble/model.safetensors")).info.card
    assert card.licences == ["CC BY-NC-SA 4.0"]
