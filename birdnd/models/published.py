"""A published model such as BirdNET, with its own species and no training."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from birdnd.arrays import Flags, Integers
from birdnd.decision.rule import OPEN, Decision
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.models.model_file import CLASSIFIER, Model, ModelInfo, Part, read_model
from birdnd.pretrained.catalogue import PUBLISHED, Published, published_name
from birdnd.pretrained.installing import installed
from birdnd.pretrained.non_birds import is_voice
from birdnd.settings import GateSettings
from birdnd.storage import digest
from birdnd.values import SpeciesName

# The default `min_conf` of BirdNET-Analyzer, its makers' program for field audio.
THRESHOLD = 0.25


class PublishedInfo(ModelInfo):
    """It is never stored, so it lacks what only training and the model file need.

    `columns` has each species' place among the network's logits, and `is_bird` whether it is one.
    A model that is cut down to the `asked` species has those first, and then the human voices.
    """

    name: str
    graph: Path
    columns: tuple[int, ...]
    is_bird: tuple[bool, ...]
    ranges: Path | None
    asked: int | None = None

    @property
    def published(self) -> Published:
        return PUBLISHED[self.name]

    @cached_property
    def birds(self) -> Flags:
        return np.array(self.is_bird)

    @cached_property
    def voices(self) -> Integers:
        return np.flatnonzero([is_voice(self.names[label]) for label in self.species])

    def reported(self, non_birds: bool) -> Sequence[int]:
        """The species that are looked for, unless the user lists some."""
        if self.asked is not None:
            return range(self.asked)
        return np.flatnonzero(self.birds | non_birds).tolist()


def model_at(place: Path) -> Model:
    """A model file, or a published model by its name, which is installed on first use."""
    name = published_name(place)
    return _published_model(name) if name else read_model(place)


def _published_model(name: str) -> Model:
    files, published = installed(name), PUBLISHED[name]
    uses = Counter(each.common for each in files.labels)
    names: dict[str, SpeciesName] = {}
    for column, each in enumerate(files.labels):
        label = each.common if uses[each.common] == 1 else f"{each.scientific}_{each.common}"
        names[f"{label} {column}" if label in names else label] = each
    encoder = WaveformEncoder.hearing(published.sample_rate, published.window_s, pads=True)
    info = _described(
        names,
        name=name,
        graph=files.graph,
        waveform=encoder,
        columns=tuple(range(len(names))),
        is_bird=tuple(column not in files.non_birds for column in range(len(names))),
        ranges=files.ranges,
        classifier_digest=files.digest,
    )
    return Model(info, weights={})


def cut_down(model: Model, positions: Mapping[str, int]) -> Model:
    """With only the species at those positions, under those labels."""
    whole = model.info
    assert isinstance(whole, PublishedInfo)
    voices = {whole.species[each]: each for each in whole.voices.tolist()}
    kept = {
        **positions,
        **{label: each for label, each in voices.items() if label not in positions},
    }
    columns = tuple(whole.columns[each] for each in kept.values())
    info = _described(
        {label: whole.names[whole.species[each]] for label, each in kept.items()},
        name=whole.name,
        graph=whole.graph,
        waveform=whole.waveform,
        columns=columns,
        is_bird=tuple(whole.is_bird[each] for each in kept.values()),
        ranges=whole.ranges,
        asked=len(positions),
        classifier_digest=digest([whole.classifier_digest, columns]),
    )
    return replace(model, info=info)


def _described(names: dict[str, SpeciesName], **facts: Any) -> PublishedInfo:
    logit = float(np.log(THRESHOLD / (1 - THRESHOLD)))
    name, frames = facts["name"], facts["waveform"].piece_frames
    return PublishedInfo.model_construct(
        species=tuple(names),
        names=names,
        group_of=(0,) * len(names),
        detector=None,
        parts={CLASSIFIER: Part(run=name, backbone=name, frames=frames, shared=False, frozen=True)},
        weights_digest=facts["classifier_digest"],
        decisions={
            "none": Decision(rule="none", thresholds=(logit,) * len(names), cutoffs=(OPEN,))
        },
        best_rule="none",
        gate=GateSettings(rule="auto", detector="auto"),
        untrained=True,
        **facts,
    )
