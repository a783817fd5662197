"""Large numeric chunks skip incomplete rows in the kernel, with the results of dropping them first."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import betahat as bh

ROW_COUNT = 150_001


def generate_table(missing_fraction):
    rng = np.random.default_rng(0)
    x, z = 1e9 + rng.random(ROW_COUNT), rng.integers(100, size=ROW_COUNT).astype("f4")
    table = {"x": x, "z": z, "y": x - z + rng.normal(size=ROW_COUNT)}
    for column in table.values():
        column[rng.random(ROW_COUNT) < missing_fraction] = np.nan
    return table


@pytest.mark.parametrize("use_nulls", [False, True])
@pytest.mark.parametrize("missing_fraction", [1e-4, 0.1, 0.7])
def test_fit_equals_that_of_the_complete_rows(missing_fraction, use_nulls):
    table = generate_table(missing_fraction)
    table["x"][np.isnan(table["y"]).argmax()] = np.inf  # in a dropped row
    is_complete = ~np.isnan(list(table.values())).any(axis=0)
    data = pl.DataFrame(table, nan_to_null=True) if use_nulls else table
    with pytest.warns(bh.BetahatWarning, match=f"Dropped {(~is_complete).sum():,} rows") as warnings:
        fits = [bh.fit("y ~ x + z", data, threads=thread_count) for thread_count in (1, 3)]
    for name, column in table.items():
        assert f"{name}: {np.isnan(column).sum():,}" in str(warnings[0].message)
    expected = bh.fit("y ~ x + z", {name: column[is_complete] for name, column in table.items()})
    assert fits[0].n == expected.n
    assert_allclose(fits[0].coef, expected.coef, rtol=1e-9)
    assert_allclose(fits[0].se, expected.se, rtol=1e-10)
    assert_array_equal(fits[0].coef, fits[1].coef)


def test_invalid_values_in_complete_rows_raise():
    table = generate_table(0.01)
    table["x"][9], table["z"][9], table["y"][9] = np.inf, 1, 1
    with pytest.raises(bh.BetahatError, match="'x' is inf at row 9"):
        bh.fit("y ~ x + z", table)
    with pytest.raises(bh.BetahatError, match="not a finite number"):
        bh.fit("y ~ sqrt(z - 1)", table)
    with pytest.raises(bh.BetahatError, match="has a missing value"):
        bh.fit("y ~ z", table, missing="raise")


@pytest.mark.parametrize("start", [0, 3, 8, 77])
def test_numbers_under_nulls_are_ignored(start):
    table = generate_table(0.01)
    is_valid = np.random.default_rng(1).random(ROW_COUNT) < 0.9
    # The memory under these nulls keeps its numbers, and other rows keep their NaN.
    frame = pl.DataFrame(table).with_columns(pl.when(pl.Series(is_valid)).then(pl.col("x")))[start:]
    arrays = {name: frame[name].to_numpy() for name in table}
    with pytest.warns(bh.BetahatWarning) as warnings:
        actual, expected = bh.fit("y ~ x + z", frame), bh.fit("y ~ x + z", arrays)
    assert str(warnings[0].message) == str(warnings[1].message)
    assert_array_equal(actual.coef, expected.coef)
