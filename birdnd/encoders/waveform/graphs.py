"""A frozen backbone's graph, cut down to what one corpus needs of it.

It goes from `audio` [piece, sample] to `embedding`, and to the `logits` of the species it knows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from birdnd.encoders.protocol import BackboneSettings
from birdnd.encoders.waveform.frozen import OWN_FILE, WaveformEncoder
from birdnd.errors import InputError, some_of
from birdnd.pretrained.drafting import rename, table_of
from birdnd.pretrained.installing import installed
from birdnd.pretrained.known_species import match_species
from birdnd.runtime import open_session
from birdnd.storage import digest, file_digest
from birdnd.values import SpeciesName

# A graph is stored as one message, which cannot be longer.
MOST_BYTES = 2**31 - 2**20
MOST_WIDTH = 16_384


@dataclass(frozen=True)
class FrozenBackbone:
    """`known` has the position of each of the corpus's species that it knows, and its name there.

    `columns` are their positions among the model's own logits.
    """

    digest: str
    source: Path
    piece_samples: int
    output: str | None
    known: dict[int, SpeciesName] = field(hash=False)
    columns: tuple[int, ...]

    def graph(self) -> bytes:
        model = onnx.load(self.source)
        if self.output:
            _as_embedding(model.graph, self.output, self.piece_samples)
        else:
            _keep_logits(model.graph, self.columns)
        _prune(model.graph)
        return model.SerializeToString()


def frozen_backbone(
    backbone: BackboneSettings,
    encoder: WaveformEncoder,
    species: Sequence[str],
    names: Mapping[str, SpeciesName],
) -> FrozenBackbone:
    samples = encoder.piece_samples
    if backbone.file:
        output = _embedding_output(backbone.file, file_digest(backbone.file), backbone, samples)
        name = digest([file_digest(backbone.file), output, samples])
        return FrozenBackbone(name, backbone.file, samples, output, {}, ())
    model = installed(backbone.name)
    matches = match_species(species, names, model.labels)
    known = {species.index(label): model.labels[column] for label, column in matches.items()}
    columns = tuple(matches.values())
    return FrozenBackbone(
        digest([model.digest, columns, list(known)]), model.graph, samples, None, known, columns
    )


def check_source(backbone: BackboneSettings, encoder: WaveformEncoder) -> None:
    """This is also where a published model is downloaded."""
    if not backbone.pretrained:
        raise InputError(
            f"backbone={backbone.name} is used with its own weights. Drop backbone.pretrained=."
        )
    if backbone.file and not backbone.file.is_file():
        raise InputError(f"{backbone.file} does not exist. Check backbone.file=.")
    frozen_backbone(backbone, encoder, (), {})


@cache
def _embedding_output(path: Path, _: str, backbone: BackboneSettings, samples: int) -> str:
    """Try a user's own model on one window."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over the limit of 2 GB. Use a smaller model.")
    try:
        session = open_session(onnx.load(path).SerializeToString())
    except Exception as error:
        # The errors of ONNX and its runtime share no base class.
        raise InputError(f"{path} is not an ONNX model that runs here. Export it again.") from error
    inputs, outputs = session.get_inputs(), [each.name for each in session.get_outputs()]
    likely = [name for name in outputs if name.casefold() in ("embedding", "embeddings")]
    choices = [backbone.output] if backbone.output else likely or outputs
    if len(choices) > 1 or choices[0] not in outputs:
        raise InputError(
            f"Name the output of {path} that is its embedding with backbone.output=: "
            f"{some_of(outputs)}."
        )
    noise = np.random.default_rng(0).normal(0, 0.05, (1, samples)).astype(np.float32)
    try:
        (embedding,) = session.run(choices, {inputs[0].name: noise})
    except Exception as error:
        takes = " and ".join(f"{each.type} {each.shape}" for each in inputs)
        raise InputError(
            f"{path} takes {takes}, and backbone={OWN_FILE} gives it float samples [1, {samples}]. "
            "Check backbone.sample_rate and backbone.window_s."
        ) from error
    if embedding.dtype != np.float32 or embedding.ndim != 2 or embedding.size > MOST_WIDTH:
        raise InputError(
            f"The output {choices[0]} of {path} is {embedding.dtype} {list(embedding.shape)}. "
            f"An embedding is one row of up to {MOST_WIDTH:,} floats for each window. "
            "Name such an output with backbone.output=."
        )
    return choices[0]


def _as_embedding(graph: onnx.GraphProto, output: str, samples: int) -> None:
    constants = {each.name for each in graph.initializer}
    audio = next(each.name for each in graph.input if each.name not in constants)
    ours = {name: f"own/{name}" for name in ("audio", "embedding")}
    rename(graph, ours | {audio: "audio", output: "embedding"})
    for described in (graph.input, graph.output, graph.value_info):
        del described[:]
    graph.input.append(table_of("audio", ["window", samples]))
    graph.output.append(table_of("embedding", ["window", "width"]))


def _keep_logits(graph: onnx.GraphProto, columns: Sequence[int]) -> None:
    del graph.output[1:]
    if not columns:
        return
    graph.output.append(table_of("logits", ["window", len(columns)]))
    last = next(node for node in graph.node if "logits" in node.output)
    constants = {each.name: each for each in graph.initializer}
    by_rows = [(each.name, each.i) for each in last.attribute] == [("transB", 1)]
    if last.op_type == "Gemm" and by_rows and constants.keys() >= set(last.input[1:]):
        # Half of BirdNET's bytes, and a tenth of its time, are for the other species.
        for name in last.input[1:]:
            kept = numpy_helper.to_array(constants[name])[list(columns)]
            constants[name].CopyFrom(numpy_helper.from_array(kept, name))
        return
    rename(graph, {"logits": "all/logits"})
    graph.initializer.append(numpy_helper.from_array(np.array(columns, np.int64), "all/kept"))
    graph.node.append(helper.make_node("Gather", ["all/logits", "all/kept"], ["logits"], axis=1))


def _prune(graph: onnx.GraphProto) -> None:
    """Drop what no output needs. The branches of an If may use any value, so they keep all."""
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return
    needed = {each.name for each in graph.output}
    for position in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[position].output):
            del graph.node[position]
        else:
            needed.update(graph.node[position].input)
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]
