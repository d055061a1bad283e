import numpy as np
import pytest

from reframe_agents.evaluation.intervals import Measure, interval, mean_interval


def mean_of(values, seed=0):
    return Measure(
        {n: (value,) for n, value in enumerate(values)}, lambda means: means[..., 0], seed
    )


def test_an_interval_is_the_plain_bootstraps_whatever_the_order():
    rng = np.random.default_rng(0)
    values = rng.exponential(size=300).round(1)
    plain = np.percentile(rng.choice(values, (10_000, 300)).mean(1), [2.5, 97.5])
    assert interval(values) == pytest.approx(plain, abs=0.005)
    assert interval(values) == interval(values[::-1]) != mean_interval([mean_of(values, seed=1)])


def test_95_in_100_intervals_hold_the_true_accuracy():
    rng = np.random.default_rng(0)
    ranges = [interval(rng.random(191) < 0.8) for _ in range(200)]
    assert 0.91 <= np.mean([low <= 0.8 <= high for low, high in ranges]) <= 0.99


def test_pairing_finds_a_difference_that_the_two_intervals_hide():
    ours = [1] * 110 + [0] * 90
    theirs = [1] * 100 + [0] * 100
    assert interval(ours)[0] < interval(theirs)[1]
    assert mean_interval([mean_of(ours).minus(mean_of(theirs))]) == pytest.approx(
        [0.02, 0.08], abs=0.006
    )


def test_there_is_no_interval_without_values_or_where_the_formula_is_often_undefined():
    assert interval([]) is None
    ratio = Measure({0: (1, 0), 1: (1, 0), 2: (1, 1)}, lambda means: means[..., 0] / means[..., 1])
    assert ratio.value == pytest.approx(3)
    assert mean_interval([ratio]) is None
