"""A column means what it holds, and its levels stay distinct, ordered and named, in every source and role."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from models.record_version_1 import OUTPUT_DIRECTORY, build_table
from pytest import approx
from support.fits import ignore_warnings

import betahat as bh

pytestmark = ignore_warnings

GROUP = np.arange(48) % 4
X, NOISE = np.random.default_rng(0).normal(size=(2, 48))
Y = X + GROUP**2 + NOISE
BASE = {"x": X, "y": Y}


def repeat_levels(levels):
    return [levels[index] for index in GROUP]


def write_csv(path, fields, separator=","):
    rows = [f"{x}|{y}|{field}" for x, y, field in zip(X, Y, fields, strict=True)]
    path.write_text("\n".join(["x|y|g", *rows]).replace("|", separator))
    return path


def assert_four_groups(data):
    reference = BASE | {"g": GROUP}
    for formula in ("y ~ x + C(g)", "y ~ x | g"):
        assert bh.fit(formula, data).predict(data) == approx(bh.fit(formula, reference).predict(reference))
    expected_se = bh.fit("y ~ x", reference, vcov=bh.Cluster("g")).se["x"]
    assert bh.fit("y ~ x", data, vcov=bh.Cluster("g")).se["x"] == approx(expected_se)
    assert bh.fit("y ~ x", data).with_vcov(bh.Cluster("g")).se["x"] == approx(expected_se)
    assert bh.fit_by("y ~ x", data, by="g")["g"].n_unique() == 4


@pytest.mark.parametrize(
    "levels",
    [
        ["250.1", "250.10", "038", "38"],
        ["0", "00", "1E3", "1000"],
        [str(10**25 + index) for index in range(4)],
        [f"{2**53 + index}.0" for index in range(4)],
        ["038", "38", "0038", "0"],
        ["1", "2", "3", "X"],
        ["01/02/2024", "02/02/2024", "03/02/2024", "04/02/2024"],
    ],
)
def test_codes_in_csv_stay_distinct(levels, tmp_path):
    assert_four_groups(write_csv(tmp_path / "a.csv", repeat_levels(levels)))


def test_equal_spellings_are_one_level_and_sort_by_value(tmp_path):
    path = write_csv(tmp_path / "a.csv", ["1", "1.0", " 1", "9", "10.0", "0.50", "NA", "."] * 6)
    fit = bh.fit("y ~ 0 + C(g)", path)
    assert (list(fit.coef), fit.n) == (["C(g)[0.50]", "C(g)[1]", "C(g)[9]", "C(g)[10]"], 36)
    fit.save(tmp_path / "model.json")
    assert bh.load(tmp_path / "model.json").predict({"g": [0.5, 1, 9, 10]}) == approx(np.asarray(fit.coef))


def test_numerically_equal_codes_are_reported(tmp_path):
    path = write_csv(tmp_path / "a.csv", repeat_levels(["038", "38", "1", "2"]))
    with pytest.warns(bh.BetahatWarning, match="'038' and '38'"):
        fit = bh.fit("y ~ C(g)", path)
    assert bh.fit("y ~ C(I(g))", path).rank == fit.rank - 1 == 3


def test_labels_follow_the_options_of_read(tmp_path):
    path = write_csv(tmp_path / "a.csv", repeat_levels(["1,5", "2,0", "2", "-999,0"]), ";")
    path.write_text(path.read_text().replace(".", ","))
    assert list(bh.fit("y ~ 0 + C(g)", bh.read(path, na=-999)).coef) == ["C(g)[1.5]", "C(g)[2]"]


def test_text_after_numbers_in_a_later_file_or_chunk(tmp_path):
    paths = [write_csv(tmp_path / "a.csv", GROUP), write_csv(tmp_path / "b.csv", repeat_levels(["1.0", "2", "3", "X"]))]
    chunks = [BASE | {"g": GROUP}, BASE | {"g": repeat_levels(["1", "2", "3", "X"])}]
    expected = bh.fit("y ~ x + C(g)", paths)
    assert expected.rank == 6
    assert bh.fit("y ~ x + C(g)", iter(chunks)).rss == approx(expected.rss)
    assert bh.fit("y ~ x + C(g)", chunks[0]).update(chunks[1]).rss == approx(expected.rss)
    assert bh.merge([bh.fit("y ~ x + C(g)", chunks[0]), bh.fit("y ~ x + C(g)", paths[1])]).rss == approx(expected.rss)


@pytest.mark.parametrize("start", [10**17, 10**30])
def test_long_identifiers_stay_distinct(start):
    integers = [start + int(index) for index in GROUP]
    decimals = list(map(Decimal, integers))
    assert_four_groups(BASE | {"g": integers})
    assert_four_groups(pd.DataFrame(BASE | {"g": decimals}))
    assert_four_groups(pa.table(BASE | {"g": pa.array(decimals, pa.decimal128(38, 2))}))
    assert_four_groups(pl.DataFrame(BASE | {"g": pl.Series(integers, dtype=pl.Int128)}))


@pytest.mark.parametrize(("is_ordered", "baseline"), [(True, "low"), (False, "high")])
def test_ordered_flag_declares_the_order(is_ordered, baseline, tmp_path):
    levels = ["low", "mid", "high", "top"]
    table = pa.table(BASE | {"g": pa.DictionaryArray.from_arrays(3 - GROUP, levels, ordered=is_ordered)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    for data in (table, table.to_reader(), tmp_path / "a.parquet", tmp_path / "a.arrow"):
        assert next(iter(bh.fit("y ~ 0 + g", data).coef)) == f"g[{baseline}]"
    assert bh.fit("y ~ x | g", table).absorbed()["level"][0] == baseline


def test_duckdb_enum_keeps_its_order():
    query = duckdb.sql("SELECT range y, ['low', 'high'][range % 2 + 1]::ENUM('low', 'high') g FROM range(9)")
    assert list(bh.fit("y ~ g", query).coef) == ["Intercept", "g[high]"]


def test_date_levels_are_named_as_dates(tmp_path):
    days = [date(2024, 1, day) for day in (1, 2, 3, 4)]
    names = list(map(str, days))
    for data in (BASE | {"g": repeat_levels(days)}, write_csv(tmp_path / "a.csv", repeat_levels(days))):
        assert bh.fit("y ~ x | g", data).absorbed()["level"].to_list() == names
        assert list(bh.fit("y ~ C(g, ref='2024-01-04')", data).coef)[1:] == [
            f"C(g, ref='2024-01-04')[{name}]" for name in names[:3]
        ]
        for levels in (days, names, pd.to_datetime(days), np.array(days, "M8[s]")):
            fit = bh.fit("y ~ 0 + g", data, levels={"g": levels[::-1]})
            assert list(fit.coef) == [f"g[{name}]" for name in names[::-1]]
        with pytest.warns(bh.BetahatWarning, match="'2025-01-01T07:30'"):
            fit.predict({"g": [datetime(2025, 1, 1, 7, 30), days[0]]})
        with pytest.raises(bh.BetahatError, match="leaves out '2024-01-04'"):
            bh.fit("y ~ g", data, levels={"g": days[:3]})
    fit.save(tmp_path / "model.json")
    assert list(bh.load(tmp_path / "model.json").coef) == list(fit.coef)


def test_label_column_can_be_the_time_of_folds(tmp_path):
    path, options = write_csv(tmp_path / "a.csv", np.arange(48) // 4), {"time": "g", "folds": 2}
    fits = [bh.fit("y ~ x", data, vcov=bh.Cluster("g")) for data in (path, pl.read_csv(path))]
    from_file, from_frame = (bh.compare([fit], **options)["rmse"][0] for fit in fits)
    assert from_file == approx(from_frame)


def test_bytes_that_are_not_utf8_stay_distinct():
    assert_four_groups(BASE | {"g": np.array(repeat_levels([b"\xc8", b"\xc9", b"a", "é".encode()]))})


def test_version_1_keeps_its_date_level_names():
    path = OUTPUT_DIRECTORY / "date_levels.json"
    terms = [row["term"] for row in json.loads(path.read_text())["coefficients"]]
    assert list(bh.load(path).update(build_table()).coef) == terms


def test_durations_are_not_dates():
    data = BASE | {"g": repeat_levels([time(hour) for hour in (0, 6, 12, 18)])}
    fit = bh.fit("y ~ g", data)
    assert fit.coef["g"] == approx(4 * np.polyfit(GROUP, Y, 1)[0])
    assert "1970" not in str(fit)
    assert " day" in fit.effects()["text"][0]
    assert list(bh.fit("y ~ C(g, ref='06:00:00')", data).coef)[1].endswith("[0:00:00]")
    assert bh.fit_by("y ~ 1", data, by="g")["g"][1] == timedelta(hours=6)
    with pytest.raises(bh.BetahatError, match="holds dates"):
        fit.predict({"g": [date(2024, 1, 1)]})


def build_query(expression):
    return duckdb.from_arrow(pa.table(BASE | {"k": GROUP})).project(f"x, y, {expression} AS g")


def mask_first(values):
    return np.ma.array(values, mask=np.arange(48) == 0)


# Each holds GROUP, or as many days. The first row is missing.
NUMERIC_COLUMNS = {
    "masked integers": mask_first(GROUP),
    "masked floats": mask_first(GROUP.astype("f4")),
    "masked dates": mask_first(GROUP.astype("M8[D]").astype("M8[ns]")),
    "masked durations": mask_first(GROUP.astype("m8[D]").astype("m8[ns]")),
    "masked elements": list(mask_first(GROUP)),
    "timedelta": [None, *(timedelta(int(days)) for days in GROUP[1:])],
    "timedelta64": [None, *GROUP[1:].astype("m8[D]")],
    "pandas timedelta": [pd.NaT, *pd.to_timedelta(GROUP[1:], "D")],
    "decimal": [Decimal("NaN"), *map(Decimal, GROUP[1:].tolist())],
    "fraction": [None, *map(Fraction, GROUP[1:].tolist())],
    "float16": pa.array(mask_first(GROUP.astype("f2"))),
    "decimal256": pa.array([None, *GROUP[1:].tolist()], pa.decimal256(20, 2)),
    "interval": pa.array([None, *((0, days, 0) for days in GROUP[1:].tolist())], pa.month_day_nano_interval()),
}


@pytest.mark.parametrize("name", NUMERIC_COLUMNS)
def test_numeric_columns_keep_their_values(name):
    fit = bh.fit("y ~ g", {"y": Y, "g": NUMERIC_COLUMNS[name]})
    assert np.asarray(fit.coef) == approx(np.polyfit(GROUP[1:], Y[1:], 1)[::-1])


def test_intervals_in_months_are_rejected():
    assert bh.fit("y ~ g", build_query("to_hours(24 * k)")).coef["g"] == approx(np.polyfit(GROUP, Y, 1)[0])
    with pytest.raises(bh.BetahatError, match="no fixed length"):
        bh.fit("y ~ g", build_query("to_months(k::INT)"))


def build_arrow_table(values, arrow_type=None):
    return pa.table(BASE | {"g": pa.array(values * 48, arrow_type)})


UNREADABLE_TABLES = {
    "python lists": lambda: pd.DataFrame(BASE | {"g": [[1, 2]] * 48}),
    "python arrays": lambda: pd.DataFrame(BASE | {"g": [np.ones(2)] * 48}),
    "python dicts": lambda: BASE | {"g": [{"a": 1}] * 48},
    "complex": lambda: pd.DataFrame(BASE | {"g": X * 1j}),
    "months": lambda: BASE | {"g": GROUP.astype("m8[M]")},
    "polars struct": lambda: pl.DataFrame(BASE).with_columns(g=pl.struct("x")),
    "lazy list": lambda: pl.LazyFrame(BASE).with_columns(g=pl.concat_list("x")),
    "arrow list": lambda: build_arrow_table([[1]]),
    "arrow list view": lambda: build_arrow_table([[1]], pa.list_view(pa.int8())),
    "arrow decimal256": lambda: build_arrow_table([1], pa.decimal256(60, 0)),
    "duckdb map": lambda: build_query("MAP {1: k}"),
    "duckdb union": lambda: build_query("union_value(a := k)"),
    "duckdb blob": lambda: build_query("'a'::BLOB"),
    "dask complex": lambda: dd.from_pandas(pd.DataFrame(BASE | {"g": X * 1j}), npartitions=2),
}


@pytest.mark.parametrize("name", UNREADABLE_TABLES)
def test_unreadable_type_is_an_error_only_if_used(name):
    data = UNREADABLE_TABLES[name]()
    assert bh.fit("y ~ . - g", data).coef["x"] == approx(np.polyfit(X, Y, 1)[0])
    assert bh.fit("y ~ x", data).unusual(2).height == 2
    for formula in ("y ~ g", "y ~ .", "y ~ x | g"):
        with pytest.raises(bh.BetahatError, match="'g'"):
            bh.fit(formula, data)
