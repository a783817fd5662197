"""Every kind of table gives the same fit, and options and bad values get their due."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import betahat as bh

FORMULA = "y ~ x + k + g + flag + day"


def build_columns(row_count):
    rng = np.random.default_rng(0)
    return {
        "y": rng.normal(size=row_count),
        "x": rng.normal(size=row_count).astype(np.float32),
        "k": rng.integers(0, 200, row_count).astype(np.uint8),
        "g": rng.choice(["a", "b", "ç long name"], row_count),
        "flag": rng.random(row_count) < 0.5,
        "day": np.datetime64("2024-01-01") + rng.integers(0, 99, row_count),
    }


TABLES = {
    "lists": lambda data: {name: column.tolist() for name, column in data.items()},
    "pandas": pd.DataFrame,
    "pandas objects": lambda data: pd.DataFrame(data).astype({"g": object, "x": object}),
    "pandas categories": lambda data: pd.DataFrame(data).astype({"g": "category"}),
    "pandas nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "pandas on arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars categories": lambda data: pl.DataFrame(data).cast({"g": pl.Categorical, "day": pl.Datetime}),
    "polars in chunks": lambda data: pl.concat(list(pl.DataFrame(data).iter_slices(999)), rechunk=False),
    "arrow": pa.table,
    "records": lambda data: np.rec.fromarrays(list(data.values()), names=list(data)),
}


@pytest.mark.parametrize("row_count", [100, 130_000])
@pytest.mark.parametrize("kind", TABLES)
def test_every_table_gives_the_same_fit(kind, row_count):
    data = build_columns(row_count)
    dummies = [data["g"] == "b", data["g"] == "ç long name", data["flag"], data["day"].astype(float)]
    X = np.column_stack([np.ones(row_count), data["x"], data["k"], *dummies])
    table = TABLES[kind](data)
    fit = bh.fit(FORMULA, table)
    assert list(fit.coef) == ["Intercept", "x", "k", "g[b]", "g[ç long name]", "flag[True]", "day"]
    assert_allclose(np.asarray(fit.coef), np.linalg.lstsq(X, data["y"], rcond=1e-15)[0], rtol=1e-6)
    assert_array_equal(fit.predict(table), fit.predict(data))


@pytest.mark.parametrize("kind", ["pandas", "pandas categories", "pandas nullable", "polars", "arrow", "lists"])
def test_missing_values_of_every_type_drop_rows(kind):
    data = {name: column.tolist() for name, column in build_columns(50).items()}
    for row, column in enumerate(data.values()):
        column[row] = None
    with pytest.warns(bh.BetahatWarning, match="Dropped 6 rows"):
        fit = bh.fit(FORMULA, data if kind == "lists" else TABLES[kind](data))
    complete = bh.fit(FORMULA, {name: column[6:] for name, column in data.items()})
    assert_allclose(np.asarray(fit.coef), np.asarray(complete.coef), rtol=1e-12)


@pytest.mark.parametrize("shape", [(200, 3), (130_001, 3), (9000, 130), (25_000, 50)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_arrays_in_any_layout(shape, dtype):
    rng = np.random.default_rng(1)
    X, y, w = (100 * rng.normal(size=shape)).astype(dtype), rng.normal(size=shape[0]), rng.random(shape[0])
    expected = np.linalg.lstsq(np.column_stack([y**0, X]) * np.sqrt(w)[:, None], y * np.sqrt(w))[0]
    for matrix in (X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X[::-1].copy()[::-1], pd.DataFrame(X)):
        fit = bh.fit_arrays(matrix, y[:, None], weights=w)
        assert_allclose(np.asarray(fit.coef), expected, rtol=1e-8)
        assert_allclose(fit.predict(matrix), expected[0] + X.astype(float) @ expected[1:], atol=1e-12)
    assert_array_equal(fit.residuals((X, y, w)), fit.residuals())


def test_levels_follow_a_declared_order():
    g, y = ["low", "high", "mid"] * 3, np.arange(9.0) ** 2
    order = ["unused", "low", "mid", "high"]
    tables = [
        pl.DataFrame({"g": pl.Series(g, dtype=pl.Enum(order)), "y": y}),
        pd.DataFrame({"g": pd.Categorical(g, order), "y": y}),
        pa.Table.from_pandas(pd.DataFrame({"g": pd.Categorical(g, order, ordered=True), "y": y})),
    ]
    fits = [bh.fit("y ~ g", table) for table in tables] + [bh.fit("y ~ g", {"g": g, "y": y}, levels={"g": order})]
    assert [list(fit.coef) for fit in fits] == [["Intercept", "g[mid]", "g[high]"]] * 4


def test_long_identifiers_stay_apart():
    ids = [2**60, 2**60 + 1, None] * 3
    with pytest.warns(bh.BetahatWarning, match="Dropped 3"):
        fit = bh.fit("y ~ 0 + C(id)", pl.DataFrame({"id": ids, "y": np.arange(9.0)}))
    assert fit.coef == {f"C(id)[{2**60}]": 3, f"C(id)[{2**60 + 1}]": 4}


SMALL = {"x": [1.0, 2, 3, 4, 6], "y": [1.0, 3, 2, 5, 4]}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"x": [1, 2, np.inf, 4, 5]}, {}, "'x' is inf at row 2"),
        ({"x": [1, None, 3, 4, 5]}, {"missing": "raise"}, "'x' has a missing value at row 1"),
        ({"x": [None] * 5}, {}, r"no usable rows.*x: 5"),
        ({"x": [], "y": []}, {}, "no usable rows"),
        ({"x": [1, 2]}, {}, "differ in length"),
        ({"x": [1e-200, 0, 0, 0, 0]}, {}, "x reaches 1e-200"),
        ({"w": [1, 1, 1, -2, 1]}, {"weights": "w"}, "'w' is -2 at row 3"),
        ({"n": [1, 1.5, 1, 1, 1]}, {"freq": "n"}, "1.5 at row 1. Counts must be whole"),
        ({}, {"weights": [1, 2]}, "5 values"),
        ({}, {"levels": {"x": [1, 2]}}, "leaves out '3', '4', '6'"),
        ({}, {"levels": {"q": [1]}}, "not a categorical"),
        ({}, {"vcov": "HC9"}, "must be one of"),
        ({}, {"threads": 0}, "threads"),
        ({}, {"ridge": -1}, "ridge"),
        ({"x": [f"id{i}" for i in range(3000)], "y": np.ones(3000)}, {}, "identifies rows"),
        ({"x": [str(i) for i in range(50)] * 2, "y": np.ones(100)}, {}, "numbers as text"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit("y ~ x", SMALL | changes, **options)


def test_levels_that_differ_in_case_are_noted():
    with pytest.warns(bh.BetahatWarning, match="differ only in letter case, such as 'Red' and 'red'"):
        bh.fit("y ~ g", SMALL | {"g": ["red", "Red", "red", "Red", "blue"]})


def test_one_level_adds_no_column():
    fit = bh.fit("y ~ x * g", SMALL | {"g": ["a"] * 5})
    assert (list(fit.coef), fit.notes) == (["Intercept", "x"], ("g has only one level, 'a', so it adds no column.",))


@pytest.mark.parametrize("row", [0, 1234])
def test_changed_data_is_noticed(row):
    data = build_columns(5000)
    fit = bh.fit("y ~ x", data)
    data["y"][row] += 1
    with pytest.raises(bh.BetahatError, match="data has changed"):
        fit.residuals()


def test_a_fit_is_immutable_and_leaves_its_data_alone():
    table = pd.DataFrame(SMALL)
    fit = bh.fit("y ~ scale(x)", table, weights=np.arange(1.0, 6))
    np.asarray(fit.coef)[:] = 0
    fit.fitted()[:] = 0
    with pytest.raises(TypeError):
        fit.coef["Intercept"] = 0
    with pytest.raises(AttributeError):
        fit.rss = 0
    assert fit.coef["Intercept"] != 0
    assert table.equals(pd.DataFrame(SMALL))


def test_the_summary_keeps_names_as_text():
    fit = bh.fit("y ~ `<b>\x1b[31m`", {"<b>\x1b[31m": SMALL["x"], "y": SMALL["y"]})
    assert "\x1b" not in str(fit)
    assert "&lt;b&gt;" in fit._repr_html_()
    assert f"{fit.r2:.4f}" in str(fit)


def test_small_jobs_load_no_compiler_and_no_frame_library():
    script = (
        "import sys, betahat as bh; bh.fit('y ~ x', {'x': [1, 2, 4], 'y': [1, 3, 2]}).coef; "
        "print(*{'numba', 'llvmlite', 'pandas', 'polars', 'scipy', 'plotly'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split() == []


@pytest.mark.parametrize("form", ["frame", "lazy", "parquet"])
def test_dates_are_rejected_where_numbers_were_fitted(form, tmp_path):
    fit = bh.fit("y ~ x", {"x": [1, 2, 4], "y": [1, 3, 2]})
    new = pl.select(x=pl.date(2024, 1, 1), y=1.0)
    new.write_parquet(tmp_path / "new.parquet")
    row_count = {"frame": new, "lazy": new.lazy(), "parquet": tmp_path / "new.parquet"}[form]
    for method in (fit.predict, fit.update):
        with pytest.raises(bh.BetahatError, match="'x' holds dates"):
            method(row_count)


def test_many_booleans_equal_their_zeros_and_ones():
    rng = np.random.default_rng(0)
    flags = {f"b{i}": rng.random(500) < 0.5 for i in range(80)}
    y = {"y": rng.normal(size=500)}
    numbers = {name: flag.astype(float) for name, flag in flags.items()}
    np.testing.assert_allclose(bh.fit("y ~ .", flags | y).coef, bh.fit("y ~ .", numbers | y).coef, rtol=1e-12)


def test_missing_values_and_errors_keep_their_rows_in_enlarged_chunks(monkeypatch):
    monkeypatch.setattr("betahat.execution.scan._CHUNK_ROWS", 100)
    x, y = np.random.default_rng(0).normal(size=(2, 5000))
    x[[7, 1234, 4999]] = np.nan
    with pytest.warns(bh.BetahatWarning, match="Dropped 3 rows"):
        fit = bh.fit("y ~ x", {"x": x, "y": y})
    assert_allclose(np.asarray(fit.coef), np.polyfit(x[x == x], y[x == x], 1)[::-1], rtol=1e-11)
    y[1555] = np.inf
    with pytest.raises(bh.BetahatError, match="'y' is inf at row 1555"):
        bh.fit("y ~ x", {"x": x, "y": y})
