"""Outlier exposure: a network for each group of species, to which the other groups are outliers."""

import numpy as np

from birdnd.arrays import Integers
from birdnd.decision.scopes import Scope
from birdnd.training.nocall_method import NocallMethod
from birdnd.values import GROUP_NAMES


class OutlierExposure(NocallMethod):
    def scopes(self, group_of: Integers) -> dict[str, tuple[Scope, ...]]:
        return {
            GROUP_NAMES[group]: (tuple(np.flatnonzero(group_of == group).tolist()),)
            for group in np.unique(group_of)
        }
