"""Train the classifier, or the nocall detectors."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from birdnd.corpus.dataset import ClipKind
from birdnd.corpus.splits import ALWAYS_TRAIN
from birdnd.corpus.teacher import check_teacher
from birdnd.devices import choose_device
from birdnd.encoders.protocol import Encoder
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.errors import InputError, counted, some_of
from birdnd.experiment.jobs import Done, Jobs
from birdnd.experiment.prepare import Prepared, load_corpora, record, require_one_split
from birdnd.hints import command, model_keys
from birdnd.models.earlier import earlier_model
from birdnd.pretrained.catalogue import PUBLISHED
from birdnd.runs.current import (
    Current,
    current_classifier,
    find_current_classifier,
    read_current,
    write_current,
)
from birdnd.runs.finished import Run, best_of, by_validation, warn_if_incomparable
from birdnd.settings import Recipe, Settings
from birdnd.terminal import say, show_sweep, show_table, warn
from birdnd.training.nocall_method import NocallMethod
from birdnd.training.planning import Ingredients, PlannedRun, plan_classifier, plan_detectors
from birdnd.training.runner import training
from birdnd.values import GROUP_NAMES

FEW_SPECIES = 2


def train_classifier(jobs: Jobs) -> Done[Path]:
    require_one_split(jobs)
    corpora = load_corpora(jobs, check_trainable(jobs, classifier=True, detectors=False))
    runs = [own[-1] for own in train_plans(corpora, list(map(classifier_plan, corpora)))]
    _show_runs(jobs, runs, "row F1")
    for out in dict.fromkeys(job.out for job in jobs):
        own = [run for job, run in zip(jobs, runs, strict=True) if job.out == out]
        best = runs.index(best_of(by_validation(own)[0] if len(own) > 1 else own))
        make_current(corpora[best], runs[best])
        if len(own) > 1:
            say(f"`birdnd tune` takes the best of these, {runs[best].name}")
    _say_next(jobs[-1])
    return Done([run.folder.path for run in runs], all(each.every_file_whole for each in corpora))


def train_detectors(jobs: Jobs) -> Done[list[Path]]:
    require_one_split(jobs)
    for job in jobs:
        _check_group(job, GROUP_NAMES[: job.split.groups])
    backbones = check_trainable(jobs, classifier=False, detectors=True)
    classifiers = list(map(_classifier_under, jobs))
    corpora = load_corpora(jobs, backbones)
    finals = train_plans(corpora, list(map(_detector_plan, corpora, classifiers, strict=True)))
    repeated = [job for job, own in zip(jobs, finals, strict=True) for _ in own]
    _show_runs(repeated, list(chain(*finals)), "accuracy")
    _say_next(jobs[-1])
    folders = [[run.folder.path for run in own] for own in finals]
    return Done(folders, all(each.every_file_whole for each in corpora))


def _detector_plan(prepared: Prepared, classifier: Run | None) -> list[PlannedRun]:
    job, dataset = prepared.settings, prepared.dataset
    _check_group(job, [GROUP_NAMES[group] for group in sorted(set(dataset.group_of))])
    own = dataset.identity.name, job.encoder
    if classifier and (classifier.config.dataset, classifier.config.encoder) != own:
        raise InputError(
            "The recordings, labels, data.noise, data.nocall, data.label_noise or front end differ "
            f"from those of {classifier.name}. Run `birdnd train classifier` with those first."
        )
    return plan_detectors(job, dataset, classifier, job.group)


def check_trainable(jobs: Jobs, classifier: bool, detectors: bool) -> list[tuple[Encoder, Recipe]]:
    """Refuse what can be found wrong without the corpus. Returns the recipes with a backbone."""
    backbones = []
    for job in jobs:
        read_current(job.out)
        choose_device(job.device)
        if classifier:
            Ingredients.of(job.classifier)
            check_teacher(job.teacher)
            _check_earlier_model(job)
            backbones.append((job.encoder, job.classifier))
        if not (method := Ingredients.of(job.detector, job.method).method if detectors else None):
            continue
        if method.learns and (frozen := WaveformEncoder.of(job.detector.backbone)):
            backbones.append((frozen, job.detector))
        elif method.learns and not method.shares_encoder:
            backbones.append((job.encoder, job.detector))
        elif method.learns and classifier and "detector.backbone.name" in job.given:
            _check_shared(job, job.classifier.backbone.name)
    for encoder, recipe in backbones:
        encoder.check_backbone(recipe.backbone)
    return backbones


def _check_earlier_model(job: Settings) -> None:
    file = job.classifier.backbone.file
    if file and file.resolve() in (job.model.resolve(), (job.out / "model.safetensors").resolve()):
        raise InputError(f"The new model would replace {file}. Fine-tune in another out=.")
    if (earlier := earlier_model(file)) and not earlier.learned_from:
        warn(
            f"{file} does not list the recordings that it learned from. If your corpus or test has "
            "any of them, its figures will flatter the new model. Running the earlier model's "
            "training command again adds that list."
        )


def _classifier_under(job: Settings) -> Run | None:
    """Detectors with a backbone of their own can do without one."""
    is_frozen = WaveformEncoder.of(job.detector.backbone)
    if is_frozen or not job.method.build(NocallMethod, "detector").shares_encoder:
        return find_current_classifier(job.out)
    classifier = current_classifier(job.out)
    if job.given & {"backbone.name", "detector.backbone.name"}:
        _check_shared(job, classifier.config.backbone.name)
    # Raises if the weights that the detector builds on are gone.
    classifier.weights()
    return classifier


def _check_shared(job: Settings, classifier_backbone: str) -> None:
    if job.detector.backbone.name != classifier_backbone:
        raise InputError(
            f"A detector on the classifier's features uses {classifier_backbone}. "
            f"Add detector.trunk=own to give it {job.detector.backbone.name}."
        )


def _check_group(job: Settings, groups: Sequence[str]) -> None:
    if job.group not in (None, *groups):
        raise InputError(
            f"There is no group {job.group} with species in it. Choose from {', '.join(groups)}, "
            "or leave group= out for them all."
        )


def classifier_plan(prepared: Prepared) -> list[PlannedRun]:
    dataset = prepared.dataset
    # With more species, each is the others' example of a bird to turn away.
    nocall = dataset.kind == ClipKind.NOCALL
    if len(dataset.species) > FEW_SPECIES or (nocall & (dataset.split.fold != ALWAYS_TRAIN)).any():
        return plan_classifier(prepared.settings, dataset)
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


def train_plans(
    corpora: Sequence[Prepared], plans: Sequence[list[PlannedRun]], as_current: bool = False
) -> list[list[Run]]:
    """Each job's final runs. With `as_current`, its classifier is current once trained."""
    finals: list[list[Run]] = [[] for _ in plans]
    _say_what_is_known(list(chain(*plans)))
    with training(chain(*plans)) as complete:
        for prepared, plan, own in zip(corpora, plans, finals, strict=True):
            # Recording the corpus any earlier could strand a classifier that works.
            if find_current_classifier(prepared.settings.out) is None:
                record(prepared)
            for run in map(complete, plan):
                if run.config.fold is None:
                    own.append(run)
                if as_current and run.config.is_final_classifier:
                    make_current(prepared, run)
    return finals


def _say_what_is_known(runs: Sequence[PlannedRun]) -> None:
    """Which of the corpus's species a published backbone has an output for."""
    for name in filter(None, {run.config.teacher.name for run in runs if run.config.teacher}):
        licence = PUBLISHED[name].licence
        say(f"The teacher's licence, {licence}, is non-commercial, and binds your model too.")
    for backbone, run in {run.embeddings.backbone: run for run in runs if run.embeddings}.items():
        if not (published := PUBLISHED.get(run.config.backbone.name)):
            continue
        species, known = run.dataset.species, backbone.known
        say(f"{published.title} knows {len(known)} of your {counted(len(species), 'species')}.")
        if known:
            rows = ((species[each], *name) for each, name in known.items())
            show_table(
                "Training starts from its scores for",
                ("label", "common name", "scientific name"),
                rows,
            )
        if unknown := [name for each, name in enumerate(species) if each not in known]:
            say(
                f"These are learned from your recordings alone: {some_of(unknown, len(unknown))}. "
                "If it should know one, give its scientific name in the corpus's species.csv."
            )
        say(f"Its licence, {published.licence}, is non-commercial, and binds your model too.")


def make_current(prepared: Prepared, classifier: Run) -> None:
    record(prepared)
    state = {"listing": prepared.listing, "corpus_stamp": prepared.corpus_stamp}
    write_current(prepared.settings.out, Current(classifier=classifier.name, **state))


def _show_runs(jobs: Jobs, runs: Sequence[Run], score_name: str) -> None:
    warn_if_incomparable(runs)
    rows = [(run.name, run.result.score, run.result.auc) for run in runs]
    show_sweep(
        "Runs, scored on validation", [job.swept for job in jobs], ("run", score_name, "AUC"), rows
    )


def _say_next(job: Settings) -> None:
    keys = model_keys(job.giving({"out": job.out}))
    say(f"Next, tune the thresholds and write the model:\n  {command('tune', *keys)}")
