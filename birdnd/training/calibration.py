"""Carrying thresholds over from the folds' networks to the one that has learned from everything.

It is surer of itself than they are, and no recording is left to measure that on. It has not
heard the disguised birds of validation, though, so it should make as many false calls on those.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from birdnd.arrays import Floats
from birdnd.models.networks import Network
from birdnd.nocall.decision import IMPOSSIBLE
from birdnd.nocall.validation import DISGUISES, Kind, Validation
from birdnd.training.frames import FrameStore
from birdnd.training.validation import hear_rows, plan_rows

# About the share of strangers that tuned thresholds turn away.
QUANTILE = 0.8
MOST_SETS = 300


def excess_logits(
    final: Network, folds: Sequence[Network], validation: Validation, store: FrameStore
) -> tuple[float, float]:
    """How much higher than the folds `final` scores strangers, and so does the mean of them all.

    The second is for after `final` has been lowered by the first.
    """
    turns = store.dataset.fold_turns()
    rows = pd.concat([plan_rows(turn, alone=False) for turn in turns], ignore_index=True)
    sets = np.flatnonzero((rows.kind == Kind.STRANGER) & (rows.version == 0)).reshape(
        -1, len(DISGUISES)
    )
    if not len(sets):
        return 0, 0
    chosen = sets[:: -(-len(sets) // MOST_SETS)].ravel()
    struck = store.dataset.truth(rows["clip"].to_numpy()[chosen])

    def level(logits: Floats) -> float:
        hardest = np.where(struck, IMPOSSIBLE, logits).reshape(len(chosen) // len(DISGUISES), -1)
        return float(np.quantile(hardest.max(axis=1), QUANTILE))

    own, *others = (
        hear_rows(each, store, rows.iloc[chosen]).cpu().numpy() for each in (final, *folds)
    )
    expected = level(validation.logits[chosen])
    excess = level(own) - expected
    return excess, level(np.mean([own - excess, *others], axis=0)) - expected
