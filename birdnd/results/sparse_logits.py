"""Storing only the logits that could become detections, for a model of thousands of species."""

from collections.abc import Sequence

import numpy as np

from birdnd.arrays import Floats, Integers
from birdnd.decision.rule import FLOOR, IMPOSSIBLE
from birdnd.inference.scores import Narrowed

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


def narrowed(
    pieces: Sequence[tuple[bytes, int]], floors: Floats, always: Integers
) -> tuple[Floats, Narrowed]:
    """Packed pieces, each with its number of windows, as one table of far fewer species.

    It has those that pass their `floors` anywhere in it, and those wanted `always`.
    """
    parts = [np.frombuffer(content, ENTRY) for content, _ in pieces]
    entries, ends = np.concatenate(parts), np.cumsum([windows for _, windows in pieces])
    rows, species = np.divmod(entries["place"].astype(np.intp), len(floors))
    rows += np.repeat(np.append(0, ends[:-1]), [len(each) for each in parts])
    is_kept, has_sound = np.zeros(len(floors), bool), np.zeros(ends[-1], bool)
    is_kept[species[entries["logit"] > floors[species]]] = is_kept[always] = True
    has_sound[rows[entries["logit"] > IMPOSSIBLE]] = True
    kept, own = np.flatnonzero(is_kept), is_kept[species]
    logits = np.full((ends[-1], len(kept)), IMPOSSIBLE, np.float32)
    logits[rows[own], kept.searchsorted(species[own])] = entries["logit"][own]
    return logits, Narrowed(kept, has_sound)
