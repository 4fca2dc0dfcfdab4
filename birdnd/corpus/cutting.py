"""Cutting annotated and unlabelled recordings into windows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from birdnd.audio.activity import SLOT_FRAMES
from birdnd.audio.windows import WindowGrid
from birdnd.corpus.cache import Entry
from birdnd.corpus.clips import Clip
from birdnd.formats.annotations import NOCALL_LABELS, label_windows


class Piece(NamedTuple):
    """A clip and its place in the cache."""

    clip: Clip
    first_frame: int
    frame_count: int
    activity: NDArray[np.float16]


def cut(
    clip: Clip, entry: Entry, grid: WindowGrid, complete: bool, frequency: Counter[str]
) -> Iterator[Piece]:
    """The clip itself, or its usable windows. `frequency` counts each label in the corpus."""
    if clip.selections is None:
        yield Piece(clip, entry.first_frame, entry.frame_count, entry.activity)
        return
    firsts = grid.starts(entry.frame_count)
    lasts = np.minimum(firsts + grid.window_frames, entry.frame_count)
    labels = label_windows(clip.selections, firsts * grid.frame_s, lasts * grid.frame_s, complete)

    # The annotation knows better than loudness where in a window its birds are.
    selected = np.zeros(entry.frame_count, np.float16)
    for start_s, end_s, label, *_ in clip.selections:
        if label.casefold() not in NOCALL_LABELS:
            selected[int(start_s / grid.frame_s) : int(end_s / grid.frame_s) + 1] = 1
    for window in np.flatnonzero(labels.usable).tolist():
        # The rarest species is the primary one, so that splitting and sampling look after it.
        species = tuple(sorted(labels.species[window], key=lambda name: (frequency[name], name)))
        own = selected[firsts[window] : lasts[window]]
        activity = np.maximum.reduceat(own, np.arange(0, len(own), SLOT_FRAMES))
        piece = replace(clip, species=species, selections=None, window=window)
        yield Piece(piece, entry.first_frame + int(firsts[window]), len(own), activity)


def sample_windows(
    recordings: Sequence[Piece], grid: WindowGrid, most: int, seed: int
) -> list[Piece]:
    """Each window of the recordings as a piece of its own, or `most` of them at random."""
    ends = np.cumsum([0, *(len(grid.starts(each.frame_count)) for each in recordings)])
    chosen = np.random.default_rng(seed).choice(ends[-1], min(most, ends[-1]), replace=False)
    pieces = []
    for position in np.sort(chosen).tolist():
        owner = int(ends.searchsorted(position, "right")) - 1
        whole, window = recordings[owner], position - int(ends[owner])
        first = window * grid.window_frames
        count = min(grid.window_frames, whole.frame_count - first)
        activity = whole.activity[first // SLOT_FRAMES :][: -(-count // SLOT_FRAMES)]
        pieces.append(
            Piece(replace(whole.clip, window=window), whole.first_frame + first, count, activity)
        )
    return pieces
