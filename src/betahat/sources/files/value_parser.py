"""Parse the fields of one file: detect missing values, infer column kinds, and reject invalid values."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from string import ascii_lowercase

import polars as pl

from betahat.errors import BetahatError, ReaderOption, Text
from betahat.sources.files.dates import infer_date_order, match_dates, parse_dates, suggest_date_options
from betahat.sources.files.numbers import (
    find_merged_identifiers,
    has_magnitude,
    infer_decimal_mark,
    match_numbers,
    parse_numbers,
    preserve_long_integers,
    strip_symbols,
    suggest_number_options,
)
from betahat.sources.files.reader import QUOTED_NA, SAMPLE_ROWS, Batch, FileReader, normalize_name
from betahat.sources.source import ColumnKind

_SPREADSHEET_ERRORS = ("#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!")
# In lower case. Among text, all but an empty field, NA and the errors may be real levels.
_MISSING = frozenset(
    (
        *("", "na", "n/a", "nan", "null", "?", ".", "..", "...", "…", "***"),
        *(error.lower() for error in _SPREADSHEET_ERRORS),
        # The extended missing values of Stata and SAS.
        *(f".{letter}" for letter in ascii_lowercase + "_"),
    )
)
BOOLEANS = {"true": True, "false": False}


class ValueParser:
    def __init__(self, reader: FileReader) -> None:
        self._reader = reader
        self._options = reader.options
        self._sample_counts: dict[str, Counter[str]] = {}
        self._is_standard: dict[str, bool] = {}
        self._decimal_marks: dict[str, str | None] = {}

    def normalize_level(self, text: str) -> str | None:
        level = normalize_name(text)
        if level == "NA" and not self._reader.na_is_text and text.strip() != QUOTED_NA.strip():
            return None
        return None if not level or level in _SPREADSHEET_ERRORS or level in self._options.na else level

    def count_values(self, fields: pl.Series) -> Counter[str]:
        """Count the first values that are missing in no kind of column."""
        values: Counter[str] = Counter()
        for field, count in Counter(fields.drop_nulls().head(SAMPLE_ROWS).to_list()).items():
            if (value := self.normalize_level(field)) and value.lower() not in _MISSING:
                values[value] += count
        return values

    def count_sample_values(self, name: str) -> Counter[str]:
        if name not in self._sample_counts:
            self._sample_counts[name] = self.count_values(self._reader.sample.get_column(name))
        return self._sample_counts[name]

    def has_standard_numbers(self, name: str) -> bool:
        """Return whether a column starts with numbers in standard notation, which a cast can parse."""
        if name not in self._is_standard:
            fields, options = self._reader.sample.get_column(name), self._options
            numbers = fields.cast(pl.Float64, strict=False)
            is_standard = numbers.null_count() == fields.null_count() and numbers.is_finite().any()
            if is_standard := is_standard and not (options.date_format or options.na or options.strip):
                is_mark_known = self._declared_decimal or self._reader.separator in (",", None)
                is_standard = (self.decimal if is_mark_known else self._infer_column_decimal(name)) == "."
            self._is_standard[name] = is_standard
        return self._is_standard[name]

    def infer_kind(self, values: Counter[str]) -> ColumnKind:
        """Infer from the majority, so that one invalid value raises instead of making every number a level."""

        def is_majority(matches: set[str]) -> bool:
            return 2 * len(matches) > len(values) or 2 * sum(values[value] for value in matches) >= values.total()

        if values and all(value.lower() in BOOLEANS for value in values):
            return "boolean"
        if values and is_majority(match_dates(values, self._options.date_format)):
            return "date"
        return "number" if is_majority(match_numbers(values)) else "text"

    @cached_property
    def _declared_decimal(self) -> str | None:
        return self._reader.decimal or self._options.implied_decimal

    def _infer_column_decimal(self, name: str) -> str | None:
        if name not in self._decimal_marks:
            signs = (self._options.strip or "") + " "
            self._decimal_marks[name] = infer_decimal_mark(
                value.strip(signs) for value in self.count_sample_values(name)
            )
        return self._decimal_marks[name]

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark of the file, or None if the sample is ambiguous."""
        if self._declared_decimal or self._reader.separator in (",", None):
            return self._declared_decimal or "."
        marks = set(map(self._infer_column_decimal, self._reader.columns)) - {None}
        return marks.pop() if len(marks) == 1 else None

    def parse_fields(self, fields: pl.Series, kind: ColumnKind, batch: Batch) -> pl.Series:
        """Return fields as numbers, dates or booleans, with null for a missing value."""
        if kind == "number":
            return self._parse_numbers(fields, batch)
        text = self.trim_fields(fields)
        if kind == "boolean":
            booleans = text.str.to_lowercase().replace_strict(BOOLEANS, default=None, return_dtype=pl.Boolean)
            remedy = "Correct it, or put the column in C(...) if its values are labels."
            return self._check_parsed(text, booleans, "true or false", batch, lambda _: remedy)
        order = (
            self._options.date_order
            or infer_date_order(self.count_sample_values(fields.name))
            or infer_date_order(_iter_distinct(text))
        )
        dates = parse_dates(text, order, self._options.date_format)
        return self._check_parsed(
            text, dates, "a date", batch, lambda value: suggest_date_options(value, order, self._options)
        )

    def trim_fields(self, fields: pl.Series) -> pl.Series:
        """Trim fields, with null for every missing-value marker."""
        text = fields.str.replace(r'^ +"(.*)"\s*$', "${1}").str.strip_chars()
        missing = text.str.to_lowercase().is_in(_MISSING) | text.is_in(self._options.na)
        return text.scatter(missing.arg_true(), None)

    def estimate_numbers(self, fields: pl.Series) -> pl.Series:
        """Return fields as floats, with null for any that cannot be read."""
        if self.has_standard_numbers(fields.name):
            return fields.cast(pl.Float64, strict=False)
        decimal = self._declared_decimal or self._infer_column_decimal(fields.name) or self.decimal or "."
        text = strip_symbols(self.trim_fields(fields), (self._options.strip or "") + " ")
        return self.mask_na_codes(parse_numbers(text, decimal, self._options.thousands)).cast(pl.Float64)

    def _parse_numbers(self, fields: pl.Series, batch: Batch) -> pl.Series:
        options = self._options
        column_mark = "." if self.has_standard_numbers(fields.name) else self._infer_column_decimal(fields.name)
        decimal = self._declared_decimal or column_mark or self.decimal
        numbers = fields.cast(pl.Float64, strict=False)
        is_castable = numbers.null_count() == fields.null_count() or self._are_all_missing(
            fields.filter(numbers.is_null())
        )
        if is_castable and (decimal == "." or not fields.str.contains(".", literal=True).any()):
            numbers = preserve_long_integers(fields, numbers)
        else:
            text = self.trim_fields(fields)
            # Where semicolons separate the fields, a point is as likely to group thousands.
            default_mark = None if self._reader.separator == ";" else "."
            decimal = decimal or infer_decimal_mark(_iter_distinct(text)) or default_mark
            stripped = strip_symbols(text, options.strip) if options.strip else text
            numbers = parse_numbers(stripped, decimal, options.thousands)
            self._check_parsed(
                text, numbers, "a number", batch, lambda value: suggest_number_options(value, decimal, options)
            )
        if has_magnitude(numbers, 2.0**53):
            remedy = "It has too many digits to tell from another. Put the column in C(...) to read labels."
            distinct_numbers = numbers.clone().scatter(find_merged_identifiers(fields, numbers).arg_true(), None)
            self._check_parsed(self.trim_fields(fields), distinct_numbers, "a number", batch, lambda _: remedy)
        return self.mask_na_codes(numbers)

    def _are_all_missing(self, fields: pl.Series) -> bool:
        return self.trim_fields(fields.head(10)).is_null().all() and self.trim_fields(fields).is_null().all()

    def mask_na_codes(self, numbers: pl.Series) -> pl.Series:
        """Replace the numbers in `na` with null, in any notation: both -999 and -999.0."""
        if not self._options.na:
            return numbers
        return numbers.clone().scatter(numbers.cast(pl.Float64).is_in(self._options.numeric_na).arg_true(), None)

    def _check_parsed(
        self, text: pl.Series, values: pl.Series, expected: str, batch: Batch, get_remedy: Callable[[str], Text]
    ) -> pl.Series:
        if values.null_count() > text.null_count():
            row = (values.is_null() & text.is_not_null()).arg_true()[0]
            name, value, index = text.name.rstrip(), text[row], batch.get_index(row)
            location, remedy = batch.locate_row(row), get_remedy(value)
            if index and self._reader.may_have_totals and value[0].isalpha():
                remedy = t"{remedy} If a second table starts there, use {ReaderOption('n_rows', index)}."
            cause = f"Column {name!r} has {value[:60]!r} in {location}, which cannot be read as {expected}."
            raise BetahatError(cause, remedy, column=name, location=location)
        return values.alias(text.name)


def _iter_distinct(text: pl.Series) -> Iterable[str]:
    yield from text.drop_nulls().unique(maintain_order=True)
