"""Reading of each file format, of several files, and of published or unreadable files."""

import bz2
import gzip
import io
import lzma
import pickle
import sys
import zipfile
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from support.files import CLEAN, FRAME, ROWS, read_column, write_workbook

from betahat import BetahatError
from betahat.sources.files import read


def test_every_format(write_file, tmp_path):
    zstd = pytest.importorskip("compression.zstd")
    for suffix, module in {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}.items():
        write_file(module.compress(CLEAN.encode()), f"t.csv.{suffix}")
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("folder/t.csv", CLEAN)
        archive.writestr("__MACOSX/._t.csv", "")
    FRAME.write_parquet(tmp_path / "t.PARQUET")
    FRAME.write_ipc(tmp_path / "t.arrow")
    FRAME.write_ndjson(tmp_path / "t.jsonl")
    write_workbook(tmp_path / "t.xlsx", data=[FRAME.columns, *ROWS])
    write_file(CLEAN, "t[1].data")
    source = read(tmp_path / "t*")
    assert source.collect().rows() == ROWS * 10
    for path, part in zip(source.paths, source.split_files(), strict=True):
        assert read(path).collect().equals(FRAME)
        assert read_column(pickle.loads(pickle.dumps(part)), "g") == ["a", "é", "a"]
    assert read(tmp_path / "t.arrow").row_count == 3


def test_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    source = read("-")
    assert read_column(source, "y") == read_column(source, "y") == [10, 20, 30]
    assert next(source.iter_chunks({}, 10)).format_location(0) == "line 2 of standard input"


def test_workbook(tmp_path):
    rows = [["Title"], [], ["x", "t", "z"], [1 / 3, datetime(2024, 1, 2), 1], [], [1e-20, None, "oops"]]
    path = write_workbook(tmp_path / "t.xlsx", blank=[], data=rows, more=[["k"], [7]])
    source = read(path)
    assert read_column(source, "x") == [pytest.approx(1 / 3, rel=1e-15, abs=0), 1e-20]
    assert read_column(source, "t") == [(date(2024, 1, 2) - date(1970, 1, 1)).days, None]
    assert "not 'more'" in source.get_notes()[0]
    with pytest.raises(BetahatError, match=r"'oops' in row 6 of t\.xlsx"):
        read_column(source, "z")
    assert read_column(read(path, sheet="more"), "k") == read_column(read(path, sheet=2), "k") == [7]
    with pytest.raises(BetahatError, match="Did you mean 'more'"):
        read(path, sheet="mor")


def test_json_lines(write_file):
    head = '{"x": 1, "z": 1, "odd": [1]}\n' * 2000
    source = read(write_file(head + '\n{"x": 0.5}\n{"x": NaN, "z": "oops"}\n', "t.jsonl"))
    assert read_column(source, "x") == [1] * 2000 + [0.5, None]
    with pytest.raises(BetahatError, match="'oops' in line 2003"):
        read_column(source, "z")
    with pytest.raises(BetahatError, match=r"Line 2001 of t\.jsonl is not a JSON object"):
        read_column(read(write_file(head + "{x\n", "t.jsonl")), "x")


def test_parquet_keeps_its_types(tmp_path):
    grades = pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"]))
    frame = pl.DataFrame({"e": grades, "s": [" 1 ", "NA"], "n": [-9, 2], "odd": [[1], [2]]})
    frame.write_parquet(tmp_path / "t.parquet")
    source = read(tmp_path / "t.parquet", na=-9)
    assert source.get_column_type("e").order.tolist() == ["low", "high"]
    assert [read_column(source, name, chunk_size=1) for name in "esn"] == [["low", "high"], ["1", "NA"], [None, 2]]


def test_several_files(write_file, tmp_path, monkeypatch):
    write_file("x,y\n1,2\n", "a.csv")
    second = write_file("y;x\n4;3,5\n", "b.csv")
    monkeypatch.chdir(tmp_path)
    source = read("*.csv")
    monkeypatch.chdir(tmp_path.parent)
    assert read_column(source, "x") == [1, 3.5]
    assert [chunk.format_location(chunk.start) for chunk in source.iter_chunks({}, 9)] == [
        "line 2 of a.csv",
        "line 2 of b.csv",
    ]
    fingerprint = source.compute_fingerprint()
    second.write_text("x,z\n1,2\n")
    assert source.compute_fingerprint() != fingerprint
    with pytest.raises(BetahatError, match=r"different columns.*'y', 'z'"):
        read(source.paths)


def test_unreadable_input(write_file, tmp_path):
    cases = {
        tmp_path / "none.csv": "There is no file",
        tmp_path / "*.none": "No file matches",
        "https://example.invalid/t.csv": "is a URL",
        write_file("\n", "empty.csv"): "is empty",
        write_file("1,2\n3,4\n", "bare.csv"): "holds only numbers",
        **{write_file(CLEAN, f"t.{kind}"): "Cannot read" for kind in ("parquet", "arrow", "zip", "gz", "xlsx")},
    }
    for path, message in cases.items():
        with pytest.raises(BetahatError, match=message):
            read(path)


def test_corruption_in_mid_stream(write_file):
    compressed = gzip.compress(("x\n" + "\n".join(map(str, np.arange(50_000)))).encode())
    source = read(write_file(compressed[:-100], "t.csv.gz"))
    with pytest.raises(BetahatError, match=r"Cannot read t\.csv\.gz"):
        read_column(source, "x")


@pytest.mark.parametrize(
    "options",
    [{"separator": "ab"}, {"decimal": ";"}, {"encoding": "klingon"}, {"skip_rows": -1}, {"sheet": "a"}],
)
def test_bad_options(write_file, options):
    with pytest.raises(BetahatError, match=next(iter(options))):
        read(write_file(CLEAN), **options)


# The rows, the columns, and one value of the first row.
REAL = {
    "Advertising.csv": (200, 5, "TV", 230.1),
    "AirQualityUCI.csv": (9357, 15, "Date", date(2004, 3, 10)),
    "Auto.csv": (397, 9, "horsepower", 130),
    "Credit.csv": (400, 12, "Gender", "Male"),
    "ENB2012_data.xlsx": (768, 10, "X1", 0.98),
    "Wage.csv": (3000, 13, "education", "1. < HS Grad"),
    "airquality.csv": (153, 7, "Solar.R", 190),
    "ames_train.csv": (1460, 81, "HouseStyle", "2Story"),
    "anscombe.csv": (11, 9, "y1", 8.04),
    "grunfeld.csv": (220, 5, "firm", "General Motors"),
    "mtcars.csv": (32, 12, "column_1", "Mazda RX4"),
    "penguins.csv": (344, 8, "sex", "male"),
    "penguins_raw.csv": (344, 17, "Date Egg", date(2007, 11, 11)),
    "petersen.csv": (5000, 4, "x", -1.113973),
    "prostate.data": (97, 11, "pgg45", 0),
    "winequality-red.csv": (1599, 12, "density", 0.9978),
}


@pytest.mark.parametrize("name", REAL)
def test_published_files_open_with_default_options(shared, name):
    rows, columns, first, value = REAL[name]
    table = read(shared / "data" / "real" / name).collect()
    assert (table.shape, table[first][0]) == ((rows, columns), value)
