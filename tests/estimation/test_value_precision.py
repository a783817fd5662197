"""An expression means what it reads as, and rank and comparisons respect the precision of the stored values."""

import pickle

import duckdb
import numpy as np
import polars as pl
import pytest
from models.record_version_1 import OUTPUT_DIRECTORY
from numpy.testing import assert_allclose
from pytest import approx
from support.fits import ignore_warnings

import betahat as bh
from betahat.encoding.decimals import restore_decimals

pytestmark = ignore_warnings


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 300))
    a, b = rng.normal(50, 10, (2, 300)).astype("f4")
    dose = rng.choice([0.1, 0.2, 0.3, 0.7], 300)
    columns = {"x": x, "z": z, "a": a, "b": b, "total": a + b, "dose": dose, "group": np.arange(300) % 10}
    return pl.DataFrame(columns | {"y": x + z + dose + rng.normal(size=300)})


def convert_table(table, kind, directory):
    if kind == "parquet":
        table.write_parquet(directory / "table.parquet")
        return directory / "table.parquet"
    return {
        "polars": lambda: table,
        "lazy": table.lazy,
        "arrow": table.to_arrow,
        "pandas": table.to_pandas,
        "nullable": lambda: table.to_pandas().convert_dtypes(),
        "masked": lambda: {column.name: np.ma.masked_invalid(column.to_numpy()) for column in table},
        "duckdb": lambda: duckdb.from_arrow(table.to_arrow()),
        "generator": lambda: table.iter_slices(100),
    }[kind]()


@pytest.mark.parametrize(
    ("expression", "predicate"),
    [
        ("0 < x < 1", lambda x, z: 0 < x < 1),
        ("1 >= x > z > -1", lambda x, z: 1 >= x > z > -1),
        ("(0 < x) < 1", lambda x, z: (x > 0) < 1),
        ("-1 < x + z <= 2 * 0.5", lambda x, z: -1 < x + z <= 1),
    ],
)
def test_comparisons_chain_as_in_python(table, expression, predicate):
    expected = [predicate(x, z) for x, z in table["x", "z"].rows()]
    assert bh.design(f"y ~ I({expression})", table).X[:, 1].tolist() == expected


def test_missing_operand_makes_a_chain_missing(table):
    assert np.isnan(bh.fit("y ~ I(0 < x < z)", table).predict({"x": [-1.0], "z": [np.nan]})[0])


def test_version_1_chain_is_parenthesized():
    formulas = [bh.load(path).formula for path in OUTPUT_DIRECTORY.glob("*chain*.json")]
    assert formulas == ["y ~ z + I((2 < x) < 5) + I((5 > x) == 0)"]


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_decimals_equal_the_shortest_representation(dtype):
    values = np.random.default_rng(0).lognormal(-2, 1.5, 2000).astype(dtype)
    assert_allclose(restore_decimals(values), values.astype(str).astype(float), rtol=np.finfo(dtype).eps / 2)
    assert (restore_decimals(values).astype(dtype) == values).all()
    decimals = np.arange(1, 1000) / 1000
    assert restore_decimals(decimals.astype(dtype)).tolist() == decimals.tolist()


@pytest.mark.parametrize(
    "term",
    ["I(dose == 0.3)", "I(0.1 < dose <= 0.3)", "I(dose - 0.2 > 0)", "C(dose, ref=0.2)", "bins(dose, edges=[0.2, 0.7])"],
)
def test_float32_terms_equal_float64_terms(table, term):
    narrow = table.cast({"dose": pl.Float32})
    expected, actual = (bh.fit(f"y ~ {term}", data) for data in (table, narrow))
    assert dict(actual.coef) == approx(dict(expected.coef))
    assert_allclose(actual.predict(table), expected.predict(narrow))


@pytest.mark.parametrize(
    "kind", ["polars", "lazy", "arrow", "pandas", "nullable", "masked", "duckdb", "generator", "parquet"]
)
def test_float32_is_recognized_in_every_source(table, kind, tmp_path):
    table = table.with_columns(pl.when(pl.col("group") > 0).then(pl.col("a", "b", "total", "dose").cast(pl.Float32)))
    fit = bh.fit("y ~ a + b + total + C(dose)", convert_table(table, kind, tmp_path))
    assert fit.aliased == ("total",)
    assert list(fit.coef)[-3:] == ["C(dose)[0.2]", "C(dose)[0.3]", "C(dose)[0.7]"]


def test_float32_aliasing_survives_saving_updating_and_merging(table):
    formula, widened = "y ~ a + b + total + x", table.cast({pl.Float32: pl.Float64})
    expected = bh.fit("y ~ a + b + x", table).predict(table)
    first, second = bh.fit(formula, widened[:100]), bh.fit(formula, table[100:])
    for fit in (
        pickle.loads(pickle.dumps(bh.fit(formula, table))),
        first.update(table[100:]),
        bh.merge([first, second]),
    ):
        assert fit.aliased == ("total",)
        assert_allclose(fit.predict(table), expected, atol=1e-6)
        assert np.isnan(fit.predict(table[:1].with_columns(pl.col("total") + 1))[0])


def test_columns_outside_a_float32_dependency_stay_estimable(table):
    fit, expected = bh.fit("y ~ x + a + b + total", table), bh.fit("y ~ x + a + b", table)
    assert fit.test("x = 0").f == approx(expected.test("x = 0").f)
    assert fit.test("a + total = 0").f == approx(expected.test("a = 0").f)
    assert fit.vif()["vif"][0] == approx(expected.vif()["vif"][0])
    assert any("total is a linear combination of a, b." in note for note in fit.notes)


def test_float32_aliasing_by_group(table):
    assert bh.fit_by("y ~ a + b + total", table, by="group")["estimate"].fill_nan(None).is_null().all()
    assert bh.fit_by("y ~ a + b", table, by="group")["estimate"].is_finite().all()


@pytest.mark.parametrize("terms", ["year + I(year**2) + I(year**3)", "poly(year, 5)", "latitude * longitude", "time"])
def test_float32_signal_is_kept(table, terms):
    table = table.with_columns(
        year=pl.col("group") + 2000,
        latitude=40.7 + pl.col("x") / 100,
        longitude=-74 + pl.col("z") / 100,
        time=1.7e9 + 1000 * pl.col("x"),
    ).cast(pl.Float32)
    fit = bh.fit(f"y ~ {terms}", table)
    assert not fit.aliased and fit.rss == approx(bh.fit(f"y ~ {terms}", table.cast(pl.Float64)).rss)


def test_float32_predictor_does_not_make_a_fit_perfect(table):
    table = table.with_columns(step=1e5 * pl.col("group").cast(pl.Float32), y=1e5 * pl.col("group") + pl.col("z") / 1e3)
    assert bh.fit("y ~ step", table).rss == approx(bh.fit("y ~ group", table).rss)


@pytest.mark.parametrize(
    ("terms", "rank"),
    [
        ("center(years) + center(months)", 2),
        ("scale(years) + scale(months)", 2),
        ("I(years - 2000) + I((months - mean(months)) / sd(months))", 2),
        ("poly(years, 2) + poly(months, 2)", 3),
        ("(center(years) + center(months)) * z", 4),
        ("center(a) + scale(b) + center(total)", 3),
    ],
)
def test_centering_keeps_aliasing(table, terms, rank):
    table = table.with_columns(years=2000 + pl.col("x")).with_columns(months=12 * pl.col("years"))
    fit = bh.fit(f"y ~ {terms}", table)
    assert fit.rank == rank and np.isfinite(fit.predict(table)).all()


@pytest.mark.parametrize("decimal_count", [1, 2, 6])
def test_rounded_percentages_are_reported(table, decimal_count):
    fractions = (100 * np.random.default_rng(1).dirichlet([2, 3, 4], 300)).round(decimal_count)
    table = table.with_columns(a=fractions[:, 0], b=fractions[:, 1], c=fractions[:, 2])
    assert any("a, b, c are nearly collinear" in note for note in bh.fit("y ~ x + a + b + c", table).notes)
    assert not bh.fit("y ~ x + a + b", table).notes


@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize("vcov", ["classical", "HC1", "HC3", bh.Cluster("group"), bh.HAC(2)], ids=str)
def test_extreme_units_change_no_statistic(table, unit, vcov):
    def compute_scaled_results(unit):
        data = table.with_columns(pl.col("y") * unit, pl.col("x") / unit)
        fit = bh.fit("y ~ x + z", data, vcov=vcov)
        return {
            "t": np.asarray(pickle.loads(pickle.dumps(fit)).t),
            "overall": [fit.f, fit.r2, fit.sigma / unit, fit.digits > 10],
            "tests": [fit.test("x = 0").t, fit.test(["x = 0", "z = 0"]).f],
            "anova": fit.anova()["f"].to_numpy(),
            "vif": fit.vif()["vif"].to_numpy(),
            "intervals": fit.interval(data[:5]).to_numpy() / unit,
            "groups": bh.fit_by("y ~ x", data, by="group")["t"].to_numpy(),
            "compare": bh.compare(["y ~ x", "y ~ x + z"], data)["rmse"].to_numpy() / unit,
            "unusual": fit.unusual(3)["z"].to_numpy(),
            "checks": len(fit.check()),
            "influence": fit.influence(dfbetas=True).to_numpy(),
            "leave_one_out": fit.loo_rmse() / unit,
            "effects": fit.effects()["lower"].to_numpy() / fit.effects()["effect"].to_numpy(),
            "ridge": bh.fit("y ~ x + z", data, ridge="auto").r2,
        }

    expected = compute_scaled_results(1.0)
    for key, values in compute_scaled_results(unit).items():
        assert_allclose(values, expected[key], rtol=1e-6, err_msg=key)
