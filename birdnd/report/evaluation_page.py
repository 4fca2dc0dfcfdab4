"""The report of an evaluation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from birdnd.arrays import Flags, Floats
from birdnd.encoders.protocol import Encoder
from birdnd.evaluation.comparison import Comparison
from birdnd.report.media import media_of
from birdnd.report.page import WIDTH, Card, write_page
from birdnd.values import NOCALL

CLIPS, MOST_CONFUSIONS = 8, 12
BINS = 40
CURVE_POINTS = 120


class DetectorView(NamedTuple):
    """One group's outlier logits by row, whether each row is normal to it, and its cutoff."""

    group: str
    outlier: Floats
    normal: Flags
    cutoff: float | None


def write_evaluation(
    path: Path,
    comparison: Comparison,
    detectors: Sequence[DetectorView],
    losses: Mapping[str, Floats],
    encoder: Encoder,
    clips_each: int | None,
    channel: int | None,
    plays_voices: bool = False,
    **about: Any,
) -> None:
    truth, calls = comparison.truth, comparison.calls
    removed = comparison.ungated & ~calls
    # Where not every bird was labelled, a call without a label may well be right.
    absent = ~truth & comparison.is_complete
    count = CLIPS if clips_each is None else clips_each
    may_play = np.array([[plays_voices or not each.has_voice] for each in comparison.places])
    galleries = {
        "false": _cards(comparison, may_play & calls & absent, 1, count, encoder),
        "missed": _cards(comparison, may_play & truth & ~calls & ~removed, -1, count, encoder),
        "rightly": _cards(comparison, may_play & removed & absent, 1, count // 2, encoder),
        "wrongly": _cards(comparison, may_play & removed & truth, 1, count // 2, encoder),
    }
    places = [card.place for cards in galleries.values() for card in cards]
    write_page(
        path,
        "evaluation",
        comparison=comparison,
        margins=comparison.margins(),
        confusions=comparison.confusions(MOST_CONFUSIONS),
        removed={"rightly": int((removed & ~truth).sum()), "wrongly": int((removed & truth).sum())},
        histograms=[_histogram(each) for each in detectors if not np.isnan(each.outlier).all()],
        curves={name: (_thinned(values), len(values)) for name, values in losses.items()},
        galleries=galleries,
        media=media_of(places, encoder, channel),
        **about,
    )


def _cards(
    comparison: Comparison, chosen: Flags, sign: int, count: int, encoder: Encoder
) -> list[Card]:
    """The chosen pairs with the highest scores or the lowest, from different rows."""
    rows, species = np.nonzero(chosen)
    cards: dict[int, Card] = {}
    for position in np.argsort(-sign * comparison.scores[rows, species], kind="stable"):
        if len(cards) == count:
            break
        row, place = rows[position], comparison.places[rows[position]]
        # A row for a whole recording does not say where the error is.
        if row not in cards and place.end_s - place.start_s <= 2 * encoder.grid.window_s:
            labels = [
                comparison.species[each] for each in np.flatnonzero(comparison.truth[row]).tolist()
            ]
            name, score = (
                comparison.species[species[position]],
                comparison.scores[row, species[position]],
            )
            cards[row] = Card(place, name, float(score), tuple(labels) or (NOCALL,))
    return list(cards.values())


def _histogram(view: DetectorView) -> dict[str, Any]:
    scored = ~np.isnan(view.outlier)
    low, high = np.quantile(view.outlier[scored], [0.005, 0.995])
    if view.cutoff is not None:
        low, high = min(low, view.cutoff), max(high, view.cutoff)
    edges = np.linspace(low - 0.05, high + 0.05, BINS + 1)
    normal, outliers = (
        np.histogram(view.outlier[scored & side].clip(low, high), edges)[0]
        for side in (view.normal, ~view.normal)
    )
    across = (
        None if view.cutoff is None else round(np.interp(view.cutoff, edges[[0, -1]], [0, WIDTH]))
    )
    return {"view": view, "normal": normal, "outliers": outliers, "edges": edges, "across": across}


def _thinned(values: Floats) -> Floats:
    return np.array(
        [part.mean() for part in np.array_split(values, min(CURVE_POINTS, len(values)))]
    )
