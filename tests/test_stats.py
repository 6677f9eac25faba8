"""The statistics against SciPy and known values."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stats

try:
    from scipy import stats as scipy_stats
except ImportError:
    scipy_stats = None

needs_scipy = pytest.mark.skipif(scipy_stats is None, reason="needs scipy")
seeded = settings(max_examples=25)
sizes = st.integers(2, 300)
seeds = st.integers(0, 2**31)
sides = st.sampled_from(["two-sided", "greater", "less"])


@needs_scipy
@seeded
@given(sizes, sizes, st.floats(-5, 5), st.floats(0.01, 100), sides, seeds)
def test_welch_equals_scipy(n, m, shift, spread, alternative, seed):
    rng = np.random.default_rng(seed)
    a = rng.normal(shift, 1, n)
    b = rng.normal(0, spread, m)
    theirs = scipy_stats.ttest_ind(a, b, equal_var=False, alternative=alternative)
    expected = theirs.statistic, theirs.df, theirs.pvalue
    assert stats.welch_ttest(a, b, alternative) == pytest.approx(expected, rel=1e-8, abs=1e-300)


@needs_scipy
@seeded
@given(st.floats(1, 1e6), st.floats(0.31, 120))
def test_tails_equal_scipy_past_1e_minus_100(df, digits):
    t = min(scipy_stats.t.isf(10**-digits, df), 1e100)
    assert stats.t_tail(t, df) == pytest.approx(scipy_stats.t.sf(t, df), rel=1e-7, abs=0)


def test_a_tiny_p_value_is_not_rounded_to_zero():
    assert 2 * stats.t_tail(8.94, 4231) == pytest.approx(5.7e-19, rel=0.02, abs=0)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_units_do_not_matter(scale):
    a = np.array([1, 2, 4.0])
    b = np.array([3, 5, 9, 9.0])
    assert stats.welch_ttest(a * scale, b * scale) == pytest.approx(stats.welch_ttest(a, b))


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
@pytest.mark.parametrize("other", [[0.3] * 30, [0.1 + 0.2] * 30, [0.3, 0.1 + 0.2] * 15])
def test_equal_constants_never_reject_whatever_the_rounding(alternative, other):
    assert stats.welch_ttest([0.3] * 10, other, alternative) == (0, 38, 1)


@pytest.mark.parametrize(
    ("alternative", "above", "below"), [("two-sided", 0, 0), ("greater", 0, 1), ("less", 1, 0)]
)
def test_different_constants_reject(alternative, above, below):
    assert stats.welch_ttest([1] * 5, [0] * 5, alternative) == (math.inf, 8, above)
    assert stats.welch_ttest([0] * 5, [1e-200] * 5, alternative) == (-math.inf, 8, below)


@needs_scipy
def test_one_constant_sample_is_a_one_sample_test():
    theirs = scipy_stats.ttest_1samp([198, 199, 197.5], 200)
    assert stats.welch_ttest([198, 199, 197.5], [200] * 5) == pytest.approx(
        (theirs.statistic, 2, theirs.pvalue)
    )


@pytest.mark.parametrize(
    ("sample", "cause"),
    [([1], "at least 2"), ([[1, 2], [3, 4]], "flat"), ([1, math.nan], "NaN"), ([1, math.inf], "NaN")],
)
def test_bad_samples_raise(sample, cause):
    with pytest.raises(ValueError, match=cause):
        stats.welch_ttest(sample, [1, 2])


@needs_scipy
@seeded
@given(sizes, st.floats(0.5, 0.999), seeds)
def test_intervals_equal_scipy(n, confidence, seed):
    x = np.random.default_rng(seed).normal(size=n)
    mean, half = stats.t_interval(x, confidence)
    assert (mean - half, mean + half) == pytest.approx(
        scipy_stats.ttest_1samp(x, 0).confidence_interval(confidence)
    )


@seeded
@given(st.lists(st.floats(0, 1), max_size=8), st.floats(0.001, 0.5))
def test_holm_rejects_what_the_step_down_rule_rejects(pvalues, alpha):
    rejected = []
    for i in np.argsort(pvalues):
        if pvalues[i] * (len(pvalues) - len(rejected)) > alpha:
            break
        rejected.append(i)
    assert sorted(rejected) == np.flatnonzero(stats.holm(pvalues) <= alpha).tolist()
