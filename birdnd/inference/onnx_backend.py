"""Running a model's graphs on the CPU."""

from collections.abc import Mapping

import numpy as np

from birdnd.arrays import Floats
from birdnd.audio.workers import core_count
from birdnd.errors import InputError
from birdnd.models.model_file import GRAPH_INPUT
from birdnd.runtime import open_session


class OnnxBackend:
    """One window at a time on each core: it stays in the cache, and no batch can sway a score."""

    batch_size = 16

    def __init__(self, graphs: Mapping[str, bytes]) -> None:
        self.workers = core_count()
        try:
            self._sessions = {
                part: open_session(graph, threads=1) for part, graph in graphs.items()
            }
        except Exception as error:
            # ONNX Runtime's errors share no base class.
            raise InputError(
                "ONNX Runtime cannot load the model's graph. Copy the model file again, "
                "or add predict.engine=torch."
            ) from error

    def run(self, part: str, inputs: Floats) -> list[Floats]:
        session = self._sessions[part]
        rows = [session.run(None, {GRAPH_INPUT: row[None]}) for row in inputs]
        return [np.concatenate(output) for output in zip(*rows, strict=True)]

    def to_numpy(self, array: Floats) -> Floats:
        return array
