"""From a recording's stored logits to its detections."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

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


class Called(NamedTuple):
    """Each call's window, its species' place in the model, and its score."""

    windows: Integers
    species: Integers
    scores: Floats


class WindowCalls:
    """Calls and scores, [window, column], of a recording or a piece of one, under a rule.

    `species` has each column's place in the model. All are there unless the file is narrowed.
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
        self.file, self._info, self._expected = file, info, expected
        self._before, self._after, self._own_species = before, after, len(info.species)
        if file.narrowed:
            self.species = file.narrowed.species
            group_of = np.array([info.group_of[each] for each in self.species.tolist()], np.intp)
            decision = self._narrowed(decision)
        else:
            self.species, group_of = np.arange(len(info.species)), np.array(info.group_of)
        self._decision = decision
        self.starts_ms, self.ends_ms = file.spans_ms(info.encoder.grid, hop_frames)
        self.logits = file.logits
        if decision.smoothing:
            self.logits = self._own(
                smoothed(self._with_neighbours(self.species), decision.smoothing)
            )
        self.calls = self._before_range = decide(self.logits, file.outlier, group_of, decision)
        self.unexpected: Integers = np.empty(0, np.intp)
        if expected:
            is_expected = expected.species[self.species]
            self.unexpected = self.species[places_of(self.calls & ~is_expected)[1]]
            self.calls = self.calls & is_expected
        outlier = as_heard(self.logits, file.outlier, decision)
        self._gated = gated_logits(self.logits, outlier, group_of, decision.rule)

    def _narrowed(self, decision: Decision) -> Decision:
        thresholds = tuple(decision.thresholds[each] for each in self.species.tolist())
        return decision.model_copy(update={"thresholds": thresholds})

    def starting_logits(self, species: Integers) -> Floats:
        """What a correction adds to: 0 for a species past the model's own, and else its logit.

        All that is under the floor or that the gate removed counts alike.
        """
        is_known, starts = species < self._own_species, np.zeros((len(self.calls), len(species)))
        own = self.species.searchsorted(species[is_known])
        gated, thresholds = self._gated[:, own], [self._decision.thresholds[each] for each in own]
        is_removed = (gated > thresholds) & ~self._before_range[:, own]
        starts[:, is_known] = np.where(is_removed, FLOOR, gated.clip(min=FLOOR))
        return starts

    def corrected(
        self, info: ModelInfo, decision: Decision, species: Integers, corrections: Floats
    ) -> Self:
        """With `corrections` [window, species] to some logits. `info` may have further species."""
        own = self.starting_logits(species) + corrections
        own = np.where(self.file.has_sound[:, None], own, IMPOSSIBLE).astype(np.float32)
        calls = (own > np.array([decision.thresholds[each] for each in species])) & (
            own > IMPOSSIBLE
        )
        if self._expected:
            calls &= np.append(self._expected.species, True)[species.clip(max=self._own_species)]
        other = copy.copy(self)
        other.species = np.union1d(self.species, species)
        columns = other.species.searchsorted(species)

        def widened(table: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
            wide = np.empty((len(table), len(other.species)), table.dtype)
            wide[:, : table.shape[1]], wide[:, columns] = table, values
            return wide

        other._info, other._decision = info, other._narrowed(decision)
        other.calls, other.logits = widened(self.calls, calls), widened(self.logits, own)
        other._gated = other.logits if self._gated is self.logits else widened(self._gated, own)
        return other

    def _with_neighbours(self, species: Integers) -> Floats:
        lead = [self._before.logits_of(species)[-1:]] if self._before else []
        tail = [self._after.logits_of(species)[:1]] if self._after else []
        return np.concatenate([*lead, self.file.logits_of(species), *tail])

    def _own(self, with_neighbours: NDArray[Any]) -> NDArray[Any]:
        lead = min(len(self._before.logits), 1) if self._before else 0
        return with_neighbours[lead : lead + len(self.file.logits)]

    @cached_property
    def has_voice(self) -> Flags:
        """The windows beside a voice count too, since they may hold a word that was not noticed."""
        if not isinstance(self._info, PublishedInfo):
            return np.zeros(len(self.calls), bool)
        heard = (self._with_neighbours(self._info.voices) > VOICE_LOGIT).any(axis=1)
        near = heard.copy()
        near[1:] |= heard[:-1]
        near[:-1] |= heard[1:]
        return self._own(near)

    @cached_property
    def called(self) -> Called:
        windows, columns = places_of(self.calls)
        return Called(windows, self.species[columns], probability(self._gated[windows, columns]))

    @cached_property
    def scores(self) -> Floats:
        return probability(self._gated)

    @cached_property
    def own_scores(self) -> Floats:
        return self.scores if self._gated is self.logits else probability(self.logits)

    def gated(self, species: Integers) -> Floats:
        return self._gated[:, self.species.searchsorted(species)]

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
        return self._listed(self.called)

    def removed(self) -> list[Detection]:
        """The calls that the gate or the range took away, with their own score and the reason."""
        windows, columns = places_of(self.ungated & ~self.calls)
        own = Called(windows, self.species[columns], probability(self.logits[windows, columns]))
        found = zip(self._listed(own), windows.tolist(), columns.tolist(), strict=True)
        return [each._replace(reason=self._reason(*place)) for each, *place in found]

    def _listed(self, called: Called) -> list[Detection]:
        labels = [self._info.species[each] for each in called.species.tolist()]
        names = {each: self._info.names.get(each, SpeciesName("", "")) for each in set(labels)}
        starts, ends = (each[called.windows].tolist() for each in (self.starts_ms, self.ends_ms))
        rows = zip(starts, ends, labels, called.scores.tolist(), strict=True)
        return [Detection(*row, *names[row[2]]) for row in rows]

    def _reason(self, window: int, column: int) -> str:
        species = self.species[column]
        if self._expected and not self._expected.species[species]:
            return self._expected.reason
        rule, cutoffs, outlier = (
            self._decision.rule,
            self._decision.cutoffs,
            self.file.outlier[window],
        )
        own = self._info.group_of[species]
        if rule == "soft":
            score = figure(self.scores[window, column], ".4f")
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
