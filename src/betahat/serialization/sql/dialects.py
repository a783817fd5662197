"""What differs between databases, beyond the spellings that sqlglot translates. Templates name their operand `x`."""

from dataclasses import dataclass
from typing import Literal

_CAST_TO_DOUBLE = "CAST(x AS DOUBLE)"


@dataclass(frozen=True)
class Dialect:
    microseconds: str  # since 1970, of a date or timestamp
    zoned_microseconds: str = ""  # of a timestamp with a time zone, if `microseconds` would depend on the session's
    local_seconds: str = ""  # the local time in `zone_name`, given the seconds since 1970 in UTC
    has_durations: bool = False  # whether `microseconds` also accepts an interval
    infinity: str = "CAST('Infinity' AS DOUBLE)"
    number: str = _CAST_TO_DOUBLE
    timestamp: str = "CAST(x AS TIMESTAMP)"  # of ISO 8601 text
    # How the result omits the intermediate columns: by `* EXCLUDE`, by carrying each row as one composite value, or
    # by joining the table to the predictions of its distinct rows.
    projection: Literal["exclude", "composite", "join"] = "exclude"
    # A planner that substitutes each CTE into the next expands a recurrence exponentially. OFFSET 0 prevents that.
    inlines_ctes: bool = False
    max_column_count: int = 10_000
    reserved_characters: str = ""  # that a quoted name cannot contain


DIALECTS = {
    "duckdb": Dialect("EPOCH_US(x)", local_seconds="EPOCH(TIMEZONE(zone_name, TO_TIMESTAMP(x)))", has_durations=True),
    "postgres": Dialect(
        "EXTRACT(EPOCH FROM x) * 1000000",
        local_seconds="EXTRACT(EPOCH FROM TIMEZONE(zone_name, TO_TIMESTAMP(x)))",
        has_durations=True,
        projection="composite",
        inlines_ctes=True,
        max_column_count=1_600,
    ),
    "sqlite": Dialect(
        "ROUND(UNIXEPOCH(x, 'subsec') * 1000) * 1000",
        infinity="9e999",
        # A column can hold text such as '', which CAST would read as 0.
        number=f"CASE WHEN x = CAST(x AS DOUBLE) OR TYPEOF(x) = 'integer' THEN {_CAST_TO_DOUBLE} END",
        timestamp="x",
        projection="join",
        inlines_ctes=True,
        max_column_count=2_000,
    ),
    "spark": Dialect(
        "TIMESTAMPDIFF(MICROSECOND, CAST('1970-01-01' AS TIMESTAMP_NTZ), CAST(x AS TIMESTAMP_NTZ))",
        zoned_microseconds="UNIX_MICROS(x)",
        local_seconds="UNIX_SECONDS(FROM_UTC_TIMESTAMP(TIMESTAMP_SECONDS(x), zone_name))",
        timestamp="x",
    ),
    "bigquery": Dialect(
        "UNIX_MICROS(CAST(x AS TIMESTAMP))",
        local_seconds="UNIX_SECONDS(TIMESTAMP(DATETIME(TIMESTAMP_SECONDS(CAST(x AS INT64)), zone_name)))",
        timestamp="x",
        reserved_characters="`\\\n\r",
    ),
    "snowflake": Dialect(
        "DATE_PART(EPOCH_MICROSECOND, CAST(x AS TIMESTAMP_NTZ))",
        zoned_microseconds="DATE_PART(EPOCH_MICROSECOND, x)",
        local_seconds="DATE_PART(EPOCH_SECOND, CONVERT_TIMEZONE('UTC', zone_name, TO_TIMESTAMP_NTZ(CAST(x AS INT))))",
        timestamp="x",
    ),
}
