"""Directories, partitions, statistical packages' files, workbooks and JSON Lines."""

import gzip
import pickle
import zipfile

import numpy as np
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from pytest import approx

import betahat as bh

TABLE = pl.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "y": [2.5, 3.5, 4.25, 7, 6, 9]})
WRITERS = {"parquet": "write_parquet", "arrow": "write_ipc", "csv": "write_csv", "jsonl": "write_ndjson"}


def write_table(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    getattr(table, WRITERS[path.suffix[1:]])(path)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("pattern", ["", "**/*"])
def test_hive_partitions(tmp_path, suffix, pattern):
    root = tmp_path / "run=1"
    directories = ["year=9/city=New%20York", "year=10/city=Rome", "year=11/city=__HIVE_DEFAULT_PARTITION__"]
    for directory, rows in zip(directories, TABLE.iter_slices(2), strict=True):
        write_table(rows, root / directory / f"0.{suffix}")
    write_table(TABLE, root / "_temporary" / f"0.{suffix}")
    (root / "_SUCCESS").touch()
    expected = TABLE.with_columns(
        year=np.repeat([9, 10, 11], 2), city=pl.Series(["New York", "New York", "Rome", "Rome", None, None])
    )
    source = bh.read(root / pattern)
    assert source.collect().equals(expected)
    assert pickle.loads(pickle.dumps(source.split_files()[1])).collect().equals(expected[2:4])
    for formula in ("y ~ x + year", "year ~ 1"):
        assert bh.fit(formula, source).rss == approx(bh.fit(formula, expected).rss)


def test_partition_codes_stay_distinct(tmp_path):
    for code in ("038", "38"):
        write_table(TABLE, tmp_path / f"code={code}" / "0.parquet")
    assert set(bh.read(tmp_path).collect()["code"]) == {"038", "38"}


def test_partitions_written_by_polars(tmp_path):
    table = TABLE.with_columns(g=pl.Series(list("aabbcc")))
    table.write_parquet(tmp_path, partition_by="g")
    assert bh.read(tmp_path).collect().equals(table)


def test_numbered_files_are_in_natural_order(tmp_path):
    for index in range(12):
        write_table(pl.DataFrame({"index": [index]}), tmp_path / f"part.{index}.csv")
    (tmp_path / "README.md").write_text("Exported rows")
    for path in (tmp_path, tmp_path / "*.csv"):
        assert bh.read(path).collect()["index"].to_list() == list(range(12))


def test_unreadable_directories(tmp_path):
    with pytest.raises(bh.BetahatError, match="no data files"):
        bh.read(tmp_path)
    write_table(TABLE, tmp_path / "0.parquet")
    write_table(TABLE, tmp_path / "0.csv")
    with pytest.raises(bh.BetahatError, match=r"several formats.*\*\.parquet"):
        bh.read(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(bh.BetahatError, match="transaction log"):
        bh.read(tmp_path)


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels(tmp_path, suffix):
    table = TABLE.with_columns(dose=pl.Series([1, 2, 3, 1, 2, 3]), age=pl.Series([30, 40, 99, 50, 60, 70]))
    labels = {"dose": {1: "low", 2: "mid", 3: "high", 4: "unused"}, "age": {99: "refused"}}
    path = tmp_path / f"table.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(table, path, variable_value_labels=labels)
    fit = bh.fit("y ~ dose", path)
    assert list(fit.coef) == ["Intercept", "dose[mid]", "dose[high]"]
    assert fit.rss == approx(bh.fit("y ~ C(dose)", table).rss)
    assert bh.read(path).collect()["age"].to_list() == table["age"].to_list()
    assert "(refused)" in bh.read(path).get_notes()[0]
    assert bh.read(path, na=[99, 3]).collect().null_count().row(0) == (1, 0, 2, 1)
    assert bh.read(path, value_labels=False).collect()["dose"].to_list() == table["dose"].to_list()


def test_codes_with_one_label_stay_distinct(tmp_path):
    table = TABLE.with_columns(g=pl.Series([1, 2, 1, 2, 1, 2]))
    pyreadstat.write_dta(table, tmp_path / "table.dta", variable_value_labels={"g": {1: "other", 2: "other"}})
    assert bh.fit("y ~ g", tmp_path / "table.dta").rank == 2


@pytest.mark.parametrize(("suffix", "writer"), [("xpt", "write_xport"), ("sas7bdat", "write_sas7bdat")])
def test_sas_files(tmp_path, suffix, writer):
    path, compressed = tmp_path / f"table.{suffix}", tmp_path / f"table.{suffix}.gz"
    getattr(pyreadstat, writer)(TABLE, path)
    compressed.write_bytes(gzip.compress(path.read_bytes()))
    assert bh.read([path, compressed]).collect().rows() == TABLE.rows() * 2
    path.write_text("x,y\n1,2\n")
    with pytest.raises(bh.BetahatError, match="Cannot read"):
        bh.read(path)


def test_stata_auto(shared):
    # Stata's output for `regress mpg weight foreign`.
    fit = bh.fit("mpg ~ weight + foreign", shared / "data" / "real" / "stata_auto.dta")
    assert dict(fit.coef) == approx(
        {"Intercept": 41.6797, "weight": -0.0065879, "foreign[Foreign]": -1.650029}, rel=1e-5
    )


def test_hidden_sheet_and_new_error_values(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        hidden, visible = workbook.add_worksheet("old"), workbook.add_worksheet()
        hidden.write_column(0, 0, ["x", 9])
        visible.write_column(0, 0, ["x", 1, 2, 3])
        visible.write_column(0, 1, ["y", 4, 5])
        visible.write_formula(3, 1, "=1/0", value="#DIV/0!")
        visible.activate()
        hidden.hide()
    with zipfile.ZipFile(tmp_path / "a.xlsx") as source, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"#DIV/0!", b"#SPILL!"))
    assert bh.read(tmp_path / "b.xlsx").collect().rows() == [(1, 4), (2, 5), (3, None)]
    assert bh.read(tmp_path / "b.xlsx", sheet="old").collect().rows() == [(9,)]


@pytest.mark.parametrize("last_value", ["2", "NaN"])
def test_late_json_keys(tmp_path, last_value):
    path = tmp_path / "table.jsonl"
    path.write_text('{"x": 1}\n' * 1500 + f'\n{{"x": {last_value}, "g": "NA"}}\n{{"g": "ZA"}}\n')
    assert bh.read(path).collect()["g"].to_list() == [None] * 1500 + ["NA", "ZA"]


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("name", ["^x$", "*"])
def test_column_named_like_a_pattern(tmp_path, suffix, name):
    path = tmp_path / f"table.{suffix}"
    if suffix == "csv":
        path.write_text(TABLE.write_csv().replace("x", name) + ",\n")
    elif suffix == "jsonl":
        path.write_text(TABLE.write_ndjson().replace("x", name))
    else:
        from pyarrow import feather, parquet

        write = parquet.write_table if suffix == "parquet" else feather.write_feather
        write(TABLE.to_arrow().rename_columns([name, "y"]), path)
    assert bh.fit(f"y ~ `{name}`", path).rss == approx(bh.fit("y ~ x", TABLE).rss)
    assert bh.read(path).collect().rows() == TABLE.rows()
