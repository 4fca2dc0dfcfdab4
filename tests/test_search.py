from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.decision.rule import IMPOSSIBLE
from birdnd.decision.scopes import gated_tuning_set
from birdnd.decision.search import best_rule, search, tune_rules
from birdnd.decision.sweep import Tally, best_accuracy_cutoff, best_f1_threshold
from birdnd.decision.validation import Kind, Validation
from birdnd.metrics import row_f1
from birdnd.values import Rule

GROUP_OF = np.arange(6) % 3
RULES = get_args(Rule)


def evidence_of(seed, detector_skill, rows=3000, nocall_share=0.55):
    rng = np.random.default_rng(seed)
    kind = rng.choice([Kind.BIRD, Kind.NOISE], rows)
    truth = (rng.integers(6, size=rows)[:, None] == np.arange(6)) & (kind == Kind.BIRD)[:, None]
    logits = rng.normal(size=truth.shape) + 2.5 * truth
    outlier = rng.normal(size=(rows, 3)) + detector_skill * (0.5 - (truth[:, :3] | truth[:, 3:]))
    validation = Validation(logits, truth, kind, np.arange(rows), np.zeros(rows, int))
    scopes = [tuple(np.flatnonzero(group == GROUP_OF)) for group in range(3)]
    return gated_tuning_set(validation, outlier, scopes, GROUP_OF, 3, nocall_share)


@given(st.integers(0, 10_000))
def test_the_sweep_finds_what_brute_force_does(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random((25, 4)) < 0.2
    scores = (rng.normal(size=truth.shape) + truth).round(1)
    weights, fixed = rng.random(25), rng.random(truth.shape) < 0.1
    rows, species = np.nonzero(~fixed)
    tally = Tally(truth.sum(1), fixed.sum(1), (fixed & truth).sum(1), weights)
    found = best_f1_threshold(scores[rows, species], rows, truth[rows, species], tally)

    def f1(threshold):
        return row_f1(truth, fixed | (scores > threshold)) @ weights

    assert f1(found) == pytest.approx(max(map(f1, [-np.inf, *scores.ravel()])))


def test_a_cutoff_lies_midway_even_where_probabilities_saturate():
    outlier, is_outlier = np.array([50.0, 60, 80, 90]), np.array([False, False, True, True])
    assert best_accuracy_cutoff(outlier, is_outlier) == (70, 1)


def test_auto_keeps_a_gate_that_helps():
    tuned = tune_rules(evidence_of(0, detector_skill=4), RULES, "row_f1")
    assert best_rule(tuned) in ("routed", "soft")
    assert tuned[RULES.index("routed")].checked_f1 > tuned[0].checked_f1 + 0.05


def test_auto_drops_a_soft_gate_that_ranks_worse():
    plain, soft = tune_rules(evidence_of(0, detector_skill=4), ["none", "soft"], "row_f1")
    assert best_rule([plain, soft]) == "soft"
    assert best_rule([plain, replace(soft, auc=plain.auc - 0.01)]) == "none"


@pytest.mark.parametrize("seed", range(3))
def test_auto_drops_a_gate_that_knows_nothing(seed):
    assert best_rule(tune_rules(evidence_of(seed, detector_skill=0), RULES, "row_f1")) == "none"


@pytest.mark.parametrize("rule", ["routed", "all", "any"])
def test_the_objectives_differ_as_named(rule):
    tuning_set = evidence_of(1, detector_skill=2)
    by_f1, by_accuracy = (
        search(tuning_set, rule, objective) for objective in ("row_f1", "accuracy")
    )
    assert by_accuracy.cutoffs == pytest.approx([0, 0, 0], abs=0.4)
    assert tuning_set.weighted_f1(tuning_set.calls(by_f1)) > tuning_set.weighted_f1(
        tuning_set.calls(by_accuracy)
    )


def test_more_nocall_raises_the_thresholds():
    low, high = (
        search(evidence_of(0, 0, nocall_share=share), "none", "row_f1") for share in (0.1, 0.9)
    )
    assert min(high.thresholds) > max(low.thresholds)


def test_a_species_leaves_the_common_threshold_only_with_enough_recordings():
    def departure(rows):
        tuning_set = evidence_of(0, 0, rows)
        tuning_set.logits[:, 0] += 1.5
        thresholds = search(tuning_set, "none", "row_f1").thresholds
        return thresholds[0] - np.median(thresholds)

    assert abs(departure(60)) < 0.5 < 1 < departure(6000)


def test_on_one_scale_the_thresholds_vary_less_by_chance():
    def thresholds(on_one_scale):
        samples = [evidence_of(seed, 0, rows=200) for seed in range(20)]
        samples = [replace(each, on_one_scale=on_one_scale) for each in samples]
        return np.array([search(each, "none", "row_f1").thresholds for each in samples])

    plain, steady = thresholds(False), thresholds(True)
    assert steady.std(axis=1).mean() < 0.6 * plain.std(axis=1).mean()
    assert steady.mean(axis=1).std() < plain.mean(axis=1).std()
    best = np.mean(search(evidence_of(0, 0), "none", "row_f1").thresholds)
    assert steady.mean() == pytest.approx(best, abs=0.2)


def test_a_stranger_counts_by_its_hardest_disguise_and_not_for_its_own_species():
    kind = np.array([Kind.BIRD, *[Kind.SYNTHETIC] * 4, Kind.NOISE])
    logits = np.array([[9.0, 0], [9, 1], [8, 2], [9, 0], [9, -1], [0, 0]])
    source = np.array([[True, False]] * 5 + [[False, False]])
    validation = Validation(logits, source, kind, np.arange(6), np.zeros(6, int))
    tuning_set = gated_tuning_set(validation, np.zeros((6, 0)), [], np.zeros(2, int), 1, 0.6)
    assert tuning_set.logits.tolist() == [[9, 0], [IMPOSSIBLE, 2], [0, 0]]
    assert tuning_set.weights == pytest.approx([0.4, 0.4, 0.2])


def test_auto_never_takes_the_rule_that_vetoes_other_groups():
    plain, vetoing = tune_rules(evidence_of(0, detector_skill=4), ["none", "any"], "row_f1")
    assert best_rule([plain, replace(vetoing, f1=1, checked_f1=1)]) == "none"
