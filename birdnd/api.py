"""Using a model from Python."""

# For help() and inspect, to which some annotations cannot be evaluated.
from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import ValidationError

from birdnd.arrays import Floats
from birdnd.audio.decode import ArrayStream, AudioStream
from birdnd.audio.files import named_recordings, require_audio
from birdnd.audio.metadata import origins_of
from birdnd.decision.rule import probability
from birdnd.errors import InputError, invalid_value
from birdnd.inference.choices import SpeciesFinder, chosen_decision, wanted_species
from birdnd.inference.engine import Engine
from birdnd.inference.ranges import RangeFilter, range_filter
from birdnd.inference.scoring import score_files
from birdnd.inference.window_calls import WindowCalls
from birdnd.models.published import model_at
from birdnd.pretrained.catalogue import model_place
from birdnd.settings import Region
from birdnd.values import AskedRule, Purpose

Audio = str | os.PathLike[str] | NDArray[Any]
WINDOW = ["file", "start_s", "end_s"]


class Model:
    """A model file, or a published model by its name, such as "birdnet".

    `audio` is a file, a folder tree, or an array with its `sample_rate`.
    An array is [sample] or [sample, channel]. Channels count from 1, and are otherwise averaged.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        gate: AskedRule | None = None,
        device: str = "auto",
        tuned_for: Purpose = "field",
    ) -> None:
        # Only text names a published model, since a Path cannot tell birdnet from ./birdnet.
        place = model_place(path) if isinstance(path, str) else Path(path).expanduser().absolute()
        model = model_at(Path(str(place)).expanduser())
        self._info = info = model.info
        if tuned_for not in get_args(Purpose):
            raise InputError("tuned_for is 'field' or 'submission'.")
        rule = gate or info.gate.rule
        decision = info.decision(rule, tuned_for)
        if decision is None:
            raise InputError(f"{path} has no gate {rule}. Choose from {', '.join(info.decisions)}.")
        self._model, self._decision, self._device = model, decision, device

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self._model, self._decision, self._device)

    @property
    def species(self) -> tuple[str, ...]:
        return self._info.species

    @property
    def thresholds(self) -> pd.Series[float]:
        """The tuned score that each species must pass."""
        return pd.Series(probability(np.array(self._decision.thresholds)), list(self.species))

    def scores(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        overlap_s: float = 0,
        channel: int | None = None,
    ) -> pd.DataFrame:
        """A column for each species, indexed by file, start_s and end_s."""
        scored = self._score(self._engine, _whole, audio, sample_rate, overlap_s, channel)
        return _by_window(
            [(name, each, each.scores) for name, each in scored.items()], self.species
        )

    def embeddings(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        overlap_s: float = 0,
        channel: int | None = None,
    ) -> pd.DataFrame:
        """The features under the classifier's last layer, indexed by file, start_s and end_s."""
        scored = self._score(
            self._engine, _whole, audio, sample_rate, overlap_s, channel, embed=True
        )
        return _by_window(
            [(name, each, each.file.embeddings) for name, each in scored.items()], None
        )

    def detections(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        threshold: float | Mapping[str, float] | None = None,
        species: Sequence[str] | None = None,
        overlap_s: float = 0,
        channel: int | None = None,
        latitude: float | None = None,
        longitude: float | None = None,
        occurrence: float | None = None,
        day: date | None = None,
        non_birds: bool = False,
    ) -> pd.DataFrame:
        """A row for each call. `threshold` replaces the tuned ones, for all species or for some.

        With a place, BirdNET calls only the birds expected there on that `day`, which by default
        is each recording's own.
        """
        ranges = range_filter(self._info, _region(latitude, longitude, occurrence))
        if day is not None and not (ranges and isinstance(day, date)):
            raise InputError("day is a datetime.date, and goes with a latitude and a longitude.")
        finder = SpeciesFinder(self._info)
        by_name = (
            dict.fromkeys(self.species, threshold)
            if isinstance(threshold, int | float | np.number)
            else dict({} if threshold is None else threshold)
        )
        if not all(0 <= value <= 1 for value in by_name.values()):
            raise InputError("A threshold is a score from 0 to 1.")
        found = zip(finder.require(list(by_name), "threshold"), by_name.values(), strict=True)
        own = {index: value for indices, value in found for index in indices}
        names = [species] if isinstance(species, str) else species
        wanted = wanted_species(finder, self._info, names, "species", non_birds)
        engine = self._engine.deciding(chosen_decision(self._decision, own, wanted))
        scored = self._score(
            engine,
            WindowCalls.detections,
            audio,
            sample_rate,
            overlap_s,
            channel,
            ranges=ranges,
            day=day,
        )
        rows = [
            (
                name,
                each.start_ms / 1000,
                each.end_ms / 1000,
                each.species,
                each.score,
                each.common_name,
                each.scientific_name,
            )
            for name, detections in scored.items()
            for each in detections
        ]
        table = pd.DataFrame(
            rows, columns=[*WINDOW, "species", "score", "common_name", "scientific_name"]
        )
        return table.astype(dict.fromkeys(["start_s", "end_s", "score"], float))

    def _score[Kept](
        self,
        engine: Engine,
        keep: Callable[[WindowCalls], Kept],
        audio: Audio,
        sample_rate: int | None,
        overlap_s: float,
        channel: int | None,
        embed: bool = False,
        ranges: RangeFilter | None = None,
        day: date | None = None,
    ) -> dict[str, Kept]:
        """What to `keep` of each file, since all of BirdNET's scores could fill the memory.

        One unreadable file is an error. Among others, it is a warning.
        """
        if channel is not None and channel < 1:
            raise InputError("Channels count from 1.")
        streams = _streams(audio, sample_rate, channel)
        hop = self._info.encoder.grid.hop_frames(overlap_s)
        paths = {name: each.path for name, each in streams.items() if name and ranges and not day}
        days = {each: origin.start for each, origin in origins_of(paths, None, "header").items()}
        name_of, kept = {stream.path: name for name, stream in streams.items()}, {}
        for file in score_files(engine, list(streams.values()), hop, embed):
            name = name_of[file.path]
            subject = file.path if name else "The array"
            if not file.length and len(streams) == 1:
                raise InputError(f"{subject} cannot be scored: {file.damage}.")
            if file.damage:
                warnings.warn(f"{subject} is {file.status}: {file.damage}", stacklevel=3)
            if file.length:
                expected = ranges.on(days.get(name, day)) if ranges else None
                windows = WindowCalls(file, self._info, engine.decision, hop, expected=expected)
                kept[name] = keep(windows)
        return {name: kept[name] for name in streams if name in kept}


def _whole(windows: WindowCalls) -> WindowCalls:
    return windows


def _region(latitude: float | None, longitude: float | None, occurrence: float | None) -> Region:
    try:
        return Region(latitude=latitude, longitude=longitude, occurrence=occurrence)
    except ValidationError as error:
        first = error.errors()[0]
        message = str(invalid_value("".join(map(str, first["loc"])), first))
        raise InputError(message.replace("predict.", "")) from error


def _streams(
    audio: Audio, sample_rate: int | None, channel: int | None
) -> Mapping[str, AudioStream]:
    if isinstance(audio, str | os.PathLike):
        source = Path(audio).expanduser()
        paths = named_recordings(source, require_audio(source, "audio"))
        return {name: AudioStream(path, channel) for name, path in paths.items()}
    samples = np.asarray(audio)
    if samples.dtype.kind in "UO":
        raise InputError("Give one file or folder at a time, or an array of samples.")
    if not sample_rate:
        raise InputError("An array needs its sample_rate.")
    if (
        samples.ndim not in (1, 2)
        or samples.dtype.kind not in "fiu"
        or samples.shape[1:] > samples.shape[:1]
    ):
        raise InputError(
            "An array must hold numbers, as [sample] or [sample, channel]. "
            f"This is {samples.dtype} {list(samples.shape)}."
        )
    return {"": ArrayStream(samples, round(sample_rate), channel)}


def _by_window(
    parts: Sequence[tuple[str, WindowCalls, Floats | None]], columns: Sequence[str] | None
) -> pd.DataFrame:
    if not parts:
        raise InputError("None of the recordings could be read. The warnings say why.")
    index = [
        np.repeat([name for name, *_ in parts], [len(each.starts_ms) for _, each, _ in parts]),
        np.concatenate([each.starts_ms for _, each, _ in parts]) / 1000,
        np.concatenate([each.ends_ms for _, each, _ in parts]) / 1000,
    ]
    values = np.concatenate([values for *_, values in parts if values is not None])
    return pd.DataFrame(
        values, pd.MultiIndex.from_arrays(index, names=WINDOW), list(columns) if columns else None
    )
