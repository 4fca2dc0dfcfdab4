"""ONNX Runtime, without its telemetry."""

import os

# It reads this as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime import InferenceSession as Session

onnxruntime.disable_telemetry_events()

__all__ = ["Session", "open_session"]


def open_session(graph: bytes | str, threads: int = 0) -> Session:
    """A graph, or the path of one, on the CPU. 0 threads is one for each core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    return Session(graph, options, providers=["CPUExecutionProvider"])
