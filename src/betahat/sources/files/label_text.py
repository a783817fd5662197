"""Decode a column of text that starts with numbers or booleans and is used only as labels."""

import numpy as np
import polars as pl

from betahat.sources.categorical import Categorical, format_level
from betahat.sources.files.numbers import parse_numbers, strip_symbols
from betahat.sources.files.options import ReadOptions
from betahat.sources.files.value_parser import BOOLEANS, ValueParser
from betahat.sources.polars_columns import decode_series
from betahat.sources.source import Values

# Spellings that a float would lose: 038, 250.10 and 250.00 (but not 250.0), 12E3, and long identifiers.
_CODE_PATTERN = r"^[+-]?0\d|[.,]\d+0$|\d[eE]\d|^[+-]?\d{16}"


def decode_labels(fields: pl.Series, parser: ValueParser, options: ReadOptions) -> Values:
    """Return numbers where their spelling carries no information, and otherwise labels. No value is an error."""
    integers = _parse_integers(fields)
    if integers is not None:
        return decode_series(parser.mask_na_codes(integers))
    labels = decode_series(fields)
    assert isinstance(labels, Categorical)
    if not options.na and fields.str.contains(r"^[0-9]+$").all():
        return labels  # zero-padded or long identifiers, which need no normalization
    text = parser.trim_fields(pl.Series(fields.name, labels.levels.tolist(), dtype=pl.String))
    levels = _parse_levels(text, parser, options)
    return labels.recode_levels(levels.codes, levels.levels)


def _parse_integers(fields: pl.Series) -> pl.Series | None:
    """Return the fields as integers if each is spelled as its integer prints. This is the fast path for identifiers."""
    integers = fields.cast(pl.Int64, strict=False)
    if integers.null_count() > fields.null_count():
        return None
    # Only text that sorts before "1" can start with a sign or a zero.
    is_suspect = fields < "1"
    return integers if (integers.filter(is_suspect).cast(pl.String) == fields.filter(is_suspect)).all() else None


def _parse_levels(text: pl.Series, parser: ValueParser, options: ReadOptions) -> Categorical:
    booleans = text.str.to_lowercase().replace_strict(BOOLEANS, default=None, return_dtype=pl.Boolean)
    if booleans.null_count() == text.null_count():
        return Categorical(booleans.cast(pl.Int8).fill_null(-1).to_numpy(), np.array([False, True]))
    unsigned = strip_symbols(text, options.strip) if options.strip else text
    decimal = parser.decimal or "."
    parsed = parse_numbers(unsigned, decimal, options.thousands).cast(pl.Float64).fill_nan(None)
    numbers = parser.mask_na_codes(parsed)
    if options.thousands:
        unsigned = unsigned.str.replace_all(options.thousands, "", literal=True)
    is_code = (unsigned.str.contains(_CODE_PATTERN) & numbers.is_not_null()).fill_null(False)
    is_text = text.is_not_null() & parsed.is_null()
    if not (is_code | is_text).any():
        return Categorical.from_numbers(numbers.to_numpy())
    codes = unsigned.str.replace(decimal, ".", literal=True).str.replace(r"\.0$", "")
    spellings = codes.zip_with(is_code, booleans.cast(pl.String).str.to_titlecase().fill_null(text))
    return Categorical.from_strings(
        [
            parser.normalize_level(spelling) if keeps_spelling else None if number is None else format_level(number)
            for spelling, number, keeps_spelling in zip(spellings, numbers, is_code | is_text, strict=True)
        ]
    )
