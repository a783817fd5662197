"""Calendar fields and date literals. A date is a number of days since 1970-01-01 in UTC."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from betahat.encoding.inputs import Inputs
from betahat.errors import BetahatError
from betahat.linalg.types import Array
from betahat.sources.categorical import format_level_names
from betahat.sources.temporal import convert_days, parse_iso_date
lazy from betahat.sources.time_zones import compute_utc_offsets

_EPOCH = np.datetime64(0, "us")
# For each field: the NumPy unit that it counts, and its value as a function of that count since 1970.
_FIELDS: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "year": ("Y", lambda years: years + 1970),
    "quarter": ("M", lambda months: months % 12 // 3 + 1),
    "month": ("M", lambda months: months % 12 + 1),
    "weekday": ("D", lambda days: (days + 3) % 7 + 1),  # ISO 8601: Monday is 1
    "hour": ("h", lambda hours: hours % 24),
}


def _compute_field(name: str, days: Any, time_zone: str | None = None) -> Array:
    unit, convert_count = _FIELDS[name]
    is_finite = np.isfinite(days)
    days = np.where(is_finite, days, 0.0)
    timestamps = _EPOCH + convert_days(days)
    if time_zone:
        timestamps = timestamps + compute_utc_offsets(days, time_zone)
    return np.where(is_finite, convert_count(timestamps.astype(f"M8[{unit}]").astype(np.int64)), np.nan)


DATE_FUNCTIONS = {name: partial(_compute_field, name) for name in _FIELDS}
CATEGORICAL_DATE_FUNCTIONS = ("quarter", "month", "weekday", "hour")


def parse_text_dates(inputs: Inputs, name: str) -> Array:
    """Return the days of a text column of ISO 8601 dates."""
    categorical = inputs.get_raw_categorical(name)
    parse_date = partial(parse_iso_date, time_zone=inputs.get_time_zone([name]))
    days = np.array([*map(parse_date, format_level_names(categorical.levels)), None], float)[categorical.codes]
    if (is_invalid := np.isnan(days) & (categorical.codes >= 0)).any():
        row = int(is_invalid.argmax())
        location = inputs.format_location(row)
        raise BetahatError(
            f"Column {name!r} is used as a date, but it has the text {inputs.format_value(name, row)} at {location}.",
            "Write dates as 2020-03-01, or convert the column to a date type.",
            column=name,
            location=location,
        )
    return inputs.fill_numbers(name, days)
