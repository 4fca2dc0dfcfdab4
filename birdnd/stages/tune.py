"""`tune`: search thresholds on the stored validation logits, and write the model file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from birdnd.config import Job
from birdnd.errors import InputError
from birdnd.experiment.record import recorded_names
from birdnd.experiment.runs import Run, best_detectors, current_classifier
from birdnd.models.model_file import (
    CLASSIFIER,
    NETWORK,
    ModelInfo,
    Part,
    digest_weights,
    read_weights,
    write_model,
)
from birdnd.nocall.search import Tuned, best_rule, tune_rules
from birdnd.nocall.validation import Evidence, Kind
from birdnd.settings import GROUP_NAMES, MelSettings, Rule, Settings
from birdnd.terminal import say, show_table, warn

NOCALL_TITLES = {Kind.STRANGER: "other birds", Kind.NOISE: "noise", Kind.NOCALL: "nocall audio"}


def main(jobs: Sequence[Job]) -> bool:
    each = [job.settings() for job in jobs]
    results = [tune(settings, current_classifier(settings.out)) for settings in each]
    if len(jobs) > 1:
        show_sweep(jobs, results)
        say("Where jobs share a model file, it holds the last of them.")
    return True


def show_sweep(jobs: Sequence[Job], results: Sequence[Tuned]) -> None:
    rows = [
        (job.label, tuned.decision.rule, tuned.f1, tuned.checked_f1)
        for job, tuned in zip(jobs, results, strict=True)
    ]
    show_table("Sweep, scored on validation", ("job", "gate", "row F1", "cross-checked"), rows)


def chosen_runs(out: Path, classifier: Run) -> dict[str, Run]:
    return {CLASSIFIER: classifier, **best_detectors(out, classifier)}


def check_model_path(settings: Settings) -> None:
    if settings.model.suffix != ".safetensors":
        raise InputError(
            f"{settings.model} is not named like a model. End model= with .safetensors."
        )


def tune(settings: Settings, classifier: Run) -> Tuned:
    """Search the thresholds, and write the model file."""
    check_model_path(settings)
    runs = chosen_runs(settings.out, classifier)
    tuned, rule = search_rules(settings, runs)
    weights = {
        f"{part}.{name}": array
        for part, run in runs.items()
        for name, array in read_weights(run.checkpoint(), NETWORK).items()
    }
    info = ModelInfo(
        species=classifier.result.species,
        names=recorded_names(settings.out),
        group_of=classifier.result.group_of,
        mel=classifier.config.mel,
        parts={
            part: Part(
                run=run.name, backbone=None if run.config.parent else run.config.backbone.name
            )
            for part, run in runs.items()
        },
        weights_digest=digest_weights(weights),
        decisions={each.decision.rule: each.decision for each in tuned},
        best_rule=best_rule(tuned),
        gate=settings.gate,
        tune=settings.tune,
    )
    write_model(settings.model, info, weights)
    say(f"Wrote {settings.model}, with gate.rule={rule}")
    return next(each for each in tuned if each.decision.rule == rule)


def lacking_detectors(rule: str) -> InputError:
    return InputError(
        f"gate.rule={rule} needs detectors that the model lacks. "
        "Run `birdnd train detector -m group=A,B,C` first, or use gate.rule=auto."
    )


def search_rules(settings: Settings, runs: Mapping[str, Run]) -> tuple[list[Tuned], Rule]:
    """Every rule that the runs allow, tuned, and the one that `gate.rule` means."""
    result = runs[CLASSIFIER].result
    say(f"Tuning {', '.join(run.name for run in runs.values())}")
    if lacking := sorted({GROUP_NAMES[group] for group in result.group_of} - set(runs)):
        say(f"No detector fits this classifier for group {', '.join(lacking)}")
    rules: Sequence[Rule] = get_args(Rule) if len(runs) > 1 else ["none"]
    # `all` waits for every group's detector to object.
    rules = [rule for rule in rules if rule != "all" or not lacking]
    if settings.gate.rule not in ("auto", *rules):
        raise lacking_detectors(settings.gate.rule)

    evidence = _evidence(runs, settings.tune.nocall_share)
    tuned = tune_rules(evidence, rules, settings.tune.objective)
    rule = best_rule(tuned) if settings.gate.rule == "auto" else settings.gate.rule
    chosen = tuned[rules.index(rule)]
    if not evidence.truth.any():
        warn(
            "No bird could be held out, so nothing was tuned: the threshold is 0.5. Add recordings."
        )
    else:
        _show(tuned, rule, evidence, settings.tune.nocall_share, runs[CLASSIFIER].config.mel)
        if not evidence.calls(chosen.decision).any():
            warn("The model does best by calling nothing. Train longer, or on more recordings.")
    return tuned, rule


def _evidence(runs: Mapping[str, Run], nocall_share: float) -> Evidence:
    result, validation = runs[CLASSIFIER].result, runs[CLASSIFIER].validation()
    outlier = np.full((len(validation.kind), result.groups), np.nan, np.float32)
    for group, name in enumerate(GROUP_NAMES[: result.groups]):
        if name in runs:
            outlier[:, group] = runs[name].validation().logits[:, 0]
    return validation.evidence(outlier, np.array(result.group_of), nocall_share)


def _show(
    tuned: Sequence[Tuned], rule: Rule, evidence: Evidence, nocall_share: float, mel: MelSettings
) -> None:
    kinds = [kind for kind in NOCALL_TITLES if (evidence.kind == kind).any()]
    rows = []
    for each in tuned:
        called = evidence.calls(each.decision).sum(axis=1) > 0
        rates = [np.average(called, weights=evidence.kind == kind) for kind in kinds]
        name = each.decision.rule + (" (chosen)" if each.decision.rule == rule else "")
        hourly = [round(rate * 3600 / mel.window_s) for rate in rates]
        rows.append((name, each.f1, each.checked_f1, each.auc, *hourly))
    titles = [f"false calls/h,\n{NOCALL_TITLES[kind]}" for kind in kinds]
    header = ("gate", "row F1", "cross-\nchecked", "AUC", *titles)
    show_table(f"Validation, with {nocall_share:.0%} nocall", header, rows)
