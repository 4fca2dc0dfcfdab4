"""What `train classifier`, `train detector` and `run` have in common."""

from collections.abc import Sequence

from birdnd.config import Job
from birdnd.corpus.dataset import NOCALL_CLIP, Dataset
from birdnd.corpus.splits import ALWAYS_TRAIN
from birdnd.corpus.teacher import check_teacher, teacher_embeddings
from birdnd.devices import choose_device
from birdnd.errors import InputError
from birdnd.experiment.runs import (
    SHARED_FOLDS,
    Current,
    Run,
    RunConfig,
    find_current_classifier,
    read_current,
    warn_if_incomparable,
    write_current,
)
from birdnd.models.backbone import OTHER_WEIGHTS, check_backbone, starting_trunk
from birdnd.models.model_file import CLASSIFIER
from birdnd.models.networks import Encoder
from birdnd.settings import Recipe, Settings
from birdnd.stages.prepare import Prepared, record
from birdnd.terminal import show_table, warn
from birdnd.training import team
from birdnd.training.runner import Trainer
from birdnd.versions import FORMAT_1, version_of

FEW_SPECIES = 2


def check_trainable(settings: Settings) -> None:
    """Everything that can be found wrong without reading the corpus."""
    read_current(settings.out)
    choose_device(settings.device)
    check_backbone(settings.backbone.name)
    check_teacher(settings.teacher)
    if settings.backbone.file and not settings.backbone.file.is_file():
        raise InputError(f"{settings.backbone.file} does not exist. {OTHER_WEIGHTS}")


def check_shared_backbone(detector: Settings, classifier_backbone: str) -> None:
    if shares_trunk(detector) and detector.backbone.name != classifier_backbone:
        raise InputError(
            f"A detector on the classifier's trunk uses {classifier_backbone}. "
            f"Add detector.trunk=own to give it {detector.backbone.name}."
        )


def shares_trunk(detector: Settings) -> bool:
    return detector.detector.trunk == "shared" and detector.detector.name != "loudness"


def check_negatives(dataset: Dataset) -> None:
    """With more species, each is the others' example of a bird to turn away."""
    nocall = dataset.primary == NOCALL_CLIP
    if len(dataset.species) > FEW_SPECIES or (nocall & (dataset.fold != ALWAYS_TRAIN)).any():
        return
    have = (
        "Its nocall audio is all from one recording or site, and some must be held out to test on."
        if nocall.any()
        else "It has no examples of other birds, so it would take almost any bird for yours."
    )
    raise InputError(
        f"The corpus has only {' and '.join(dataset.species)}. {have} "
        "Add data.nocall=FOLDER, with field recordings from your sites that hold other birds, "
        "insects and weather, but not your species. Give ten minutes or more, in several files. "
        "For annotated recordings in which you marked every call, data.complete=true does the same."
    )


def check_detector(settings: Settings, dataset: Dataset) -> None:
    """That the corpus has what the nocall method learns from."""
    if settings.detector.name == "supervised" and not (dataset.primary == NOCALL_CLIP).any():
        raise InputError(
            "detector=supervised learns from recordings that hold no target species. "
            "Name their folder with data.nocall=, and train the classifier with it too."
        )
    if settings.detector.name == "arcface" and len(dataset.species) < 2:
        raise InputError("arcface tells species apart, so it needs two. Set another detector=.")
    if settings.detector.name == "arcface" and settings.loss.name == "nnpu":
        raise InputError(
            "nnPU needs a choice of two classes, which arcface lacks. Set another loss=."
        )


def try_backbones(each: Sequence[Settings]) -> None:
    """Fetch each backbone and pass it a training window, which is smaller than a whole one."""
    shapes = {(job.backbone, job.mel.bands, job.train.crop_frames(job.mel)) for job in each}
    for backbone, bands, frames in shapes:
        Encoder(starting_trunk(backbone), bands, frames)


def record_if_new(settings: Settings, prepared: Prepared) -> None:
    """Record the corpus before training, unless that could strand a classifier that works."""
    if find_current_classifier(settings.out) is None:
        record(settings, prepared)


def train_recorded(
    settings: Settings, prepared: Prepared, part: str = CLASSIFIER, parent: Run | None = None
) -> Run:
    record_if_new(settings, prepared)
    return train(settings, prepared.dataset, part, parent)


def make_current(settings: Settings, prepared: Prepared, classifier: Run) -> None:
    record(settings, prepared)
    current = Current(
        classifier=classifier.name, listing=prepared.listing, corpus_stamp=prepared.corpus_stamp
    )
    write_current(settings.out, current)


def train(settings: Settings, dataset: Dataset, part: str, parent: Run | None) -> Run:
    """Train the classifier or one network of a nocall method, on `parent`'s trunk if given."""
    trainer, config = plan_training(settings, dataset, part, parent)
    return trainer.complete(config, dataset, settings.refit, parent)


def plan_training(
    settings: Settings, dataset: Dataset, part: str = CLASSIFIER, parent: Run | None = None
) -> tuple[Trainer, RunConfig]:
    recipe = {name: getattr(settings, name) for name in Recipe.model_fields}
    if parent:
        recipe["backbone"] = parent.config.backbone
        recipe["train"] = settings.train.model_copy(update={"crop": parent.config.train.crop})
    data, is_classifier = settings.data, part == CLASSIFIER
    teacher = settings.teacher if is_classifier and settings.teacher.file else None
    stages = [stage for stage in FORMAT_1 if stage != "detectors" or not is_classifier]
    versions = FORMAT_1 | {stage: version_of(stage) for stage in stages}
    if len(dataset.species) == 1:
        # Format 1 scored these against strangers that could never draw a call.
        versions["training"] += ", one species"
    config = RunConfig(
        **recipe,
        dataset=dataset.name,
        unlabelled=dataset.unlabelled_name if settings.uses_unlabelled or teacher else None,
        label_noise=f"{data.label_noise_kind} {data.label_noise:g}" if data.label_noise else "none",
        mel=settings.mel,
        seed=settings.seed,
        part=part,
        detector=None if is_classifier else settings.detector,
        teacher=teacher,
        automatic=tuple(name for name in ("steps", "lr") if getattr(settings.train, name) is None),
        versions=versions,
        overlaps_pieces=bool(
            settings.mel.window_frames % recipe["train"].crop_frames(settings.mel)
        ),
    )
    embeddings = (
        teacher_embeddings(teacher, dataset, settings.cache, data.channel) if teacher else None
    )
    return Trainer(settings.out, team.join(choose_device(settings.device)), embeddings), config


def show_runs(jobs: Sequence[Job], runs: Sequence[Run], score_name: str) -> None:
    swept = jobs[0].swept
    rows = [
        (run.name, *(job.overrides[key] for key in swept), run.result.score, run.result.auc)
        for job, run in zip(jobs, runs, strict=True)
    ]
    if len({run.config.members for run in runs if run.config.refit}) < len(
        {run.name for run in runs if run.config.refit}
    ):
        warn(SHARED_FOLDS)
    warn_if_incomparable(runs)
    show_table("Runs, scored on validation", ("run", *swept, score_name, "AUC"), rows)
