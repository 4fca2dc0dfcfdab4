"""Write the model as ONNX that runs without birdnd."""

from pathlib import Path
from typing import Any

import numpy as np

from birdnd.decision.rule import Decision, probability
from birdnd.errors import InputError
from birdnd.experiment.jobs import Done, Jobs, require_distinct
from birdnd.experiment.model_choice import open_model
from birdnd.formats.kaggle import ROW_S
from birdnd.inference.standalone import Input, standalone_graph
from birdnd.models.graph import OPSET
from birdnd.models.model_file import Model, ModelInfo
from birdnd.ownership import publishing, require_own
from birdnd.runtime import open_session
from birdnd.storage import write_bytes, write_json
from birdnd.terminal import say
from birdnd.values import SpeciesName

# Of every competition's soundscapes.
KAGGLE_RATE = 32_000


def export(jobs: Jobs) -> Done[Path]:
    paths = [job.export.path for job in jobs]
    require_distinct(paths, "export.path=${out}/${gate.rule}.onnx")
    for job, path in zip(jobs, paths, strict=True):
        if path.suffix != ".onnx":
            raise InputError(f"{path} is not named like an ONNX file. End export.path= with .onnx.")
        if job.predict.smooth:
            raise InputError("An exported model scores each window alone. Drop predict.smooth=.")
        require_own(path.parent, [path.name, f"{path.stem}.json"])
        model, decision = open_model(job)
        if model.info.untrained:
            raise InputError(
                f"export takes a model that you have trained, and not model={job.model}. "
                f"Train one with `birdnd run backbone={job.model}`."
            )
        if not model.graphs():
            raise InputError(
                f"The networks of {job.model} do not run alike in ONNX. "
                "Train with another backbone=."
            )
        grid = model.info.encoder.grid
        takes = Input(grid.sample_rate, grid.window_samples)
        if model.info.waveform and job.predict.tuned_for == "submission":
            model, takes = model.spanning(ROW_S), Input(KAGGLE_RATE, ROW_S * KAGGLE_RATE)
        graph = _checked_graph(job.model, model, decision, takes)
        with publishing(path.parent) as staging:
            write_bytes(staging / path.name, graph)
            write_json(staging / f"{path.stem}.json", _about(model.info, decision, takes))
        say(f"Wrote {path}, with its species and thresholds in {path.stem}.json")
    return Done(paths)


def _checked_graph(origin: Path, model: Model, decision: Decision, takes: Input) -> bytes:
    """A backbone of the user's own has so far only run by itself, on one window at a time."""
    if not any(part.frozen for part in model.info.parts.values()):
        return standalone_graph(model, decision, takes)
    try:
        graph = standalone_graph(model, decision, takes)
        open_session(graph).run(None, {"audio": np.zeros((2, takes.window_samples), np.float32)})
    except Exception as error:
        # The errors of ONNX and its runtime share no base class.
        raise InputError(
            f"The backbone of {origin} does not run as part of a larger graph. Train on a "
            f"backbone.file= of opset {OPSET} that takes any number of windows at once."
        ) from error
    return graph


def _about(info: ModelInfo, decision: Decision, takes: Input) -> dict[str, Any]:
    thresholds = probability(np.array(decision.thresholds)).tolist()
    species = [
        {
            "label": label,
            "threshold": threshold,
            **info.names.get(label, SpeciesName("", ""))._asdict(),
        }
        for label, threshold in zip(info.species, thresholds, strict=True)
    ]
    licences = info.card.licences if info.card else []
    return takes._asdict() | {"gate": decision.rule, "licences": licences, "species": species}
