"""Working out, before any training, every run that a command needs and what it is called."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch

from birdnd.components import Component
from birdnd.corpus.building import as_heard_by
from birdnd.corpus.dataset import Dataset
from birdnd.corpus.teacher import TeacherWindows, teacher_embeddings
from birdnd.devices import choose_device
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.errors import InputError
from birdnd.models.model_file import CLASSIFIER, LEARNED_FROM
from birdnd.runs.finished import Run
from birdnd.runs.run_config import RunConfig
from birdnd.runs.run_files import RunFolder, run_folder
from birdnd.settings import Recipe, Settings
from birdnd.training import distributed
from birdnd.training.augmentation import Augmentation
from birdnd.training.embedding import Embeddings, embeddings_for
from birdnd.training.losses.loss import Loss
from birdnd.training.nocall_method import NocallMethod
from birdnd.training.schedule import batch_choices, with_schedule
from birdnd.training.teaching import ask_published
from birdnd.values import GROUP_NAMES
from birdnd.versions import DETECTORS, HEADS, TEACHING, TRAINING, VIEWS

# It becomes part of the names of a folder and of a model's tensors.
PART_NAME = re.compile(rf"(?!(?:{CLASSIFIER}|{LEARNED_FROM}|fold\d*)$)[A-Za-z][\w-]*")


@dataclass(frozen=True)
class Ingredients:
    """What the components of a recipe are in code. A classifier has no `method`."""

    loss: Loss
    augmentations: tuple[Augmentation, ...]
    method: NocallMethod | None

    @classmethod
    def of(cls, recipe: Recipe, method: Component | None = None) -> Self:
        extra = recipe.augment.extra.items()
        return cls(
            recipe.loss.build(Loss, "loss"),
            tuple(each.build(Augmentation, f"augment.extra.{name}") for name, each in extra),
            method.build(NocallMethod, "detector") if method else None,
        )


@dataclass(frozen=True)
class PlannedRun:
    name: str
    folder: RunFolder
    config: RunConfig
    dataset: Dataset
    ingredients: Ingredients
    teacher: TeacherWindows | None
    device: torch.device
    embeddings: Embeddings | None


def plan_classifier(settings: Settings, dataset: Dataset) -> list[PlannedRun]:
    """Where nothing is held out, a network for each fold comes before the final one."""
    return _plan(settings, settings.classifier, Ingredients.of(settings.classifier), dataset)


def plan_detectors(
    settings: Settings,
    dataset: Dataset,
    classifier: Run | PlannedRun | None,
    group: str | None = None,
) -> list[PlannedRun]:
    """Where the method's networks divide the species between them, `group` picks that group's."""
    ingredients = Ingredients.of(settings.detector, settings.method)
    method, recipe = ingredients.method, settings.detector
    assert method
    method.check(dataset, ingredients.loss)
    frozen = WaveformEncoder.of(recipe.backbone) if method.learns else None
    if frozen and not settings.waveform:
        dataset = as_heard_by(frozen.spanning(dataset.grid.window_s, hop=1), dataset, settings)
    parent = classifier if method.shares_encoder and not frozen else None
    if parent:
        train = recipe.train.model_copy(update={"crop": parent.config.train.crop})
        recipe = recipe.model_copy(update={"backbone": parent.config.backbone, "train": train})
    networks = method.scopes(dataset.group_of)
    if unusable := [name for name in networks if not PART_NAME.fullmatch(name)]:
        raise InputError(
            f"detector={method.name} has a network named '{unusable[0]}'. "
            "Name it with letters and digits, and not classifier or fold."
        )
    return [
        run
        for part, scopes in networks.items()
        if len(networks) == 1 or group in (None, GROUP_NAMES[dataset.group_of[scopes[0][0]]])
        for run in _plan(settings, recipe, ingredients, dataset, part, parent)
    ]


def _plan(
    settings: Settings,
    recipe: Recipe,
    ingredients: Ingredients,
    dataset: Dataset,
    part: str = CLASSIFIER,
    parent: Run | PlannedRun | None = None,
) -> list[PlannedRun]:
    device = distributed.join(choose_device(settings.device))
    config = _config(settings, recipe, ingredients, dataset, part)
    embeddings, teacher = None, _teacher(settings, config, dataset, device)
    if config.waveform and config.learns:
        embeddings = embeddings_for(config.backbone, config.waveform, dataset, settings, device)
    graphs = {
        "frozen": embeddings and embeddings.backbone.digest,
        "taught_by": teacher and teacher.digest,
    }
    config = config.model_copy(update=graphs)

    def planned(config: RunConfig, turn: Dataset, **update: Any) -> PlannedRun:
        config = config.model_copy(update=update)
        folder = run_folder(settings.out, config.name)
        return PlannedRun(
            folder.path.name, folder, config, turn, ingredients, teacher, device, embeddings
        )

    turns = dataset.fold_turns() if dataset.split.validation_fold is None else []
    plans = [
        _with_folds(settings, each, dataset, turns, parent, planned)
        for each in batch_choices(config, device, settings.given)
    ]
    # Training may have begun on another kind of device, such as a cluster's GPU.
    return max(plans, key=_progress)


def _progress(plan: list[PlannedRun]) -> int:
    return sum(2 * run.folder.result.exists() + run.folder.checkpoint.exists() for run in plan)


def _with_folds(
    settings: Settings,
    config: RunConfig,
    dataset: Dataset,
    turns: list[Dataset],
    parent: Run | PlannedRun | None,
    planned: Callable[..., PlannedRun],
) -> list[PlannedRun]:
    config = with_schedule(config, dataset, bool(parent))
    # A detector's cutoffs carry over only if its folds have trained as long as it does. On a
    # frozen backbone, there is no time to be saved.
    share = 1 if config.detector or config.frozen else settings.refit.fold_steps
    shorter = with_schedule(config, dataset, bool(parent), share)
    parents = parent.config.members if parent else [None] * len(turns)
    folds = [
        planned(shorter, turn, fold=turn.split.validation_fold, parent=each)
        for turn, each in zip(turns, parents, strict=True)
    ]
    final: dict[str, Any] = {"members": tuple(run.name for run in folds)}
    if folds and not config.detector:
        final["refit"] = settings.refit
        if settings.refit.pseudo_labels and dataset.identity.unlabelled_name:
            final["unlabelled"] = dataset.identity.unlabelled_name
            # Format 1 labelled a bird absent wherever it was under its threshold.
            final["versions"] = config.versions | {"pseudo-labels": "2"}
    return [*folds, planned(config, dataset, parent=parent and parent.name, **final)]


def _teacher(
    settings: Settings, config: RunConfig, dataset: Dataset, device: torch.device
) -> TeacherWindows | None:
    if not config.teacher:
        return None
    if config.teacher.name:
        return ask_published(config.teacher.name, dataset, settings, device)
    return teacher_embeddings(config.teacher, dataset, settings.cache, settings.data.channel)


def _config(
    settings: Settings, recipe: Recipe, ingredients: Ingredients, dataset: Dataset, part: str
) -> RunConfig:
    data, encoder, method = settings.data, dataset.audio.encoder, ingredients.method
    waveform = encoder if isinstance(encoder, WaveformEncoder) else None
    teacher = settings.teacher if settings.teacher.is_given and not method else None
    stages = [
        *encoder.code,
        HEADS,
        TRAINING,
        *[DETECTORS] * bool(method),
        *[TEACHING] * bool(teacher),
        *[VIEWS] * bool(waveform),
    ]
    versions = {stage.key: stage.version() for stage in stages}
    if len(dataset.species) == 1:
        # Format 1 scored these against synthetic negatives that could never draw a call.
        versions[TRAINING.key] += ", one species"
    extra = zip(recipe.augment.extra, ingredients.augmentations, strict=True)
    uses_unlabelled = ingredients.loss.uses_unlabelled or teacher
    sections: dict[str, Any] = settings.encoder_sections() | {"waveform": waveform}
    return RunConfig(
        **sections,
        backbone=recipe.backbone,
        loss=ingredients.loss.recorded(),
        augment=recipe.augment.model_copy(
            update={"extra": {name: each.recorded() for name, each in extra}}
        ),
        train=recipe.train,
        dataset=dataset.identity.name,
        unlabelled=dataset.identity.unlabelled_name if uses_unlabelled else None,
        label_noise=f"{data.label_noise_kind} {data.label_noise:g}" if data.label_noise else "none",
        seed=settings.seed,
        processes=distributed.size(),
        part=part,
        detector=method.recorded() if method else None,
        learns=not method or method.learns,
        teacher=teacher,
        automatic=tuple(name for name in ("steps", "lr") if getattr(recipe.train, name) is None),
        versions=versions,
        overlaps_pieces=bool(encoder.grid.window_frames % recipe.train.crop_frames(encoder)),
    )
