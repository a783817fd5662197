"""Detect and parse numbers in text."""

import re
from collections import Counter
from collections.abc import Iterable

import polars as pl

from betahat.errors import ReaderOption, Text
from betahat.sources.files.options import ReadOptions

_SPACES = " \u00a0\u202f\u2009"
_SIGNS = "$€£¥₹%‰"
_GROUP = f"[.,'’{_SPACES}]"
_DIGITS = rf"(?:\d+(?:(?:{_GROUP}\d{{2,3}})*{_GROUP}\d{{3}})?(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?"
_AFFIX = rf"[-+−–()<>~{_SIGNS}{_SPACES}]*"
_NUMBER_LIKE = re.compile(rf"{_AFFIX}{_DIGITS}{_AFFIX}|[+-]?inf(?:inity)?", re.IGNORECASE)
_MEASUREMENT = re.compile(rf"[-+−]?{_DIGITS}\s*([^\W\d][^\s\d]{{0,5}}|°[CF]?)|([A-Z]{{3}}) {_DIGITS}")
_DECIMAL = re.compile(r"[-+−]?\d*([.,])\d+(?:[eE][+-]?\d+)?")
# One mark before three digits may be a decimal mark or group thousands.
_AMBIGUOUS_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(rf"[-+−]?\d{{1,3}}([.,'{_SPACES}])\d{{3}}(?:\1\d{{3}})*(?:[.,]\d*)?")
# With fewer different values than this, "36 months" is a label rather than a measurement.
_MIN_MEASUREMENT_COUNT = 10


def match_numbers(values: Iterable[str]) -> set[str]:
    """Return the values that look like numbers, even if the current options cannot parse them."""
    distinct = set(values)
    unitless = set(filter(_NUMBER_LIKE.fullmatch, distinct))
    units = {value: match[1] or match[2] for value in distinct - unitless if (match := _MEASUREMENT.fullmatch(value))}
    unit_counts = Counter(units.values())
    return unitless | {value for value, unit in units.items() if unit_counts[unit] >= _MIN_MEASUREMENT_COUNT}


def infer_decimal_mark(values: Iterable[str]) -> str | None:
    """Return the decimal mark that most of the values prove, if any do."""
    matches = (_DECIMAL.fullmatch(value) for value in values if not _AMBIGUOUS_MARK.fullmatch(value))
    marks = Counter(match[1] for match in matches if match)
    return max(".,", key=marks.__getitem__) if marks else None


def parse_numbers(text: pl.Series, decimal: str | None, thousands: str | None) -> pl.Series:
    """Return null where trimmed text is not a number. With no decimal mark, only integers are parsed."""
    text = text.str.replace("−", "-", literal=True)
    if thousands:
        mark = f"[{_SPACES}]" if thousands == " " else f"[{thousands}]"
        grouped = text.str.contains(
            rf"^[+-]?\d{{1,3}}({mark}\d{{2,3}})*{mark}\d{{3}}({_get_decimal_pattern(thousands)}\d*)?$"
        )
        text = text.str.replace_all(mark, "").zip_with(grouped.fill_null(False), text)
    if decimal != ".":
        text = text.str.replace(".", "?", literal=True)
    if decimal == ",":
        text = text.str.replace(",", ".", literal=True)
    return preserve_long_integers(text, text.cast(pl.Float64, strict=False))


def strip_symbols(text: pl.Series, signs: str) -> pl.Series:
    """Drop signs from around numbers, as in -$5 and 12 %, but never from among their digits."""
    escaped_signs = "".join(rf"\x{{{ord(sign):x}}}" for sign in signs)
    return text.str.replace(rf"^([-+−]?)[{escaped_signs}\s]*(.*?)[{escaped_signs}\s]*$", "${1}${2}")


def _get_decimal_pattern(thousands: str) -> str:
    return f"[{'.,'.replace(thousands, '')}]"


def has_magnitude(numbers: pl.Series, magnitude: float) -> bool:
    return any(isinstance(extreme, float) and abs(extreme) >= magnitude for extreme in (numbers.min(), numbers.max()))


def preserve_long_integers(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Return the numbers, or integers where floats would merge long identifiers."""
    if not has_magnitude(numbers, 2.0**53):
        return numbers
    for dtype in (pl.Int64, pl.UInt64):
        integers = text.cast(dtype, strict=False)
        if integers.null_count() == numbers.fill_nan(None).null_count():
            return integers
    return numbers


def find_merged_identifiers(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Return whether each field is an integer that shares its float with a different one."""
    is_long_integer = (numbers.abs() >= 2.0**53) & text.str.contains(r"^\d+$")
    return is_long_integer & text.is_first_distinct() & ~numbers.is_first_distinct()


def suggest_number_options(value: str, decimal: str | None, options: ReadOptions) -> Text:
    """Return the remedy for a `value` that could not be parsed as a number."""
    raw_value, stripped_signs = value, options.strip or ""
    value = strip_symbols(pl.Series([raw_value]), stripped_signs + " ")[0]
    if match := _AMBIGUOUS_MARK.fullmatch(value):
        return (
            t"Its {match[1]!r} may group thousands or mark decimals. "
            t"Use {ReaderOption('thousands', match[1])} or {ReaderOption('decimal', match[1])}."
        )
    if match := _GROUPED.fullmatch(value):
        return t"If its digits are grouped, use {ReaderOption('thousands', match[1].strip() or ' ')}."
    if (match := _DECIMAL.fullmatch(value)) and match[1] != decimal:
        return t"The decimal mark was taken to be {decimal!r}. Correct it, or use {ReaderOption('decimal', match[1])}."
    signs = "".join(sign for sign in _SIGNS if sign in value)
    if signs and re.fullmatch(rf"[-+−]?{_DIGITS}", strip_symbols(pl.Series([value]), signs)[0]):
        option = ReaderOption("strip", stripped_signs + signs)
        return t"Remove the {signs} signs, or use {option} to read the numbers without them."
    return (
        t"Correct it, use {options.suggest_na(raw_value)} if it means missing, "
        t"or put the column in C(...) if its values are labels."
    )
