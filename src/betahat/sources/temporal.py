"""Names for the levels of a date or duration column, whose values are numbers of days."""

from datetime import UTC, datetime, timedelta

import numpy as np

from betahat.linalg.types import Array
from betahat.sources.categorical import format_level_names, parse_number
from betahat.sources.source import ColumnType
lazy from betahat.sources.time_zones import parse_zone

_MICROSECONDS_PER_DAY = 86_400_000_000
_MAX_DAYS = 100_000_000


def is_temporal(column_type: ColumnType | None) -> bool:
    """Return whether a column's levels are named as dates or durations."""
    return bool(column_type and column_type.kind in ("date", "duration") and not column_type.has_numeric_level_names)


def convert_days(days: Array) -> Array:
    """Return numbers of days as timedelta64 values, to the nearest microsecond."""
    # Databases store an infinite date as the largest integer, which would overflow here.
    whole_days, fractions = np.divmod(days.clip(-_MAX_DAYS, _MAX_DAYS), 1)
    return whole_days.astype("m8[D]") + np.rint(fractions * _MICROSECONDS_PER_DAY).astype("m8[us]")


def format_levels(levels: Array, column_type: ColumnType | None) -> list[str]:
    if not (column_type and is_temporal(column_type)):
        return format_level_names(levels)
    if levels.dtype.kind not in "fiu":
        # Beside a level for missing values, the numbers of days are text.
        return [
            name if parse_number(name) is None else normalize_level(name, column_type)
            for name in format_level_names(levels)
        ]
    durations = convert_days(levels)
    if column_type.kind == "duration":
        return list(map(str, durations.tolist()))
    return list(np.datetime_as_string(np.datetime64(0, "us") + durations, "auto").tolist())


def format_quantity(value: float, column_type: ColumnType | None) -> str:
    """Format a value of a numeric or date column for a message."""
    is_date = column_type is not None and column_type.kind == "date" and abs(value) < _MAX_DAYS
    return format_date_cuts(np.array([value]), 0)[0] if is_date else f"{value:.6g}"


def format_date_cuts(days: Array, tolerance: float) -> list[str]:
    """Round up to the coarsest unit that moves no cut by more than `tolerance` days.

    A whole date is then on the same side of a cut and of its name.
    """
    exact = np.datetime64(0, "us") + convert_days(days)
    previous = exact - np.timedelta64(1, "us")
    candidates = (previous.astype(f"M8[{unit}]") + np.ones((), f"m8[{unit}]") for unit in ("D", "m", "s", "us"))
    rounded = next(cuts for cuts in candidates if ((cuts - exact) / np.timedelta64(1, "D") <= tolerance).all())
    return list(np.datetime_as_string(rounded).tolist())


def normalize_level(text: str, column_type: ColumnType | None) -> str:
    """Return the name of the level that `ref=` or `levels=` means: a date, a duration or a number of days."""
    if not (column_type and is_temporal(column_type)):
        return text
    days = parse_number(text)
    if days is None and column_type.kind == "duration":
        return text.removeprefix("0") if text[2:3] == ":" else text
    days = parse_iso_date(text) if days is None else days
    return format_levels(np.array([days]), column_type)[0] if days is not None and abs(days) < _MAX_DAYS else text


def list_level_spellings(text: str, column_type: ColumnType | None) -> list[str]:
    """Return the distinct level names that `text` can mean: as a local time, and as a name, which is in UTC."""
    zone = column_type.time_zone if column_type and is_temporal(column_type) and parse_number(text) is None else None
    days = parse_iso_date(text, zone) if zone else None
    spellings = [text] if days is None else [repr(days), text]
    return list(dict.fromkeys(normalize_level(spelling, column_type) for spelling in spellings))


def parse_iso_date(text: str, time_zone: str | None = None) -> float | None:
    """Return the days since 1970 of an ISO 8601 date or timestamp, or None if `text` is neither.

    Text without an offset is a local time in `time_zone`, by default UTC.
    """
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        return None
    zone = timestamp.tzinfo or (parse_zone(time_zone) if time_zone else UTC)
    return (timestamp.replace(tzinfo=zone) - datetime(1970, 1, 1, tzinfo=UTC)) / timedelta(1)
