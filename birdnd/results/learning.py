"""Training a head from the verdicts on a results folder, with its stored embeddings alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from birdnd.arrays import Floats, Integers
from birdnd.decision.correction import fit_correction
from birdnd.decision.rule import looked_for, probability
from birdnd.errors import InputError
from birdnd.formats.verdicts import RIGHT
from birdnd.inference.scores import overlapping
from birdnd.results.checked import Checked
from birdnd.results.embeddings import Taken
from birdnd.results.folder import ResultsFolder
from birdnd.results.retrained import Head, new_threshold
from birdnd.results.usual import background_of, usual_windows
from birdnd.values import NOCALL

# A new species that is learned counts as looked for, which one stray verdict must not cause.
LEAST_EXAMPLES = 3
USUAL_WINDOWS = 2000
# Together they count as this many verdicts that the model is right as it is. Otherwise, a few
# right verdicts would be best explained by calling the bird everywhere.
USUAL_WEIGHT = 10
# In logits: where a species that the model does not know starts, under its threshold.
NEW_MARGIN = -3.0
# A threshold of 0 or 1 would give no margin to learn from.
FURTHEST_THRESHOLD = 6.0


class _Judged(NamedTuple):
    """`species` is None where the window holds none at all."""

    name: str
    window: int
    species: str | None
    is_right: bool


def learn_head(results: ResultsFolder, checked: Checked) -> Head:
    """For each species with a right or wrong verdict, if the model knows it or has examples."""
    info, judged = results.model.info, list(_judged(results, checked))
    position = {label: each for each, label in enumerate(info.species)}
    right = Counter(each.species for each in judged if each.is_right)
    labels = {each.species for each in judged if each.species}
    species = tuple(sorted(e for e in labels if e in position or right[e] >= LEAST_EXAMPLES))
    if not species:
        raise InputError(
            "There is nothing to learn from yet. Mark some windows as right or wrong. "
            f"A species that is new to the model needs {LEAST_EXAMPLES} right ones."
        )
    usual = usual_windows(results, USUAL_WINDOWS)
    background = background_of(usual)
    heard = list(_windows_of(results, judged))
    row_of = {window: row for row, window in enumerate(_places(heard))}
    windows = _places(heard + usual)
    columns = np.array([position.get(label, len(position)) for label in species])
    is_new, thresholds = columns == len(position), _thresholds(results, columns)
    starts = np.concatenate(
        [
            results.calls_at(each.name, each.first).starting_logits(columns)[each.rows]
            for each in heard + usual
        ]
    )
    margins = np.where(is_new, NEW_MARGIN, starts - thresholds)
    targets, weights = np.where(is_new, 0, probability(margins)), np.zeros_like(margins)
    # A window with a verdict does not also speak for the usual.
    is_usual = [window not in row_of for window in windows]
    weights[is_usual] = USUAL_WEIGHT / max(sum(is_usual), USUAL_WINDOWS / USUAL_WEIGHT)
    for each in judged:
        row = row_of.get((each.name, each.window))
        if row is not None and (each.species is None or each.species in species):
            column = species.index(each.species) if each.species else slice(None)
            targets[row, column], weights[row, column] = each.is_right, 1
    directions = np.concatenate([each.directions for each in heard + usual])
    fitted, biases = fit_correction(background.departures(directions), margins, targets, weights)
    biases[is_new] += thresholds[is_new] + NEW_MARGIN
    unexpected = {
        each.species
        for each in judged
        if each.is_right
        and each.species in position
        and (own := results.locations.expected(each.name))
        and not own.species[position[each.species]]
    }
    return Head(species, background, fitted, biases, tuple(sorted(unexpected)))


def _places(taken: Sequence[Taken]) -> list[tuple[str, int]]:
    return [(each.name, each.first + row) for each in taken for row in each.rows.tolist()]


def _thresholds(results: ResultsFolder, columns: Integers) -> Floats:
    """Those in force, as logits. A species that is switched off has the model's own."""
    tuned = results.model.info.own_decision("field").thresholds
    own = np.where(looked_for(results.decision), results.decision.thresholds, tuned)
    new = new_threshold(results.choices.threshold)
    return np.append(own, new)[columns].clip(-FURTHEST_THRESHOLD, FURTHEST_THRESHOLD)


def _judged(results: ResultsFolder, checked: Checked) -> Iterator[_Judged]:
    """Each verdict, on the nearest window. It may have been made on another model's windows."""
    grid = results.model.info.encoder.grid
    for name, path in results.paths.items():
        for each in checked.of(path, results.content_hash(name)):
            middle_s = (
                each.start_s + each.end_s - min(grid.window_s, each.end_s - each.start_s)
            ) / 2
            window = round(middle_s / results.hop_s)
            start_s = np.array([window * results.hop_s])
            if overlapping(start_s, start_s + grid.window_s, each.start_s, each.end_s).all():
                yield _Judged(name, window, checked.labels[each.species], each.verdict == RIGHT)
                if each.verdict == NOCALL:
                    yield _Judged(name, window, None, False)


def _windows_of(results: ResultsFolder, judged: Sequence[_Judged]) -> Iterator[Taken]:
    by_name = defaultdict(set)
    for each in judged:
        by_name[each.name].add(each.window)
    for name, windows in by_name.items():
        left = np.array(sorted(windows))
        while len(left) and (piece := results.store.embedded_at(name, int(left[0]))):
            rows = left[left < piece.first + len(piece.scales)] - piece.first
            yield piece.taking(rows[piece.scales[rows] > 0])
            left = left[max(len(rows), 1) :]
