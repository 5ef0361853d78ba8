"""Intervals and their arithmetic, against SciPy's tests and closed forms."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from sketch_pe.core.statistics import Statistic

mean_of, NORMAL = Statistic.of_samples, stats.norm.ppf(0.975)


def symmetric(seed, n, mean=0.0, scale=1.0):
    half = np.random.default_rng(seed).normal(scale=scale, size=n // 2)
    return mean + np.append(half, -half)


def test_symmetric_samples_get_students_intervals_alone_and_paired():
    a, b = symmetric(0, 12, 1), symmetric(1, 12, 3)
    assert mean_of(a).stderr == pytest.approx(stats.sem(a))
    assert mean_of(a).interval() == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    paired = stats.ttest_rel(b, a).confidence_interval(0.99)
    assert (mean_of(b) - mean_of(a)).interval(0.01) == pytest.approx(paired)


def test_a_sum_over_separate_units_gets_welchs_interval():
    a, b = symmetric(0, 6, 1, 3), symmetric(1, 20, 2)
    welch = stats.ttest_ind(a, -b, equal_var=False)
    total = mean_of(a).plus(mean_of(b))
    assert (total.dof, *total.interval()) == pytest.approx((welch.df, *welch.confidence_interval()))


def test_errors_of_which_only_the_size_is_known_do_not_cancel():
    a, b = symmetric(0, 8, 1), symmetric(1, 8, 2)
    one, other = (Statistic.of_stderr(stats.sem(each), 7, each.mean()) for each in (a, b))
    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert (one - other).interval() == pytest.approx(welch)


def test_a_known_error_gets_the_normal_interval():
    assert Statistic.of_stderr(2, value=1).interval() == pytest.approx(
        stats.norm.interval(0.95, 1, 2)
    )
    assert Statistic.of_stderr(math.inf).interval() == (-math.inf, math.inf)
    assert Statistic(3.0).interval() == (3, 3)


def test_the_terms_of_a_mean_give_its_standard_error():
    samples = symmetric(0, 30)
    assert Statistic.of_terms(samples / 30).stderr == pytest.approx(stats.sem(samples))


def test_heavy_tails_cost_degrees_of_freedom_and_light_ones_gain_none():
    assert Statistic.of_terms(np.resize([1.0, -1.0], 100)).effective_dof == pytest.approx(99)
    heavy = np.random.default_rng(0).laplace(size=1000)
    heavy -= heavy.mean()
    expected = 2 * 1000 / (stats.kurtosis(heavy, fisher=False) - 1)
    assert Statistic.of_terms(heavy).effective_dof == pytest.approx(expected)


def test_the_skewed_side_is_longer_by_johnsons_term():
    samples = np.random.default_rng(0).exponential(size=2000)
    low, high = mean_of(samples).interval()
    term = stats.sem(samples) * stats.skew(samples) / math.sqrt(2000) * (2 * NORMAL**2 + 1) / 6
    assert high + low - 2 * samples.mean() == pytest.approx(term, rel=1e-3)


def test_a_shared_bias_cancels_and_a_hidden_error_does_not():
    one = Statistic(1.0, bias=np.array([3.0]), hidden=4.0)
    assert one.half_width == pytest.approx(5 * NORMAL)
    assert (one - replace(one, value=0.0, hidden=3.0)).half_width == pytest.approx(5 * NORMAL)
    assert (one - one).interval() == (0, 0)


@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_intervals_scale_with_the_units(unit):
    terms = np.random.default_rng(0).exponential(size=30) - 1
    plain, scaled = (replace(Statistic.of_terms(u * terms), hidden=u) for u in (1.0, unit))
    assert np.divide(scaled.interval(), unit) == pytest.approx(plain.interval())


@pytest.mark.parametrize(("value", "size"), [(0.0, 1), (500.0, 500), (-0.1, 0.1)])
def test_identical_samples_get_the_rule_of_three(value, size):
    low, high = mean_of(np.full(100, value)).interval()
    assert (value - low, high - value) == pytest.approx([3 * size / 100] * 2, rel=0.01)


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda rng, n: rng.exponential(size=n), 1),
        (lambda rng, n: 1.0 * (rng.random(n) < 0.04), 0.04),
        (lambda rng, n: 500 - (rng.random(n) < 0.1) * rng.uniform(0, 400, n), 480),
    ],
    ids=["skewed", "rare success", "rare fall"],
)
def test_intervals_hold_for_awkward_samples(draw, truth):
    rng = np.random.default_rng(0)
    low, high = np.transpose([mean_of(draw(rng, 20)).interval() for _ in range(1000)])
    assert np.mean((low <= truth) & (truth <= high)) > 0.93


def test_a_constant_advantage_is_seen_through_any_spread_of_the_starts():
    starts = np.random.default_rng(0).normal(scale=1000, size=20)
    low, high = (mean_of(starts + 1) - mean_of(starts)).interval()
    assert 0.5 < low < 1 < high < 1.5
