"""An installed stand-in for BirdNET whose answers can be foretold: each class is one pitch."""

import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from birdnd.pretrained.home import GRAPH, LABELS, RANGES, ModelFolder
from tests.support import noise, tone

RATE, FRAME = 48_000, 480
# The Great Tit lives north of the equator, and the Blackbird east of Greenwich. The Warbler comes
# from May to August. The Robin is everywhere, and scarce.
TIT, BLACKBIRD, WARBLER, ROBIN = BIRDS = (
    "Great Tit",
    "Eurasian Blackbird",
    "Rüppell's Warbler",
    "European Robin",
)
ENGINE, VOICE = "Engine", "Human vocal"
CLASSES = (*BIRDS, ENGINE, VOICE)
SCIENTIFIC = ("Parus major", "Turdus merula", "Curruca ruppeli", "Erithacus rubecula", *CLASSES[4:])
HERTZ = {name: 7_000 + 800 * place for place, name in enumerate(CLASSES)}


def calls(*names, rate=RATE, seconds=3):
    """A stretch for each name: its tone over faint noise, or the noise alone for None."""
    sound = [tone(seconds, rate, HERTZ.get(name, 0)) for name in names]
    return np.concatenate(sound) + noise(seconds * len(names), rate) / 4


def install(name="birdnet", with_ranges=True):
    labels = json.dumps(list(zip(CLASSES, SCIENTIFIC, strict=True))).encode()
    files = {GRAPH: _network(), LABELS: labels} | ({RANGES: _ranges()} if with_ranges else {})
    folder = ModelFolder(name)
    folder.path.mkdir(parents=True, exist_ok=True)
    folder.store(files)


def _network():
    """The embedding is each tone's amplitude. Noise gives logits near -9, and a tone near 3."""
    angles = 2 * np.pi * np.outer(np.arange(FRAME) / RATE, list(HERTZ.values()))
    steps = [
        ("Reshape", "audio shape", "frames"),
        ("MatMul", "frames waves", "parts"),
        ("Mul", "parts parts", "squares"),
        ("MatMul", "squares pairs", "powers"),
        ("MatMul", "mean powers", "power"),
        ("Sqrt", "power", "embedding"),
        ("Gemm", "embedding gain floor", "logits"),
    ]
    count, frames = len(CLASSES), 3 * RATE // FRAME
    return _graph(
        steps,
        ("audio", 3 * RATE),
        ["embedding", "logits"],
        shape=np.array([-1, frames, FRAME]),
        waves=np.hstack([np.sin(angles), np.cos(angles)]) * 2 / FRAME,
        pairs=np.vstack([np.eye(count)] * 2),
        mean=np.full(frames, 1 / frames),
        gain=52 * np.eye(count),
        floor=np.full(count, -9.0),
    )


def _ranges():
    # The last row is week -1, the whole year.
    by_week = np.tile([1, 1, 0, 0.1, 0, 0], (50, 1))
    by_week[[*range(17, 33), -1], 2] = 1
    slopes = np.zeros((3, len(CLASSES)))
    slopes[0, 0] = slopes[1, 1] = 100
    steps = [
        ("Gather", "place last", "week", {"axis": 1}),
        ("Cast", "week", "row", {"to": TensorProto.INT64}),
        ("Gather", "by_week row", "season"),
        ("Gemm", "place slopes anywhere", "side"),
        ("Sigmoid", "side", "lives"),
        ("Mul", "season lives", "occurrence"),
    ]
    constants = {"last": np.array(2), "anywhere": np.array([0, 0, 20.0, 20, 20, 20])}
    return _graph(steps, ("place", 3), ["occurrence"], by_week=by_week, slopes=slopes, **constants)


def _graph(steps, given, outputs, **constants):
    def rows(name, width="class"):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["row", width])

    nodes = [
        helper.make_node(kind, inputs.split(), [output], **dict(*attributes))
        for kind, inputs, output, *attributes in steps
    ]
    arrays = [
        numpy_helper.from_array(array.astype("f4" if array.dtype.kind == "f" else "i8"), name)
        for name, array in constants.items()
    ]
    graph = helper.make_graph(nodes, "tones", [rows(*given)], list(map(rows, outputs)), arrays)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return model.SerializeToString()
