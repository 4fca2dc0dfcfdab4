"""Finding the model that `predict` and `evaluate` are to use."""

from collections.abc import Collection

from birdnd.errors import InputError
from birdnd.experiment.runs import find_current_classifier
from birdnd.inference.choices import apply_choices
from birdnd.models.model_file import ModelInfo, read_model_info
from birdnd.nocall.decision import Decision
from birdnd.settings import Settings
from birdnd.stages.tune import chosen_runs, tune


def open_model(settings: Settings, typed: Collection[str]) -> tuple[ModelInfo, Decision]:
    """The model and the decision rule to apply. `typed` are the keys on the command line.

    The experiment's own model is tuned first if it is missing or behind. Any other is only read.
    """
    is_own = "model" not in typed
    if is_own and not settings.model.exists():
        tune(settings)
    info = read_model_info(settings.model)
    asked = {name: value for name, value in settings.tune if f"tune.{name}" in typed}
    wanted = info.tune.model_copy(update=asked)
    if is_own and find_current_classifier(settings.out):
        runs = {part: run.name for part, run in chosen_runs(settings).items()}
        if wanted != info.tune or runs != {name: part.run for name, part in info.parts.items()}:
            gate = settings.gate if "gate.rule" in typed else info.gate
            tune(settings.model_copy(update={"tune": wanted, "gate": gate}))
            info = read_model_info(settings.model)
    if wanted != info.tune:
        raise InputError(
            f"{settings.model} was tuned for {info.tune}, and is only read here. "
            "Run `birdnd tune` in its experiment to change that."
        )
    rule = (settings.gate if "gate.rule" in typed else info.gate).rule
    if rule == "auto":
        rule = info.best_rule
    if rule not in info.decisions:
        raise InputError(
            f"{settings.model} has no detectors, which gate.rule={rule} needs. "
            "Train some with `birdnd train detector`, or use gate.rule=none."
        )
    return info, apply_choices(info, info.decisions[rule], settings.predict)
