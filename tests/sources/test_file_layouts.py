"""Totals, footnotes, second tables and quotes, in text and workbooks, at every chunk size."""

import csv
from datetime import date

import polars as pl
import pytest
import xlsxwriter
from click.testing import CliRunner
from support.files import read_column

import betahat as bh
from betahat.cli import main

HEADER, A, B, C, D = "shop,x,y", "a,1,2.5", "b,2,3.5", "c,3,4.25", "d,4,7"
Y = [2.5, 3.5, 4.25, 7]


@pytest.fixture(params=["csv", "tsv", "xlsx"])
def write_table(request, tmp_path):
    def write_lines(*lines):
        path = tmp_path / f"table.{request.param}"
        if request.param == "xlsx":
            with xlsxwriter.Workbook(path, {"strings_to_numbers": True}) as workbook:
                sheet = workbook.add_worksheet()
                for index, row in enumerate(csv.reader(lines)):
                    sheet.write_row(index, 0, row)
        else:
            path.write_text("\n".join(lines).replace(",", "," if request.param == "csv" else "\t") + "\n")
        return path

    return write_lines


def assert_column(source, name, expected):
    assert source.collect()[name].to_list() == expected
    for chunk_size in (1, 2, 3, 100):
        assert read_column(source, name, chunk_size=chunk_size) == expected


TOTALS = {
    "before footnotes": [HEADER, A, B, C, D, "Total,10,17.25", "", "Source: tills", "Figures are before sales tax,,"],
    "first": [HEADER, "Total (all shops),10,17.25", A, B, C, D],
    "first, named": [HEADER, "Total UK,10,17.25", A, B, C, D],
    "unlabelled": [HEADER, A, B, C, D, ",10,17.25", ",,", ",,"],
    "subtotals": [HEADER, A, B, "N Total,3,6", C, D, "S Total,7,11.25", "Grand Total,10,17.25"],
    "subtotal of one row": [HEADER, A, "N Total,1,2.5", B, C, D, "S Total,9,14.75", ",10,17.25"],
    "above their sections": [HEADER, "Total N,3,6", A, B, "Total S,7,11.25", C, D],
    "repeated label": [HEADER, A, B, "TOTAL,3,6", C, D, "TOTAL,7,11.25"],
    "second column": [f"year,{HEADER}", *(f"2020,{row}" for row in (A, B, "N total,3,6", C, D, "S total,7,11.25"))],
    "numeric first column": ["id,x,y", "1,1,2.5", "2,2,3.5", "3,3,4.25", "4,4,7", "Total,10,17.25"],
    "no label column": ["x,y", "1,2.5", "2,3.5", "3,4.25", "4,7", "10,17.25"],
    "average": [HEADER, A, B, C, D, "Average,2.5,4.3"],
}


@pytest.mark.parametrize("lines", TOTALS.values(), ids=TOTALS)
def test_totals_are_rejected_or_skipped(write_table, lines):
    path = write_table(*lines)
    for chunk_size in (1, 100):
        with pytest.raises(bh.BetahatError, match="totals='skip'"):
            read_column(bh.read(path), "y", chunk_size=chunk_size)
    assert_column(bh.read(path, totals="skip"), "y", Y)
    assert len(read_column(bh.read(path, totals="keep"), "y", chunk_size=100)) > 4


@pytest.mark.parametrize(
    "labels",
    [
        ("a", "b", "Total Wine", "d"),
        ("Total Wine", "b", "c", "Colgate Total"),
        ("Partial", "Total", "Partial", "Total"),
        ("", "Sum", "Average", ""),
    ],
)
def test_labels_that_resemble_totals_are_observations(write_table, labels):
    rows = [label + row[1:] for label, row in zip(labels, (A, B, C, D), strict=True)]
    assert_column(bh.read(write_table(HEADER, *rows)), "y", Y)


@pytest.mark.parametrize("label", ["North TOTAL", ""])
@pytest.mark.parametrize("chunk_size", [7, 64, 1000])
def test_totals_beyond_the_sample(write_file, label, chunk_size):
    rows = "".join(f"2020,s{index},{index},1\n" for index in range(1500))
    ending = "2021,t,1,1\n" * 100 if label else ",,,\n" * 100 + '"Source: ONS, 2024",,,\n'
    path = write_file(f"year,{HEADER}\n{rows}2020,{label},{sum(range(1500))},1500\n{ending}")
    with pytest.raises(bh.BetahatError, match=r"line 1502.*totals"):
        read_column(bh.read(path), "y", chunk_size=chunk_size)
    assert read_column(bh.read(path, totals="skip"), "y", chunk_size=chunk_size) == [1] * (1600 if label else 1500)


def test_total_includes_a_shop_named_total_wine(write_table):
    assert_column(bh.read(write_table(HEADER, A, "Total Wine,2,3.5", C, D, ",10,17.25"), totals="skip"), "y", Y)


def test_footnotes_are_skipped_and_noted(write_table):
    source = bh.read(write_table("x,y", "1,2", "2,", "3,5", ",", "Data from the survey of 2024,", "Source: ONS"))
    assert_column(source, "x", [1, 2, 3])
    assert any("2 comment lines" in note for note in source.get_notes())


def test_label_without_values_is_an_observation(write_table):
    source = bh.read(write_table("city,y", "New York,1", "Rome,2", "Salt Lake City,"))
    assert_column(source, "y", [1, 2, None])


@pytest.mark.parametrize(
    "second_table",
    [["region,cost,tax", "n,1,2"], ["", "Costs of each region", "a,b,c,d,e", *["n,1,2,3,4"] * 9]],
    ids=["same width", "wider"],
)
def test_second_table_names_n_rows(write_table, second_table):
    path = write_table(HEADER, A, B, C, D, "", *second_table)
    with pytest.raises(bh.BetahatError, match="n_rows=4"):
        bh.fit("y ~ x", path)
    source = bh.read(path, n_rows=4)
    assert source.names == ("shop", "x", "y")
    assert_column(source, "y", Y)
    assert CliRunner().invoke(main, ["fit", str(path), "y ~ x", "--n-rows", "4"]).exit_code == 0


def test_missing_markers(write_table):
    markers = ["#NULL!", "#DIV/0!", "..", ".a", ".Z", "***"]
    source = bh.read(write_table("i,x,g", "0,1,a", "0,2,b", *(f"1,{marker},{marker}" for marker in markers)))
    assert_column(source, "x", [1, 2] + [None] * 6)
    assert_column(source, "g", ["a", "b", None, None, *markers[2:]])


@pytest.mark.parametrize("separator", [",", "\t", ";", " "])
def test_quoted_na_is_text(write_file, separator):
    text = '"g","y"\n"NA",1\nNA,"NA"\n"ZA",3\n"""NA""x",4\n"NA",5\n'.replace(",", separator)
    source = bh.read(write_file(text))
    assert_column(source, "g", ["NA", None, "ZA", '"NA"x', "NA"])
    assert_column(source, "y", [1, None, 3, 4, 5])
    assert next(source.iter_raw_chunks({}, 100))[0]["g"][0] == "NA"
    assert bh.read(write_file(text), na="NA").collect()["g"].null_count() == 3


@pytest.mark.parametrize(
    "names", [['"Big deal', "plain", 'pipe 12"', "z"], ["a", '"open', "b", "c"], ['"', '"', "a", "b"]]
)
@pytest.mark.parametrize("row_format", ["{0}\t{1}\n", "{1}\t{0}\n"])
def test_literal_quotes_in_tsv(write_file, names, row_format):
    text = "".join(row_format.format(*row) for row in [("name", "y"), *zip(names, Y, strict=True)])
    source = bh.read(write_file(text, "table.tsv"))
    assert_column(source, "y", Y)
    assert_column(source, "name", names)


def test_quoted_line_break_in_tsv(write_file):
    assert_column(bh.read(write_file('y\tg\n1\t"a\nb"\n2\tc\n', "table.tsv")), "g", ["a\nb", "c"])


@pytest.mark.parametrize("text", ["01feb2020", "1FEB2020", "01FEB2020:00:00:00", "2020-02", "2020/02", "Feb 2020"])
def test_date_spellings(write_file, text):
    assert bh.read(write_file(f"t,y\n{text},1\n")).collect()["t"].to_list() == [date(2020, 2, 1)]


@pytest.mark.parametrize("seasons", [["2009-10", "2010-11"], ["2010-11", "2011-12", "2012-13"]])
def test_seasons_are_labels(write_table, seasons):
    assert_column(bh.read(write_table("t,y", *(f"{season},1" for season in seasons))), "t", seasons)


@pytest.mark.parametrize("name", ["table.csv", "table.jsonl"])
@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "3", "not measured " * 6 + "at all"],
        ["1", "2", "3", "4", 'said "no"', "n\\a"],
        ["$1,234.5", "€5", "6%"],
        ["1", "2", "<$5"],
        ["1.234,5", "2,5"],
        ["12/31/24", "01/30/24"],
        ["5-Jan-24", "6-Jan-24"],
    ],
)
def test_pasting_the_first_remedy_ends_in_success(tmp_path, name, values):
    path, table = tmp_path / name, pl.DataFrame({"x": values, "y": range(len(values))})
    (table.write_csv if name.endswith("csv") else table.write_ndjson)(path)
    options = {}
    for _ in range(5):
        try:
            column = bh.read(path, **options).collect()["x"]
            break
        except bh.BetahatError as error:
            option = error.remedy.options[0]
            assert f"{option.name}={option.value!r}" in str(error)
            options[option.name] = option.value
    else:
        pytest.fail(f"The remedies did not work: {options}")
    assert options
    assert column.dtype != pl.String
