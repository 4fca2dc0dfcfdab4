"""`export`: write the model as ONNX that runs without birdnd."""

from collections.abc import Sequence

import numpy as np
import torch

from birdnd.config import Job
from birdnd.errors import InputError
from birdnd.models.graph import checked_graph
from birdnd.models.standalone import Standalone
from birdnd.nocall.decision import probability
from birdnd.ownership import publishing, require_own
from birdnd.settings import SpeciesName
from birdnd.stages.model import open_model
from birdnd.storage import write_bytes, write_json
from birdnd.terminal import say


def main(jobs: Sequence[Job]) -> bool:
    each = [job.settings() for job in jobs]
    if len({settings.export.path for settings in each}) < len(each):
        raise InputError(
            "The jobs of this sweep would overwrite each other. Put the swept key in export.path=."
        )
    for job, settings in zip(jobs, each, strict=True):
        path = settings.export.path
        if path.suffix != ".onnx":
            raise InputError(f"{path} is not named like an ONNX file. End export.path= with .onnx.")
        if settings.predict.smooth:
            raise InputError("An exported model scores each window alone. Drop predict.smooth=.")
        require_own(path.parent, [path.name, f"{path.stem}.json"])
        model, decision = open_model(settings, job.overrides)
        info, mel = model.info, model.info.mel
        samples = mel.window_frames * mel.hop_size
        examples = torch.randn(3, samples, generator=torch.manual_seed(0))
        graph = checked_graph(Standalone(model, decision), examples, "audio", ["scores", "calls"])
        if graph is None:
            raise InputError(
                f"The networks of {settings.model} do not run alike in ONNX. "
                "Train with another backbone=."
            )
        thresholds = probability(np.array(decision.thresholds)).tolist()
        species = [
            {
                "label": label,
                "threshold": threshold,
                **info.names.get(label, SpeciesName("", ""))._asdict(),
            }
            for label, threshold in zip(info.species, thresholds, strict=True)
        ]
        about = {"sample_rate": mel.sample_rate, "window_samples": samples, "gate": decision.rule}
        with publishing(path.parent) as staging:
            write_bytes(staging / path.name, graph)
            write_json(staging / f"{path.stem}.json", about | {"species": species})
        say(f"Wrote {path}, with its species and thresholds in {path.with_suffix('.json').name}")
    return True
