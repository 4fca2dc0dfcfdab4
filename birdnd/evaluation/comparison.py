"""A model's answers beside the truth, and what there is to learn from the difference."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from birdnd.arrays import Flags
from birdnd.inference.window_calls import RowScores
from birdnd.metrics import row_f1, share, species_rankings, summarise
from birdnd.values import NOCALL

WITHOUT_NEGATIVES = ("species", "rows", "recall")
JACKKNIFE_BLOCKS = 20
# Any longer row is a whole recording.
LONGEST_ROW_S = 10
# Past this many scores, fewer blocks keep the report quick.
MANY_SCORES, FEWEST_BLOCKS = 1_000_000, 6


class Confusion(NamedTuple):
    """In `rows` rows, `called` was wrongly called while `truly` was missed or nothing was there."""

    truly: str
    called: str
    rows: int


@dataclass(frozen=True)
class Comparison(RowScores):
    """A model's answers with the `truth`, [row, species].

    `left_out` counts rows that could not be judged, of which `trained_on` lie in recordings that
    the model learned from. Unless it `is_complete`, the rows are only those that someone chose to
    label, and say nothing of false calls.
    """

    truth: Flags
    species: Sequence[str]
    left_out: int = 0
    trained_on: int = 0
    is_complete: bool = True

    def of_species(self, kept: Flags) -> Self:
        return replace(
            super().of_species(kept),
            truth=self.truth[:, kept],
            species=[self.species[each] for each in np.flatnonzero(kept).tolist()],
        )

    def summary(self) -> dict[str, float | None]:
        return self._measured(summarise(self.truth, self.calls, self.scores))

    def f1_without_gate(self, thresholds: Mapping[str, float], has_whole: bool) -> float:
        """At those scores. If the model `has_whole` thresholds, long rows keep those."""
        calls = self.own_scores > [thresholds.get(label, 1) for label in self.species]
        is_whole = np.array([[each.end_s - each.start_s > LONGEST_ROW_S] for each in self.places])
        return float(row_f1(self.truth, np.where(is_whole & has_whole, self.ungated, calls)).mean())

    def _measured(self, figures: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value if self.is_complete or name in WITHOUT_NEGATIVES else None
            for name, value in figures.items()
        }

    def margins(self) -> dict[str, float | None]:
        """Half of each metric's 95% interval, by leaving out blocks of recordings in turn.

        With few recordings there are none: stretches of one recording are too alike to stand in.
        """
        units = np.unique([place.file for place in self.places], return_inverse=True)[1]
        files = int(units.max()) + 1
        count = min(FEWEST_BLOCKS if self.scores.size > MANY_SCORES else JACKKNIFE_BLOCKS, files)
        blocks = units * count // files
        kept = [blocks != block for block in range(count)] if count >= FEWEST_BLOCKS else []
        parts = [summarise(self.truth[rows], self.calls[rows], self.scores[rows]) for rows in kept]
        margins: dict[str, float | None] = {}
        for name in parts[0] if parts else ():
            values = np.array([part[name] for part in parts], float)
            # Student's t at 97.5%, to within 0.01 from five degrees of freedom on.
            t = 1.96 + 2.37 / (count - 1) + 3.4 / (count - 1) ** 2
            margins[name] = float(t * values.std() * np.sqrt(count - 1))
        return self._measured(margins)

    def by_species(self) -> dict[str, Sequence[object]]:
        auc, average_precision = species_rankings(self.truth, self.scores)
        columns = {
            "species": self.species,
            "rows": self.truth.sum(axis=0).tolist(),
            "calls": self.calls.sum(axis=0).tolist(),
            "precision": [share(*pair) for pair in zip(self.truth.T, self.calls.T, strict=True)],
            "recall": [share(*pair) for pair in zip(self.calls.T, self.truth.T, strict=True)],
            "auc": auc.tolist(),
            "average_precision": average_precision.tolist(),
        }
        blank = [None] * len(self.species)
        return {name: each or blank for name, each in self._measured(columns).items()}

    def confusions(self, most: int) -> list[Confusion]:
        wrong = self.calls & ~self.truth
        rows = wrong.any(axis=1)
        truth = self.truth[rows]
        missed = np.column_stack([truth & ~self.calls[rows], ~truth.any(axis=1)])
        counts = missed.T.astype(np.float32) @ wrong[rows].astype(np.float32)
        pairs = np.argwhere(counts)
        pairs = pairs[np.argsort(-counts[counts > 0], kind="stable")[:most]]
        names = [*self.species, NOCALL]
        return [
            Confusion(names[truly], names[called], int(counts[truly, called]))
            for truly, called in pairs
        ]


def align(
    predicted: RowScores, species: Sequence[str], present: Sequence[Collection[str]], **facts: Any
) -> Comparison:
    """`present` are each row's true species. One that the model lacks is never called: a miss."""
    unknown = sorted(set().union(*present) - set(species))
    column = {name: index for index, name in enumerate([*species, *unknown])}
    truth = np.zeros((len(present), len(column)), bool)
    for row, names in zip(truth, present, strict=True):
        row[[column[name] for name in names]] = True
    spare = [(0, 0), (0, len(unknown))]
    calls, ungated = np.pad(predicted.calls, spare), np.pad(predicted.ungated, spare)
    scores = np.pad(predicted.scores, spare), np.pad(predicted.own_scores, spare)
    wider = calls, ungated, *scores, predicted.outlier, predicted.places
    return Comparison(*wider, truth, list(column), **facts)
