"""What the classifier that learns from every recording takes from the networks of the folds."""

from collections.abc import Sequence

import numpy as np
import torch

from birdnd.arrays import Floats
from birdnd.audio.activity import SLOT_FRAMES
from birdnd.corpus.dataset import NOCALL_CLIP, UNLABELLED_CLIP
from birdnd.devices import predicts_in_bf16, upload
from birdnd.experiment.runs import Run
from birdnd.models.loading import bare_encoder, load_into
from birdnd.models.networks import OUTPUT_BIAS, Network, classifier
from birdnd.nocall.decision import probability
from birdnd.nocall.methods import ranking_evidence
from birdnd.nocall.search import search
from birdnd.nocall.validation import Validation
from birdnd.settings import RefitSettings
from birdnd.training.batches import Batch, BatchSource
from birdnd.training.calibration import excess_logits
from birdnd.training.frames import FrameStore
from birdnd.training.scenes import Hints
from birdnd.training.survey import Survey, score_windows
from birdnd.versions import require_version

# A window that the folds' networks make nothing of keeps this share of the best one's chance.
LEAST_TRUST = 0.05
# Pseudo-labels are even odds at the tuned threshold, and this much steeper than the scores.
SHARPNESS = 2.0


def trained_classifier(run: Run, device: torch.device) -> Network:
    require_version(run.config.versions, "networks", run.folder.path)
    encoder = bare_encoder(run.config.backbone.name, run.config.mel, run.config.frames)
    network = load_into(classifier(encoder, len(run.result.species)), run.weights(), run.name)
    return network.place(device, predicts_in_bf16(device))


class Refit:
    def __init__(self, settings: RefitSettings, members: Sequence[Run], store: FrameStore) -> None:
        self.settings, self.members, self.store = settings, members, store
        self.networks = [trained_classifier(run, store.device) for run in members]
        self.heard = np.array([~turn.hidden for turn in store.dataset.fold_turns()])

    def start(self, network: Network) -> None:
        """The folds' networks grew from the same weights, so their mean is a head start."""
        if self.settings.average:
            states = [each.state_dict() for each in self.networks]
            network.load_state_dict(
                {name: sum(each[name] for each in states) / len(states) for name in states[0]}
            )

    def distilled(self, batches: BatchSource, bf16: bool) -> BatchSource:
        """Blend the targets with one fold's scores, in turn. Losses are linear in their target,
        so over the steps that is the ensemble's mean, at the cost of one network."""
        if not self.settings.distil:
            return batches
        networks = [each.place(self.store.device, bf16) for each in self.networks]
        weights = upload((self.settings.distil * self.heard).astype(np.float32), self.store.device)

        def batch(rng: np.random.Generator) -> Batch:
            plain, member = batches(rng), rng.integers(len(networks))
            with torch.no_grad():
                scores = networks[member](plain.inputs).sigmoid()
            return plain._replace(targets=plain.targets.lerp(scores, weights[member]))

        return batch

    def calibrate(self, network: Network) -> float:
        """Make the folds' thresholds fit the network. Returns their offset for the ensemble."""
        folds = [
            each.place(self.store.device, predicts_in_bf16(self.store.device))
            for each in self.networks
        ]
        excess, of_ensemble = excess_logits(network, folds, self._validation(), self.store)
        with torch.no_grad():
            network.get_parameter(OUTPUT_BIAS).sub_(excess)
        return of_ensemble

    def _validation(self) -> Validation:
        return Validation.joined([run.validation() for run in self.members])

    def hints(self) -> Hints:
        dataset, settings = self.store.dataset, self.settings
        survey = Survey.joined([Survey.read(run.folder.survey) for run in self.members])
        slot_weights, false_scores = {}, {}
        for clip, rows in survey.by_clip().items():
            scores = probability(survey.logits[rows])
            if dataset.primary[clip] == NOCALL_CLIP and settings.hard_negatives:
                wanted = np.nanmax(scores, axis=1)
                false_scores[clip] = wanted.max()
                wanted = (
                    1 - settings.hard_negatives + settings.hard_negatives * wanted / wanted.mean()
                )
            elif dataset.taught[clip, 0] >= 0 and settings.choose_windows:
                wanted = scores[:, dataset.taught[clip, 0]]
            else:
                continue
            if len(wanted) > 1 and wanted.max() > 0:
                slot_weights[clip] = self._by_slot(
                    clip, survey.start[rows].tolist(), wanted / wanted.max()
                )
        pseudo_labels, taught_away = self._pseudo_labels()
        return Hints(
            self._harder(false_scores) | self._harder(taught_away), slot_weights, pseudo_labels
        )

    def _by_slot(self, clip: int, starts: Sequence[int], weights: Floats) -> Floats:
        dataset = self.store.dataset
        slots = np.full(len(dataset.activity[clip]), LEAST_TRUST)
        for start, weight in zip(starts, weights.clip(min=LEAST_TRUST), strict=True):
            slots[start // SLOT_FRAMES : (start + dataset.mel.window_frames) // SLOT_FRAMES] = (
                weight
            )
        return slots

    def _harder(self, false_scores: dict[int, float]) -> dict[int, float]:
        """Weights with a mean of 1. The share `hard_negatives` of them follows the scores."""
        share, total = self.settings.hard_negatives, sum(false_scores.values())
        return {
            clip: 1 - share + share * score * len(false_scores) / total
            for clip, score in false_scores.items()
            if total
        }

    def _pseudo_labels(self) -> tuple[dict[int, Floats], dict[int, float]]:
        """Each unlabelled window's targets, and the highest score that they contradict."""
        dataset = self.store.dataset
        clips = np.flatnonzero(dataset.primary == UNLABELLED_CLIP)
        if not (self.settings.pseudo_labels and len(clips)):
            return {}, {}
        votes = [score_windows(each, self.store, clips, 0 * clips) for each in self.networks]
        with np.errstate(invalid="ignore"):
            logits = np.einsum("mws,ms->ws", votes, self.heard) / self.heard.sum(axis=0)
        decision = search(ranking_evidence(self._validation(), dataset.group_of), "none", "row_f1")
        targets = probability(SHARPNESS * (logits - decision.thresholds))
        contradicted = np.nanmax(probability(logits) * (1 - targets), axis=1)
        return dict(zip(clips.tolist(), targets, strict=True)), dict(
            zip(clips.tolist(), contradicted.tolist(), strict=True)
        )
