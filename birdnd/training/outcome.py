"""Validating a network that has been trained, and summing up how it did."""

import statistics
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from birdnd.arrays import Floats
from birdnd.corpus.dataset import ClipKind, Dataset
from birdnd.decision.scopes import is_normal, ranking_set
from birdnd.decision.search import search
from birdnd.decision.sweep import best_accuracy_cutoff
from birdnd.decision.validation import Kind, Validation
from birdnd.formats.tables import write_table
from birdnd.metrics import defined_mean, species_rankings
from birdnd.models.earlier import classifier_licences, earlier_model
from birdnd.models.model_card import TrainingFacts
from birdnd.models.model_file import NETWORK, digest_weights, weights_of
from birdnd.pretrained.catalogue import PUBLISHED
from birdnd.runs.finished import Run, RunResult
from birdnd.runs.run_config import RunConfig
from birdnd.runs.run_files import MANY_SPECIES, RunFolder, write_validation
from birdnd.storage import read_arrays, write_arrays, write_bytes
from birdnd.training.fine_tuning import learned_before
from birdnd.training.learner import Learner
from birdnd.training.loop import require_finite
from birdnd.training.out_of_fold import OutOfFoldScores, score_held_out
from birdnd.training.validation_rows import describe_rows, plan_rows, score_rows, validation_of

HEAD_BATCH = 256


def validate(
    folder: RunFolder, learner: Learner, parent: Run | None
) -> tuple[Validation, OutOfFoldScores | None]:
    store, dataset, network = learner.store, learner.store.dataset, learner.network
    rows = plan_rows(dataset, alone=learner.config.fold is None)
    out_of_fold = head = None
    if parent:
        features = torch.from_numpy(read_arrays(parent.folder.features)["features"])
        logits = _in_batches(network, features.to(store.device))
    elif learner.scopes or store.embeddings:
        logits = score_rows(network, store, rows).cpu().numpy()
    else:
        # Kept, so that detectors on this encoder need not score the rows again.
        features = score_rows(network.features, store, rows)
        features = features.half() if len(dataset.species) > MANY_SPECIES else features
        logits = _in_batches(network.logits, features)
        write_arrays(folder.features, {"features": features.cpu().numpy()})
        head = weights_of({k: v.cpu().numpy() for k, v in network.head.state_dict().items()}, "1")
    if not learner.scopes:
        out_of_fold = score_held_out(
            network, store, learned_before(dataset, learner.config.backbone)
        )
        out_of_fold.write(folder.out_of_fold)
    require_finite(torch.from_numpy(logits), learner.title)
    validation = validation_of(logits, dataset, rows)
    write_validation(folder, validation, head)
    write_table(folder.windows, describe_rows(dataset, rows), text=["file"])
    return validation, out_of_fold


@torch.inference_mode()
def _in_batches(head: Callable[[Tensor], Tensor], features: Tensor) -> Floats:
    return torch.cat([head(part.float()) for part in features.split(HEAD_BATCH)]).cpu().numpy()


def gather_folds(
    folder: RunFolder, members: Sequence[Run]
) -> tuple[Validation, OutOfFoldScores | None]:
    """A network that has learned from everything is judged by what its folds made of theirs."""
    validation, out_of_fold = Validation.joined([run.validation() for run in members]), None
    tables = [run.folder.windows.read_bytes().partition(b"\n") for run in members]
    write_bytes(folder.windows, b"".join([*tables[0][:2], *(table[2] for table in tables)]))
    if not members[0].config.detector:
        out_of_fold = OutOfFoldScores.joined(
            [OutOfFoldScores.read(run.folder.out_of_fold) for run in members]
        )
    if len(members[0].result.species) <= MANY_SPECIES:
        validation.write(folder.validation)
        if out_of_fold:
            out_of_fold.write(folder.out_of_fold)
    return validation, out_of_fold


def result_of(
    folder: RunFolder, learner: Learner, validation: Validation, out_of_fold: OutOfFoldScores | None
) -> RunResult:
    dataset, scopes = learner.store.dataset, learner.scopes
    is_measured, learned = True, learned_before(dataset, learner.config.backbone)
    natural = (validation.kind != Kind.SYNTHETIC) & validation.is_new(learned)
    logits, truth = validation.logits[natural], validation.truth[natural]
    if scopes:
        truth = ~is_normal(truth, scopes)
        score = statistics.fmean(
            [best_accuracy_cutoff(*pair)[1] for pair in zip(logits.T, truth.T, strict=True)]
        )
    else:
        tuning_set = ranking_set(validation, dataset.group_of, learned)
        score = tuning_set.weighted_f1(tuning_set.calls(search(tuning_set, "none", "row_f1")))
        is_measured = tuning_set.can_measure
    auc = defined_mean(species_rankings(truth, logits)[0])
    return RunResult(
        species=dataset.species,
        group_of=tuple(dataset.group_of.tolist()),
        groups=dataset.split.settings.groups,
        scopes=scopes,
        score=score if is_measured and auc is not None else None,
        auc=auc if is_measured else None,
        fold_offsets=learner.fold_offsets,
        ensemble_offset=learner.ensemble_offset,
        whole_threshold=out_of_fold.whole_threshold(dataset) if out_of_fold else None,
        weights_digest=digest_weights(weights_of(read_arrays(folder.weights), NETWORK)),
        learned_before=learned,
        training=None if scopes else _training_facts(learner.config, dataset),
    )


def _training_facts(config: RunConfig, dataset: Dataset) -> TrainingFacts:
    birds, backbone = dataset.is_bird & ~dataset.held_out, config.backbone
    is_published = backbone.pretrained and not backbone.file
    earlier = earlier_model(backbone.file)
    inherited = [*classifier_licences(earlier.info)] if earlier else []
    if config.teacher and config.teacher.name:
        inherited.append(PUBLISHED[config.teacher.name].licence)
    return TrainingFacts(
        recordings=len(set(dataset.split.recording[birds])),
        hours=dataset.hours(birds),
        clips=tuple(dataset.clip_counts(birds).tolist()),
        nocall_clips=int(((dataset.kind == ClipKind.NOCALL) & ~dataset.held_out).sum()),
        licence=config.encoder.licence(backbone.name) if is_published else None,
        inherited_licences=tuple(dict.fromkeys(inherited)),
        is_fine_tuned=bool(earlier),
    )
