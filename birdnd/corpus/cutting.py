"""Cutting annotated recordings into labelled windows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from birdnd.audio.activity import SLOT_FRAMES
from birdnd.audio.windows import SHORTEST_TAIL_S
from birdnd.corpus.cache import Entry
from birdnd.corpus.clips import Clip
from birdnd.formats.annotations import NOCALL_LABELS, label_windows
from birdnd.settings import MelSettings


class Piece(NamedTuple):
    """A clip and its place in the mel cache."""

    clip: Clip
    first_frame: int
    frame_count: int
    activity: NDArray[np.float16]


def cut(
    clip: Clip, entry: Entry, mel: MelSettings, complete: bool, frequency: Counter[str]
) -> Iterator[Piece]:
    """The clip itself, or its usable windows. `frequency` counts each label in the corpus."""
    if clip.selections is None:
        yield Piece(clip, entry.first_frame, entry.frame_count, entry.activity)
        return
    firsts = np.arange(
        0, max(entry.frame_count - SHORTEST_TAIL_S / mel.frame_s, 1), mel.window_frames
    )
    firsts = firsts.astype(np.intp)
    lasts = np.minimum(firsts + mel.window_frames, entry.frame_count)
    labels = label_windows(clip.selections, firsts * mel.frame_s, lasts * mel.frame_s, complete)

    # The annotation knows better than loudness where in a window its birds are.
    selected = np.zeros(entry.frame_count, np.float16)
    for start_s, end_s, label, *_ in clip.selections:
        if label.casefold() not in NOCALL_LABELS:
            selected[int(start_s / mel.frame_s) : int(end_s / mel.frame_s) + 1] = 1
    for window in np.flatnonzero(labels.usable).tolist():
        # The rarest species is the primary one, so that splitting and sampling look after it.
        species = tuple(sorted(labels.species[window], key=lambda name: (frequency[name], name)))
        own = selected[firsts[window] : lasts[window]]
        activity = np.maximum.reduceat(own, np.arange(0, len(own), SLOT_FRAMES))
        piece = replace(clip, species=species, selections=None, window=window)
        yield Piece(piece, entry.first_frame + int(firsts[window]), len(own), activity)
