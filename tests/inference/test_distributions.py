"""Tail areas and critical values against SciPy and 60-digit arithmetic."""

from itertools import product

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from betahat.linalg.distributions import compute_f_p_value, compute_t_critical, compute_t_p_value


@mpmath.workdps(60)
def compute_exact_tail(f, df_tested, df_error):
    a, b = mpmath.mpf(df_error) / 2, mpmath.mpf(df_tested) / 2
    return float(mpmath.betainc(a, b, 0, a / (a + b * f), regularized=True))


@pytest.mark.parametrize("df", [0.5, 1, 2, 7.3, 30, 400])
def test_tails_match_exact_values(df):
    for t in [1e-9, 0.3, 1, 1.7, 1.8, 4, 30, 1e3, 1e40]:
        expected = compute_exact_tail(mpmath.mpf(t) ** 2, 1, df)
        assert_allclose(compute_t_p_value(-t, df), expected, rtol=1e-12, atol=1e-300)
    for f, df_tested in product([1e-3, 0.9, 1, 1.2, 5, 1e4], [2, 5.5, 300]):
        expected = compute_exact_tail(f, df_tested, df)
        assert_allclose(compute_f_p_value(f, df_tested, df), expected, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("df", [1, 3, 12.5, 1e3, 1e6, 1e9, 1e15, np.inf])
def test_t_matches_scipy(df):
    t, levels = np.geomspace(0.01, 37, 60), np.array([0.1, 0.5, 0.95, 0.999, 1 - 1e-12])
    assert_allclose(compute_t_p_value(t, df), 2 * special.stdtr(df, -t), rtol=1e-12)
    expected = -special.stdtrit(df, (1 - levels) / 2)
    assert_allclose([compute_t_critical(level, df) for level in levels], expected, rtol=1e-12)


def test_limits_and_undefined_values():
    assert_array_equal(compute_t_p_value(np.array([[0, np.inf, np.nan]]), [[5], [0]]), [[1, 0, np.nan], [np.nan] * 3])
    assert np.isnan([compute_f_p_value(-1, 2, 3), compute_f_p_value(1, 0, 3), compute_t_critical(0.9, 0)]).all()
