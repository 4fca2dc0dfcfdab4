import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from birdnd.decision import correction
from birdnd.decision.probabilities import Reliability
from birdnd.decision.rule import probability
from birdnd.results.embeddings import unit

# The chance of being right, by the logit of the score. The last is no curve that can be fitted.
TRUTHS = (
    lambda logits: probability(1.5 * logits - 1),
    lambda logits: probability(5 * logits - 5),
    lambda logits: 0.8 * probability(2 * logits),
    lambda logits: 0.5 + 0.48 * probability(3 * logits - 3),
    lambda logits: np.full(len(logits), 0.87),
    lambda logits: 0.95 * probability(3 * logits) - 0.5 * probability(3 * logits - 9),
)


def simulated(truth, verdicts, rng):
    logits = rng.exponential(1.5, 2000) - 1.1
    scores, chances = probability(logits), truth(logits)
    right = rng.random(verdicts) < chances[:verdicts]
    return Reliability(scores, scores[:verdicts], right), scores, chances


def test_the_intervals_cover_a_simulated_truth():
    rng, covered, is_safe = np.random.default_rng(0), [], []
    for truth in TRUTHS:
        for verdicts in (30, 60, 100, 200) * 2:
            fitted, scores, chances = simulated(truth, verdicts, rng)
            precisions = np.array([*(chances[scores >= each].mean() for each in fitted.floors), 1])
            band = rng.integers(len(fitted.floors))
            pairs = [
                (fitted.lowest_band(0.9), np.argmax(precisions >= 0.9)),
                (fitted.precision(band), precisions[band]),
                (fitted.chance(band), chances[fitted.band_of(scores) == band].mean()),
            ]
            covered.append([each.low <= true <= each.high for each, true in pairs])
            if (safe := int(fitted.lowest_band(0.9).high)) < len(fitted.floors):
                is_safe.append(precisions[safe] >= 0.9)
    assert np.mean(covered, axis=0).min() > 0.87
    assert len(is_safe) >= 5 and all(is_safe)


def test_the_verdicts_that_are_asked_for_settle_a_species_that_is_always_right():
    scores = np.random.default_rng(0).uniform(0.3, 1, 500)

    def after(verdicts, is_right=True):
        return Reliability(scores, scores[:verdicts], np.full(verdicts, is_right))

    more = after(5).more_needed(0.9)
    assert 10 <= more <= 100 and after(5 + more).more_needed(0.9) == 0
    assert after(100).lowest_band(0.9).high == 0
    assert after(40, is_right=False).more_needed(0.9) is None


@pytest.mark.parametrize("scores", [[0.5], [1.0] * 9, [0.3, 1.0]])
def test_few_or_equal_scores_give_an_interval(scores):
    scores = np.array(scores)
    low, middle, high = Reliability(scores, scores, scores > 0).precision(0)
    assert 0 < low < middle < high <= 1


@given(st.integers(0, 99), st.integers(4, 60))
def test_without_an_offset_the_correction_is_a_logistic_regression(seed, count):
    rng = np.random.default_rng(seed)
    features, targets = unit(rng.normal(size=(count, 8))), np.arange(count)[:, None] % 2
    weights, biases = correction.fit_correction(features, 0 * targets, targets, 1 + 0 * targets)
    inputs = np.column_stack([features, np.full(count, correction.CONSTANT_FEATURE)])
    plain = LogisticRegression(alpha=correction.RIDGE, fit_intercept=False, tol=1e-8)
    expected = plain.fit(inputs, targets[:, 0]).decision_function(inputs)
    np.testing.assert_allclose(features @ weights[0] + biases, expected, atol=0.1, rtol=0.05)
