"""What each kind of network learns from, and by which criterion."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from birdnd.corpus.teacher import Embeddings
from birdnd.devices import has_fast_bf16, predicts_in_bf16
from birdnd.experiment.run_files import RunFolder
from birdnd.experiment.runs import Run, RunConfig
from birdnd.models.backbone import starting_trunk
from birdnd.models.detectors import ArcFaceHead, LoudnessGate, detector
from birdnd.models.graph import Listener, checked_graph
from birdnd.models.networks import Encoder, Network, classifier
from birdnd.nocall.methods import Scope, network_scopes
from birdnd.settings import ArcFaceSettings
from birdnd.storage import digest
from birdnd.terminal import say, warn
from birdnd.training import team
from birdnd.training.bank import fill_bank
from birdnd.training.batches import (
    Batch,
    BatchSource,
    classifier_batches,
    detector_batches,
    single_bird_batches,
)
from birdnd.training.criteria import AngularMargin, Criterion, Presence, PresenceAndLikeness
from birdnd.training.detector_scale import fold_offsets
from birdnd.training.frames import FrameStore
from birdnd.training.loop import Plan, fit
from birdnd.training.refit import Refit, trained_classifier
from birdnd.training.scenes import Scenes

TIMED_WINDOWS, EXAMPLE_WINDOWS = 8, 3


class Learner:
    """The network that `config` names, on the trunk of `parent` if it shares one."""

    def __init__(self, config: RunConfig, store: FrameStore, parent: Run | None) -> None:
        self.config, self.store = config, store
        self.title = f"Detector {config.part}" if config.detector else "Classifier"
        if config.fold is not None:
            self.title += f", fold {config.fold}"
        self.scopes: tuple[Scope, ...] = ()
        self.seed, self.ensemble_offset = config.seed, 0.0
        self.fold_offsets: tuple[float, ...] = ()
        if config.detector:
            self.scopes = network_scopes(config.detector, store.dataset.group_of)[config.part]
            self.seed += int(digest(config.part)[:6], 16) << 32
        torch.manual_seed(self.seed)
        self.encoder = self._encoder(parent) if config.learns else None
        if not self.encoder:
            self.network: Network = LoudnessGate()
        elif config.detector:
            self.network = detector(
                config.detector.name, len(self.scopes), self.encoder, bool(parent)
            )
        else:
            self.network = classifier(self.encoder, len(store.dataset.species))

    def _encoder(self, parent: Run | None) -> Encoder | None:
        if parent:
            return trained_classifier(parent, self.store.device).encoder
        mel = self.config.mel
        return Encoder(starting_trunk(self.config.backbone), mel.bands, self.config.frames)

    def learn(
        self, folder: RunFolder, members: Sequence[Run], teacher: Embeddings | None
    ) -> float | None:
        """Train, and return the seconds that takes."""
        if not self.encoder:
            return 0
        config, device, steps = self.config, self.store.device, self.config.train.steps
        assert steps
        precision = config.train.precision
        bf16 = has_fast_bf16(device) if precision == "auto" else precision == "bf16"
        self.network.place(device, bf16)
        self.encoder.bf16 = bf16
        resuming = "Resuming" if folder.checkpoint.exists() else "Training"
        say(f"{resuming} {folder.path}: {steps} steps on {device} in {'bf16' if bf16 else 'fp32'}")

        refit = Refit(config.refit, members, self.store) if config.refit else None
        scenes = Scenes(self.store, config, refit.hints() if refit else None)
        batches, criterion = self._lesson(scenes, teacher)
        if refit:
            refit.start(self.network)
            batches = refit.distilled(batches, bf16)
        # Batches that are half normal need no warm-up.
        ce_steps = 0 if len(self.scopes) == 1 else round(config.train.ce_share * steps)
        plan = Plan(
            self.title, config, steps, ce_steps, self.seed, folder.checkpoint, folder.metrics
        )
        inputs = partial(self._as_features, batches) if self.network.shared else batches
        seconds = fit(self.network, inputs, criterion, plan)
        # Thresholds must be tuned in the precision that prediction uses.
        self.encoder.bf16 = predicts_in_bf16(device)
        if refit and team.leads():
            self.ensemble_offset = refit.calibrate(self.network)
        if isinstance(head := self.network.head, ArcFaceHead):
            assert isinstance(config.detector, ArcFaceSettings)
            fill_bank(head, self.encoder, scenes, config.detector.clean, self.seed)
        if members and self.scopes and team.leads():
            self.fold_offsets = fold_offsets(
                lambda power: self.network(self._inputs(power)),
                self.scopes,
                [run.validation() for run in members],
                self.store,
            )
        return seconds

    def _lesson(self, scenes: Scenes, teacher: Embeddings | None) -> tuple[BatchSource, Criterion]:
        config, method = self.config, self.config.detector
        if method is None:
            pseudo_share = config.refit.pseudo_labels if config.refit else 0
            batches = classifier_batches(scenes, pseudo_share, teacher)
            if teacher and config.teacher and self.encoder:
                widths = self.encoder.width, teacher.vectors.shape[1]
                return batches, PresenceAndLikeness(*widths, config.teacher.weight)
            return batches, Presence()
        if isinstance(method, ArcFaceSettings):
            return single_bird_batches(scenes), AngularMargin(method)
        if self.config.part == "per_species":
            return classifier_batches(scenes), Presence(is_detector=True)
        return detector_batches(scenes, self.scopes[0]), Presence(is_detector=True)

    def _as_features(self, batches: BatchSource, rng: np.random.Generator) -> Batch:
        batch = batches(rng)
        with torch.no_grad():
            return batch._replace(inputs=self._inputs(batch.inputs))

    def _inputs(self, power: Tensor) -> Tensor:
        return self.encoder(power) if self.encoder and self.network.shared else power

    def graph(self) -> bytes | None:
        """The network for prediction on a CPU. A fold's detector is only ever validated."""
        if self.scopes and self.config.fold is not None:
            return None
        clips = np.arange(EXAMPLE_WINDOWS) % len(self.store.dataset.clips)
        with torch.no_grad():
            power = self.store.power(clips, 0 * clips)
            examples = self._inputs(power) if self.network.shared else power.log().half()
        self.network.place(torch.device("cpu"), bf16=False)
        graph = checked_graph(Listener(self.network, not self.scopes), examples.cpu())
        if graph is None:
            warn(f"{self.title} cannot run in ONNX Runtime, so a CPU will predict more slowly.")
        return graph

    @torch.inference_mode()
    def seconds_per_hour(self) -> float:
        """What the network adds to prediction if it hears every window."""
        mel = self.config.mel
        power = torch.rand(TIMED_WINDOWS, mel.window_frames, mel.bands, device=self.store.device)
        inputs = self._inputs(power)
        seconds = min(_timed(self.network, inputs) for _ in range(3))
        return seconds / TIMED_WINDOWS * 3600 / mel.window_s


def _timed(network: Network, inputs: Tensor) -> float:
    began = time.perf_counter()
    network(inputs).cpu()
    return time.perf_counter() - began
