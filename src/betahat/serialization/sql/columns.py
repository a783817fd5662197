"""The table's columns as numbers or labels, whatever type the database stores them in."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.encoding.design import Design
from betahat.encoding.preprocessing import MISSING_LEVEL, POOLED_LEVEL
from betahat.errors import BetahatError
from betahat.serialization.sql.functions import replace_nan, restore_decimals
from betahat.serialization.sql.query import Query
from betahat.serialization.sql.syntax import Sql, cast_to_double, fill_template
from betahat.sources.categorical import parse_number
from betahat.sources.temporal import convert_days, parse_iso_date

_BOOLEANS = {"False": 0.0, "True": 1.0}
_BOOLEAN = (
    "CAST(CASE WHEN LOWER(CAST(x AS TEXT)) IN ('true', '1', '1.0') THEN 1 "
    "WHEN LOWER(CAST(x AS TEXT)) IN ('false', '0', '0.0') THEN 0 END AS DOUBLE)"
)


class Labels(NamedTuple):
    key: Sql  # NULL where the value is missing
    parse_name: Callable[[str], float | str | None]  # from the name of a level to its key, or None if it has none


@dataclass(frozen=True)
class ColumnReader:
    query: Query
    design: Design

    def read_numbers(self, name: str, as_decimals: bool = False) -> Sql:
        """Return the column as doubles, before imputation. Dates and durations are numbers of days."""
        column_type, dialect = self.design.types[name], self.query.dialect
        if column_type.kind == "boolean":
            return self._read_column(name, _BOOLEAN)
        if column_type.kind in ("date", "duration"):
            return self.read_days(name)
        values = replace_nan(self.query, self._read_column(name, dialect.number))
        is_rounded = as_decimals and column_type.is_float32
        return self.query.store_value(restore_decimals(self.query, values) if is_rounded else values)

    def read_days(self, name: str) -> Sql:
        return self.query.store_value(fill_template("x / 864e8", x=self._read_microseconds(name)))

    def _read_microseconds(self, name: str) -> Sql:
        query, column_type = self.query, self.design.types[name]
        if column_type.kind == "duration" and not query.dialect.has_durations:
            cause = f"Column {name!r} holds durations, which the dialect {query.dialect_name!r} cannot read."
            raise BetahatError(cause, "Store them as numbers of days, and fit again.", column=name)
        value = query.read_column(name)
        if column_type.kind not in ("date", "duration"):
            value = fill_template(query.dialect.timestamp, x=value)
        template = (column_type.time_zone and query.dialect.zoned_microseconds) or query.dialect.microseconds
        return query.store_value(cast_to_double(fill_template(template, query.dialect_name, x=value)))

    def _read_column(self, name: str, template: str) -> Sql:
        return self.query.store_value(fill_template(template, x=self.query.read_column(name)))

    def read_labels(self, name: str, level_names: Sequence[str]) -> Labels:
        """Return the column in a form that can be compared with the levels that have these names."""
        kind = self.design.types[name].kind
        names = [level for level in level_names if level not in (MISSING_LEVEL, POOLED_LEVEL)]
        if kind == "boolean" or (kind == "label" and names and _are_distinct(names, _BOOLEANS.get)):
            return Labels(self._read_column(name, _BOOLEAN), _BOOLEANS.get)
        if kind in ("date", "duration"):
            return Labels(self._read_microseconds(name), _parse_microseconds)
        if kind != "text" and (names or kind == "number") and _are_distinct(names, _parse_exact_number):
            return Labels(self.read_numbers(name, as_decimals=True), parse_number)
        return Labels(self._read_column(name, "CAST(x AS TEXT)"), str)


def _parse_microseconds(name: str) -> float | None:
    """`name` is a number of days or, in a crossed level, a date or a duration as Python prints it."""
    if match := re.fullmatch(r"(?:(-?\d+) days?, )?(\d+):(\d+):([\d.]+)", name):
        return float(round(np.dot([float(part or 0) for part in match.groups()], [864e8, 36e8, 6e7, 1e6])))
    days = parse_iso_date(name) if (number := parse_number(name)) is None else number
    return None if days is None else float(convert_days(np.array(days)).astype(np.int64))


def _parse_exact_number(name: str) -> float | None:
    """Return None for a code such as '007', and for an integer that a double may not distinguish from the next."""
    number = parse_number(name)
    is_zero_padded = name[:1] == "0" and name[1:2].isdigit()
    return None if number is None or is_zero_padded or not abs(number) < 2**53 else number


def _are_distinct(names: Sequence[str], parse_name: Callable[[str], float | None]) -> bool:
    return len({parse_name(name) for name in names} - {None}) == len(names)
