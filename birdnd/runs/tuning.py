"""Choosing a classifier's gate and thresholds, from the stored validation logits."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from birdnd.decision.field_thresholds import for_field
from birdnd.decision.rule import Decision, rule_meant
from birdnd.decision.search import Tuned, best_rule
from birdnd.decision.validation import Kind
from birdnd.errors import InputError, counted
from birdnd.hints import command, key
from birdnd.metrics import share
from birdnd.models.model_card import Accuracy, ModelCard, RuleFigures, ValidationFigures
from birdnd.models.model_file import Model
from birdnd.runs.assembly import assemble
from birdnd.runs.finished import Run
from birdnd.runs.gates import Gate, best_gates
from birdnd.settings import GateSettings, Settings, TuneSettings
from birdnd.storage import digest
from birdnd.terminal import say, warn
from birdnd.versions import installed_version

NOCALL_TITLES = {
    Kind.SYNTHETIC: "synthetic negatives",
    Kind.HIDDEN: "held-out species",
    Kind.NOISE: "noise",
    Kind.NOCALL: "nocall audio",
}


def check_ensemble(settings: Settings) -> None:
    if settings.tune.ensemble and (settings.split.fold != "all" or settings.split.strangers):
        raise InputError(
            "An ensemble needs a network of all species for each fold. Use preset=fast, "
            "or train in a new out= with split.fold=all and split.strangers=0."
        )


def candidates_name(classifier: Run, gates: Sequence[Gate]) -> str:
    """Changes when `tune` has other runs to choose from."""
    return digest([classifier.name, *(run.name for gate in gates for run in gate.detectors)])


def tuned_model(settings: Settings, classifier: Run, partners: Sequence[Run] = ()) -> Model:
    """The classifier with the nocall method that does best."""
    check_ensemble(settings)
    if partners and settings.tune.ensemble:
        raise InputError("An ensemble of experiments does without their folds. Use preset=fast.")
    every = best_gates(settings.out, classifier)
    gates = [gate for gate in every if settings.gate.detector in ("auto", gate.method)]
    gates = [
        gate
        for gate in gates or [Gate(classifier)]
        if settings.gate.rule in ("auto", *gate.rules())
    ]
    if not gates:
        raise LackingDetectors(settings.gate, settings.out, any(e.judges_species for e in every))
    say("Tuning the thresholds")
    trials = [_Trial(replace(gate, partners=tuple(partners)), settings) for gate in gates]
    trial = max(trials, key=_Trial.merit)
    trial.warn_of_gaps(settings.gate)
    field = trial.field_decisions(settings.tune)
    figures = trial.figures(field, trials) if trial.tuning_set.can_measure else None
    candidates, card = candidates_name(classifier, every), _card(trial.gate, figures)
    return assemble(settings, trial.gate, trial.tuned, trial.best_rule, field, candidates, card)


class LackingDetectors(InputError):
    def __init__(self, gate: GateSettings, out: Path, judges_species: bool) -> None:
        method = [] if gate.detector == "auto" else [key("detector", gate.detector)]
        problem = (
            "needs detectors that the model lacks. Add gate.rule=auto to this command, or first "
            f"run: {command('train', 'detector', key('out', out), *method)}"
        )
        if judges_species and gate.rule in ("all", "any"):
            problem = "needs groups, and these detectors judge each species apart. "
            problem += "Use gate.rule=routed or gate.rule=soft."
        super().__init__(f"gate.rule={gate.rule} {problem}")


def _card(gate: Gate, figures: ValidationFigures | None) -> ModelCard:
    config, backbone = gate.classifier.config, gate.classifier.config.backbone
    beside = gate.beside
    methods = {
        f"{each.detector}"
        + f"; loss {each.loss}" * each.learns
        + f"; on {each.backbone.name}" * bool(beside)
        for each in (run.config for run in gate.detectors)
    }
    facts = gate.classifier.result.training
    start: Literal["file", "published", "random"] = (
        "file" if backbone.file else "published" if backbone.pretrained else "random"
    )
    partners = filter(None, (run.result.training for run in gate.partners))
    return ModelCard(
        birdnd_version=installed_version(),
        start="model" if facts and facts.is_fine_tuned else start,
        loss=str(config.loss),
        label_noise=config.label_noise,
        detectors=" or ".join(sorted(methods)) or None,
        detector_licence=beside.licence(gate.detectors[0].config.backbone.name) if beside else None,
        train=config.train,
        augmented=any(value for name, value in config.augment if name != "snr_db"),
        seed=config.seed,
        folds=len(config.members) or 1,
        has_teacher=any(run.config.teacher for run in gate.voters),
        training=facts,
        partner_licences=tuple(each for own in partners for each in own.licences),
        validation=figures,
    )


class _Trial:
    """One gate with all its rules tuned."""

    def __init__(self, gate: Gate, settings: Settings) -> None:
        self.gate, self.tuning_set = gate, gate.tuning_set(settings.tune.nocall_share)
        self.tuned = gate.tuned(self.tuning_set, gate.rules(), settings.tune.objective)
        # Under `soft` their own backbones score every window, which only an ensemble may cost.
        costly = (
            any(run.config.trains_backbone for run in gate.detectors) and not settings.tune.ensemble
        )
        usable = [each for each in self.tuned if not (costly and each.decision.rule == "soft")]
        if gate.beside:
            # A cutoff would decide alone: on nearly every window, and no stricter in the field.
            usable = [each for each in usable if each.decision.rule in ("none", "soft")]
        self.best_rule = best_rule(usable)
        self._position = gate.rules().index(rule_meant(settings.gate.rule, self.best_rule))
        self.chosen = self.tuned[self._position]

    def merit(self) -> tuple[float, float]:
        """Where no method helps, the nearest one is kept, so that `gate.rule=` can still try it."""
        gated = [each.checked_f1 for each in self.tuned[1:]]
        return self.chosen.checked_f1, max(gated, default=0)

    def field_decisions(self, tune: TuneSettings) -> list[Decision]:
        """Each rule again, for audio that is nearly all nocall."""
        if tune.field_nocall_share <= tune.nocall_share:
            return [each.decision for each in self.tuned]
        tuning_set = self.gate.tuning_set(tune.field_nocall_share)
        return [for_field(tuning_set, each.decision) for each in self.tuned]

    def warn_of_gaps(self, asked: GateSettings) -> None:
        if lacking := self.gate.unguarded_groups():
            method = "" if asked.detector == "auto" else f"{asked.detector} "
            say(f"This classifier has no {method}detector for group {', '.join(lacking)}")
        if self.gate.learned_before:
            warn(self._about_earlier_model())
        if not self.tuning_set.truth.any():
            warn(
                "No bird could be held out, so nothing was tuned: the threshold is 0.5. "
                "Add recordings."
            )
        elif not self.tuning_set.can_measure:
            warn(
                "Validation had no other birds to turn away, so false calls were not measured and "
                "will be many. Train again with data.nocall= naming field audio without "
                "your species."
            )
        elif not self.tuning_set.calls(self.chosen.decision).any():
            warn("The model does best by calling nothing. Train longer, or on more recordings.")

    def _about_earlier_model(self) -> str:
        learned, rows = self.gate.learned_before, self.tuning_set
        birds = rows.recording[rows.kind == Kind.BIRD]
        if np.isin(birds, learned).any():
            return (
                "The earlier model had learned every bird that could be held out, so validation "
                "flatters this one, and its thresholds may miss birds. Add new recordings."
            )
        if np.isin(rows.recording, learned).any():
            return (
                "The earlier model had learned all the nocall audio, so false calls will be "
                "more than validation shows. Add new recordings to data.nocall."
            )
        return (
            f"Validation leaves out {counted(len(learned), 'recording')} that the "
            f"earlier model had learned, so thresholds rest on {len(set(birds))} of birds."
        )

    def figures(self, field: Sequence[Decision], trials: Sequence[_Trial]) -> ValidationFigures:
        rows, decision = self.tuning_set, field[self._position]
        calls, truth = rows.calls(self.chosen.decision), rows.truth
        hits, called, present = (rows.weights @ each for each in (calls & truth, calls, truth))
        is_stricter = decision != self.chosen.decision
        return ValidationFigures(
            recordings=len(set(rows.recording[rows.kind == Kind.BIRD])),
            has_real_nocall=bool((rows.kind == Kind.NOCALL).any()),
            on_soundscapes=rows.on_soundscapes,
            chosen=self._rule_figures(self.chosen),
            cmap=self.chosen.cmap,
            overall=_accuracy(sum(hits), sum(called), sum(present)),
            field_recall=share(rows.calls(decision), truth) if is_stricter else None,
            by_species=tuple(map(_accuracy, hits, called, present, strict=True)),
            rules=(
                self._rule_figures(self.tuned[0]),
                *(trial._rule_figures(each) for trial in trials for each in trial.tuned[1:]),
            ),
        )

    def _rule_figures(self, tuned: Tuned) -> RuleFigures:
        rows, rule = self.tuning_set, tuned.decision.rule
        called = rows.calls(tuned.decision).sum(axis=1) > 0
        per_hour = 3600 / self.gate.classifier.config.encoder.grid.window_s
        return RuleFigures(
            detector=None if rule == "none" else self.gate.method,
            rule=rule,
            f1=tuned.f1,
            checked_f1=tuned.checked_f1,
            auc=tuned.auc,
            false_per_hour={
                title: round(per_hour * called[own].mean())
                for kind, title in NOCALL_TITLES.items()
                if (own := rows.kind == kind).any()
            },
        )


def _accuracy(hits: float, called: float, present: float) -> Accuracy:
    return Accuracy(
        recall=hits / present if present else None, precision=hits / called if called else None
    )
