"""Sample file contents, and functions that write and read test files."""

import polars as pl
import xlsxwriter

from betahat.sources.categorical import Categorical

CLEAN = "x,g,y\n1.5,a,10\n2,é,20\n-3.25,a,30\n"
ROWS = [(1.5, "a", 10), (2, "é", 20), (-3.25, "a", 30)]
FRAME = pl.DataFrame(ROWS, schema=["x", "g", "y"], orient="row")


def convert_to_list(values):
    if isinstance(values, Categorical):
        return [None if code < 0 else values.levels[code] for code in values.codes]
    return [None if value != value else value for value in values.tolist()]


def read_column(source, name, kind=None, chunk_size=500):
    chunks = source.iter_chunks({name: kind or source.get_column_type(name).kind}, chunk_size)
    return [value for chunk in chunks for value in convert_to_list(chunk.read_column(name))]


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return path
