"""Small files with the structure of BirdNET's, and what they should compute.

`publish(monkeypatch)` makes the catalogue describe them, and `write_birdnet` and `write_birdnet3`
fill a folder to install from.
"""

import hashlib
import io
import zipfile
from dataclasses import replace
from functools import cache

import flatbuffers
import numpy as np
import tflite
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper

from birdnd.pretrained.catalogue import PUBLISHED, Download
from birdnd.storage import digest
from birdnd.values import SpeciesName

SPECIES = (
    SpeciesName("Eurasian Blackbird", "Turdus merula"),
    SpeciesName("Rüppell's Warbler", "Curruca ruppeli"),
    SpeciesName("Great Tit", "Parus major"),
    SpeciesName("European Robin", "Erithacus rubecula"),
    SpeciesName("Engine", "Engine"),
)
SAMPLES, BANDS, WIDTH = 144_000, 12, 20
TYPES = {"float32": "FLOAT32", "float16": "FLOAT16", "int32": "INT32"}
RELU = {"FusedActivationFunction": tflite.ActivationFunctionType.RELU}
SAME, VALID = tflite.Padding.SAME, tflite.Padding.VALID
ELEMENTWISE = {
    "ADD": np.add,
    "DIV": np.divide,
    "FLOOR_DIV": np.floor_divide,
    "GREATER": np.greater,
    "LESS": np.less,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "MUL": np.multiply,
    "POW": np.power,
    "SELECT_V2": np.where,
    "SIN": np.sin,
    "SUB": np.subtract,
}


class Lite:
    """Writes a TFLite file, and computes the same in NumPy. Tensors are numbers; 0 is the input."""

    def __init__(self, seed, half=False):
        self.random = np.random.default_rng(seed)
        self.half = half
        self.constants = [None]
        self.operations = []

    def constant(self, numbers):
        array = np.asarray(numbers)
        halved = self.half and array.dtype.kind == "f"
        dtype = "f2" if halved else {"f": "f4", "i": "i4"}[array.dtype.kind]
        self.constants.append(array.astype(dtype))
        tensor = len(self.constants) - 1
        return self.add("DEQUANTIZE", lambda x: x, tensor) if halved else tensor

    def weight(self, *shape, inputs=10):
        return self.constant(self.random.normal(0, (2 / inputs) ** 0.5, shape))

    def add(self, kind, compute, *inputs, options=None, **fields):
        self.constants.append(None)
        self.operations.append((kind, compute, inputs, len(self.constants) - 1, options, fields))
        return len(self.constants) - 1

    def each(self, kind, *inputs, **options):
        """A float among the inputs is a constant."""
        tensors = [self.constant(x) if isinstance(x, float) else x for x in inputs]
        return self.add(kind, ELEMENTWISE[kind], *tensors, **options)

    def swish(self, x):
        return self.each("MUL", x, self.each("LOGISTIC", x))

    def join(self, *parts):
        return self.add("CONCATENATION", lambda *x: np.concatenate(x, -1), *parts)

    def mean(self, x):
        return self.add("MEAN", lambda x, _: x.mean((1, 2)), x, self.constant([1, 2]))

    def dense(self, x, inputs, outputs, **fields):
        weights = self.weight(outputs, inputs, inputs=inputs), self.weight(outputs)
        options = {"options": "FullyConnectedOptions", **fields}
        return self.add("FULLY_CONNECTED", lambda x, w, b: x @ w.T + b, x, *weights, **options)

    def conv(self, x, inputs, outputs=None, kernel=(1, 1), stride=1, padding=SAME, **fields):
        """Without `outputs` it is depthwise."""

        def compute(x, weight, bias):
            patches = _patches(x, kernel, (stride, stride), padding)
            pattern = "nhwcij,oijc->nhwo" if outputs else "nhwcij,oijc->nhwc"
            return np.einsum(pattern, patches, weight) + bias

        fan_in = np.prod(kernel) * (inputs if outputs else 1)
        weight = self.weight(outputs or 1, *kernel, inputs, inputs=fan_in)
        fields |= {"StrideH": stride, "StrideW": stride, "Padding": padding}
        fields["options"] = "Conv2DOptions" if outputs else "DepthwiseConv2DOptions"
        kind = "CONV_2D" if outputs else "DEPTHWISE_CONV_2D"
        return self.add(kind, compute, x, weight, self.weight(outputs or inputs), **fields)

    def pool(self, kind, reduce, x):
        def compute(x):
            return reduce(_patches(x, (1, 2), (1, 2), VALID), (4, 5))

        fields = {"StrideH": 1, "StrideW": 2, "FilterHeight": 1, "FilterWidth": 2}
        return self.add(kind, compute, x, options="Pool2DOptions", Padding=VALID, **fields)

    def computed(self, given):
        """Every tensor, in the order in which they were made."""
        values = [x if x is None or x.dtype.kind == "i" else x.astype("f8") for x in self.constants]
        values[0] = given.astype("f8")
        for _, compute, inputs, output, _, fields in self.operations:
            result = compute(*(values[each] for each in inputs if each >= 0))
            values[output] = result.clip(0) if RELU.items() <= fields.items() else result
        return values

    def content(self):
        builder = flatbuffers.Builder()

        def table(name, /, **fields):
            getattr(tflite, f"{name}Start")(builder)
            for field, value in fields.items():
                getattr(tflite, f"{name}Add{field}")(builder, value)
            return getattr(tflite, f"{name}End")(builder)

        def tables(offsets):
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()

        def numbers(values):
            return builder.CreateNumpyVector(np.array(values, np.int32))

        buffers, tensors = [table("Buffer")], []
        for array in self.constants:
            fields = {}
            if array is not None:
                buffers.append(table("Buffer", Data=builder.CreateByteVector(array.tobytes())))
                fields = {"Shape": numbers(array.shape), "Buffer": len(buffers) - 1}
                fields["Type"] = getattr(tflite.TensorType, TYPES[array.dtype.name])
            tensors.append(table("Tensor", **fields))
        codes, operators = [], []
        for kind, _, inputs, output, options, settings in self.operations:
            code = getattr(tflite.BuiltinOperator, kind)
            fields = {"OpcodeIndex": len(codes)}
            old_code = min(code, 127)
            codes.append(table("OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=old_code))
            if options:
                fields["BuiltinOptions"] = table(options, **settings)
                fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, options)
            fields |= {"Inputs": numbers(inputs), "Outputs": numbers([output])}
            operators.append(table("Operator", **fields))
        ends = {"Inputs": numbers([0]), "Outputs": numbers([len(tensors) - 1])}
        graph = table("SubGraph", Tensors=tables(tensors), Operators=tables(operators), **ends)
        parts = {"OperatorCodes": tables(codes), "Buffers": tables(buffers)}
        builder.Finish(table("Model", Version=3, Subgraphs=tables([graph]), **parts), b"TFL3")
        return bytes(builder.Output())


def _patches(x, kernel, strides, padding):
    """From [n, height, width, channel] to [n, height, width, channel, *kernel]."""
    if padding == SAME:
        sizes = zip(x.shape[1:3], kernel, strides, strict=True)
        totals = [max(size - (length % step or step), 0) for length, size, step in sizes]
        x = np.pad(x, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)])
    return sliding_window_view(x, kernel, (1, 2))[:, :: strides[0], :: strides[1]]


def _spectrogram(net, audio, size, hop, highest_bin):
    spare = net.each("SUB", net.add("SHAPE", lambda x: x.shape[1], audio), net.constant(size))
    net.each("FLOOR_DIV", spare, net.constant(hop))
    x = net.add("GATHER", lambda x: sliding_window_view(x, size, 1)[:, ::hop], audio)
    x = net.each("MUL", x, net.constant(np.hanning(size + 1)[:-1]))
    x = net.add("CAST", np.real, net.add("RFFT2D", np.fft.rfft, x))
    centres, step = np.linspace(0, highest_bin, BANDS + 1, retstep=True)
    triangles = (1 - abs(np.arange(size // 2 + 1) - centres[1:, None]) / step).clip(0)
    x = net.add("FULLY_CONNECTED", lambda x, w: x @ w.T, x, net.constant(triangles), -1)
    x = net.each("POW", net.each("MUL", x, x), net.random.uniform(0.18, 0.24))
    x = net.add("REVERSE_V2", lambda x: x[..., ::-1], x)
    x = net.add("TRANSPOSE", lambda x: x.transpose(0, 2, 1), x)
    return net.add("EXPAND_DIMS", lambda x: x[..., None], x)


@cache
def acoustic(seed=0, stem=6, wide=18, narrow=9, width=WIDTH):
    """Its `embedding` is the tensor before the logits."""
    net = Lite(seed)
    x = net.each("SUB", 0, net.add("REDUCE_MIN", lambda x: x.min(1, keepdims=True), 0))
    span = net.each("ADD", net.add("REDUCE_MAX", lambda x: x.max(1, keepdims=True), x), 1e-6)
    x = net.each("MUL", net.each("SUB", net.each("DIV", x, span), 0.5), 2.0)
    x = net.join(_spectrogram(net, x, 2048, 278, 120), _spectrogram(net, x, 1024, 280, 300))
    x = net.each("ADD", net.each("MUL", x, net.weight(2)), net.weight(2))
    x = net.conv(x, 2, stem, (4, 8), 2, **RELU)
    x = net.join(net.pool("MAX_POOL_2D", np.max, x), net.pool("AVERAGE_POOL_2D", np.mean, x))
    x = net.swish(net.conv(x, 2 * stem, wide))
    x = net.add("PAD", np.pad, x, net.constant([[0, 0], [1, 1], [1, 1], [0, 0]]))
    shortcut = net.conv(net.swish(net.conv(x, wide, None, (3, 3), 2, VALID)), wide, narrow)
    x = net.swish(net.conv(net.swish(net.conv(shortcut, narrow, wide)), wide, None, (3, 3)))
    gate = net.add("RESHAPE", lambda x: x[:, None, None], net.mean(x))
    gate = net.each("LOGISTIC", net.conv(net.swish(net.conv(gate, wide, 3)), 3, wide))
    x = net.each("ADD", net.conv(net.each("MUL", x, gate), wide, narrow), shortcut)
    x = net.each("MUL", x, net.weight(narrow))
    x = net.each("ADD", x, net.weight(narrow), options="AddOptions", **RELU)
    net.embedding = net.mean(net.conv(x, narrow, width, (3, 3), padding=VALID, **RELU))
    net.dense(net.embedding, width, len(SPECIES))
    return net


@cache
def ranges(half=False, species=None):
    net = Lite(1, half)

    def column(index):
        return net.add("STRIDED_SLICE", lambda x, at: x[:, at[1]], 0, net.constant([0, index]))

    def upright(x):
        return net.add("EXPAND_DIMS", lambda x: x[:, None], x)

    def waves(x, period):
        angle = upright(net.each("MUL", x, 2 * np.pi / period))
        return net.each("SIN", net.each("ADD", angle, net.constant(np.linspace(0, 6, 4))))

    week = column(2)
    after, before = (
        net.each("SELECT_V2", net.each(kind, week, limit), 1.0, 0.0)
        for kind, limit in (("GREATER", 0.0), ("LESS", 49.0))
    )
    dated = upright(net.each("MUL", after, before))
    season = net.each("MUL", waves(net.each("SUB", week, 1.0), 48), dated)
    x = net.dense(net.join(waves(column(0), 180), waves(column(1), 360), season), 12, 8, **RELU)
    net.each("LOGISTIC", net.dense(x, 8, species or len(SPECIES)))
    return net


@cache
def birdnet_files():
    """By their names in the makers' zip."""
    lines = "".join(f"{each.scientific}_{each.common}\n" for each in SPECIES)
    return {
        "audio-model.tflite": acoustic().content(),
        "labels/de.txt": lines.replace("Great Tit", "Kohlmeise").encode(),
        "labels/en_us.txt": lines.encode(),
        "meta-model.tflite": ranges().content(),
    }


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return content.getvalue()


@cache
def preview(ending="Identity"):
    """V3.0's signature: audio of any length, then probabilities and embeddings."""
    random = np.random.default_rng(3)
    weights = {
        "filters": random.normal(0, 0.1, (WIDTH, 1, 64)).astype("f4"),
        "head": random.normal(0, 3, (len(SPECIES), WIDTH)).astype("f4"),
        "bias": random.normal(0, 1, len(SPECIES)).astype("f4"),
        "second": np.array([1]),
        "last": np.array([2]),
    }
    # Its inner names are those that birdnd wants for itself.
    nodes = [
        helper.make_node("Unsqueeze", ["input", "second"], ["audio"]),
        helper.make_node("Conv", ["audio", "filters"], ["logits"], strides=[320]),
        helper.make_node("Abs", ["logits"], ["embedding"]),
        helper.make_node("ReduceMean", ["embedding", "last"], ["embeddings"], keepdims=0),
        helper.make_node("Gemm", ["embeddings", "head", "bias"], ["scores"], transB=1),
        helper.make_node("Sigmoid", ["scores"], ["shares"]),
        helper.make_node(ending, ["shares"], ["predictions"]),
    ]
    audio, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", f"{name}_width"])
        for name in ("input", "predictions", "embeddings")
    )
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "preview", [audio], outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return model.SerializeToString()


def birdnet3_files():
    rows = "".join(f"{i};{each.scientific};{each.common}\n" for i, each in enumerate(SPECIES))
    return {
        "BirdNET+_V3.0-preview3.1_Global_11K_Labels.csv": f"idx;sci_name;com_name\n{rows}".encode(),
        "BirdNET+_V3.0-preview3.1_Global_11K_FP32.onnx": preview(),
    }


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_birdnet(folder):
    return write_files(folder, birdnet_files())


def write_birdnet3(folder):
    return write_files(folder, birdnet3_files())


def publish(monkeypatch, address="unreachable:"):
    """Returns what a server at `address` should hold. The default address opens no connection."""

    def sha256(content):
        return hashlib.sha256(content).hexdigest()

    def describe(name, network, downloads, **more):
        facts = {"network_size": len(network), "network_sha256": sha256(network), **more}
        monkeypatch.setitem(PUBLISHED, name, replace(PUBLISHED[name], downloads=downloads, **facts))

    archive = zipped(birdnet_files())
    describe(
        "birdnet",
        birdnet_files()["audio-model.tflite"],
        (Download(f"{address}/BirdNET_v2.4_tflite.zip", len(archive)),),
        species_digest=digest([each.scientific for each in SPECIES]),
    )
    files = birdnet3_files()
    downloads = (Download(f"{address}/{name}", len(x), sha256(x)) for name, x in files.items())
    describe("birdnet3", preview(), tuple(downloads))
    return files | {"BirdNET_v2.4_tflite.zip": archive}
