"""Spoiling labels on purpose, to study which loss copes."""

import numpy as np

from birdnd.arrays import Integers
from birdnd.values import LabelNoiseKind


def spoil_labels(
    labels: Integers, species: int, share: float, kind: LabelNoiseKind, seed: int
) -> Integers:
    """Drop that share of the labels, or flip each to a species that its clip does not have.

    labels: [clip, slot], padded with -1.
    """
    rng = np.random.default_rng(seed)
    spoiled = labels.copy()
    places = rng.permutation(np.argwhere(labels >= 0))
    for clip, slot in places[: round(share * len(places))]:
        if kind == "drop":
            spoiled[clip, slot] = -1
        elif len(others := np.setdiff1d(np.arange(species), [labels[clip], spoiled[clip]])):
            spoiled[clip, slot] = rng.choice(others)
    return np.take_along_axis(spoiled, np.argsort(spoiled < 0, axis=1, kind="stable"), axis=1)
