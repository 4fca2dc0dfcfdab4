"""`tune`: search thresholds on the stored validation logits, and write the model file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from birdnd.config import Job
from birdnd.errors import InputError, some_of
from birdnd.experiment.gates import Gate, best_gates
from birdnd.experiment.record import recorded_names
from birdnd.experiment.runs import Run, current_classifier
from birdnd.inference.commands import command
from birdnd.models.model_file import (
    Model,
    ModelInfo,
    Part,
    digests_of,
    write_model,
)
from birdnd.nocall.decision import Decision
from birdnd.nocall.field import for_field
from birdnd.nocall.search import Tuned, best_rule, tune_rules
from birdnd.nocall.validation import Evidence, Kind
from birdnd.ownership import require_own
from birdnd.report.metrics import share
from birdnd.settings import GROUP_NAMES, GateSettings, MelSettings, Rule, Settings
from birdnd.storage import digest
from birdnd.terminal import say, show_table, warn
from birdnd.versions import require_version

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
        (
            job.label,
            tuned.decision.rule,
            *(f1 if tuned.is_measured else None for f1 in (tuned.f1, tuned.checked_f1)),
        )
        for job, tuned in zip(jobs, results, strict=True)
    ]
    show_table("Sweep, scored on validation", ("job", "gate", "row F1", "cross-checked"), rows)


def check_model_path(settings: Settings) -> None:
    if settings.model.suffix != ".safetensors":
        raise InputError(
            f"{settings.model} is not named like a model. End model= with .safetensors."
        )
    require_own(settings.model.parent, [settings.model.name])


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
        raise LackingDetectors(settings.gate, classifier.result.group_of, settings.out)
    trials = [_Trial(gate, settings) for gate in gates]
    trial = max(trials, key=_Trial.merit)
    if len(trials) > 1:
        rows = [
            (
                each.gate.method,
                len(each.gate.detectors),
                each.chosen.decision.rule,
                each.chosen.checked_f1 if each.chosen.is_measured else None,
            )
            for each in trials
        ]
        show_table("Nocall methods", ("detector", "networks", "gate", "cross-checked"), rows)
    trial.report(settings)
    model = assemble(
        settings,
        trial.gate,
        trial.tuned,
        trial.field_decisions(settings),
        candidates_name(classifier, every),
    )
    return model, trial.chosen


def assemble(
    settings: Settings,
    gate: Gate,
    tuned: Sequence[Tuned],
    field: Sequence[Decision] = (),
    candidates: str = "",
) -> Model:
    result = gate.classifier.result
    runs = gate.runs
    if settings.tune.ensemble:
        runs |= {f"fold{run.config.fold}": run for run in gate.classifier.members()}
    weights = {
        f"{part}.{name}": array
        for part, run in runs.items()
        for name, array in run.weights().items()
    }
    parts = {
        part: Part(
            run=run.name,
            backbone=run.config.backbone.name if run.config.has_trunk else None,
            frames=run.config.frames,
            scopes=run.result.scopes,
        )
        for part, run in runs.items()
    }
    require_version(gate.classifier.config.versions, "mel", gate.classifier.folder.path)
    digests = digests_of(weights, parts, gate.method)
    info = ModelInfo(
        species=result.species,
        names=recorded_names(settings.out),
        group_of=result.group_of,
        mel=gate.classifier.config.mel,
        detector=gate.method,
        parts=parts,
        candidates=candidates,
        weights_digest=digests["weights_digest"],
        classifier_digest=digests["classifier_digest"],
        decisions={
            each.decision.rule: for_prediction(each.decision, gate, settings) for each in tuned
        },
        field_decisions={each.rule: for_prediction(each, gate, settings) for each in field} or None,
        best_rule=_auto_rule(settings, gate, tuned),
        gate=settings.gate,
        tune=settings.tune,
        versions=gate.classifier.config.versions,
    )
    return Model(info, weights, gate.classifier.learned_from())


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


class LackingDetectors(InputError):
    def __init__(self, gate: GateSettings, group_of: Sequence[int], out: Path) -> None:
        words = ["train", "detector", f"out={out}"]
        if gate.detector in ("auto", "oe"):
            words += [
                "-m",
                "group=" + ",".join(GROUP_NAMES[each] for each in sorted(set(group_of))),
            ]
        else:
            words.append(f"detector={gate.detector}")
        super().__init__(
            f"gate.rule={gate.rule} needs detectors that the model lacks. "
            f"Add gate.rule=auto to this command, or first run: {command(*words)}"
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

    def field_decisions(self, settings: Settings) -> list[Decision]:
        """Each rule again, for audio that is nearly all nocall."""
        tune = settings.tune
        if tune.field_nocall_share <= tune.nocall_share:
            return [each.decision for each in self.tuned]
        evidence = self.gate.evidence(tune.field_nocall_share)
        decisions = [for_field(evidence, each.decision) for each in self.tuned]
        if evidence.can_measure:
            field = decisions[self.gate.rules().index(self.chosen.decision.rule)]
            found = [
                share(evidence.calls(each), evidence.truth)
                for each in (self.chosen.decision, field)
            ]
            say(
                f"These thresholds find {found[0]:.0%} of validation's birds. Field audio gets "
                f"stricter ones, for {tune.field_nocall_share:.0%} nocall, "
                f"which find {found[1]:.0%}."
            )
        return decisions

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
        if not evidence.can_measure:
            warn(
                "Validation had no other birds to turn away, so false calls were not measured and "
                "will be many. Train again with data.nocall= naming field audio without "
                "your species."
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
