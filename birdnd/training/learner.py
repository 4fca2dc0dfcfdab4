"""Training one planned network, from its first weights to its graph."""

import timeit
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from birdnd.decision.scopes import Scope
from birdnd.devices import training_precision
from birdnd.encoders.on_device import EncoderNetwork
from birdnd.errors import InputError
from birdnd.models.earlier import earlier_model
from birdnd.models.frozen_heads import FrozenNetwork
from birdnd.models.graph import InferenceNetwork, checked_graph
from birdnd.models.networks import Network, classifier
from birdnd.runs.finished import Run
from birdnd.storage import digest
from birdnd.terminal import warn
from birdnd.training import distributed
from birdnd.training.batches import Batch, BatchSource, classifier_batches, in_halves
from birdnd.training.capturing import steps_per_draw
from birdnd.training.criteria import Criterion, Presence, PresenceWithTeacher
from birdnd.training.detector_scale import fold_offsets
from birdnd.training.fine_tuning import keep_known_species, starting_body
from birdnd.training.frames import FrameStore
from birdnd.training.frozen_networks import frozen_network, suit_to_corpus
from birdnd.training.loop import Plan, fit
from birdnd.training.mixer import Mixer, SamplingHints
from birdnd.training.planning import PlannedRun
from birdnd.training.refit import Refit, trained_classifier
from birdnd.training.teaching import favouring_heard, with_teacher
from birdnd.training.views import ViewMixer, ViewPlan

TIMED_WINDOWS, EXAMPLE_WINDOWS = 8, 3


class Learner:
    """The network of `run`, on the encoder of `parent` if it shares one."""

    def __init__(self, run: PlannedRun, parent: Run | None) -> None:
        self.run, self.config, self.method = run, run.config, run.ingredients.method
        self.parent = parent
        self.store, config = FrameStore(run.dataset, run.device, run.embeddings), run.config
        self.title = f"Detector {config.part}" if self.method else "Classifier"
        if config.fold is not None:
            self.title += f", fold {config.fold}"
        self.scopes: tuple[Scope, ...] = ()
        self.seed, self.ensemble_offset = config.seed, 0.0
        self.fold_offsets: tuple[float, ...] = ()
        if self.method:
            self.scopes = self.method.scopes(run.dataset.group_of)[config.part]
            self.seed += int(digest(config.part)[:6], 16) << 32
        self.body, self.network = self._untrained()

    def _untrained(self) -> tuple[EncoderNetwork | None, Network]:
        config, species = self.config, len(self.run.dataset.species)
        if self.store.embeddings:
            # The first window tells how wide the embedding is.
            self.store.inputs(*np.zeros((2, 1), np.intp))
            torch.manual_seed(self.seed)
            frozen = frozen_network(self.store.embeddings, species, self.method, self.scopes)
            return frozen.scaling, frozen
        torch.manual_seed(self.seed)
        body = trained_classifier(self.parent, self.store.device).encoder if self.parent else None
        if config.has_backbone:
            body = starting_body(config.trainable, config.backbone, config.frames)
        if self.method:
            return body, self.method.network(config.encoder, body, len(self.scopes))
        assert body
        network = classifier(body, species)
        if earlier := earlier_model(config.backbone.file):
            keep_known_species(network, earlier, self.run.dataset.species)
        return body, network

    def learn(self, members: Sequence[Run], on_step: Callable[[], None]) -> float | None:
        """Train, and return the seconds that takes."""
        if not self.body:
            return 0
        config, device, train = self.config, self.store.device, self.config.train
        loss, folder = self.run.ingredients.loss, self.run.folder
        assert train.steps
        self.body.precision = precision = training_precision(train.precision, device)
        self.network.place(device, precision)

        refit = Refit(config.refit, members, self.store) if config.refit else None
        # A method of the user's own may choose the size of its batches.
        at_once = 1 if config.is_foreign else steps_per_draw(train, device)
        hints = refit.hints() if refit else SamplingHints()
        if self.run.teacher:
            hints = favouring_heard(hints, self.run.teacher, self.run.dataset)
        mixer = self._mixer(hints, at_once)
        batches, criterion = self._objective(mixer)
        if refit:
            refit.start(self.network)
            batches = refit.distilled(batches, precision)
        if isinstance(self.network, FrozenNetwork) and isinstance(mixer, ViewMixer):
            suit_to_corpus(self.network, mixer, self.scopes)
        # Batches that are half normal need no warm-up.
        ce_steps = 0 if len(self.scopes) == 1 else round(train.ce_share * train.steps)
        files = folder.checkpoint, folder.metrics, folder.events
        plan = Plan(
            self.title, train, loss, train.steps, ce_steps, self.seed, *files, on_step, at_once
        )
        inputs = partial(self._as_features, batches) if self.parent else batches
        seconds = fit(self.network, inputs, criterion, plan)
        # Thresholds must be tuned in the precision that prediction uses.
        self.body.precision = torch.float32
        if refit and distributed.is_main():
            self.ensemble_offset = refit.calibrate(self.network)
        if self.method:
            self.method.finish(self.network.head, self.body, mixer, self.seed)
        if members and self.method and distributed.is_main():
            folds = [run.validation() for run in members]
            self.fold_offsets = fold_offsets(
                self.network, self.parent, self.scopes, folds, self.store
            )
        return seconds

    def _mixer(self, hints: SamplingHints, batches: int) -> Mixer:
        config, ingredients = self.config.drawing(batches), self.run.ingredients
        extra, uses_unlabelled = ingredients.augmentations, ingredients.loss.uses_unlabelled
        if self.store.embeddings:
            return ViewMixer(
                ViewPlan(self.store, config, extra, config.seed), hints, uses_unlabelled
            )
        return Mixer(self.store, config, hints, extra, uses_unlabelled)

    def _objective(self, mixer: Mixer) -> tuple[BatchSource, Criterion]:
        config, teacher = self.config, self.run.teacher
        if self.method:
            return self.method.batches(mixer, self.scopes), self.method.criterion()
        pseudo_share = config.refit.pseudo_labels if config.refit else 0
        batches = classifier_batches(mixer, pseudo_share)
        if isinstance(mixer, ViewMixer):
            # Mixing carries over better to other places, and plain clips to those of the corpus.
            return in_halves(batches, classifier_batches(mixer.unmixed(), pseudo_share)), Presence()
        if teacher and config.teacher and self.body:
            widths = self.body.width, teacher.vectors.shape[1]
            criterion = PresenceWithTeacher(*widths, config.teacher.weight)
            return with_teacher(batches, mixer, teacher), criterion
        return batches, Presence()

    def _as_features(self, batches: BatchSource, rng: np.random.Generator) -> Batch:
        batch = batches(rng)
        with torch.no_grad():
            return batch._replace(inputs=self._inputs(batch.inputs))

    def _inputs(self, signal: Tensor) -> Tensor:
        return self.body(signal) if self.body and self.parent else signal

    @torch.no_grad()
    def _examples(self) -> Tensor:
        """A few windows, as the network's graph takes them."""
        clips = np.arange(EXAMPLE_WINDOWS) % len(self.run.dataset.clips)
        if self.store.embeddings or self.parent:
            return self._inputs(self.store.inputs(clips, 0 * clips))
        frames = self.store.frames(clips, 0 * clips)
        return frames.float() if self.config.waveform else frames

    def graph(self) -> bytes | None:
        """The network for prediction on a CPU. A fold's detector is only ever validated."""
        if self.scopes and self.config.fold is not None and not self.config.is_foreign:
            return None
        examples, is_waveform = self._examples().cpu(), bool(self.config.waveform)
        self.network.place(torch.device("cpu"))
        module = InferenceNetwork(self.network, self.store.acoustics, not self.scopes)
        graph = checked_graph(module, examples, any_length=is_waveform)
        if graph is None and (self.config.is_foreign or is_waveform):
            raise InputError(
                f"{self.title} does not run alike in ONNX, which is how a model file holds a "
                "method of your own. Build its head from plain torch operations, for any number "
                "of windows."
            )
        if graph is None:
            warn(f"{self.title} cannot run in ONNX Runtime, so a CPU will predict more slowly.")
        return graph

    @torch.inference_mode()
    def seconds_per_hour(self) -> float:
        """What the network adds to prediction if it scores every window, less a frozen backbone."""
        encoder = self.config.encoder
        shape = TIMED_WINDOWS, encoder.grid.window_frames, encoder.frame_width
        inputs = self._inputs(torch.rand(shape, device=self.store.device))
        if self.store.embeddings:
            inputs = self._examples()[:1].expand(TIMED_WINDOWS, -1, -1)
        seconds = min(timeit.repeat(lambda: self.network(inputs).cpu(), repeat=3, number=1))
        return seconds / TIMED_WINDOWS * 3600 / encoder.grid.window_s
