"""Running a model's graphs on the CPU."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from birdnd.arrays import Floats
from birdnd.audio.workers import core_count
from birdnd.errors import InputError
from birdnd.models.model_file import CLASSIFIER, GRAPH_INPUT
from birdnd.runtime import Session, open_session

# More are no faster, and take more memory.
WINDOWS_AT_ONCE = 8


class OnnxBackend:
    """A batch on each core. A window's scores do not depend on the others in its batch."""

    batch_size = 16

    def __init__(self, graphs: Mapping[str, bytes]) -> None:
        self.workers = core_count()
        # A detector's own encoder may never be needed.
        self._session = cache(lambda part: _open(graphs[part]))
        if CLASSIFIER in graphs:
            # Or each thread would open one of its own.
            self._session(CLASSIFIER)

    def run(self, part: str, inputs: Floats) -> list[Floats]:
        session = self._session(part)
        rows = [
            session.run(None, {GRAPH_INPUT: inputs[first : first + WINDOWS_AT_ONCE]})
            for first in range(0, len(inputs), WINDOWS_AT_ONCE)
        ]
        return [np.concatenate(output) for output in zip(*rows, strict=True)]

    def to_numpy(self, array: Floats) -> Floats:
        return array


def _open(graph: bytes) -> Session:
    try:
        return open_session(graph, threads=1)
    except Exception as error:
        # ONNX Runtime's errors share no base class.
        raise InputError(
            "ONNX Runtime cannot load the model's graph. Copy the model file again, "
            "or add predict.engine=torch."
        ) from error
