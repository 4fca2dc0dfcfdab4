from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from birdnd.corpus.teacher import teacher_embeddings
from birdnd.errors import InputError
from tests.support import QUICK, dataset_of, runs_in, settings_of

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
