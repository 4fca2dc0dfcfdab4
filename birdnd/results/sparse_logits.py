"""Storing only the logits that could become detections, for a model of thousands of species."""

import numpy as np

from birdnd.arrays import Floats
from birdnd.decision.rule import FLOOR, IMPOSSIBLE

ENTRY = np.dtype([("place", "<u4"), ("logit", "<f4")])


def packed(logits: Floats) -> bytes:
    """Those above the floor keep every bit, each with its place in the flattened array.

    So does the highest of each window, which tells a quiet one from a silent one.
    """
    is_kept = logits > FLOOR
    is_kept[np.arange(len(logits)), logits.argmax(axis=1)] = True
    places = np.flatnonzero(is_kept)
    entries = np.empty(len(places), ENTRY)
    entries["place"], entries["logit"] = places, logits.ravel()[places]
    return entries.tobytes()


def unpacked(content: bytes, windows: int, species: int) -> Floats:
    entries = np.frombuffer(content, ENTRY)
    logits = np.full(windows * species, IMPOSSIBLE, np.float32)
    logits[entries["place"]] = entries["logit"]
    return logits.reshape(windows, species)
