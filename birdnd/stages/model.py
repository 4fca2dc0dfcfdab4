"""Finding the model that `predict` and `evaluate` are to use."""

from collections.abc import Collection

from birdnd.config import Job
from birdnd.errors import InputError
from birdnd.experiment.runs import Run, current_classifier, find_current_classifier
from birdnd.inference.choices import apply_choices
from birdnd.models.model_file import ModelInfo, read_model_info
from birdnd.nocall.decision import Decision
from birdnd.nocall.search import best_rule
from birdnd.settings import Settings
from birdnd.stages.tune import chosen_runs, lacking_detectors, search_rules, tune


def open_model(settings: Settings, typed: Collection[str]) -> tuple[ModelInfo, Decision]:
    """The model and the decision rule to apply. `typed` are the keys on the command line.

    Those hold for this command alone. A file named with `model=` is only read.
    """
    runs = None if "model" in typed else _bring_up_to_date(settings)
    info = read_model_info(settings.model)
    gate = settings.gate if "gate.rule" in typed else info.gate
    decisions, best = info.decisions, info.best_rule
    asked = {name: value for name, value in settings.tune if f"tune.{name}" in typed}
    wanted = info.tune.model_copy(update=asked)
    if wanted != info.tune:
        if runs is None:
            raise InputError(
                f"{settings.model} was tuned for {info.tune}, and is only read here. "
                "Run `birdnd tune` in its experiment to change that."
            )
        tuned, _ = search_rules(settings.model_copy(update={"tune": wanted, "gate": gate}), runs)
        decisions, best = {each.decision.rule: each.decision for each in tuned}, best_rule(tuned)
    rule = best if gate.rule == "auto" else gate.rule
    if rule not in decisions:
        raise lacking_detectors(rule)
    return info, apply_choices(info, decisions[rule], settings.predict)


def _bring_up_to_date(settings: Settings) -> dict[str, Run] | None:
    """Tune the experiment's own model if it is missing or behind, and return its runs."""
    info = read_model_info(settings.model) if settings.model.exists() else None
    classifier = find_current_classifier(settings.out) if info else current_classifier(settings.out)
    if classifier is None:
        return None
    runs = chosen_runs(settings.out, classifier)
    if not info or {part.run for part in info.parts.values()} != {
        run.name for run in runs.values()
    }:
        former = info or Job({}).settings()
        tune(settings.model_copy(update={"tune": former.tune, "gate": former.gate}), classifier)
    return runs
