"""An even sample of a results folder's windows, which tells what is usual there."""

from collections.abc import Iterator, Sequence

import numpy as np

from birdnd.errors import InputError
from birdnd.results.embeddings import Background, Taken
from birdnd.results.folder import ResultsFolder

MOST_FILES, MOST_PIECES = 100, 200


def usual_windows(results: ResultsFolder, count: int) -> list[Taken]:
    """At most about `count`, none of them silent."""
    names = list(results.paths)
    step = -(-len(names) // MOST_FILES)
    # Further turns are needed only where every recording of a turn is silent or unreadable.
    for turn in range(step):
        if sample := list(_sampled(results, names[turn::step], count)):
            return sample
    raise InputError(f"The recordings in {results.source} are silent or unreadable. Check input=.")


def _sampled(results: ResultsFolder, names: Sequence[str], count: int) -> Iterator[Taken]:
    stored = [(name, first) for name in names for first in results.store.embedded_firsts(name)]
    chosen = stored[:: -(-len(stored) // MOST_PIECES) or 1]
    for name, first in chosen:
        piece = results.store.embedded_at(name, first)
        if piece and len(rows := np.flatnonzero(piece.scales)):
            yield piece.taking(rows[:: -(-len(rows) * len(chosen) // count)])


def background_of(sample: Sequence[Taken]) -> Background:
    return Background.of(np.concatenate([each.directions for each in sample]))
