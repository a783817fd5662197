"""Shapes whose cost would grow too fast with a table for each pair of terms. Explicit matrices are the reference."""

import pickle
import tracemalloc

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import betahat as bh
from betahat.accumulation import group_tables
from betahat.encoding import nesting, structure
from betahat.linalg import whitening

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

MAIN_EFFECTS = " + ".join(f"g{index}" for index in range(12))
FORMULAS = [
    f"y ~ x + {MAIN_EFFECTS}",
    f"y ~ 0 + {MAIN_EFFECTS} + x:g1 + g2:g3",
    f"y ~ {MAIN_EFFECTS} + x | store",
    "y ~ (g0 + g1 + g2 + g3 + g4 + g5)^2",
    "y ~ g0 * g1 * g2 * g3 + g4 + x",
    "y ~ g0 * C(g1, contrast='sum') * g2 * g4 * x",
]


def build_frame(row_count, factor_count, level_counts=(2, 3)):
    generator = np.random.default_rng(0)
    columns = {
        f"g{index}": generator.choice(list("abcdef"[: level_counts[index % len(level_counts)]]), row_count)
        for index in range(factor_count)
    }
    numbers = {"x": generator.normal(5, 1, row_count), "y": generator.normal(size=row_count)}
    return pl.DataFrame(
        columns | numbers | {"w": generator.lognormal(0, 3, row_count), "store": generator.integers(9, size=row_count)}
    )


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def run_with_tables(monkeypatch):
    """Call a function with a table for every pair of groupings, and separate indicator columns for every term."""

    def run(function):
        with monkeypatch.context() as patch:
            patch.setattr(group_tables, "_MIN_EXPLICIT_GROUPINGS", 10**9)
            patch.setattr(nesting, "_MIN_SHARED_ORDER", 10**9)
            structure.build_structure.cache_clear()
            try:
                return function()
            finally:
                structure.build_structure.cache_clear()

    return run


def assert_same_fit(actual, expected):
    assert list(actual.coef) == list(expected.coef)
    assert_allclose(list(actual.coef.values()), list(expected.coef.values()), rtol=1e-9, atol=1e-12)
    assert_allclose(list(actual.se.values()), list(expected.se.values()), rtol=1e-9)
    assert actual.notes == expected.notes


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "vcov": "HC1"}, {"vcov": bh.Cluster("store")}, {"ridge": 0.5}], ids=str
)
def test_summation_method_does_not_change_fit(formula, options, run_with_tables):
    frame = build_frame(900, 12)
    actual, expected = bh.fit(formula, frame, **options), run_with_tables(lambda: bh.fit(formula, frame, **options))
    assert_same_fit(actual, expected)
    assert_allclose(actual.predict(frame), expected.predict(frame), atol=1e-10)


@pytest.mark.parametrize("formula", FORMULAS)
def test_late_levels_survive_streaming_merging_and_saving(formula, run_with_tables, tmp_path):
    frame = build_frame(900, 12).sort("g1", "g3", descending=True)
    frame = frame.with_columns(x=pl.when(pl.col("g5") != "c").then("x"))
    parts = [frame[:200], frame[200:203], frame[203:]]
    expected = run_with_tables(lambda: bh.fit(formula, frame))
    assert_same_fit(bh.fit(formula, iter(parts)), expected)
    assert_same_fit(bh.fit(formula, frame[:450]).update(frame[450:]), expected)
    assert_same_fit(pickle.loads(pickle.dumps(bh.fit(formula, frame[:450]))).update(frame[450:]), expected)
    # A model with all the tables is what version 1 saved.
    run_with_tables(lambda: bh.fit(formula, frame).save(tmp_path / "model.json"))
    assert_same_fit(bh.load(tmp_path / "model.json"), expected)


def test_chunks_may_choose_different_explicit_groupings(run_with_tables):
    frame = build_frame(3000, 12).with_columns(g0=pl.int_range(3000).clip(2000).floordiv(4).cast(str) + "a")
    formula, parts = FORMULAS[0], [frame[:1000], frame[1000:2000], frame[2000:]]
    actual = bh.fit(formula, iter(parts))
    assert_same_fit(actual, run_with_tables(lambda: bh.fit(formula, frame)))


@pytest.mark.parametrize("formula", [FORMULAS[3], FORMULAS[4]])
def test_summation_method_does_not_change_analyses(formula, run_with_tables):
    frame = build_frame(900, 12)

    def analyze():
        fit = bh.fit(formula, frame)
        tables = [fit.anova(kind=3), fit.estimate_means("g0"), fit.effects(), bh.compare([formula], frame)]
        return [table.select(pl.selectors.float()).to_numpy() for table in tables]

    for actual, expected in zip(analyze(), run_with_tables(analyze), strict=True):
        assert_allclose(actual, expected, rtol=1e-8, atol=1e-12)


def test_factorial_needs_memory_for_its_groups_only():
    frame, names = build_frame(2000, 8, [2]), [f"g{index}" for index in range(8)]
    fit, peak_bytes = measure_peak_bytes(lambda: bh.fit(f"y ~ {' * '.join(names)}", frame))
    assert_allclose(fit.fitted(), frame.select(pl.col("y").mean().over(names))["y"], atol=1e-10)
    assert peak_bytes < 40e6  # a matrix of side 3^8 takes 690 MB


def test_many_categoricals_need_no_table_for_each_pair():
    frame = build_frame(1000, 150, [3]).drop("x", "w", "store")
    fit, peak_bytes = measure_peak_bytes(lambda: bh.fit("y ~ .", frame))
    dummies = [(frame[name] == level).to_numpy() for name in frame.columns[:-1] for level in "bc"]
    expected = np.linalg.lstsq(np.column_stack([np.ones(1000), *dummies]), frame["y"].to_numpy())[0]
    assert_allclose(list(fit.coef.values()), expected, atol=1e-10)
    assert peak_bytes < 25e6


@pytest.mark.parametrize("seed", range(4))
def test_screening_finds_exactly_the_dependent_columns(seed):
    generator = np.random.default_rng(seed)
    base = generator.integers(-9, 10, (60, 20)).astype(float)
    X = np.hstack([base, base @ generator.integers(-3, 4, (20, 2 * whitening._MIN_SCREENED_COLUMNS))])
    # These columns are too nearly dependent for one sweep in float64, but are not aliased.
    X[:, [30, 50]] += 2.0**-22 * generator.integers(-9, 10, (60, 2))
    X[:, 70] = X[:, 30] - X[:, 50]
    coefficients = np.array(list(bh.fit_arrays(X, generator.normal(size=60)).coef.values()))
    assert_array_equal(np.flatnonzero(~np.isnan(coefficients[1:])), [*range(20), 30, 50])


def test_wide_matrix_interpolates_with_its_first_columns():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(30, 500)), generator.normal(size=30)
    fit, peak_bytes = measure_peak_bytes(lambda: bh.fit_arrays(X, y))
    coefficients = np.array(list(fit.coef.values()))
    assert_allclose(coefficients[:30], np.linalg.solve(np.column_stack([np.ones(30), X[:, :29]]), y), rtol=1e-9)
    assert np.isnan(coefficients[30:]).all()
    assert peak_bytes < 60e6


def test_too_many_columns_in_total_are_refused_before_the_sums():
    frame = build_frame(100, 2100, [6]).drop("w", "store")

    def fit_model():
        with pytest.raises(bh.BetahatError, match=r"need 10,500 columns or more"):
            bh.fit("y ~ .", frame)

    assert measure_peak_bytes(fit_model)[1] < 30e6
