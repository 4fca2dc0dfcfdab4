"""What the classifier that learns from every recording takes from the networks of the folds."""

from collections.abc import Sequence

import numpy as np
import torch

from birdnd.arrays import Floats
from birdnd.corpus.dataset import ClipKind
from birdnd.decision.rule import probability
from birdnd.decision.scopes import ranking_set
from birdnd.decision.search import search
from birdnd.decision.validation import Validation
from birdnd.devices import upload
from birdnd.models.loading import load_into, trained_body
from birdnd.models.networks import Network, classifier
from birdnd.runs.finished import Run
from birdnd.settings import RefitSettings
from birdnd.training.batches import Batch, BatchSource
from birdnd.training.calibration import excess_logits
from birdnd.training.embedding import Embeddings
from birdnd.training.frames import FrameStore
from birdnd.training.frozen_networks import frozen_network
from birdnd.training.mixer import SamplingHints
from birdnd.training.out_of_fold import OutOfFoldScores, score_windows
from birdnd.training.sampling import slot_weights

# In logits under the tuned threshold. Most faint birds lie between these, and to call them absent
# would teach the network to miss them.
PRESENT_WITHIN, ABSENT_BEYOND = 1.0, 4.0


def trained_classifier(
    run: Run, device: torch.device, embeddings: Embeddings | None = None
) -> Network:
    config = run.config
    if embeddings:
        head = frozen_network(embeddings, len(run.result.species))
        return load_into(head, run.weights(), run.name).to(device)
    body = trained_body(
        config.trainable, config.backbone.name, config.frames, config.versions, run.folder.path
    )
    network = load_into(classifier(body, len(run.result.species)), run.weights(), run.name)
    return network.place(device)


class Refit:
    def __init__(self, settings: RefitSettings, members: Sequence[Run], store: FrameStore) -> None:
        self.settings, self.members, self.store = settings, members, store
        self.networks = [trained_classifier(run, store.device, store.embeddings) for run in members]
        self.learned = np.array([~turn.split.hidden for turn in store.dataset.fold_turns()])

    def start(self, network: Network) -> None:
        """The folds' networks grew from the same weights, so their mean is a head start."""
        if self.settings.average:
            states = [each.state_dict() for each in self.networks]
            network.load_state_dict(
                {name: sum(each[name] for each in states) / len(states) for name in states[0]}
            )

    def distilled(self, batches: BatchSource, precision: torch.dtype) -> BatchSource:
        """Blend the targets with one fold's scores, in turn. Losses are linear in their target,
        so over the steps that is the ensemble's mean, at the cost of one network."""
        if not self.settings.distil:
            return batches
        networks = [each.place(self.store.device, precision) for each in self.networks]
        weights = upload(
            (self.settings.distil * self.learned).astype(np.float32), self.store.device
        )

        def batch(rng: np.random.Generator) -> Batch:
            plain, member = batches(rng), rng.integers(len(networks))
            with torch.no_grad():
                scores = networks[member](plain.inputs).sigmoid()
            return plain._replace(targets=plain.targets.lerp(scores, weights[member]))

        return batch

    def calibrate(self, network: Network) -> float:
        """Make the folds' thresholds fit the network. Returns their offset for the ensemble."""
        folds = [each.place(self.store.device) for each in self.networks]
        excess, of_ensemble = excess_logits(network, folds, self._validation(), self.store)
        network.lower_by(excess)
        return of_ensemble

    def _validation(self) -> Validation:
        return Validation.joined([run.validation() for run in self.members])

    def hints(self) -> SamplingHints:
        dataset, settings = self.store.dataset, self.settings
        out_of_fold = OutOfFoldScores.joined(
            [OutOfFoldScores.read(run.folder.out_of_fold) for run in self.members]
        )
        favoured, false_scores = {}, {}
        for clip, rows in out_of_fold.by_clip().items():
            scores = probability(out_of_fold.logits[rows])
            if dataset.kind[clip] == ClipKind.NOCALL and settings.hard_negatives:
                wanted = np.nanmax(scores, axis=1)
                false_scores[clip] = float(wanted.max())
                wanted = (
                    1 - settings.hard_negatives + settings.hard_negatives * wanted / wanted.mean()
                )
            elif dataset.training_labels[clip, 0] >= 0 and settings.choose_windows:
                wanted = scores[:, dataset.training_labels[clip, 0]]
            else:
                continue
            if len(wanted) > 1 and wanted.max() > 0:
                favoured[clip] = slot_weights(
                    dataset, clip, out_of_fold.start[rows].tolist(), wanted / wanted.max()
                )
        return SamplingHints(self._harder(false_scores), favoured, self._pseudo_labels())

    def _harder(self, false_scores: dict[int, float]) -> dict[int, float]:
        """Weights with a mean of 1. The share `hard_negatives` of them follows the scores."""
        share, total = self.settings.hard_negatives, sum(false_scores.values())
        return {
            clip: 1 - share + share * score * len(false_scores) / total
            for clip, score in false_scores.items()
            if total
        }

    def _pseudo_labels(self) -> dict[int, Floats]:
        """Each unlabelled window's targets, with NaN where the folds are unsure."""
        dataset = self.store.dataset
        clips = np.flatnonzero(dataset.kind == ClipKind.UNLABELLED)
        if not (self.settings.pseudo_labels and len(clips)):
            return {}
        votes = [score_windows(each, self.store, clips, 0 * clips) for each in self.networks]
        with np.errstate(invalid="ignore"):
            logits = np.einsum("mws,ms->ws", votes, self.learned) / self.learned.sum(axis=0)
        learned = [each for run in self.members for each in run.result.learned_before]
        tuning_set = ranking_set(self._validation(), dataset.group_of, learned)
        decision = search(tuning_set, "none", "row_f1")
        shortfall = np.array(decision.thresholds) - logits
        targets = np.select([shortfall < PRESENT_WITHIN, shortfall > ABSENT_BEYOND], [1, 0], np.nan)
        return dict(zip(clips.tolist(), targets, strict=True))
