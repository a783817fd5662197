"""Parsing of delimited text: dialects, missing values, column types and error locations."""

import numpy as np
import pytest
from support.files import CLEAN, ROWS, convert_to_list, read_column

from betahat import BetahatError
from betahat.sources.files import read

UNTIDY = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": "x,g,y\r\n1.5,a,10\r2,é,20\n-3.25,a,30\r\n",
    "no last line end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'x,g,y\n"1,5",a,10\n2,é,20\n"-3,25",a,30\n',
    "padding": CLEAN.replace(",", " , "),
    "padding in quotes": 'x,g,y\n" 1.5"," a ",10\n2,é,20\n-3.25,a,30\n',
    "padding before quotes": '"x", "g", "y"\n1.5, "a", "10"\n2, "é", 20\n-3.25, a, 30\n',
    "padding after quotes": '"x" ,g,y\n1.5,"a" ,"10" \n2,é,20\n-3.25,a,30\n',
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + "  \n",
    "rows of separators": CLEAN.replace("\n", "\n,,\n"),
    "separators at line ends": CLEAN.replace("\n", ",,\n"),
    "separators at row ends": CLEAN.replace("0\n", "0,\n"),
    "separator after the header": CLEAN.replace("y\n", "y,\n"),
    "empty named column": CLEAN.replace("0\n", "0,\n").replace("y\n", "y,notes\n"),
    "title": "Sales, by month\n\n" + CLEAN,
    "title in a cell": "Sales,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "minus sign": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("text", UNTIDY.values(), ids=UNTIDY)
def test_untidy_text_reads_as_clean(write_file, text):
    source = read(write_file(text))
    assert source.names == ("x", "g", "y")
    assert source.collect().rows() == ROWS
    for rows in (1, 500):
        assert list(zip(*(read_column(source, name, chunk_size=rows) for name in source.names), strict=True)) == ROWS


def test_missing_value_markers(write_file):
    markers = ["", "NA", "N/A", "NaN", "null", "#N/A", "?", "."]
    source = read(write_file("i,x,g\n0,1,None\n" + "".join(f"1,{marker},{marker}\n" for marker in markers)))
    assert read_column(source, "x") == [1] + [None] * 8
    assert read_column(source, "g") == ["None", None, None, "N/A", "NaN", "null", None, "?", "."]
    coded = read(write_file("x,g\n-99.0,a\n2,-\n-,b\n"), na=[-99, "-"])
    assert coded.collect().rows() == [(None, "a"), (2, None), (None, "b")]


def test_empty_rows_are_noted_but_rows_with_missing_values_stay(write_file):
    source = read(write_file("Title\nx,g,y\n1,a,2\n\n,b,\n,,\n3,c,4\n"))
    assert read_column(source, "x") == [1, None, 3]
    assert source.get_notes() == ["Skipped 1 line above the header of t.csv.", "Skipped 2 empty rows of t.csv."]


def test_index_and_empty_columns(write_file):
    source = read(write_file(",x,e\nr1,1,\nr2,2,\n"))
    assert (source.names, source.row_labels) == (("column_1", "x"), ("column_1",))
    assert read_column(source, source.resolve_name("e")) == [None, None]
    assert source.resolve_name("X") == "x"


@pytest.mark.parametrize(("separator", "last"), [(",", "2.5"), (";", "2,5"), ("\t", "2,5"), (";", "2.5")])
def test_late_decimal(write_file, separator, last):
    source = read(write_file(f"x{separator}y\n" + f"1{separator}1\n" * 3000 + f"{last}{separator}1\n"))
    assert read_column(source, "x") == [1] * 3000 + [2.5]


@pytest.mark.parametrize("last_field", ["1", "NA"])
def test_a_column_keeps_its_own_decimal_mark_in_later_chunks(write_file, last_field):
    source = read(write_file("x;z\n1.5;2,5\n" + "1.234;1\n" * 3000 + f"{last_field};1\n"))
    assert read_column(source, "x")[:-1] == [1.5] + [1.234] * 3000
    assert [value for _, chunk in source.iter_raw_chunks({"x": "number"}, 500) for value in chunk.read_column("x")][
        -2
    ] == 1.234


def test_late_values_decide_the_kind(write_file):
    source = read(write_file("x,g,h\n" + "1,,NA\n" * 3000 + "1,a,2\n"))
    assert [source.get_column_type(name).kind for name in source.names] == ["number", "text", "number"]


@pytest.mark.parametrize("before", [3, 3000])
def test_stray_text_names_its_line(write_file, before):
    source = read(write_file('x,g\n1,"two\nlines"\n\n' + "1,a\n" * before + "12 kg,a\n"))
    with pytest.raises(BetahatError, match=f"'x' has '12 kg' in line {before + 5} of t.csv"):
        read_column(source, "x")
    assert read_column(source, "x", "text")[-2:] == ["1", "12 kg"]
    assert len(read_column(source, "g")) == before + 2


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_quotes_and_locations_survive_any_chunk_size(write_file, chunk_size):
    texts = ["a\nb,\nc", 'say "hi"', "plain"] * 20
    lines = ['{},"{}"\n'.format(i, text.replace('"', '""')) for i, text in enumerate(texts)]
    source = read(write_file("i,g\n" + "".join(lines) + '60,5" pipe\n61,6" pipe\n'))
    assert read_column(source, "g", chunk_size=chunk_size) == [*texts, '5" pipe', '6" pipe']
    chunks = list(source.iter_chunks({"i": "number"}, chunk_size))
    assert max(chunk.row_count for chunk in chunks) <= chunk_size
    locations = [
        chunk.format_location(row) for chunk in chunks for row in range(chunk.start, chunk.start + chunk.row_count)
    ]
    assert locations[:61] == [f"line {2 + ''.join(lines[:i]).count(chr(10))} of t.csv" for i in range(61)]


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ('x,y\n"1,234",1\n5,2\n', "'1,234' in line 2.*thousands=','", {"thousands": ","}, [1234, 5]),
        ("x;y\n1,234;1\n5;2\n", "decimal=','", {"decimal": ","}, [1.234, 5]),
        ("x;y\n1.234;1,5\n5;2\n", "thousands='.'", {"thousands": "."}, [1234, 5]),
        ("x;y\n1.234;1\n5;2\n", "decimal='.'", {"decimal": "."}, [1.234, 5]),
        ("x;y\n1.234,5;1\n5;2\n", "thousands='.'", {"thousands": "."}, [1234.5, 5]),
        ("x,y\n1 234.5,1\n5,2\n", "thousands=' '", {"thousands": " "}, [1234.5, 5]),
        ("x,y\n$5,1\n-$6.5,2\n", r"'\$5' in line 2.*strip=", {"strip": "$"}, [5, -6.5]),
        ("x,y\n5%,1\n6 %,2\n", "strip='%'", {"strip": "%"}, [5, 6]),
        ("x,y\n01/02/1970,1\n", "date_order='dmy'", {"date_order": "dmy"}, [31]),
        ("x,y\n01/02/1970,1\n", "date_order='mdy'", {"date_order": "mdy"}, [1]),
        ("x,y\n01/02/70,1\n", "date_format=", {"date_format": "%d/%m/%y"}, [31]),
        ("x,y\né,1\n".encode("cp1252"), "not UTF-8.*encoding=", {"encoding": "cp1252"}, ["é"]),
        ("x,y\né,1\n".encode("utf-16"), "not UTF-8.*encoding=", {"encoding": "utf-16"}, ["é"]),
        ("g,x\na,1\nb,2\nTotal,3\n", "line 4.*totals='skip'", {"totals": "skip"}, [1, 2]),
        ("g,x\na,1\nb,2\nTotal,3\n", "totals='keep'", {"totals": "keep"}, [1, 2, 3]),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(write_file, text, message, options, expected):
    path = write_file(text)
    with pytest.raises(BetahatError, match=message):
        read_column(read(path), "x")
    assert read_column(read(path, **options), "x") == expected


def test_late_changes_of_line_end_and_encoding(write_file):
    head = b"x,g\n" + b"1,a\n" * 9000
    assert read_column(read(write_file(head + b"2,a\r3,a\r\n4,a")), "x")[-4:] == [1, 2, 3, 4]
    with pytest.raises(BetahatError, match="not UTF-8"):
        read_column(read(write_file(head + b"2,\xe9\n")), "g")


def test_thousands_must_be_in_groups(write_file):
    with pytest.raises(BetahatError, match="'1,5' in line 3"):
        read_column(read(write_file("x;y\n1,234;1\n1,5;2\n"), thousands=","), "x")


@pytest.mark.parametrize("before", [2, 3000])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("1,2\n", "has 2 cells"),
        ("1,2,3,4\n", "has 4 cells"),
        ("1,2\n1,2,3,4\n", "has 2 cells"),
        ('1,"2,3"\n', "has 2 cells"),
        ('1,2,"3\n', "is not closed"),
    ],
)
def test_ragged_rows_and_open_quotes(write_file, before, bad, message):
    path = write_file("x,y,z\n" + "1,2,3\n" * before + bad + "1,2,3\n" * 3)
    with pytest.raises(BetahatError, match=f"line {before + 2} of t.csv {message}"):
        read_column(read(path), "x")


def test_a_short_header_is_not_a_title(write_file):
    with pytest.raises(BetahatError, match=r"line 2 of t\.csv has 3 cells"):
        read(write_file("x,y\n1,5,2\n2,5,3\n"))


def test_only_used_columns_raise(write_file):
    source = read(write_file('x,a,a,d,p\n1.234,1,2,01/02/2024,"1,5"\n2.345,3,4,02/02/2024,$3\n'))
    assert read_column(source, "x") == [1.234, 2.345]
    with pytest.raises(BetahatError, match=r"Columns 2 and 3 of t\.csv are both named 'a'"):
        source.get_column_type("a")


def test_measurements_with_units_are_not_levels(write_file):
    source = read(write_file("x,term\n" + "".join(f"{i} kg,{36 + i % 2} months\n" for i in range(20))))
    assert (source.get_column_type("x").kind, source.get_column_type("term").kind) == ("number", "text")


def test_dates_and_booleans(write_file):
    days = ["1970-01-02", "1970/1/3", "1970-01-01T12:00", "1970-01-01 12:00:00+06:00", "5 Jan 1970", "NA"]
    source = read(write_file("t,b\n" + "".join(f"{day},{['TRUE', 'false'][i % 2]}\n" for i, day in enumerate(days))))
    assert [source.get_column_type(name).kind for name in "tb"] == ["date", "boolean"]
    assert read_column(source, "t") == [1, 2, 0.5, 0.25, 4, None]
    assert read_column(source, "b") == [True, False] * 3
    assert read_column(read(write_file("t,y\n01.02.1970,1\n13.01.1970,2\n")), "t") == [31, 12]
    with pytest.raises(BetahatError, match="'2023-02-30' in line 3"):
        read_column(read(write_file("t,y\n2023-02-01,1\n2023-02-30,2\n")), "t")


def test_a_single_level_is_read_as_the_requested_kind(write_file):
    source = read(write_file("a,b,c\nF,1,true\n"))
    assert [read_column(source, name, "text") for name in "abc"] == [["F"], ["1"], ["true"]]


def test_long_identifiers_stay_distinct(write_file):
    source = read(write_file(f"a,b,c\n{2**53},{2**53},{10**20}\n{2**53 + 1},{2**53 + 1},{10**20 + 1}\n1,NA,1\n"))
    assert read_column(source, "a") == [2**53, 2**53 + 1, 1]
    assert read_column(source, "b") == [2**53, 2**53 + 1, None]
    with pytest.raises(BetahatError, match="too many digits"):
        read_column(source, "c")


def test_fields_keep_their_text(write_file):
    source = read(write_file(";x;g\n007;1,50; a \n008;NA;\n"))
    [(fields, chunk)] = source.iter_raw_chunks({"x": "number"}, 100)
    assert fields.rows() == [("007", "1,50", " a "), ("008", "NA", None)]
    assert convert_to_list(chunk.read_column("x")) == [1.5, None]
    assert (source.header, source.separator, source.decimal) == (["", "x", "g"], ";", ",")


def test_spaces_as_separator(write_file):
    assert read(write_file("x  g y\n 1.5 a   10 \n2 é 20\n-3.25 a 30\n"), separator=" ").collect().rows() == ROWS


@pytest.mark.parametrize("separator", [" ", "\t", ";", ","])
def test_row_names_of_write_table_are_an_index(separator, write_file):
    text = '"x"|"g"|"y"\n"1"|1.5|"a"|10\n"2"|2|"é"|20\n"3"|-3.25|"a"|30\n'
    source = read(write_file(text.replace("|", separator)))
    assert source.collect().drop(source.row_labels).rows() == ROWS


def test_decimal_commas_are_not_taken_for_row_names(write_file):
    with pytest.raises(BetahatError, match="ragged"):
        read(write_file('"name","x"\n"a",1,5\n"b",2,5\n')).collect()


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("rest", ["", ",a", ',"a\nb"'])
@pytest.mark.parametrize("seed", range(5))
def test_lines_are_counted_wherever_blocks_end(seed, rest, end, write_file):
    blanks = np.random.default_rng(seed).choice([0, 0, 0, 0, 0, 1, 2], 60)
    text = f"x{',g' * bool(rest)}\n" + "".join(f"{row}{rest}\n" + "\n" * blank for row, blank in enumerate(blanks))
    source = read(write_file(text.replace("\n", end)))
    locations = [
        chunk.format_location(chunk.start + row)
        for chunk in source.iter_chunks({"x": "number"}, 4)
        for row in range(chunk.row_count)
    ]
    lines = [line for line, fields in enumerate(text.split("\n"), 1) if fields[:1].isdigit()]
    assert locations == [f"line {line} of t.csv" for line in lines]
    assert read_column(source, "x", chunk_size=4) == list(range(60))
    assert source.get_notes() == [f"Skipped {blanks.sum()} empty rows of t.csv."]
