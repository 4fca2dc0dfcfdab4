"""Tuning a gate rule's thresholds on validation logits, and choosing among the rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from birdnd.arrays import Flags, Floats
from birdnd.decision.rule import IMPOSSIBLE, OPEN, Decision, gated_logits, vetoed_groups
from birdnd.decision.sweep import Tally, best_accuracy_cutoff, best_f1_threshold
from birdnd.decision.validation import Kind, TuningSet
from birdnd.values import Objective, Rule

ROUNDS = 2
# A species with this many validation recordings moves halfway to its own best threshold.
SHRINKAGE_RECORDINGS, SHRINKAGE_ON_ONE_SCALE = 30, 120
# Thresholds within this much row F1 of the best are as good, for all that validation can tell.
PLATEAU_F1 = 0.01
# How far, in logits, a species' own threshold is sought from the common one.
SPECIES_RANGE = 3.0
# Up to this many candidate calls, every logit is one.
ALL_CANDIDATES = 200_000
# A gate has to add this much row F1, both as tuned and cross-checked, to be chosen.
LEAST_GAIN = 0.005


@dataclass(frozen=True)
class Tuned:
    """The `checked` calls on each half of the recordings use thresholds from the other half."""

    decision: Decision
    f1: float
    checked_calls: Flags
    checked_f1: float
    auc: float | None
    cmap: float | None


def tune_rules(tuning_set: TuningSet, rules: Sequence[Rule], objective: Objective) -> list[Tuned]:
    in_first = np.unique(tuning_set.recording, return_inverse=True)[1] % 2 == 0
    first, second = tuning_set.subset(in_first), tuning_set.subset(~in_first)
    tuned = []
    plain = tuning_set.rankings("none")
    for rule in rules:
        decision = search(tuning_set, rule, objective)
        calls = tuning_set.calls(decision)
        f1 = tuning_set.weighted_f1(calls)
        if first.weights.any() and second.weights.any():
            calls[in_first] = first.calls(search(second, rule, objective))
            calls[~in_first] = second.calls(search(first, rule, objective))
        rankings = tuning_set.rankings(rule) if rule == "soft" else plain
        tuned.append(Tuned(decision, f1, calls, tuning_set.weighted_f1(calls), *rankings))
    return tuned


def best_rule(tuned: Sequence[Tuned]) -> Rule:
    """The best gate that helps, or none. Extra cutoffs always fit the rows they were tuned on."""
    plain = next(each for each in tuned if each.decision.rule == "none")
    helpful = [
        each
        for each in tuned
        if min(each.f1 - plain.f1, each.checked_f1 - plain.checked_f1) >= LEAST_GAIN
        # It can gain on average by silencing the species of every group but one.
        and each.decision.rule != "any"
        # A soft gate also changes every score, so it must not rank them worse.
        and (each.auc or 0) >= (plain.auc or 0)
    ]
    return max(helpful, key=lambda each: each.checked_f1, default=plain).decision.rule


def search(tuning_set: TuningSet, rule: Rule, objective: Objective) -> Decision:
    """The thresholds and cutoffs for one rule."""
    cutoffs = np.full(tuning_set.outlier.shape[1], OPEN)
    if not tuning_set.truth.any():
        return Decision(
            rule=rule, thresholds=(0,) * len(tuning_set.group_of), cutoffs=tuple(cutoffs)
        )
    candidates = _Candidates(tuning_set, rule)
    if rule not in ("none", "soft"):
        accurate = cutoffs.copy()
        groups = []
        # A synthetic negative may be taken for normal or not.
        judged = tuning_set.kind != Kind.SYNTHETIC
        for group in np.flatnonzero(~np.isnan(tuning_set.outlier).any(axis=0)).tolist():
            normal = tuning_set.normal[judged, group]
            # A group with no bird among the rows would learn to veto them all.
            if normal.any():
                accurate[group] = best_accuracy_cutoff(tuning_set.outlier[judged, group], ~normal)[
                    0
                ]
                groups.append(group)
        accurate = accurate.clip(-OPEN, OPEN)
        if objective == "fixed":
            cutoffs[~np.isnan(tuning_set.outlier).any(axis=0)] = 0
        elif objective == "accuracy":
            cutoffs = accurate
        else:
            # Two starts, because a strict gate pays only together with a lower threshold.
            climbs = [candidates.climb(start, groups) for start in (cutoffs, accurate)]
            cutoffs = max(climbs, key=candidates.f1)
    return Decision(
        rule=rule, thresholds=tuple(candidates.thresholds(cutoffs)), cutoffs=tuple(cutoffs)
    )


class _Candidates:
    """The logits that could become calls, as flat arrays in descending order."""

    def __init__(self, tuning_set: TuningSet, rule: Rule) -> None:
        self.tuning_set, self.rule = tuning_set, rule
        logits = gated_logits(tuning_set.logits, tuning_set.outlier, tuning_set.group_of, rule)
        present = tuning_set.truth.sum(axis=1)
        # No useful threshold calls several times as many species as there are.
        most = max(ALL_CANDIDATES, 4 * int(present.sum()))
        self.floor = IMPOSSIBLE
        if logits.size > most:
            self.floor = max(float(np.partition(logits, -most, axis=None)[-most]), IMPOSSIBLE)
        rows, species = np.nonzero(logits > self.floor)
        order = np.argsort(-logits[rows, species], kind="stable")
        self.rows, self.species = rows[order], species[order]
        self.scores = logits[self.rows, self.species].astype(np.float64)
        self.correct = tuning_set.truth[self.rows, self.species]
        self.groups = tuning_set.group_of[self.species]
        self.empty = Tally(present, present * 0, present * 0, tuning_set.weights)

    def passing(self, cutoffs: Floats) -> Flags:
        vetoed = vetoed_groups(
            self.tuning_set.outlier, cutoffs, self.tuning_set.group_of, self.rule
        )
        return ~vetoed[self.rows, self.groups]

    def tally(self, called: Flags) -> Tally:
        return self.empty.adding(self.rows[called], self.correct[called])

    def common_threshold(self, cutoffs: Floats) -> float:
        kept = self.passing(cutoffs)
        best = best_f1_threshold(self.scores[kept], self.rows[kept], self.correct[kept], self.empty)
        if not kept.any():
            return 0.0
        # Calling everything or nothing still needs a number.
        return float(np.clip(best, max(self.scores[-1] - 1, self.floor), self.scores[0] + 1))

    def f1(self, cutoffs: Floats) -> float:
        above = self.scores > self.common_threshold(cutoffs)
        return self.tally(above & self.passing(cutoffs)).f1()

    def climb(self, start: Floats, groups: Sequence[int]) -> Floats:
        """Improve the common threshold and each cutoff in turn."""
        cutoffs = start.copy()
        for _ in range(ROUNDS):
            above = self.scores > self.common_threshold(cutoffs)
            for group in groups:
                cutoffs[group] = -OPEN
                safe = above & self.passing(cutoffs)
                cutoffs[group] = OPEN
                at_stake = above & self.passing(cutoffs) & ~safe
                rows, correct = self.rows[at_stake], self.correct[at_stake]
                if len(rows):
                    normality = -self.tuning_set.outlier[rows, group]
                    best = best_f1_threshold(normality, rows, correct, self.tally(safe))
                    cutoffs[group] = np.clip(-best, -OPEN, OPEN)
        return cutoffs

    def plateau_middle(self, best: float, kept: Flags) -> float:
        """F1 is nearly flat around its peak, so chance moves the peak more than the middle."""
        trials = best + np.linspace(-SPECIES_RANGE, SPECIES_RANGE, 61)
        f1 = np.array([self.tally(kept & (self.scores > each)).f1() for each in trials])
        good = trials[f1 >= f1.max() - PLATEAU_F1]
        return float(good[0] + good[-1]) / 2

    def thresholds(self, cutoffs: Floats) -> Floats:
        """Each species' own best threshold, shrunk toward the common one."""
        common, kept = self.common_threshold(cutoffs), self.passing(cutoffs)
        shrinkage = SHRINKAGE_RECORDINGS
        if self.tuning_set.on_one_scale:
            common, shrinkage = self.plateau_middle(common, kept), SHRINKAGE_ON_ONE_SCALE
        low, high = max(common - SPECIES_RANGE, self.floor), common + SPECIES_RANGE
        everyone = self.tally(kept & (self.scores > common))
        in_range = np.flatnonzero(kept & (self.scores > low) & (self.scores <= high))
        rows, species = np.nonzero(self.tuning_set.truth)
        pairs = np.unique(np.stack([species, self.tuning_set.recording[rows]]), axis=1)[0]
        recordings = np.bincount(pairs, minlength=self.tuning_set.truth.shape[1])

        thresholds = np.full(len(recordings), common)
        for each in np.flatnonzero(recordings):
            own = in_range[self.species[in_range] == each]
            if not len(own):
                continue
            rows, correct, called = self.rows[own], self.correct[own], self.scores[own] > common
            others = Tally(
                everyone.present[rows],
                everyone.called[rows] - called,
                everyone.hits[rows] - (called & correct),
                everyone.weights[rows],
            )
            best = best_f1_threshold(self.scores[own], np.arange(len(own)), correct, others)
            # Where the common threshold already makes the same calls, it stays.
            if ((self.scores[own] > best) != called).any():
                trust = recordings[each] / (recordings[each] + shrinkage)
                thresholds[each] += trust * (np.clip(best, low, high) - common)
        return thresholds
