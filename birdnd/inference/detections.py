"""From a recording's stored logits to its detections."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from birdnd.arrays import Flags, Floats
from birdnd.figures import figure
from birdnd.formats.detections import Detection
from birdnd.inference.scores import FileScores
from birdnd.models.model_file import ModelInfo
from birdnd.nocall.decision import (
    Decision,
    decide,
    gated_logits,
    probability,
    smoothed,
    ungated_calls,
)
from birdnd.settings import GROUP_NAMES, SpeciesName


class Verdicts:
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
        self.starts_ms, self.ends_ms = file.spans_ms(info.mel, hop_frames)
        self.logits = file.logits
        if decision.smoothing:
            none = file.logits[:0]
            lead, tail = before.logits[-1:] if before else none, after.logits[:1] if after else none
            blended = smoothed(np.concatenate([lead, file.logits, tail]), decision.smoothing)
            self.logits = blended[len(lead) : len(blended) - len(tail)]
        self.calls = decide(self.logits, file.outlier, group_of, decision)
        self._gated = gated_logits(self.logits, file.outlier, group_of, decision.rule)

    @cached_property
    def scores(self) -> Floats:
        return probability(self._gated)

    @property
    def call_scores(self) -> Floats:
        return probability(self._gated[self.calls])

    @cached_property
    def ungated(self) -> Flags:
        return ungated_calls(self.logits, self._decision)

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
        method = "" if self._info.detector == "oe" else f"{self._info.detector} "
        if rule == "soft":
            score = figure(self.scores[window, species], ".4f")
            return f"soft: {method}detector {GROUP_NAMES[own]} lowered the score to {score}"
        objections = (
            f"{method}detector {GROUP_NAMES[group]} gave outlier logit {outlier[group]:.2f} "
            f"against a cutoff of {cutoffs[group]:.2f}"
            for group in ([own] if rule == "routed" else range(len(cutoffs)))
            if outlier[group] > cutoffs[group]
        )
        return f"{rule}: {' and '.join(objections)}"


def piece_by_piece(
    pieces: Iterable[FileScores], info: ModelInfo, decision: Decision, hop_frames: int
) -> Iterator[Verdicts]:
    before = None
    for piece, after in pairwise(chain(pieces, [None])):
        assert piece
        yield Verdicts(piece, info, decision, hop_frames, before, after)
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
