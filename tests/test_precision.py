import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from birdnd.decision.precision import LEAST_ABOVE, Cut, Sample, sampling_weights


def sample(scores, right):
    return Sample(np.array(scores), np.array(right, bool), np.ones(len(scores)))


def cut_of(right, above):
    return Cut(0.5, above, right, right / max(above, 1), above)


@given(st.integers(0, 9999), st.floats(0.3, 1), st.integers(1, 80))
def test_a_threshold_keeps_enough_verdicts_and_no_lower_one_shows_more(seed, wanted, count):
    rng = np.random.default_rng(seed)
    scores = rng.integers(1, 21, count) / 20
    right = rng.random(count) < scores
    cut = sample(scores, right).best_cut(wanted, None, 0)
    if cut:
        passed = right[scores > cut.threshold]
        assert (len(passed), passed.sum()) == (cut.above, cut.right)
        assert cut.above >= LEAST_ABOVE and cut.threshold < 1
    others = [cut_of(right[scores >= each].sum(), (scores >= each).sum()) for each in scores]
    shown = [each.right for each in others if each.shows(wanted) and each.above >= LEAST_ABOVE]
    assert (cut.right if cut and cut.shows(wanted) else 0) == max(shown, default=0)


def test_the_lower_bound_is_wilsons():
    assert cut_of(18, 20).lower_bound == pytest.approx(0.699, abs=1e-3)


@given(st.integers(0, 40), st.integers(0, 5), st.sampled_from([0.5, 0.8, 0.9, 0.95]))
def test_the_verdicts_still_needed_are_just_enough(right, wrong, wanted):
    more = cut_of(right, right + wrong).more_needed(wanted)
    assert cut_of(right + more, right + wrong + more).shows(wanted)
    assert not more or not cut_of(right + more - 1, right + wrong + more - 1).shows(wanted)


def test_a_threshold_falls_only_where_the_verdicts_there_are_right():
    scores = np.linspace(0.9, 0.3, 10)
    assert 0.29 < sample(scores, [1] * 10).best_cut(0.9, 0.5, 0.2).threshold < 0.3
    assert sample(scores, [0, 1] * 5).best_cut(0.9, 0.5, 0.2) is None
    assert sample(scores[:6], [1] * 6).best_cut(0.9, 0.5, 0.2) is None


def test_a_precision_just_short_of_the_wanted_one_is_seldom_claimed():
    rng = np.random.default_rng(0)
    samples = (sample(rng.random(100), rng.random(100) < 0.88) for _ in range(200))
    cuts = [each.best_cut(0.9, 0, 0) for each in samples]
    assert sum(cut.shows(0.9) for cut in cuts if cut) <= 10


def test_a_review_at_a_raised_threshold_does_not_outvote_the_wrong_ones_below():
    scores = np.append(np.linspace(0.51, 0.99, 20), np.linspace(0.76, 0.98, 200))
    weights = sampling_weights(scores, np.repeat([0.5, 0.75], [20, 200]))
    both = Sample(scores, scores > 0.75, weights)
    assert both.cut(0.5).share == pytest.approx(0.5, abs=0.02)
    assert both.best_cut(0.9, 0.5, 0.5).threshold > 0.74
