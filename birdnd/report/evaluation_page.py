"""The report of an evaluation."""

from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from birdnd.arrays import Flags, Floats
from birdnd.encoders.protocol import Encoder
from birdnd.errors import some_of
from birdnd.evaluation.comparison import Comparison
from birdnd.figures import figure
from birdnd.report.media import media_of
from birdnd.report.page import WIDTH, Card, write_page

CLIPS, MOST_CONFUSIONS = 8, 12
BINS = 40
CURVE_POINTS = 120
# Annotations may name another bird there.
NONE_OF_THEM = "with none of the model's species"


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
    *,
    thresholds: Mapping[str, float],
    names: Mapping[str, str],
    **about: Any,
) -> None:
    truth, calls = comparison.truth, comparison.calls
    removed = comparison.ungated & ~calls
    # Where not every bird was labelled, a call without a label may well be right.
    absent = ~truth & comparison.is_complete
    count = clips_each or CLIPS
    may_play = np.array([[plays_voices or not each.has_voice] for each in comparison.places])
    kinds = {
        "false": (calls & absent, 1, count),
        "missed": (truth & ~calls & ~removed, -1, count),
        "rightly": (removed & absent, 1, count // 2),
        "wrongly": (removed & truth, 1, count // 2),
    }
    galleries = {
        kind: (_cards(comparison, may_play & chosen, sign, most, thresholds, names), chosen.sum())
        for kind, (chosen, sign, most) in kinds.items()
    }
    places = [card.place for cards, _ in galleries.values() for card in cards if clips_each != 0]
    # A row for a whole recording does not say where the error is.
    places = [each for each in places if each.end_s - each.start_s <= 2 * encoder.grid.window_s]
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
        names=names,
        media=media_of(places, encoder, channel),
        **about,
    )


def _cards(
    comparison: Comparison,
    chosen: Flags,
    sign: int,
    count: int,
    thresholds: Mapping[str, float],
    names: Mapping[str, str],
) -> list[Card]:
    """The chosen pairs with the highest scores or the lowest, from different rows."""
    rows, species = np.nonzero(chosen)
    order = np.argsort(-sign * comparison.scores[rows, species], kind="stable")
    firsts = np.sort(np.unique(rows[order], return_index=True)[1])[:count]
    cards = []
    for row, column in zip(rows[order[firsts]], species[order[firsts]], strict=True):
        label, labels = (
            comparison.species[column],
            compress(comparison.species, comparison.truth[row]),
        )
        called = [names[each] for each in compress(comparison.species, comparison.calls[row])]
        note = (
            f"Threshold {figure(thresholds[label])}" if label in thresholds else "Not in the model"
        )
        if not comparison.calls[row, column]:
            note += f". Called: {some_of(called) or 'nothing'}"
        score = float(comparison.scores[row, column])
        cards.append(
            Card(comparison.places[row], label, score, tuple(labels) or (NONE_OF_THEM,), note)
        )
    return cards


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
