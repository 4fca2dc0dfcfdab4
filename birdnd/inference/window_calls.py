"""From a recording's stored logits to its detections."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from birdnd.arrays import Flags, Floats, Integers, places_of
from birdnd.audio.excerpts import Place
from birdnd.decision.rule import (
    FLOOR,
    IMPOSSIBLE,
    Decision,
    as_heard,
    decide,
    gated_logits,
    probability,
    smoothed,
    ungated_calls,
)
from birdnd.figures import figure
from birdnd.formats.detections import Detection
from birdnd.inference.ranges import Expected
from birdnd.inference.scores import FileScores
from birdnd.models.model_file import ModelInfo
from birdnd.models.published import PublishedInfo
from birdnd.values import SpeciesName

# The logit of a score of 0.05. It is far below a detection's, as a clip withheld costs little.
VOICE_LOGIT = -2.94


@dataclass(frozen=True)
class RowScores:
    """What a model says of some stretches of audio. The first four are [row, species].

    `ungated` are the calls before the gate took any, and `own_scores` the scores before it
    lowered any. `outlier` is [row, group].
    """

    calls: Flags
    ungated: Flags
    scores: Floats
    own_scores: Floats
    outlier: Floats
    places: Sequence[Place]

    def of_rows(self, rows: Integers) -> Self:
        arrays: dict[str, Any] = {
            name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        return replace(self, places=[self.places[row] for row in rows.tolist()], **arrays)

    def of_species(self, kept: Flags) -> Self:
        return replace(
            self,
            calls=self.calls[:, kept],
            ungated=self.ungated[:, kept],
            scores=self.scores[:, kept],
            own_scores=self.own_scores[:, kept],
        )

    @staticmethod
    def joined(parts: Sequence[RowScores]) -> RowScores:
        *arrays, places = zip(*(vars(part).values() for part in parts), strict=True)
        calls, ungated, scores, own_scores, outlier = map(np.concatenate, arrays)
        return RowScores(calls, ungated, scores, own_scores, outlier, list(chain(*places)))


class WindowCalls:
    """Calls and scores, [window, species], of a recording or a piece of one, under a rule.

    `before` and `after` are the pieces beside it, which smoothing draws on. Only the `expected`
    species are called, and `unexpected` has the species of each call that this took away.
    """

    def __init__(
        self,
        file: FileScores,
        info: ModelInfo,
        decision: Decision,
        hop_frames: int,
        before: FileScores | None = None,
        after: FileScores | None = None,
        expected: Expected | None = None,
    ) -> None:
        self.file, self._info, self._decision = file, info, decision
        self._expected = expected
        none = file.logits[:0]
        self._lead = before.logits[-1:] if before else none
        self._tail = after.logits[:1] if after else none
        group_of = np.array(info.group_of)
        self.starts_ms, self.ends_ms = file.spans_ms(info.encoder.grid, hop_frames)
        self.logits = file.logits
        if decision.smoothing:
            self.logits = self._own(smoothed(self._with_neighbours(), decision.smoothing))
        self.calls = decide(self.logits, file.outlier, group_of, decision)
        self._before_range = self.calls
        self.unexpected: Integers = np.empty(0, np.intp)
        if expected:
            _, self.unexpected = places_of(self.calls & ~expected.species)
            self.calls = self.calls & expected.species
        outlier = as_heard(self.logits, file.outlier, decision)
        self._gated = gated_logits(self.logits, outlier, group_of, decision.rule)

    def starting_logits(self, columns: Integers) -> Floats:
        """What a correction adds to: 0 for a species past the model's own, and else its logit.

        All that is under the floor or that the gate removed counts alike.
        """
        is_known = columns < self.calls.shape[1]
        own = np.where(is_known, columns, 0)
        gated, thresholds = self._gated[:, own], [self._decision.thresholds[each] for each in own]
        is_removed = (gated > thresholds) & ~self._before_range[:, own]
        return np.where(is_removed, FLOOR, gated.clip(min=FLOOR)) * is_known

    def corrected(
        self, info: ModelInfo, decision: Decision, columns: Integers, corrections: Floats
    ) -> Self:
        """With `corrections` [window, column] to some logits. `info` may have further species."""
        own = np.where(
            self.file.has_sound[:, None], self.starting_logits(columns) + corrections, IMPOSSIBLE
        )
        calls = (own > [decision.thresholds[each] for each in columns]) & (own > IMPOSSIBLE)
        if self._expected:
            calls &= np.append(self._expected.species, True)[columns.clip(max=self.calls.shape[1])]

        def widened(table: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
            wide = np.empty((len(table), len(info.species)), table.dtype)
            wide[:, : table.shape[1]], wide[:, columns] = table, values
            return wide

        other = copy.copy(self)
        other._info, other._decision, other.calls = info, decision, widened(self.calls, calls)
        other.logits = widened(self.logits, own)
        other._gated = other.logits if self._gated is self.logits else widened(self._gated, own)
        return other

    def _with_neighbours(self, species: Integers | slice = slice(None)) -> Floats:
        parts = (self._lead, self.file.logits, self._tail)
        return np.concatenate([each[:, species] for each in parts])

    def _own(self, with_neighbours: NDArray[Any]) -> NDArray[Any]:
        return with_neighbours[len(self._lead) : len(with_neighbours) - len(self._tail)]

    @cached_property
    def has_voice(self) -> Flags:
        """The windows beside a voice count too, since they may hold a word that was not noticed."""
        if not isinstance(self._info, PublishedInfo):
            return np.zeros(len(self.calls), bool)
        heard = np.pad((self._with_neighbours(self._info.voices) > VOICE_LOGIT).any(axis=1), 1)
        return self._own(heard[:-2] | heard[1:-1] | heard[2:])

    @cached_property
    def scores(self) -> Floats:
        return probability(self._gated)

    @cached_property
    def own_scores(self) -> Floats:
        return self.scores if self._gated is self.logits else probability(self.logits)

    @property
    def call_scores(self) -> Floats:
        return probability(self._gated[self.calls])

    def gated(self, columns: Integers) -> Floats:
        return self._gated[:, columns]

    @cached_property
    def ungated(self) -> Flags:
        return ungated_calls(self.logits, self._decision)

    def as_rows(self, name: str) -> RowScores:
        """A row for each window of the recording that the user knows by `name`."""
        spans = np.column_stack([self.starts_ms, self.ends_ms]) / 1000
        places = [
            Place(self.file.path, name, start_s, end_s, has_voice)
            for (start_s, end_s), has_voice in zip(
                spans.tolist(), self.has_voice.tolist(), strict=True
            )
        ]
        scores = self.scores, self.own_scores
        return RowScores(self.calls, self.ungated, *scores, self.file.outlier, places)

    def detections(self) -> list[Detection]:
        return [detection for _, _, detection in self._listed(self.calls, self._gated)]

    def removed(self) -> list[Detection]:
        """The calls that the gate or the range took away, with their own score and the reason."""
        logits = self.logits
        listed = self._listed(self.ungated & ~self.calls, logits)
        return [
            each._replace(reason=self._reason(window, species)) for window, species, each in listed
        ]

    def _listed(self, calls: Flags, logits: Floats) -> Iterable[tuple[int, int, Detection]]:
        places = places_of(calls)
        scores = probability(logits[places]).tolist()
        for window, species, score in zip(*(each.tolist() for each in places), scores, strict=True):
            name = self._info.species[species]
            span = int(self.starts_ms[window]), int(self.ends_ms[window])
            names = self._info.names.get(name, SpeciesName("", ""))
            yield window, species, Detection(*span, name, score, *names)

    def _reason(self, window: int, species: int) -> str:
        if self._expected and not self._expected.species[species]:
            return self._expected.reason
        rule, cutoffs, outlier = (
            self._decision.rule,
            self._decision.cutoffs,
            self.file.outlier[window],
        )
        own = self._info.group_of[species]
        if rule == "soft":
            score = figure(self.scores[window, species], ".4f")
            return f"soft: detector {self._info.group_name(own)} lowered the score to {score}"
        objections = (
            f"detector {self._info.group_name(group)} gave outlier logit {outlier[group]:.2f} "
            f"against a cutoff of {cutoffs[group]:.2f}"
            for group in ([own] if rule == "routed" else range(len(cutoffs)))
            if outlier[group] > cutoffs[group]
        )
        return f"{rule}: {' and '.join(objections)}"


def piece_by_piece(
    pieces: Iterable[FileScores],
    info: ModelInfo,
    decision: Decision,
    hop_frames: int,
    expected: Expected | None,
) -> Iterator[WindowCalls]:
    before = None
    for piece, after in pairwise(chain(pieces, [None])):
        assert piece
        yield WindowCalls(piece, info, decision, hop_frames, before, after, expected)
        before = piece


def merge_events(detections: Iterable[Detection], gap_ms: int) -> list[Detection]:
    """Join a species' detections that are at most `gap_ms` apart. An event has their best score."""
    events: list[Detection] = []
    latest: dict[str, int] = {}
    for each in detections:
        position = latest.get(each.species)
        if position is not None and each.start_ms - events[position].end_ms <= gap_ms:
            event = events[position]
            events[position] = event._replace(
                end_ms=each.end_ms, score=max(event.score, each.score)
            )
        else:
            latest[each.species] = len(events)
            events.append(each)
    return events
