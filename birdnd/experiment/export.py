"""Write the model as ONNX that runs without birdnd."""

from pathlib import Path
from typing import Any

import numpy as np

from birdnd.decision.rule import Decision, probability
from birdnd.errors import InputError
from birdnd.experiment.jobs import Done, Jobs, require_distinct
from birdnd.experiment.model_choice import open_model
from birdnd.inference.standalone import standalone_graph
from birdnd.models.model_file import ModelInfo
from birdnd.ownership import publishing, require_own
from birdnd.storage import write_bytes, write_json
from birdnd.terminal import say
from birdnd.values import SpeciesName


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
        if not (graphs := model.graphs()):
            raise InputError(
                f"The networks of {job.model} do not run alike in ONNX. "
                "Train with another backbone=."
            )
        with publishing(path.parent) as staging:
            write_bytes(staging / path.name, standalone_graph(model.info, graphs, decision))
            write_json(staging / f"{path.stem}.json", _about(model.info, decision))
        say(f"Wrote {path}, with its species and thresholds in {path.stem}.json")
    return Done(paths)


def _about(info: ModelInfo, decision: Decision) -> dict[str, Any]:
    grid, thresholds = info.encoder.grid, probability(np.array(decision.thresholds)).tolist()
    species = [
        {
            "label": label,
            "threshold": threshold,
            **info.names.get(label, SpeciesName("", ""))._asdict(),
        }
        for label, threshold in zip(info.species, thresholds, strict=True)
    ]
    return {
        "sample_rate": grid.sample_rate,
        "window_samples": grid.window_samples,
        "gate": decision.rule,
        "species": species,
    }
