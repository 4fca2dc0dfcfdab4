"""Finding the model that `predict`, `evaluate`, `review` and `export` are to use."""

from collections.abc import Collection
from contextlib import suppress

from birdnd.config import Job
from birdnd.errors import InputError, some_of
from birdnd.experiment.gates import best_gates
from birdnd.experiment.record import recorded_listing
from birdnd.experiment.runs import Run, current_classifier, find_current_classifier, read_current
from birdnd.experiment.staleness import corpus_stamp
from birdnd.inference.choices import apply_choices
from birdnd.inference.commands import model_keys
from birdnd.models.model_file import Model, ModelInfo, read_model, write_model
from birdnd.nocall.decision import Decision
from birdnd.settings import GateSettings, Purpose, Settings, TuneSettings
from birdnd.stages.tune import LackingDetectors, candidates_name, check_model_path, tuned_model
from birdnd.terminal import say, warn


def open_model(
    settings: Settings, typed: Collection[str], purpose: Purpose = "field"
) -> tuple[Model, Decision]:
    """The model and the decision rule to apply. `typed` are the keys on the command line.

    Those hold for this command alone. A file named with `model=` is only read.
    """
    model, classifier = (
        (read_model(settings.model), None) if "model" in typed else _own_model(settings, typed)
    )
    info, purpose = model.info, settings.predict.tuned_for or purpose
    asked = {name: value for name, value in settings.tune if f"tune.{name}" in typed}
    if "preset" in typed:
        asked["ensemble"] = settings.tune.ensemble
    # Format 1 has one set of thresholds.
    shares = {} if info.field_decisions else {"field_nocall_share": info.tune.nocall_share}
    tuned = info.tune.model_copy(update=shares)
    wanted = tuned.model_copy(update=asked)
    serving = _serving(tuned, wanted, purpose)
    rule = settings.gate.rule if "gate.rule" in typed else info.gate.rule
    method = settings.gate.detector
    # Without a detector there may still be others to be had, if `tune` was held to one method.
    has_others = info.detector or (classifier and info.gate.detector != "auto")
    other_method = has_others and method not in ("auto", info.detector or info.gate.detector)
    gate = GateSettings(rule=rule, detector=method if other_method else info.gate.detector)
    if not serving or other_method:
        if classifier is None:
            held = f"detector={info.detector}" if other_method else tuned
            raise InputError(
                f"{settings.model} was tuned for {held}, and is only read here. "
                "Run `birdnd tune` in its experiment to change that."
            )
        model, _ = tuned_model(
            settings.model_copy(update={"tune": wanted, "gate": gate}), classifier
        )
        info, serving = model.info, purpose
    decision = info.decision(rule, serving)
    if decision is None:
        raise LackingDetectors(gate, info.group_of, settings.out)
    return model, apply_choices(info, decision, settings.predict, model_keys(settings, typed))


def _serving(held: TuneSettings, wanted: TuneSettings, purpose: Purpose) -> Purpose | None:
    """Which of a model's two sets of thresholds was tuned as wanted, if either."""
    if (held.objective, held.ensemble) != (wanted.objective, wanted.ensemble):
        return None
    either: tuple[Purpose, ...] = (purpose, "field", "submission")
    return next(
        (each for each in either if held.share_for(each) == wanted.share_for(purpose)), None
    )


def _own_model(settings: Settings, typed: Collection[str]) -> tuple[Model, Run | None]:
    """The experiment's model, tuned first if it is missing or behind its runs."""
    model = read_model(settings.model) if settings.model.exists() else None
    classifier = find_current_classifier(settings.out)
    if model and not classifier:
        return model, None
    classifier = classifier or current_classifier(settings.out)
    if not model or model.info.candidates != candidates_name(
        classifier, best_gates(settings.out, classifier)
    ):
        former = model.info if model else Job({}).settings()
        stored = settings.model_copy(update={"tune": former.tune, "gate": former.gate})
        check_model_path(settings)
        try:
            model, _ = tuned_model(stored, classifier)
        except LackingDetectors:
            if "gate.rule" not in typed:
                raise
            gate = former.gate.model_copy(update={"rule": settings.gate.rule})
            model, _ = tuned_model(stored.model_copy(update={"gate": gate}), classifier)
        else:
            write_model(settings.model, model)
            say(f"Wrote {settings.model}")
    # The corpus may have been moved, or be in the middle of being edited.
    with suppress(InputError, OSError):
        _warn_if_behind(Job({"out": str(settings.out)}).settings(), model.info)
    return model, classifier


def _warn_if_behind(recorded: Settings, info: ModelInfo) -> None:
    current = read_current(recorded.out)
    if (
        not current
        or not recorded.data.root.exists()
        or current.corpus_stamp == corpus_stamp(recorded)
    ):
        return
    # Imported late, so that a plain prediction does not wait for pandas.
    from birdnd.corpus.sources import list_sources
    from birdnd.stages.prepare import listing_name

    listing = list_sources(recorded).listing
    if listing_name(listing) != (current.listing or recorded_listing(recorded.out)):
        new = sorted({name for clip in listing.clips for name in clip.species} - set(info.species))
        warn(
            f"The recordings or labels in {recorded.data.root} have changed since this model was "
            f"trained{f', and it does not know {some_of(new)}' if new else ''}. "
            "Run your `birdnd run` command again to learn from them."
        )
