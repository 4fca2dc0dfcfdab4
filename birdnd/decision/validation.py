"""Stored validation logits, and how their rows are weighted to resemble field audio."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from birdnd.arrays import Flags, Floats, Integers
from birdnd.decision.rule import IMPOSSIBLE, Decision, decide, gated_logits
from birdnd.metrics import defined_mean, row_f1, species_rankings
from birdnd.storage import StoredArrays, digest
from birdnd.values import Rule


class Kind(IntEnum):
    BIRD = 0
    # A synthetic negative: a held-out bird moved in pitch, for a species outside the corpus.
    # These come in sets, one row for each of PITCH_SHIFTS.
    SYNTHETIC = 1
    NOISE = 2
    # From a recording known to hold no target species.
    NOCALL = 3
    # A real bird of a species that this fold's network never learned.
    HIDDEN = 4
    # Windows of labelled soundscapes, as they were recorded.
    SOUNDSCAPE_BIRD = 5
    SOUNDSCAPE_NOCALL = 6


# The shift as a share of the bands (four and seven semitones or so), and whether time runs back.
PITCH_SHIFTS = ((0.094, False), (-0.094, True), (0.156, True), (-0.156, False))
# Real nocall is mostly other birds. Recorded nocall, where there is some, counts for half.
NOCALL_MIX = {Kind.SYNTHETIC: 2, Kind.NOISE: 1, Kind.NOCALL: 3, Kind.HIDDEN: 2}
SOUNDSCAPE_KINDS = Kind.SOUNDSCAPE_BIRD, Kind.SOUNDSCAPE_NOCALL
# This many windows of soundscapes, with birds or without, replace all other rows of their sort.
ENOUGH_SOUNDSCAPE_ROWS = 100


@dataclass(frozen=True)
class Validation(StoredArrays):
    """One run's logits [row, output]. `source` [row, species] is what each row was cut from."""

    logits: Floats
    source: Flags
    kind: Integers
    recording: Integers
    fold: Integers

    @property
    def truth(self) -> Flags:
        return self.source & self.is_bird[:, None]

    @property
    def is_bird(self) -> Flags:
        return np.isin(self.kind, [Kind.BIRD, Kind.SOUNDSCAPE_BIRD])

    def is_new(self, learned: Sequence[int]) -> Flags:
        """The rows of the other recordings, or all rows if that would leave no bird."""
        is_new = ~np.isin(self.recording, learned)
        return is_new if (self.is_bird & is_new).any() else np.ones_like(is_new)

    def has_rows_of(self, other: Validation) -> bool:
        names = vars(self).keys() - {"logits"}
        return all(np.array_equal(vars(self)[name], vars(other)[name]) for name in names)

    @property
    def material(self) -> str:
        """Equal for runs on the same files that were validated alike. Only those can be ranked."""
        real = (self.recording >= 0) & (self.kind != Kind.SYNTHETIC)
        rows = np.column_stack([self.recording, self.kind, self.fold, self.source.argmax(axis=1)])[
            real
        ]
        return digest(np.unique(rows, axis=0).tolist())

    def tuning_set(
        self,
        outlier: Floats,
        normal: Flags,
        group_of: Integers,
        nocall_share: float,
        learned: Sequence[int] = (),
    ) -> TuningSet:
        """The classifier's rows as threshold search takes them, with the detectors' logits.

        A synthetic negative's own species is struck out, since naming it would be no mistake. The
        rest draws fewer false calls than a species held out; the hardest of a set draws as many.
        Only new recordings count, but `learned` nocall stays if nothing but noise would be left.
        """
        is_synthetic = self.kind == Kind.SYNTHETIC
        logits = np.where(self.source & is_synthetic[:, None], IMPOSSIBLE, self.logits)
        sets = np.flatnonzero(is_synthetic).reshape(-1, len(PITCH_SHIFTS))
        kept = ~is_synthetic
        kept[sets[np.arange(len(sets)), logits.max(axis=1)[sets].argmax(axis=1)]] = True
        # With every species struck out, a synthetic negative could never draw a call.
        kept &= ~(is_synthetic & self.source.all(axis=1))
        is_new, is_rival = self.is_new(learned), kept & ~self.is_bird & (self.kind != Kind.NOISE)
        kept &= is_new if (is_rival & is_new).any() else is_new | is_rival
        kind = self.kind.copy()
        for own, plain, its_sort in (
            (Kind.SOUNDSCAPE_BIRD, Kind.BIRD, self.is_bird),
            (Kind.SOUNDSCAPE_NOCALL, Kind.NOCALL, ~self.is_bird),
        ):
            if (kept & (kind == own)).sum() >= ENOUGH_SOUNDSCAPE_ROWS:
                kept &= ~its_sort | (kind == own)
            kind[kind == own] = plain

        counts = np.bincount(kind[kept], minlength=len(Kind))
        shares = np.array([NOCALL_MIX.get(each, 0) for each in Kind]) * (counts > 0)
        shares = nocall_share * shares / max(shares.sum(), 1)
        shares[Kind.BIRD] = 1 - nocall_share
        weights = (shares / np.maximum(counts, 1))[kind]
        on_soundscapes = not (self.kind[kept] == Kind.BIRD).any()
        rows = logits, outlier, normal, self.truth, weights, self.recording, kind
        every = TuningSet(*rows, group_of, on_soundscapes=on_soundscapes)
        return every.subset(kept)


@dataclass(frozen=True)
class TuningSet:
    """Weighted rows, whose weights add up to 1. `recording` numbers what each was cut from.

    `normal` [row, group] is what the detectors should say. Scores that build on a bird-trained
    model are `on_one_scale` for all species. Birds are `on_soundscapes` if no others count.
    """

    logits: Floats
    outlier: Floats
    normal: Flags
    truth: Flags
    weights: Floats
    recording: Integers
    kind: Integers
    group_of: Integers
    on_one_scale: bool = False
    on_soundscapes: bool = False

    @property
    def can_measure(self) -> bool:
        """Whether it has birds to find, and something more like a bird than noise to turn away."""
        return bool(self.truth.any() and (~np.isin(self.kind, [Kind.BIRD, Kind.NOISE])).any())

    def subset(self, rows: Flags) -> TuningSet:
        per_row = vars(self).keys() - {"group_of", "on_one_scale", "on_soundscapes"}
        return replace(self, **{name: getattr(self, name)[rows] for name in per_row})

    def calls(self, decision: Decision) -> Flags:
        return decide(self.logits, self.outlier, self.group_of, decision)

    def rankings(self, rule: Rule) -> tuple[float | None, float | None]:
        """Macro AUC and cmAP."""
        scores = gated_logits(self.logits, self.outlier, self.group_of, rule)
        auc, precision = species_rankings(self.truth, scores)
        return defined_mean(auc), defined_mean(precision)

    def weighted_f1(self, calls: Flags) -> float:
        return float(row_f1(self.truth, calls) @ self.weights)
