"""What must not matter to a fit."""

from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.assertions import assert_same_fit
from threadpoolctl import threadpool_info

import betahat as bh

FORMULAS = [
    "y ~ x + z",
    "y ~ x * g + h",
    "y ~ 0 + g:z + C(h, contrast='sum') + offset(x)",
    "y ~ poly(x, 3) + scale(z) + g",
    "y ~ bs(x, df=6) + ns(z, df=3):h",
    "y ~ bins(x, 4, quantile=True) + rbf(z, 3)",
    "y ~ x + h | g",
]


def build_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=row_count), rng.gamma(3, size=row_count), rng.integers(0, 4, row_count)
    columns = {"x": x, "z": z, "g": np.array(list("abcd"))[g], "h": rng.choice(["u", "v", "w"], row_count)}
    extra_columns = {"w": rng.uniform(0.5, 2, row_count), "count": rng.integers(0, 4, row_count)}
    return pl.DataFrame({"y": 1 + x * g + np.sqrt(z) + rng.normal(size=row_count), **columns, **extra_columns})


assert_equivalent = partial(assert_same_fit, rtol=1e-10, coef_atol=1e-13)


@pytest.mark.parametrize("row_count", [300, 150_000])
@pytest.mark.parametrize("formula", FORMULAS)
def test_order_and_chunks_change_only_rounding(formula, row_count):
    data = build_table(row_count)
    full_fit, ordered = bh.fit(formula, data, weights="w"), data.sort("g", "x")
    assert_equivalent(bh.fit(formula, ordered, weights="w"), full_fit)
    cuts = [0, 1, 40, row_count // 2, row_count]
    chunks = [ordered[start:stop] for start, stop in pairwise(cuts)]
    assert_equivalent(bh.fit(formula, chunks, weights="w"), full_fit)


@pytest.mark.parametrize("vcov", ["classical", "HC3", bh.Cluster("firm", "batch")])
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.filterwarnings("ignore:The standard error of.*negative variance")
def test_counts_equal_repeated_rows(formula, vcov):
    data = build_table(300).with_columns(firm=pl.int_range(pl.len()) % 41, batch=pl.int_range(pl.len()) % 53)
    repeated = data[np.repeat(np.arange(300), data["count"])]
    frequency_fit = bh.fit(formula, data, weights="w", freq="count", vcov=vcov)
    assert_equivalent(frequency_fit, bh.fit(formula, repeated, weights="w", vcov=vcov), rtol=1e-9)


@pytest.mark.parametrize("row_count", [300, 150_000])
@pytest.mark.parametrize(("scale", "shift"), [(2.0**-200, 0), (1e90, 0), (1, 2.0**30), (-1 / 3, 5)])
def test_rescaling_and_shifting(row_count, scale, shift):
    data = build_table(row_count).with_columns((pl.col("x") * 1024).round() / 1024)
    before = bh.fit("y ~ x + z * g", data)
    after = bh.fit("y ~ x + z * g", data.with_columns(pl.col("x") * scale + shift))
    assert_allclose(after.coef["x"] * scale, before.coef["x"], rtol=1e-11)
    assert_allclose(np.abs(after.t)[1:], np.abs(before.t)[1:], rtol=1e-10)
    assert_allclose(after.fitted(), before.fitted(), atol=1e-11)


@pytest.mark.parametrize("formula", FORMULAS[:5])
def test_threads_change_no_bit(formula):
    data, settings = build_table(1_100_000), threadpool_info()
    serial, *parallel = (bh.fit(formula, data, vcov="HC1", threads=threads) for threads in (1, 5))
    for other in parallel:
        assert (serial.coef, serial.se, serial.rss) == (other.coef, other.se, other.rss)
    assert threadpool_info()[: len(settings)] == settings


@pytest.mark.parametrize("row_count", [300, 150_000])
def test_residuals_are_orthogonal_to_the_columns(row_count):
    data = build_table(row_count)
    residuals = bh.fit("y ~ x * g + log(z)", data, weights="w").residuals() * data["w"].to_numpy()
    dummies = data["g"].to_dummies().to_numpy().T
    columns = np.array([*dummies, *(dummies * data["x"].to_numpy()), np.log(data["z"])])
    assert np.abs(columns @ residuals / np.linalg.norm(columns, axis=1)).max() < 1e-12 * np.linalg.norm(residuals)


@pytest.mark.parametrize("formula", [*FORMULAS, "y ~ I(exp(x) * log(z) - mean(x)) + I(z**1.5)"])
def test_a_row_predicts_the_same_alone_and_in_a_batch(formula):
    data = build_table(70_000)
    fit = bh.fit(formula, data)
    batch = fit.predict(data)
    assert_array_equal([fit.predict(data[row : row + 1])[0] for row in range(0, 70_000, 3001)], batch[::3001])
    assert_array_equal(fit.fitted(), batch)


def test_missing_values_equal_dropped_rows():
    data = build_table(200_000)
    rng = np.random.default_rng(1)
    incomplete = data.with_columns(pl.when(pl.lit(rng.random(200_000) > 0.01)).then(pl.col(name)) for name in "yxgw")
    with pytest.warns(bh.BetahatWarning, match="Dropped"):
        fit = bh.fit("y ~ poly(x, 2) + g + I(z > 2)", incomplete, weights="w")
    assert_equivalent(fit, bh.fit("y ~ poly(x, 2) + g + I(z > 2)", incomplete.drop_nulls(), weights="w"))
    assert fit.n_dropped == 200_000 - fit.n == np.isnan(fit.residuals()).sum()
