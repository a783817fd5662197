"""Time zones by name: an IANA name such as Europe/Berlin, or a fixed offset such as +05:30."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
lazy from zoneinfo import ZoneInfo

import numpy as np
lazy import polars as pl

from betahat.errors import BetahatError
from betahat.linalg.types import Array
from betahat.sources.forking import check_polars_workers

_MILLISECONDS_PER_DAY = 86_400_000
# Beyond about the years 50 and 3900, the offset of the nearest date in that range applies.
_MAX_DAYS = 700_000


def get_zone_name(zone: tzinfo) -> str:
    """Return the name of a time zone of the standard library, pytz or dateutil."""
    if (offset := zone.utcoffset(None)) is not None:
        return datetime(2000, 1, 1, tzinfo=timezone(offset)).strftime("%:z") if offset else "UTC"
    return getattr(zone, "key", None) or str(getattr(zone, "_filename", zone)).rpartition("zoneinfo/")[2]


@cache
def parse_zone(name: str) -> tzinfo:
    try:
        if match := re.fullmatch(r"(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?|Z", name):
            sign = -1 if match[1] == "-" else 1
            return timezone(sign * timedelta(hours=int(match[2] or 0), minutes=int(match[3] or 0)))
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise BetahatError(
            f"The time zone {name!r} is unknown.", "Convert the timestamps to a zone such as 'Europe/Berlin'."
        ) from None


def convert_to_zone(instants: pl.Series, zone_name: str) -> pl.Series:
    """Return naive UTC timestamps in a time zone. A fixed offset gives UTC, because Polars rejects most offsets."""
    return instants.dt.convert_time_zone("UTC" if isinstance(parse_zone(zone_name), timezone) else zone_name)


def compute_utc_offsets(days: Array, zone_name: str) -> Array:
    """Return local time minus UTC, as timedelta64 values, at each finite number of days since 1970."""
    if (offset := parse_zone(zone_name).utcoffset(None)) is not None:
        return np.full(np.shape(days), np.timedelta64(offset))
    check_polars_workers()
    instants = np.rint(np.ravel(days).clip(-_MAX_DAYS, _MAX_DAYS) * _MILLISECONDS_PER_DAY).astype("M8[ms]")
    local = pl.Series(instants).dt.convert_time_zone(zone_name).dt.replace_time_zone(None)
    return (local.to_numpy() - instants).reshape(np.shape(days))
