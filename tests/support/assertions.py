"""Comparisons of fits and of result tables."""

import numpy as np
import polars as pl
from numpy.testing import assert_allclose


def assert_same_table(actual, expected):
    """Compare the column names, and the values of the numeric columns."""
    assert actual.columns == expected.columns
    matrices = (table.select(pl.selectors.numeric()).to_numpy() for table in (actual, expected))
    assert_allclose(*matrices, rtol=1e-8, atol=1e-12)


def assert_same_fit(actual, expected, rtol, *, coef_rtol=None, coef_atol=0, equal_attributes=()):
    """Compare estimates and fit statistics within `rtol`, and counts and `equal_attributes` exactly."""
    assert list(actual.coef) == list(expected.coef)
    for name in ("n", "rank", *equal_attributes):
        assert getattr(actual, name) == getattr(expected, name), name
    assert_allclose(np.asarray(actual.coef), np.asarray(expected.coef), rtol=coef_rtol or rtol, atol=coef_atol)
    for name in ("se", "df_resid", "rss", "r2", "aic"):
        assert_allclose(np.asarray(getattr(actual, name)), np.asarray(getattr(expected, name)), rtol=rtol, err_msg=name)
