"""One file of any format: its usable columns, and their parsed values."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import add

import polars as pl

from betahat.errors import BetahatError, format_count
from betahat.linalg.slices import split_evenly
from betahat.sources.categorical import Categorical
from betahat.sources.files.dates import have_utc_offsets
from betahat.sources.files.label_text import decode_labels
from betahat.sources.files.reader import Batch, FileReader, escape_name, find_filled_rows
from betahat.sources.files.totals import TotalsFilter
from betahat.sources.files.value_parser import ValueParser
from betahat.sources.polars_columns import decode_series
from betahat.sources.source import ColumnKind, Values


class ParsedFile:
    def __init__(self, reader: FileReader) -> None:
        self.reader = reader
        self.label = reader.file.label
        self.parser = ValueParser(reader)
        self._totals = TotalsFilter(reader, self.parser)
        # An ordered set: every pass produces the same notes.
        self.notes = dict.fromkeys(reader.notes)
        self.names = [
            column
            for name, column in zip(reader.names, reader.columns, strict=True)
            if name == column or (not name and (reader.schema or _has_values(reader.sample, column)))
        ]

    def check_unique_name(self, name: str) -> None:
        positions = [position for position, header_name in enumerate(self.reader.names, 1) if header_name == name]
        if len(positions) > 1:
            raise BetahatError(
                f"Columns {positions[0]} and {positions[1]} of {self.label} are both named {name!r}.",
                "Rename or remove one of the duplicates.",
                column=name,
                location=self.label,
            )

    def is_nested(self, name: str) -> bool:
        return self.reader.schema is not None and self.reader.schema[name].is_nested()

    def find_empty_columns(self, names: set[str], max_rows: int) -> set[str]:
        """Return the columns that have no values. Reading stops once every column has one."""
        if self.reader.schema:
            return {name for name in names if self.reader.schema[name] == pl.Null}
        names = {name for name in names if not _has_values(self.reader.sample, name)}
        batches = self.reader.iter_batches(list(names), max_rows)
        while names and (batch := next(batches, None)):
            names = {name for name in names if not _has_values(batch.frame, name)}
        return names

    def infer_kind(self, name: str, max_rows: int) -> ColumnKind | None:
        """Return the kind of a column of text from its first values, or None if it has none."""
        if self.parser.has_standard_numbers(name):
            return "number"
        values = self._count_first_values(name, max_rows)
        return self.parser.infer_kind(values) if values else None

    def has_utc_offsets(self, name: str, max_rows: int) -> bool:
        """Return whether the first timestamps of a column of text all state an offset."""
        return have_utc_offsets(self._count_first_values(name, max_rows), self.reader.options.date_format)

    def _count_first_values(self, name: str, max_rows: int) -> Counter[str]:
        values = self.parser.count_sample_values(name)
        batches = self.reader.iter_batches([name], max_rows)
        while not values and (batch := next(batches, None)):
            values = self.parser.count_values(self.parser.trim_fields(batch.frame.get_column(name)))
        return values

    def iter_batches(
        self, columns: Sequence[str], max_rows: int, numeric_columns: Iterable[str] = ()
    ) -> Iterator[Batch]:
        """Yield the rows in batches of at most `max_rows`, and note skipped rows. `numeric_columns` may be floats."""
        reader = self.reader
        first_column = reader.columns[:1]
        standard_columns = [
            name for name in numeric_columns if not reader.schema and self.parser.has_standard_numbers(name)
        ]
        filters_totals = reader.may_have_totals and reader.options.totals != "keep"
        label_columns = self._totals.label_columns if filters_totals else []
        batches = _index_rows(
            reader.iter_parsed_batches(columns or first_column, max_rows, standard_columns, label_columns)
        )
        if filters_totals:
            batches = self._totals.filter_batches(batches, self.notes)
        empty_count = comment_count = 0
        for batch in batches:
            empty_count, comment_count = empty_count + batch.empty_rows, comment_count + batch.comment_rows
            yield from map(batch.slice_rows, split_evenly(batch.frame.height, -(-batch.frame.height // max_rows)))
        for row_count, noun in ((empty_count, "empty row"), (comment_count, "comment line")):
            if row_count:
                self.notes[f"Skipped {format_count(row_count, noun)} of {self.label}."] = None

    def decode_column(self, batch: Batch, kinds: Mapping[str, ColumnKind], name: str) -> Values:
        name = escape_name(name)
        fields = batch.frame.get_column(name)
        if kinds[name] == "label" and fields.dtype == pl.String and not self.reader.schema:
            return decode_labels(fields, self.parser, self.reader.options)
        column = self._parse_column(batch, name, "number" if kinds[name] == "duration" else kinds[name])
        values = decode_series(column)
        # Cleaning the levels is much cheaper than cleaning the rows.
        if column.dtype == pl.String and isinstance(values, Categorical):
            return values.rename_levels(self.parser.normalize_level)
        return values

    def parse_series(self, batch: Batch, name: str, kind: ColumnKind | None) -> pl.Series:
        column = self._parse_column(batch, name, kind or "text")
        if column.dtype != pl.String:
            return column.fill_nan(None) if column.dtype.is_float() else column
        levels = column.drop_nulls().unique()
        return column.replace(levels, pl.Series(map(self.parser.normalize_level, levels), dtype=pl.String))

    def _parse_column(self, batch: Batch, name: str, kind: ColumnKind) -> pl.Series:
        fields = batch.frame.get_column(name)
        if self.reader.schema or fields.dtype != pl.String:
            return self.parser.mask_na_codes(fields) if fields.dtype.is_numeric() else fields
        return fields if kind == "text" else self.parser.parse_fields(fields, kind, batch)


def _index_rows(batches: Iterable[Batch]) -> Iterator[Batch]:
    start = 0
    for batch in batches:
        yield replace(batch, get_index=partial(add, start))
        start += batch.frame.height


def _has_values(frame: pl.DataFrame, name: str) -> bool:
    column = frame.get_column(name)
    return bool(len(column) and (column[0] or "").strip()) or find_filled_rows(column.to_frame()).any()
