"""Finding the model that `predict` and `evaluate` are to use."""

from collections.abc import Collection

from birdnd.config import Job
from birdnd.errors import InputError
from birdnd.experiment.gates import best_gates
from birdnd.experiment.runs import Run, current_classifier, find_current_classifier
from birdnd.inference.choices import apply_choices
from birdnd.models.model_file import Model, read_model, read_model_info
from birdnd.nocall.decision import Decision
from birdnd.settings import GateSettings, Settings
from birdnd.stages.tune import candidates_name, lacking_detectors, tune, tuned_model


def open_model(settings: Settings, typed: Collection[str]) -> tuple[Model, Decision]:
    """The model and the decision rule to apply. `typed` are the keys on the command line.

    Those hold for this command alone. A file named with `model=` is only read.
    """
    classifier = None if "model" in typed else _bring_up_to_date(settings)
    model = read_model(settings.model)
    info = model.info
    asked = {name: value for name, value in settings.tune if f"tune.{name}" in typed}
    if "preset" in typed:
        asked["ensemble"] = settings.tune.ensemble
    wanted = info.tune.model_copy(update=asked)
    rule = settings.gate.rule if "gate.rule" in typed else info.gate.rule
    method = settings.gate.detector
    # Without a detector there may still be others to be had, if `tune` was held to one method.
    has_others = info.detector or (classifier and info.gate.detector != "auto")
    other_method = has_others and method not in ("auto", info.detector or info.gate.detector)
    if wanted != info.tune or other_method:
        if classifier is None:
            held = f"detector={info.detector}" if other_method else info.tune
            raise InputError(
                f"{settings.model} was tuned for {held}, and is only read here. "
                "Run `birdnd tune` in its experiment to change that."
            )
        gate = GateSettings(rule=rule, detector=method if other_method else info.gate.detector)
        model, _ = tuned_model(
            settings.model_copy(update={"tune": wanted, "gate": gate}), classifier
        )
        info = model.info
    rule = info.best_rule if rule == "auto" else rule
    if rule not in info.decisions:
        raise lacking_detectors(rule)
    return model, apply_choices(info, info.decisions[rule], settings.predict)


def _bring_up_to_date(settings: Settings) -> Run | None:
    """Tune the experiment's own model if it is missing or behind, and return its classifier."""
    info = read_model_info(settings.model) if settings.model.exists() else None
    classifier = find_current_classifier(settings.out) if info else current_classifier(settings.out)
    if classifier is None:
        return None
    if not info or info.candidates != candidates_name(
        classifier, best_gates(settings.out, classifier)
    ):
        former = info or Job({}).settings()
        tune(settings.model_copy(update={"tune": former.tune, "gate": former.gate}), classifier)
    return classifier
