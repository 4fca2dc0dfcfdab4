from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.decision.rule import Decision, decide, detectors_needed, gated_logits, probability
from birdnd.values import Rule

GROUP_OF = np.array([0, 1, 2, 0])
rules = st.sampled_from(get_args(Rule))
seeds = st.integers(0, 10_000)


def random_case(seed, rule):
    rng = np.random.default_rng(seed)
    decision = Decision(rule=rule, thresholds=rng.normal(size=4), cutoffs=rng.normal(size=3))
    return rng.normal(0, 3, (30, 4)), rng.normal(0, 3, (30, 3)), decision


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("none", ["1100", "1100", "1100"]),
        ("routed", ["1000", "0000", "1100"]),
        ("all", ["1100", "0000", "1100"]),
        ("any", ["0000", "0000", "1100"]),
        ("soft", ["1000", "0000", "1100"]),
    ],
)
def test_each_rule_on_an_example(rule, expected):
    logits = np.array([[4.0, 4, -4, -4]] * 3)
    outlier = np.array([[-5.0, 5, 5], [5, 5, 5], [-5, -5, -5]])
    decision = Decision(rule=rule, thresholds=[0] * 4, cutoffs=[0] * 3)
    calls = decide(logits, outlier, GROUP_OF, decision)
    assert ["".join(map(str, row)) for row in calls.astype(int)] == expected


def test_all_does_not_wait_for_a_group_without_species():
    decision = Decision(rule="all", thresholds=[0, 0], cutoffs=[0, 0, 0])
    assert not decide(np.ones((1, 2)), np.array([[1, 1, np.nan]]), np.arange(2), decision).any()


@given(seeds, rules)
def test_a_gate_never_adds_a_call(seed, rule):
    logits, outlier, decision = random_case(seed, rule)
    assert not (decide(logits, outlier, GROUP_OF, decision) & (logits <= decision.thresholds)).any()


@given(seeds, rules)
def test_absent_detectors_remove_nothing(seed, rule):
    logits, outlier, decision = random_case(seed, rule)
    calls = decide(logits, outlier * np.nan, GROUP_OF, decision)
    assert (calls == (logits > decision.thresholds)).all()


@given(seeds, rules)
def test_skipping_unneeded_detectors_changes_nothing(seed, rule):
    logits, outlier, decision = random_case(seed, rule)
    sparse = np.where(detectors_needed(logits, GROUP_OF, decision), outlier, np.nan)
    expected = decide(logits, outlier, GROUP_OF, decision)
    assert (decide(logits, sparse, GROUP_OF, decision) == expected).all()


@given(seeds)
def test_soft_scales_the_score_by_the_normal_probability(seed):
    logits, outlier, _ = random_case(seed, "soft")
    expected = probability(logits) * probability(-outlier)[:, GROUP_OF]
    assert probability(gated_logits(logits, outlier, GROUP_OF, "soft")) == pytest.approx(expected)


def test_soft_stays_finite_and_ordered_at_extreme_logits():
    logits, outlier = np.float32([[20, 25, -100, 100]]), np.float32([[-100, -100, 100]])
    gated = gated_logits(logits, outlier, GROUP_OF, "soft")[0]
    assert np.isfinite(gated).all() and gated[2] < gated[0] < gated[1] < gated[3]
