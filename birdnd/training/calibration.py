"""Carrying thresholds over from the folds' networks to the one that has learned from everything.

It is surer of itself than they are, and no recording is left to measure that on. It has not
learned validation's synthetic negatives, though, so it should make as many false calls on those.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from torch import Tensor

from birdnd.arrays import Flags, Floats
from birdnd.decision.rule import IMPOSSIBLE
from birdnd.decision.validation import PITCH_SHIFTS, Kind, Validation
from birdnd.models.networks import Network
from birdnd.training.frames import FrameStore
from birdnd.training.validation_rows import plan_rows, score_rows

# About the share of synthetic negatives that tuned thresholds turn away.
QUANTILE = 0.8
MOST_SETS = 300


class SyntheticNegatives:
    """Some of validation's synthetic negatives, for any network to score.

    `chosen` are their positions in the folds' joined validation.
    """

    def __init__(self, store: FrameStore, most_sets: int) -> None:
        self._store = store
        turns = store.dataset.fold_turns()
        rows = pd.concat([plan_rows(turn, alone=False) for turn in turns], ignore_index=True)
        sets = np.flatnonzero((rows.kind == Kind.SYNTHETIC) & (rows.version == 0)).reshape(
            -1, len(PITCH_SHIFTS)
        )
        self.chosen = sets[:: -(-len(sets) // most_sets) or 1].ravel()
        self._rows = rows.iloc[self.chosen]
        self.source = store.dataset.truth(self._rows["clip"].to_numpy())

    def scored_by(self, network: Callable[[Tensor], Tensor]) -> Floats:
        return score_rows(network, self._store, self._rows).cpu().numpy()


def false_level(logits: Floats, own: Flags, quantile: float) -> float:
    """How high the hardest of each set scores. Outputs for its `own` species do not count.

    The final network has learned the bird that a negative is made from, and scores those too high.
    """
    struck = np.where(own, IMPOSSIBLE, logits)
    hardest = struck.reshape(len(logits) // len(PITCH_SHIFTS), -1).max(axis=1)
    return float(np.quantile(hardest, quantile))


def excess_logits(
    final: Network, folds: Sequence[Network], validation: Validation, store: FrameStore
) -> tuple[float, float]:
    """How much higher than the folds `final` scores synthetic negatives, and so does their mean.

    The second is for after `final` has been lowered by the first.
    """
    negatives = SyntheticNegatives(store, MOST_SETS)
    if not len(negatives.chosen):
        return 0, 0
    level = partial(false_level, own=negatives.source, quantile=QUANTILE)
    own, *others = (negatives.scored_by(each) for each in (final, *folds))
    expected = level(validation.logits[negatives.chosen])
    excess = level(own) - expected
    return excess, level(np.mean([own - excess, *others], axis=0)) - expected
