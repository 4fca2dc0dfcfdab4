"""`tune`: search thresholds on the stored validation logits, and write the model file."""

from collections.abc import Sequence

import numpy as np

from birdnd.config import Job
from birdnd.errors import InputError, some_of
from birdnd.experiment.gates import Gate, best_gates
from birdnd.experiment.record import recorded_names
from birdnd.experiment.runs import Run, current_classifier
from birdnd.models.model_file import (
    NETWORK,
    Model,
    ModelInfo,
    Part,
    all_weights,
    digest_weights,
    write_model,
)
from birdnd.nocall.decision import Decision
from birdnd.nocall.search import Tuned, best_rule, tune_rules
from birdnd.nocall.validation import Evidence, Kind
from birdnd.settings import MelSettings, Rule, Settings
from birdnd.storage import digest
from birdnd.terminal import say, show_table, warn

NOCALL_TITLES = {
    Kind.STRANGER: "other birds",
    Kind.UNHEARD: "hidden species",
    Kind.NOISE: "noise",
    Kind.NOCALL: "nocall audio",
}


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


def check_model_path(settings: Settings) -> None:
    if settings.model.suffix != ".safetensors":
        raise InputError(
            f"{settings.model} is not named like a model. End model= with .safetensors."
        )


def check_ensemble(settings: Settings) -> None:
    if settings.tune.ensemble and (settings.split.fold != "all" or settings.split.strangers):
        raise InputError(
            "An ensemble needs a network of all species for each fold. Use preset=fast, "
            "or train in a new out= with split.fold=all and split.strangers=0."
        )


def tune(settings: Settings, classifier: Run) -> Tuned:
    """Search the thresholds, and write the model file."""
    check_model_path(settings)
    model, chosen = tuned_model(settings, classifier)
    write_model(settings.model, model)
    say(f"Wrote {settings.model}, with gate.rule={chosen.decision.rule}")
    return chosen


def candidates_name(classifier: Run, gates: Sequence[Gate]) -> str:
    """Changes when `tune` has other runs to choose from."""
    return digest([classifier.name, *(run.name for gate in gates for run in gate.detectors)])


def tuned_model(settings: Settings, classifier: Run) -> tuple[Model, Tuned]:
    """The classifier with the nocall method that does best, and the rule that `gate.rule` means."""
    check_ensemble(settings)
    every = best_gates(settings.out, classifier)
    gates = [gate for gate in every if settings.gate.detector in ("auto", gate.method)]
    gates = [
        gate
        for gate in gates or [Gate(classifier)]
        if settings.gate.rule in ("auto", *gate.rules())
    ]
    if not gates:
        raise lacking_detectors(settings.gate.rule)
    trials = [_Trial(gate, settings) for gate in gates]
    trial = max(trials, key=_Trial.merit)
    if len(trials) > 1:
        rows = [
            (
                each.gate.method,
                len(each.gate.detectors),
                each.chosen.decision.rule,
                each.chosen.checked_f1,
            )
            for each in trials
        ]
        show_table("Nocall methods", ("detector", "networks", "gate", "cross-checked"), rows)
    trial.report(settings)
    model = assemble(settings, trial.gate, trial.tuned, candidates_name(classifier, every))
    return model, trial.chosen


def assemble(settings: Settings, gate: Gate, tuned: Sequence[Tuned], candidates: str = "") -> Model:
    result = gate.classifier.result
    runs = gate.runs
    if settings.tune.ensemble:
        runs |= {f"fold{run.config.fold}": run for run in gate.classifier.members()}
    sources = {part: (run.weights(), NETWORK) for part, run in runs.items()}
    info = ModelInfo(
        species=result.species,
        names=recorded_names(settings.out),
        group_of=result.group_of,
        mel=gate.classifier.config.mel,
        detector=gate.method,
        parts={
            part: Part(
                run=run.name,
                backbone=run.config.backbone.name if run.config.has_trunk else None,
                frames=run.config.frames,
                scopes=run.result.scopes,
            )
            for part, run in runs.items()
        },
        candidates=candidates,
        # The loudness gate has no weights, so the method has to count as well.
        weights_digest=digest([digest_weights(all_weights(sources)), gate.method]),
        decisions={
            each.decision.rule: for_prediction(each.decision, gate, settings) for each in tuned
        },
        best_rule=_auto_rule(settings, gate, tuned),
        gate=settings.gate,
        tune=settings.tune,
    )
    return Model(info, sources)


def _auto_rule(settings: Settings, gate: Gate, tuned: Sequence[Tuned]) -> Rule:
    """Under `soft` a detector's own trunk hears every window, which only an ensemble may cost."""
    costly = any(run.config.has_trunk for run in gate.detectors) and not settings.tune.ensemble
    return best_rule([each for each in tuned if not (costly and each.decision.rule == "soft")])


def for_prediction(decision: Decision, gate: Gate, settings: Settings) -> Decision:
    """With the threshold for whole recordings, and all of them moved for an ensemble."""
    result = gate.classifier.result
    offset = result.ensemble_offset * settings.tune.ensemble
    whole = None if result.whole_threshold is None else result.whole_threshold + offset
    thresholds = tuple(each + offset for each in decision.thresholds)
    return decision.model_copy(update={"thresholds": thresholds, "whole_threshold": whole})


def lacking_detectors(rule: str) -> InputError:
    return InputError(
        f"gate.rule={rule} needs detectors that the model lacks. "
        "Run `birdnd train detector -m group=A,B,C` first, or use gate.rule=auto."
    )


class _Trial:
    """One gate with all its rules tuned."""

    def __init__(self, gate: Gate, settings: Settings) -> None:
        self.gate, self.evidence = gate, gate.evidence(settings.tune.nocall_share)
        self.tuned = tune_rules(self.evidence, gate.rules(), settings.tune.objective)
        rule = (
            _auto_rule(settings, gate, self.tuned)
            if settings.gate.rule == "auto"
            else settings.gate.rule
        )
        self.chosen = self.tuned[gate.rules().index(rule)]

    def merit(self) -> tuple[float, float]:
        """Where no method helps, the nearest one is kept, so that `gate.rule=` can still try it."""
        gated = [each.checked_f1 for each in self.tuned[1:]]
        return self.chosen.checked_f1, max(gated, default=0)

    def report(self, settings: Settings) -> None:
        gate, evidence = self.gate, self.evidence
        say(f"Tuning {some_of([run.name for run in gate.runs.values()])}")
        if lacking := gate.unguarded_groups():
            method = "" if settings.gate.detector == "auto" else f"{settings.gate.detector} "
            say(f"No {method}detector fits this classifier for group {', '.join(lacking)}")
        if not evidence.truth.any():
            warn(
                "No bird could be held out, so nothing was tuned: the threshold is 0.5. "
                "Add recordings."
            )
            return
        _show(
            self.tuned,
            self.chosen.decision.rule,
            evidence,
            settings.tune.nocall_share,
            gate.classifier.config.mel,
        )
        if not evidence.calls(self.chosen.decision).any():
            warn("The model does best by calling nothing. Train longer, or on more recordings.")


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
