"""Names for the kinds of array that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]


def places_of(flags: Flags) -> tuple[Integers, Integers]:
    """As `np.nonzero` of a table, which takes many times as long where few flags are set."""
    return np.divmod(np.flatnonzero(flags), flags.shape[1])
