"""Converted graphs compute what the published files do, in ONNX Runtime and in torch."""

from functools import cache

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch.overrides import TorchFunctionMode

from birdnd.pretrained.converting import acoustic_graph, range_graph
from birdnd.pretrained.drafting import Draft
from birdnd.pretrained.flatbuffer import Unconvertible
from birdnd.pretrained.in_torch import TorchGraph, runs_in_torch
from birdnd.pretrained.renaming import renamed_graph
from birdnd.runtime import open_session
from tests import small_birdnet
from tests.small_birdnet import SAMPLES, SPECIES, WIDTH

seeds = st.integers(0, 1000)


@cache
def converted():
    return acoustic_graph(small_birdnet.acoustic().content(), SAMPLES)


def run(graph, given):
    session = open_session(graph, threads=1)
    return session.run(None, {session.get_inputs()[0].name: given})


def sound(seed, windows=1, samples=SAMPLES):
    random = np.random.default_rng(seed)
    tone = np.sin(np.arange(samples) * random.uniform(0.05, 1.5, (windows, 1)))
    return (0.2 * tone + random.normal(0, 0.05, tone.shape)).astype(np.float32)


def signature(graph):
    session = open_session(graph, threads=1)
    return [(each.name, each.shape) for each in session.get_inputs() + session.get_outputs()]


def test_the_logits_are_one_gemm_away_from_the_embedding():
    onnx.checker.check_model(converted(), full_check=True)
    assert signature(converted()) == [
        ("audio", ["window", SAMPLES]),
        ("embedding", ["window", WIDTH]),
        ("logits", ["window", len(SPECIES)]),
    ]
    graph = onnx.load_from_string(converted()).graph
    [head] = [node for node in graph.node if node.output == ["logits"]]
    shapes = {each.name: each.dims for each in graph.initializer}
    assert (head.op_type, head.input[0]) == ("Gemm", "embedding")
    assert [shapes[name] for name in head.input[1:]] == [[len(SPECIES), WIDTH], [len(SPECIES)]]


@settings(max_examples=4)
@given(seeds, st.tuples(*[st.integers(3, 17)] * 4))
def test_conversion_keeps_the_results_whatever_the_channel_counts(seed, channels):
    network, audio = small_birdnet.acoustic(seed, *channels), sound(seed, windows=2)
    embedding, logits = run(acoustic_graph(network.content(), SAMPLES), audio)
    expected = network.computed(audio)
    assert_allclose(embedding, expected[network.embedding], atol=2e-4)
    assert_allclose(logits, expected[-1], atol=2e-4)


@settings(max_examples=8)
@given(seeds, st.sampled_from([0, 1e-4, 1, 3e4]), st.sampled_from([0, -2, 2]), st.floats(0, 1))
def test_silence_offsets_and_any_loudness_convert_too(seed, gain, offset, share):
    audio = sound(seed) * np.float32(gain)
    audio[:, int(share * SAMPLES) :] = 0
    audio += np.float32(offset * (gain or 1))
    expected = small_birdnet.acoustic().computed(audio)[-1]
    assert_allclose(run(converted(), audio)[1], expected, atol=0.01)


def test_digital_silence_is_not_scored_as_rounding_noise():
    audio = np.zeros((1, SAMPLES), np.float32)
    expected = small_birdnet.acoustic().computed(audio)[-1]
    assert_allclose(run(converted(), audio)[1], expected, atol=1e-5)


@settings(max_examples=10)
@given(st.booleans(), st.floats(-90, 90), st.floats(-180, 180), st.integers(1, 48))
def test_the_range_model_converts_at_either_precision(half, latitude, longitude, week):
    network = small_birdnet.ranges(half)
    graph = range_graph(network.content())
    places = np.array([[latitude, longitude, week], [latitude, longitude, -1]], np.float32)
    assert signature(graph) == [("place", ["row", 3]), ("occurrence", ["row", len(SPECIES)])]
    assert_allclose(run(graph, places)[0], network.computed(places)[-1], atol=1e-5)
    assert_allclose(
        TorchGraph(graph)(torch.from_numpy(places))[0], run(graph, places)[0], atol=1e-5
    )


def test_an_unknown_operation_is_named():
    network = small_birdnet.Lite(0)
    network.add("TANH", np.tanh, 0)
    with pytest.raises(Unconvertible, match="TANH"):
        range_graph(network.content())


@pytest.mark.parametrize("ending", ["Identity", "Abs"])
def test_the_preview_gives_finite_logits_even_where_its_sigmoid_saturates(ending):
    published = small_birdnet.preview(ending)
    graph = renamed_graph(published, 96_000)
    onnx.checker.check_model(graph, full_check=True)
    assert signature(graph) == [("audio", ["window", 96_000]), *signature(converted())[1:]]
    audio = sound(0, 2, 96_000) * np.array([[1], [1000]], np.float32)
    (probabilities, expected), (embedding, logits) = run(published, audio), run(graph, audio)
    assert np.isin(probabilities[1], (0, 1)).any()
    assert np.isfinite(logits).all()
    assert_allclose(embedding, expected)
    assert_allclose(torch.from_numpy(logits).sigmoid(), probabilities, atol=1e-6)


@settings(max_examples=3)
@given(seeds, st.integers(1, 3))
def test_torch_agrees_with_onnx_runtime(seed, windows):
    audio = sound(seed, windows)
    audio[1:2] = 0
    outputs = TorchGraph(converted())(torch.from_numpy(audio))
    for found, expected in zip(outputs, run(converted(), audio), strict=True):
        assert_allclose(found, expected, atol=2e-4)


@settings(max_examples=10)
@given(st.lists(st.integers(-6, 5), min_size=1, max_size=5), st.sampled_from([1, -1]))
def test_torch_runs_what_chooses_and_joins_outputs(indices, axis):
    draft = Draft()
    chosen = draft.add("Gather", draft.add("Identity", "x"), indices, axis=axis)
    single = draft.add("Reshape", draft.add("Gather", "x", indices[0], axis=axis), [-1, 1])
    joined = draft.add("Concat", draft.add("Mul", chosen, 0.5), single, axis=axis)
    outputs = {"joined": (joined, len(indices) + 1), "chosen": (chosen, len(indices))}
    graph, x = draft.finished("row", {"x": 6}, outputs), sound(0, 2, 6)
    for found, expected in zip(TorchGraph(graph)(torch.from_numpy(x)), run(graph, x), strict=True):
        assert_allclose(found, expected)


class OnlyOnMeta(TorchFunctionMode):
    """torch itself lets a number on the host through."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert all(each.is_meta for each in args if isinstance(each, torch.Tensor))
        return func(*args, **(kwargs or {}))


def test_every_weight_moves_and_nothing_is_read_back():
    network = TorchGraph(converted()).to("meta")
    audio = torch.empty(3, SAMPLES, device="meta")
    with OnlyOnMeta():
        outputs = network(audio)
    assert [each.shape for each in outputs] == [(3, WIDTH), (3, len(SPECIES))]
    assert not network.state_dict()


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes"),
    [
        ("Tanh", [], {}),
        ("Gemm", [np.eye(2)], {"alpha": 2.0}),
        ("Conv", [np.ones((1, 1, 2))], {"kernel_shape": [2]}),
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [1, 1], "pads": [1, 1, 1, 1]}),
        ("Reshape", ["x"], {}),
        ("Slice", [[-1], [-9], [1], [-1]], {}),
    ],
)
def test_a_graph_that_torch_would_get_wrong_is_told_apart(kind, inputs, attributes):
    draft = Draft()
    result = draft.add(kind, "x", *inputs, **attributes)
    assert not runs_in_torch(draft.finished("row", {"x": 2}, {"y": (result, 2)}))
    assert runs_in_torch(converted())
