"""Seeded folds and species groups."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from birdnd.arrays import Integers

ALWAYS_TRAIN = -1


def link_units(*keys: Sequence[str]) -> Integers:
    """Number the clips so that any two sharing a non-empty key of one kind share a number."""
    leader = list(range(len(keys[0])))

    def root(clip: int) -> int:
        while leader[clip] != clip:
            leader[clip] = leader[leader[clip]]
            clip = leader[clip]
        return clip

    for kind in keys:
        first: dict[str, int] = {}
        for clip, key in enumerate(kind):
            if key:
                leader[root(clip)] = root(first.setdefault(key, clip))
    return np.array([root(clip) for clip in range(len(leader))], np.intp)


def assign_folds(strata: Integers, units: Integers, folds: int, seed: int) -> Integers:
    """Give each clip a fold, keeping units whole and spreading each stratum evenly.

    A unit that would leave a stratum with nothing outside its fold gets ALWAYS_TRAIN.
    """
    totals = np.bincount(strata)
    members: dict[int, list[int]] = defaultdict(list)
    for clip, unit in enumerate(units.tolist()):
        members[unit].append(clip)
    blocks = list(members.values())
    shuffled = [blocks[i] for i in np.random.default_rng(seed).permutation(len(blocks))]
    counts = np.zeros((folds, len(totals)), np.intp)
    sizes = np.zeros(folds, np.intp)
    assigned = np.full(len(strata), ALWAYS_TRAIN, np.intp)
    # Large units go first, while there is still room to even them out.
    for block in sorted(shuffled, key=len, reverse=True):
        present, number = np.unique(strata[block], return_counts=True)
        crowding = (counts[:, present] * number / totals[present] ** 2).sum(axis=1)
        for fold in np.lexsort((sizes, crowding)):
            if (counts[fold, present] + number < totals[present]).all():
                assigned[block] = fold
                counts[fold, present] += number
                sizes[fold] += len(block)
                break
    # With few units the folds differ widely, and fold 0 should be the one nearest its share.
    misfit = np.where(
        sizes > 0, np.abs(sizes - len(strata) / folds) // (len(strata) / folds / 2), np.inf
    )
    return np.append(misfit.argsort(kind="stable").argsort(), ALWAYS_TRAIN)[assigned]


def assign_groups(recordings: Integers, groups: int, seed: int) -> Integers:
    """Give each species a group, so that the groups hold about as many recordings each."""
    order = np.random.default_rng(seed).permutation(len(recordings))
    order = order[np.argsort(-recordings[order], kind="stable")]
    loads = np.zeros(groups, np.intp)
    group_of = np.empty(len(recordings), np.intp)
    for species in order:
        group_of[species] = loads.argmin()
        loads[group_of[species]] += max(recordings[species], 1)
    return group_of
