import numpy as np
import pytest
from scipy.stats import binom, binomtest

from reframe_agents.evaluation.intervals import Measure, interval, mean_interval


def mean_of(values, seed=0):
    rows = {n: (value,) for n, value in enumerate(values)}
    return Measure(rows, lambda means: means[..., 0], seed)


def test_an_interval_is_the_plain_bootstraps_whatever_the_order():
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 100, size=300).round()
    plain = np.percentile(rng.choice(values, (10_000, 300)).mean(1), [2.5, 97.5])
    assert interval(values) == pytest.approx(plain, abs=0.15)
    assert interval(values) == interval(values[::-1]) != mean_interval([mean_of(values, seed=1)])


@pytest.mark.parametrize(("count", "accuracy"), [(191, 80), (30, 90), (30, 97), (10, 90), (3, 70)])
def test_about_95_in_100_intervals_hold_the_true_accuracy(count, accuracy):
    coverage = 0
    for right in range(count + 1):
        low, high = interval([100] * right + [0] * (count - right))
        if low <= accuracy <= high:
            coverage += binom.pmf(right, count, accuracy / 100)
    assert coverage >= 0.93


@pytest.mark.parametrize("count", [1, 3, 30, 1000])
def test_at_0_and_100_the_interval_is_clopper_and_pearsons(count):
    low, _ = binomtest(count, count).proportion_ci()
    assert interval([100] * count) == pytest.approx([100 * low, 100])
    assert interval([0] * count) == pytest.approx([0, 100 - 100 * low])


@pytest.mark.parametrize("count", range(1, 9))
def test_winning_every_question_is_a_clear_difference_only_where_a_sign_test_agrees(count):
    low, _ = mean_interval([mean_of([100] * count).minus(mean_of([0] * count))])
    assert (low > 0) == (binomtest(count, count).pvalue < 0.05)


def test_pairing_finds_a_difference_that_the_two_intervals_hide():
    ours = [100] * 110 + [0] * 90
    theirs = [100] * 100 + [0] * 100
    assert interval(ours)[0] < interval(theirs)[1]
    assert mean_interval([mean_of(ours).minus(mean_of(theirs))]) == pytest.approx([2, 8], abs=0.6)


def test_there_is_no_interval_without_values_or_where_the_formula_is_often_undefined():
    assert interval([]) is None
    ratio = Measure({0: (1, 0), 1: (1, 0), 2: (1, 1)}, lambda means: means[..., 0] / means[..., 1])
    assert ratio.value == pytest.approx(3)
    assert mean_interval([ratio]) is None
