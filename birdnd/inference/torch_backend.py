"""Running a model's networks in torch, on any device."""

import torch
from torch import Tensor

from birdnd.arrays import Floats
from birdnd.detectors.registry import load_networks
from birdnd.devices import is_out_of_memory, upload
from birdnd.errors import InputError
from birdnd.inference.onnx_backend import OnnxBackend
from birdnd.models.graph import InferenceNetwork
from birdnd.models.model_file import Model

BATCH_SIZES = {"cpu": 8, "mps": 32, "cuda": 256}
# Detectors with an encoder of their own see few windows of a batch.
DETECTOR_BATCH = 32


class TorchBackend:
    workers = 1

    def __init__(self, model: Model, device: str) -> None:
        self.device, self._parts = torch.device(device), model.info.parts
        self.batch_size = BATCH_SIZES[self.device.type]
        acoustics = model.info.encoder.acoustics()
        self._foreign = OnnxBackend(
            {name: model.graph(name) for name, part in self._parts.items() if part.is_graph_only}
        )
        self._networks = {
            name: InferenceNetwork(
                network.place(self.device), acoustics, not self._parts[name].scopes
            )
            for name, network in load_networks(model).items()
        }

    @torch.inference_mode()
    def run(self, part: str, inputs: Floats | Tensor) -> list[Tensor]:
        if part not in self._networks:
            arrays = self.to_numpy(inputs) if isinstance(inputs, Tensor) else inputs
            return list(map(torch.from_numpy, self._foreign.run(part, arrays)))
        is_sparse = self._parts[part].scopes and self._parts[part].backbone
        outputs = []
        done = 0
        while done < len(inputs):
            size = min(self.batch_size, DETECTOR_BATCH) if is_sparse else self.batch_size
            try:
                outputs.append(self._run_batch(part, inputs[done : done + size], size))
                done += size
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.batch_size == 1:
                    raise InputError(f"{self.device} ran out of memory. Use device=cpu.") from error
                self.batch_size //= 2
        return [torch.cat(output) for output in zip(*outputs, strict=True)]

    def _run_batch(self, part: str, inputs: Floats | Tensor, size: int) -> list[Tensor]:
        """Kernels are chosen by shape, so one shape makes scores independent of the batching."""
        rows = inputs if isinstance(inputs, Tensor) else upload(inputs, self.device)
        padded = torch.cat([rows, rows[:1].expand(size - len(rows), *rows.shape[1:])])
        return [output[: len(rows)] for output in self._networks[part](padded)]

    def to_numpy(self, array: Tensor) -> Floats:
        return array.cpu().numpy()
