"""Finding the model that a command is to use, and the decision rule to use it with."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from birdnd.config.resolving import settings_for
from birdnd.decision.rule import Decision
from birdnd.errors import InputError, some_of
from birdnd.experiment.tune import write_tuned
from birdnd.hints import key, model_keys
from birdnd.inference.choices import apply_choices
from birdnd.models.model_file import CLASSIFIER, Model, ModelInfo, read_model
from birdnd.models.published import model_at
from birdnd.pretrained.catalogue import published_name
from birdnd.runs.current import current_classifier, find_current_classifier, read_current
from birdnd.runs.finished import Run
from birdnd.runs.gates import best_gates
from birdnd.runs.record import read_record, recorded_keys
from birdnd.runs.run_files import run_folder
from birdnd.runs.staleness import corpus_stamp, listing_name
from birdnd.runs.tuning import LackingDetectors, candidates_name, tuned_model
from birdnd.settings import Settings, TuneSettings
from birdnd.terminal import warn
from birdnd.values import Purpose


def open_model(
    settings: Settings,
    purpose: Purpose = "field",
    as_asked: Callable[[Model], Model] = lambda model: model,
) -> tuple[Model, Decision]:
    """`as_asked` cuts a published model down to the species that are asked of it."""
    if published_name(settings.model):
        _refuse_tuning(settings)
        model = as_asked(model_at(settings.model))
        own = model.info.own_decision(purpose)
        return model, apply_choices(model.info, own, settings.predict, model_keys(settings))
    if settings.names_model:
        return with_decision(settings, read_model(settings.model), None, purpose)
    return with_decision(settings, *_own_model(settings), purpose)


def _refuse_tuning(settings: Settings) -> None:
    keys = {key for key in settings.given if key.startswith(("gate.", "tune."))}
    if settings.gate.rule in ("auto", "none"):
        keys.discard("gate.rule")
    if keys:
        raise InputError(
            f"model={settings.model} has no gate and is not tuned, so drop {min(keys)}. "
            "predict.threshold= makes it stricter or more lenient."
        )


def with_decision(
    settings: Settings, model: Model, classifier: Run | None, purpose: Purpose
) -> tuple[Model, Decision]:
    """The given `gate.*` and `tune.*` hold for this command alone.

    A `classifier` is tuned anew for them if need be.
    """
    info, purpose = model.info, settings.predict.tuned_for or purpose
    # Format 1 has one set of thresholds.
    shares = {} if info.field_decisions else {"field_nocall_share": info.tune.nocall_share}
    held = info.tune.model_copy(update=shares)
    wanted, gate = settings.over("tune", held), settings.over("gate", info.gate)
    serving = _serving(held, wanted, purpose)
    # Without a detector there may still be others to be had, if `tune` was held to one method.
    has_others = info.detector or (classifier and info.gate.detector != "auto")
    other_method = has_others and settings.gate.detector not in (
        "auto",
        info.detector or info.gate.detector,
    )
    if not serving or other_method:
        if classifier is None:
            tuned_for = f"detector={info.detector}" if other_method else held
            raise InputError(
                f"{settings.model} was tuned for {tuned_for}, and is only read here. "
                "Run `birdnd tune` in its experiment to change that."
            )
        model = tuned_model(settings.model_copy(update={"tune": wanted, "gate": gate}), classifier)
        info, serving = model.info, purpose
    decision = info.decision(gate.rule, serving)
    if decision is None:
        raise LackingDetectors(gate, settings.out, info.judges_species)
    return model, apply_choices(info, decision, settings.predict, model_keys(settings))


def _serving(held: TuneSettings, wanted: TuneSettings, purpose: Purpose) -> Purpose | None:
    """Which of a model's two sets of thresholds was tuned as wanted, if either."""
    if (held.objective, held.ensemble) != (wanted.objective, wanted.ensemble):
        return None
    either: tuple[Purpose, ...] = (purpose, "field", "submission")
    return next(
        (each for each in either if held.share_for(each) == wanted.share_for(purpose)), None
    )


def _own_model(settings: Settings) -> tuple[Model, Run | None]:
    """The experiment's model, tuned first if it is missing or behind its runs."""
    model = read_model(settings.model) if settings.model.exists() else None
    classifier = find_current_classifier(settings.out)
    if model and not classifier:
        return model, None
    classifier = classifier or current_classifier(settings.out)
    if not model or model.info.candidates != candidates_name(
        classifier, best_gates(settings.out, classifier)
    ):
        former = model.info if model else _as_recorded(settings)
        stored = settings.model_copy(update={"tune": former.tune, "gate": former.gate})
        try:
            model = write_tuned(stored, classifier)
        except LackingDetectors:
            if "gate.rule" not in settings.given:
                raise
            model = tuned_model(stored.giving({"gate.rule": settings.gate.rule}), classifier)
    # The corpus may have been moved, or be in the middle of being edited.
    with suppress(InputError, OSError):
        _warn_if_behind(settings, model.info)
    return model, classifier


def _as_recorded(settings: Settings) -> Settings:
    return settings_for(key("out", settings.out))


def _warn_if_behind(settings: Settings, info: ModelInfo) -> None:
    current, recorded = read_current(settings.out), recorded_keys(settings.out)
    if not current or not recorded:
        return
    root, reviewed = Path(recorded["data.root"]), recorded["data.reviewed"]
    if not root.exists() or current.corpus_stamp == corpus_stamp(root, reviewed and Path(reviewed)):
        return
    # Imported late, so that a plain prediction does not wait for pandas.
    from birdnd.corpus.sources import list_sources

    listing = list_sources(_as_recorded(settings)).listing
    if listing_name(listing) != (current.listing or read_record(settings.out).listing):
        new = sorted({name for clip in listing.clips for name in clip.species} - set(info.species))
        warn(
            f"The recordings or labels in {root} have changed since this model was "
            f"trained{f', and it does not know {some_of(new)}' if new else ''}. "
            "Run your `birdnd run` command again to learn from them."
        )


def knowing_its_corpus(model: Model, settings: Settings) -> Model:
    """A model of format 1 does not describe its recordings, but its experiment can find them."""
    if model.learned_from or model.info.untrained:
        return model
    if run_folder(settings.out, model.info.parts[CLASSIFIER].run).result.is_file():
        from birdnd.corpus.building import build_dataset
        from birdnd.corpus.sources import list_sources

        with suppress(InputError):
            recorded = _as_recorded(settings).model_copy(update=model.info.encoder_sections())
            dataset, _ = build_dataset(recorded, list_sources(recorded))
            return replace(model, learned_from=dataset.identity.sounds)
    warn(
        "This model is from before birdnd noted which recordings a model learns from, and its "
        "corpus is not here. The figures hold only if it was not trained on these."
    )
    return model
