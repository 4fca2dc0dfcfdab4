"""What the nocall methods have in common.

A method is one or more networks. Each output of each has a scope: the species that are normal
to it. Tuning, the model file and prediction know no more of a method than that.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from birdnd.arrays import Flags, Floats, Integers
from birdnd.decision.validation import TuningSet, Validation

Scope = tuple[int, ...]
# Fixed, so that the scores of an experiment's runs can be compared.
RANKING_NOCALL_SHARE = 0.55


def is_normal(truth: Flags, scopes: Sequence[Scope]) -> Flags:
    """Whether each window holds a species of each scope, [window, output]."""
    normal = [truth[:, list(scope)].any(axis=1) for scope in scopes]
    return np.array(normal, bool).reshape(len(scopes), len(truth)).T


def watched_groups(scopes: Iterable[Scope], group_of: Integers, groups: int) -> Flags:
    """Which groups each output speaks for, [output, group]."""
    return np.array(
        [np.bincount(group_of[list(scope)], minlength=groups) > 0 for scope in scopes], bool
    ).reshape(-1, groups)


def by_group(outputs: Floats, watched: Flags) -> Floats:
    """Outlier logits [window, group]: a group objects only as much as its mildest output.

    NaN where no output speaks for the group, or one that does was not run.
    """
    outlier = np.full((len(outputs), watched.shape[1]), np.nan, np.float32)
    for group in np.flatnonzero(watched.any(axis=0)):
        outlier[:, group] = outputs[:, watched[:, group]].min(axis=1)
    return outlier


def gated_tuning_set(
    validation: Validation,
    outputs: Floats,
    scopes: Sequence[Scope],
    group_of: Integers,
    groups: int,
    nocall_share: float,
    learned: Sequence[int] = (),
) -> TuningSet:
    """A classifier's validation beside the `outputs` [row, output] of its detectors."""
    watched = watched_groups(scopes, group_of, groups)
    normal = is_normal(validation.truth, scopes) @ watched
    outlier = by_group(outputs, watched)
    return validation.tuning_set(outlier, normal, group_of, nocall_share, learned)


def ranking_set(
    validation: Validation, group_of: Integers, learned: Sequence[int] = ()
) -> TuningSet:
    """A classifier's validation without a gate, as runs are ranked by it."""
    no_outputs, groups = validation.logits[:, :0], int(group_of.max()) + 1
    return gated_tuning_set(
        validation, no_outputs, (), group_of, groups, RANKING_NOCALL_SHARE, learned
    )
