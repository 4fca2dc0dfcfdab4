"""Putting an experiment's detectors together into gates for a classifier."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from birdnd.decision.rule import as_heard
from birdnd.decision.scopes import Scope, gated_tuning_set
from birdnd.decision.search import Tuned, tune_rules
from birdnd.decision.validation import TuningSet
from birdnd.encoders.waveform.frozen import WaveformEncoder
from birdnd.models.model_file import CLASSIFIER
from birdnd.runs.finished import Run, best_of, finished_runs
from birdnd.runs.run_config import RunConfig
from birdnd.storage import digest
from birdnd.values import GROUP_NAMES, Objective, Rule
from birdnd.versions import DETECTORS, FIRST_VERSION, HEADS


@dataclass(frozen=True)
class Gate:
    """A classifier, and networks of one nocall method. There may be none.

    The logits of its `partners`, from other experiments, are averaged with the classifier's.
    """

    classifier: Run
    detectors: tuple[Run, ...] = ()
    partners: tuple[Run, ...] = ()

    @property
    def voters(self) -> tuple[Run, ...]:
        return self.classifier, *self.partners

    @property
    def learned_before(self) -> list[int]:
        """Recordings that a fold's network had learned before they were held out."""
        return sorted({each for run in self.voters for each in run.result.learned_before})

    @property
    def method(self) -> str | None:
        settings = self.detectors[0].config.detector if self.detectors else None
        return settings.name if settings else None

    @property
    def runs(self) -> dict[str, Run]:
        # No detector's name can hold a +.
        partners = {f"{CLASSIFIER}+{n}": run for n, run in enumerate(self.partners, 1)}
        detectors = {run.config.part: run for run in self.detectors}
        return {CLASSIFIER: self.classifier} | partners | detectors

    @property
    def beside(self) -> WaveformEncoder | None:
        """The detectors' encoder, if they are on a frozen backbone and the classifier is not."""
        own = self.detectors[0].config.waveform if self.detectors else None
        return None if self.classifier.config.waveform else own

    @property
    def scopes(self) -> list[Scope]:
        return [scope for run in self.detectors for scope in run.result.scopes]

    @property
    def judges_species(self) -> bool:
        """Such detectors know what the classifier does not, so each species is its own group."""
        return bool(self.beside) and all(len(scope) == 1 for scope in self.scopes)

    @property
    def group_of(self) -> tuple[int, ...]:
        own = self.classifier.result.group_of
        return tuple(range(len(own))) if self.judges_species else own

    def unguarded_groups(self) -> list[str]:
        """The groups with a species that is normal to no detector."""
        left = np.delete(self.classifier.result.group_of, list(set().union(*self.scopes)))
        return [GROUP_NAMES[group] for group in np.unique(left)]

    def rules(self) -> list[Rule]:
        if not self.detectors:
            return ["none"]
        if self.judges_species:
            return ["none", "routed", "soft"]
        # `all` waits for every group's detector to object.
        everyone: list[Rule] = [] if self.unguarded_groups() else ["all"]
        return ["none", "routed", *everyone, "any", "soft"]

    def tuning_set(self, nocall_share: float) -> TuningSet:
        result, validation = self.classifier.result, self.classifier.validation()
        if self.partners:
            votes = [validation.logits, *(run.validation().logits for run in self.partners)]
            validation = replace(validation, logits=np.mean(votes, axis=0))
        outputs = [validation.logits[:, :0], *(run.validation().logits for run in self.detectors)]
        rows = gated_tuning_set(
            validation,
            np.hstack(outputs),
            self.scopes,
            np.array(self.group_of),
            len(result.species) if self.judges_species else result.groups,
            nocall_share,
            self.learned_before,
        )
        return replace(rows, on_one_scale=bool(self.classifier.config.frozen))

    def tuned(self, rows: TuningSet, rules: Sequence[Rule], objective: Objective) -> list[Tuned]:
        if self.judges_species:
            # Under such a gate, the bird-trained model sets the scale of every score.
            gated = replace(rows, on_one_scale=True)
            tuned = tune_rules(rows, [rule for rule in rules if rule == "none"], objective)
            tuned += tune_rules(gated, [rule for rule in rules if rule != "none"], objective)
        else:
            tuned = tune_rules(rows, rules, objective)
        return [_for_candidates(each, rows) for each in tuned] if self.beside else tuned


def _for_candidates(tuned: Tuned, rows: TuningSet) -> Tuned:
    """`soft` only lowers scores, so it makes the same calls if it hears just the candidates."""
    if tuned.decision.rule != "soft":
        return tuned
    absent = rows.outlier[~rows.normal & ~np.isnan(rows.outlier)]
    unheard = float(np.median(absent)) if len(absent) else 0.0
    decision = tuned.decision.model_copy(update={"unheard": unheard})
    auc, cmap = replace(rows, outlier=as_heard(rows.logits, rows.outlier, decision)).rankings(
        "soft"
    )
    return replace(tuned, decision=decision, auc=auc, cmap=cmap)


def best_gates(out: Path, classifier: Run) -> list[Gate]:
    """A gate for each method, with the best run for each of its networks."""

    def method(run: Run) -> Hashable:
        assert run.config.detector
        # One network for all species and a network for each cannot be mixed.
        name = run.config.detector.name
        return name, run.config.part == name, run.config.frozen

    return _gates(finished_runs(out, "detector"), classifier, method)


def recipe_gates(detectors: Iterable[Run], classifier: Run) -> list[Gate]:
    """A gate for each way in which detectors were trained."""
    return _gates(
        detectors,
        classifier,
        lambda run: digest(run.config.identity() | {"part": "", "members": ""}),
    )


def _gates(runs: Iterable[Run], classifier: Run, kind: Callable[[Run], Hashable]) -> list[Gate]:
    kinds: dict[Hashable, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        config = run.config
        if (
            config.dataset == classifier.config.dataset
            and config.parent in (None, classifier.name)
            and _goes_with(config, classifier.config)
        ):
            kinds[kind(run)][config.part].append(run)
    gates = [Gate(classifier, tuple(map(_best, parts.values()))) for parts in kinds.values()]
    return [gate for gate in map(_whole_groups, gates) if gate.detectors]


def _goes_with(detector: RunConfig, classifier: RunConfig) -> bool:
    if detector.frozen and not classifier.frozen:
        front_end = detector.encoder.code.front_end
        return front_end.recorded_in(detector.versions) == front_end.version()
    shares_graph = detector.frozen == classifier.frozen or not detector.learns
    is_heard_alike = detector.encoder == classifier.encoder or not detector.learns
    return shares_graph and is_heard_alike and _code(detector) == _code(classifier)


def _code(config: RunConfig) -> list[str]:
    """The versions that all the networks of one model must share."""
    code = config.encoder.code
    return [stage.recorded_in(config.versions) for stage in (code.front_end, code.network, HEADS)]


def _best(runs: Sequence[Run]) -> Run:
    """Format 1's detectors were not put on their folds' scale, so they give way to any others."""
    later = [run for run in runs if DETECTORS.recorded_in(run.config.versions) != FIRST_VERSION]
    return best_of(later or runs)


def _whole_groups(gate: Gate) -> Gate:
    """Networks for only some species of a group would veto all its others."""
    unguarded, group_of = gate.unguarded_groups(), gate.classifier.result.group_of
    kept = [
        run
        for run in gate.detectors
        if GROUP_NAMES[group_of[run.result.scopes[0][0]]] not in unguarded
    ]
    return Gate(gate.classifier, tuple(kept))
