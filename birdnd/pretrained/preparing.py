"""From the files that a model's makers publish to the graphs and names that birdnd keeps."""

import csv
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import onnx

from birdnd.errors import InputError
from birdnd.pretrained.catalogue import PUBLISHED
from birdnd.pretrained.converting import acoustic_graph, range_graph
from birdnd.pretrained.home import ModelFolder
from birdnd.pretrained.local_copies import Source
from birdnd.pretrained.renaming import renamed_graph
from birdnd.storage import digest
from birdnd.terminal import warn

# As the makers' zip has it, and as BirdNET-Analyzer and birdnetlib do.
RANGE_FILES = ("meta-model.tflite", "birdnet*v2.4_mdata_model_v2*.tflite")
# Reading a flatbuffer checks nothing, so a damaged one fails in any of these ways.
UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RuntimeError, struct.error)


class Label(NamedTuple):
    common: str
    scientific: str
    taxonomic_class: str = ""


def _names_in_lines(text: str) -> list[Label]:
    pairs = (line.strip().partition("_") for line in text.strip().splitlines())
    return [Label(common, scientific) for scientific, _, common in pairs]


def _names_in_table(text: str) -> list[Label]:
    rows = csv.DictReader(text.splitlines(), delimiter=";", restval="")
    columns = ("com_name", "sci_name", "class")
    names = (Label(*(row.get(key, "").strip() for key in columns)) for row in rows)
    return [name for name in names if name.common and name.scientific]


@dataclass(frozen=True)
class Layout:
    network_files: str
    convert: Callable[[bytes, int], bytes]
    label_files: tuple[str, ...]
    read_names: Callable[[str], list[Label]]


LAYOUTS = {
    "birdnet": Layout(
        "audio-model.tflite or BirdNET_GLOBAL_6K_V2.4_Model_FP32.tflite",
        acoustic_graph,
        ("BirdNET_GLOBAL_6K_V2.4_Labels.txt", "en_us.txt"),
        _names_in_lines,
    ),
    "birdnet3": Layout(
        "BirdNET+_V3.0-preview3.1_Global_11K_FP32.onnx",
        renamed_graph,
        ("BirdNET*V3.0*Labels.csv",),
        _names_in_table,
    ),
}


def network_from(source: Source, name: str) -> tuple[bytes, list[Label]]:
    published, layout = PUBLISHED[name], LAYOUTS[name]
    content = source.exactly(published.network_size, published.network_sha256)
    if content is None:
        raise InputError(
            f"{source.path} holds no whole, unchanged copy of {published.title}'s network "
            f"({layout.network_files}, {published.network_size:,} bytes). "
            f"Get it from {published.downloads[-1].address}"
        )
    graph = layout.convert(content, published.window_samples)
    return graph, _labels_from(source, name, _last_width(graph))


def _labels_from(source: Source, name: str, count: int) -> list[Label]:
    published, layout = PUBLISHED[name], LAYOUTS[name]
    for found in source.named(*map(str.lower, layout.label_files)):
        try:
            names = layout.read_names(found.read().decode("utf-8-sig"))
        except UnicodeDecodeError, csv.Error:
            continue
        if len(names) != count or not all(each.common and each.scientific for each in names):
            continue
        if published.species_digest not in (None, digest([each.scientific for each in names])):
            warn(
                f"The scientific names in {found.path} differ from those that birdnd knows for "
                f"{published.title}. If that file has been sorted or edited, species will get "
                f"the wrong names: delete {ModelFolder(name).path} and install from a fresh copy."
            )
        return names
    raise InputError(
        f"{source.path} holds no whole list of {published.title}'s {count:,} species "
        f"({' or '.join(layout.label_files)}). Get it from {published.downloads[0].address}"
    )


def ranges_from(source: Source, species: int) -> bytes | None:
    """Everything else works without a range model, so a bad one stops nothing."""
    for found in source.named(*RANGE_FILES):
        content = found.read()
        try:
            graph = range_graph(content)
            if _last_width(graph) == species:
                return graph
        except UNREADABLE:
            pass
        warn(f"{found.path} is damaged or belongs to another version, and was left out.")
    return None


def _last_width(graph: bytes) -> int:
    return onnx.load_from_string(graph).graph.output[-1].type.tensor_type.shape.dim[1].dim_value
