"""Detect and parse dates in text."""

import re
from collections.abc import Iterable

import polars as pl

from betahat.errors import Option, ReaderOption, Text, join_options
from betahat.sources.files.options import ReadOptions

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_PATTERNS = (
    r"\d{4}([-/.])\d\d?\1\d\d?",
    r"\d\d?([-/.])\d\d?\2\d{4}",
    r"\d\d?/\d\d?/\d\d",
    rf"\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?",
    rf"\d\d?{_MONTH}\d\d(?:\d\d)?",
    rf"{_MONTH}[- ]\d{{4}}",
    rf"{_MONTH} \d\d?,? \d{{4}}",
)
_DATE_LIKE = re.compile(rf"(?:{'|'.join(_DAY_PATTERNS)})(?:[T :]\d\d?:\d\d.*)?", re.IGNORECASE)
_YEAR_MONTH = re.compile(r"((?:1[89]|2[01])\d\d)[-/](\d\d)")
_TWO_DIGIT_YEARS = ("%d/%m/%y", "%m/%d/%y", "%d-%b-%y", "%d %b %y", "%d%b%y")
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d{4}")
_TIME_PATTERNS = ("", " %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z", " %I:%M:%S %p", " %I:%M %p")
_UTC_OFFSET = re.compile(r"(?::\d\d|T\d{4,6})(?:\.\d+)? ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$", re.IGNORECASE)
_PATTERNS_BY_ORDER = {None: (), "dmy": ("%d-%m-%Y",), "mdy": ("%m-%d-%Y",)}


def match_dates(values: Iterable[str], date_format: str | None) -> set[str]:
    """Return the values that look like dates, even if the current options cannot parse them."""
    distinct = list(set(values))
    matches = set(filter(_DATE_LIKE.fullmatch, distinct))
    months = [match for match in map(_YEAR_MONTH.fullmatch, distinct) if match]
    # 2010-11 and 2011-12 alone are seasons or fiscal years.
    if any((int(match[1]) + 1) % 100 != int(match[2]) for match in months):
        matches.update(match[0] for match in months if 1 <= int(match[2]) <= 12)
    if date_format:
        text = pl.Series(distinct, dtype=pl.String)
        matches.update(text.filter(_parse_pattern(text, date_format).is_not_null()))
    return matches


def have_utc_offsets(values: Iterable[str], date_format: str | None) -> bool:
    """Return whether every timestamp in `values` states its offset from UTC."""
    return bool(re.search(r"%[:#]*z|%[+s]", date_format or "")) or all(map(_UTC_OFFSET.search, values))


def infer_date_order(values: Iterable[str]) -> str | None:
    """Return the order of day and month, if a number above 12 proves it."""
    for match in filter(None, map(_YEAR_LAST.match, values)):
        if max(int(match[1]), int(match[2])) > 12:
            return "dmy" if int(match[1]) > 12 else "mdy"
    return None


def _parse_pattern(text: pl.Series, pattern: str) -> pl.Series:
    return text.str.to_datetime(pattern, time_unit="us", strict=False).dt.replace_time_zone(None)


def parse_dates(text: pl.Series, order: str | None, date_format: str | None) -> pl.Series:
    """Return null where trimmed text is not a date. A time with an offset becomes UTC."""
    dates = _parse_pattern(text, date_format) if date_format else pl.Series([None] * len(text), dtype=pl.Datetime("us"))
    # Without four digits, a year would be read as one of the first century.
    normalized = (
        text.set(~text.str.contains(r"^\d{4}|^[^:]*\D\d{4}").fill_null(False), None)
        .str.replace(r"^(\d+)[/.](\d+)[/.](\d+)", "${1}-${2}-${3}")
        .str.replace(r"^(\d{4})[-/](\d\d)$", "${1}-${2}-01")
        .str.replace(r"^([A-Za-z]+)[- ](\d{4})$", "1 ${1} ${2}")
        .str.replace(r"^(\d\d?)([A-Za-z]{3,})(\d{4}):?", "${1} ${2} ${3} ")
        .str.replace_all("  ", " ", literal=True)
        .str.strip_chars_end()
        .str.replace(r"(\d)T(\d)", "${1} ${2}")
    )
    for day_pattern in ("%Y-%m-%d", *_PATTERNS_BY_ORDER[order], "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"):
        # Only a year can come first with four digits, and it never comes first with fewer.
        is_candidate = normalized.str.contains(r"^\d{4}") == day_pattern.startswith("%Y")
        for time_pattern in _TIME_PATTERNS:
            rows = (is_candidate & dates.is_null()).arg_true()
            if len(rows):
                dates.scatter(rows, _parse_pattern(normalized.gather(rows), day_pattern + time_pattern))
    return dates


def suggest_date_options(value: str, order: str | None, options: ReadOptions) -> Text:
    """Return the remedy for a `value` that could not be parsed as a date."""
    if order is None and _YEAR_LAST.match(value):
        return (
            t"The day or the month may come first. "
            t"Use {ReaderOption('date_order', 'dmy')} or {ReaderOption('date_order', 'mdy')}."
        )
    patterns = (day + time for day in _TWO_DIGIT_YEARS for time in ("", " %H:%M", " %H:%M:%S"))
    matching = [
        ReaderOption("date_format", pattern) for pattern in patterns if _parse_pattern(pl.Series([value]), pattern)[0]
    ]
    formats = (
        join_options(matching, " or ") if matching else t"a strftime pattern as the reader's {Option('date_format')}"
    )
    return t"Correct it, use {formats}, or use {options.suggest_na(value)} if it means missing."
