"""From a recording's stored logits to its detections."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np

from birdnd.arrays import Flags, Floats, Integers
from birdnd.audio.excerpts import Place
from birdnd.decision.rule import (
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
from birdnd.inference.scores import FileScores
from birdnd.models.model_file import ModelInfo
from birdnd.values import SpeciesName


@dataclass(frozen=True)
class RowScores:
    """What a model says of some stretches of audio. The first three are [row, species].

    `ungated` are the calls before the gate took any, and `outlier` is [row, group].
    """

    calls: Flags
    ungated: Flags
    scores: Floats
    outlier: Floats
    places: Sequence[Place]

    def of_rows(self, rows: Integers) -> Self:
        arrays: dict[str, Any] = {
            name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        return replace(self, places=[self.places[row] for row in rows.tolist()], **arrays)

    @staticmethod
    def joined(parts: Sequence["RowScores"]) -> "RowScores":
        *arrays, places = zip(*(vars(part).values() for part in parts), strict=True)
        calls, ungated, scores, outlier = map(np.concatenate, arrays)
        return RowScores(calls, ungated, scores, outlier, list(chain(*places)))


class WindowCalls:
    """Calls and scores, [window, species], of a recording or a piece of one, under a rule.

    `before` and `after` are the pieces beside it, which smoothing draws on.
    """

    def __init__(
        self,
        file: FileScores,
        info: ModelInfo,
        decision: Decision,
        hop_frames: int,
        before: FileScores | None = None,
        after: FileScores | None = None,
    ) -> None:
        self.file, self._info, self._decision = file, info, decision
        group_of = np.array(info.group_of)
        self.starts_ms, self.ends_ms = file.spans_ms(info.encoder.grid, hop_frames)
        self.logits = file.logits
        if decision.smoothing:
            none = file.logits[:0]
            lead, tail = before.logits[-1:] if before else none, after.logits[:1] if after else none
            blended = smoothed(np.concatenate([lead, file.logits, tail]), decision.smoothing)
            self.logits = blended[len(lead) : len(blended) - len(tail)]
        self.calls = decide(self.logits, file.outlier, group_of, decision)
        outlier = as_heard(self.logits, file.outlier, decision)
        self._gated = gated_logits(self.logits, outlier, group_of, decision.rule)

    @cached_property
    def scores(self) -> Floats:
        return probability(self._gated)

    @property
    def call_scores(self) -> Floats:
        return probability(self._gated[self.calls])

    @cached_property
    def ungated(self) -> Flags:
        return ungated_calls(self.logits, self._decision)

    def as_rows(self, name: str) -> RowScores:
        """A row for each window of the recording that the user knows by `name`."""
        spans = np.column_stack([self.starts_ms, self.ends_ms]) / 1000
        places = [Place(self.file.path, name, *span) for span in spans.tolist()]
        return RowScores(self.calls, self.ungated, self.scores, self.file.outlier, places)

    def detections(self) -> list[Detection]:
        return [detection for _, _, detection in self._listed(self.calls, self._gated)]

    def removed(self) -> list[Detection]:
        """The calls that the gate took away, with the classifier's own score and the reason."""
        logits = self.logits
        listed = self._listed(self.ungated & ~self.calls, logits)
        return [
            each._replace(reason=self._reason(window, species)) for window, species, each in listed
        ]

    def _listed(self, calls: Flags, logits: Floats) -> Iterable[tuple[int, int, Detection]]:
        scores = probability(logits[calls]).tolist()
        for (window, species), score in zip(np.argwhere(calls).tolist(), scores, strict=True):
            name = self._info.species[species]
            span = int(self.starts_ms[window]), int(self.ends_ms[window])
            names = self._info.names.get(name, SpeciesName("", ""))
            yield window, species, Detection(*span, name, score, *names)

    def _reason(self, window: int, species: int) -> str:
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
    pieces: Iterable[FileScores], info: ModelInfo, decision: Decision, hop_frames: int
) -> Iterator[WindowCalls]:
    before = None
    for piece, after in pairwise(chain(pieces, [None])):
        assert piece
        yield WindowCalls(piece, info, decision, hop_frames, before, after)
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
