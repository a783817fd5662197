"""The window of rows that ends at each row of a table."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from betahat.accumulation.panel.index import sort_periods
from betahat.encoding.inputs import Inputs
from betahat.errors import BetahatError, Option
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, LevelIndex
from betahat.sources.source import ColumnType
from betahat.sources.temporal import convert_days

# A row count, a duration in Polars' syntax, or None for an expanding window.
type WindowLength = int | str | None

_DURATION = re.compile(r"(\d{1,18}(us|ms|s|mo|m|h|d|w|q|y))+", re.ASCII)


def parse_window(window: Any) -> WindowLength:
    if isinstance(window, timedelta):
        length = f"{window // timedelta(microseconds=1)}us"
    elif isinstance(window, Integral) and not isinstance(window, bool | np.timedelta64) and 0 < int(window) < 2**62:
        return int(window)
    else:
        length = window
    if length is None or (isinstance(length, str) and _DURATION.fullmatch(length) and re.search("[1-9]", length)):
        return length
    raise BetahatError(
        t"{Option('window')} must be a positive row count or duration, not {window!r}.",
        "A duration has the units us, ms, s, m, h, d, w, mo, q or y, as in '90d' or '1h30m'.",
    )


@dataclass(frozen=True)
class Windows:
    """Window i ends at row order[i], and holds the rows order[starts[i]:stops[i]]. `stops` never decreases."""

    order: Array | None  # None for all the rows in their own order
    starts: Array
    stops: Array

    @staticmethod
    def from_inputs(
        inputs: Inputs, length: WindowLength, by: tuple[str, ...], time: str | None, time_type: ColumnType | None
    ) -> Windows:
        """`inputs` must have no missing value in `by` or `time`."""
        # A row's key is its group's index times `period_count`, plus its period's index.
        keys, periods, order = None, np.zeros(1), inputs.kept
        if time is not None and time_type is not None:
            periods, keys = _rank_times(inputs, time, time_type)
        if by:
            group_keys = compute_group_indexes([inputs.get_categorical(name).codes for name in by]) * len(periods)
            keys = group_keys if keys is None else group_keys + keys
        if keys is not None and (keys[1:] < keys[:-1]).any():
            sorter = np.argsort(keys, kind="stable")
            keys, order = keys[sorter], sorter if order is None else order[sorter]

        if keys is not None and time is not None and not isinstance(length, int):
            stops = np.searchsorted(keys, keys, "right")  # rows with equal times share a window
        else:
            stops = np.arange(1, inputs.row_count + 1)
        if isinstance(length, str):
            assert keys is not None
            ranks = keys % len(periods)
            return Windows(
                order, np.searchsorted(keys, keys - ranks + _find_first_periods(periods, length)[ranks]), stops
            )
        starts = np.zeros_like(stops) if length is None else stops - length
        group_starts = np.searchsorted(keys, keys - keys % len(periods)) if by and keys is not None else 0
        return Windows(order, np.maximum(starts, group_starts, out=starts), stops)

    def select_rows(self, rows: Array, row_count: int) -> Windows:
        """Return the same windows over only `rows` of the table. The result's `order` has indexes into `rows`."""
        indexes = np.full(row_count, -1)
        indexes[rows] = np.arange(len(rows))
        indexes = indexes if self.order is None else indexes[self.order]
        cumulative_counts = np.append(0, np.cumsum(indexes >= 0))
        return Windows(indexes[indexes >= 0], cumulative_counts[self.starts], cumulative_counts[self.stops])

    def count_rows(self, counts: Array | None) -> Array:
        """Return the number of rows in each window, where row i occurs counts[i] times."""
        if counts is None:
            return self.stops - self.starts
        cumulative_counts = np.append(
            0, np.cumsum(counts if self.order is None else counts[self.order], dtype=np.int64)
        )
        return cumulative_counts[self.stops] - cumulative_counts[self.starts]


def compute_group_indexes(codes: list[Array]) -> Array:
    """Return an index for each row's combination of `codes`, which ascends with the first, then the second, ..."""
    indexes = codes[0].astype(np.int64)
    for more_codes in codes[1:]:
        indexes = np.unique(indexes * (int(more_codes.max()) + 1) + more_codes, return_inverse=True)[1]
    return indexes


def _rank_times(inputs: Inputs, time: str, time_type: ColumnType) -> tuple[Array, Array]:
    """Return the distinct times in order, and each row's index among them."""
    values = inputs.values[time]
    if isinstance(values, Categorical):
        periods = sort_periods(values.levels[values.find_used_levels()], time, time_type)
        return periods, LevelIndex(periods).find_levels(values.levels)[values.codes]
    if (values[1:] > values[:-1]).all():
        return values, np.arange(len(values))
    return np.unique(values, return_inverse=True)


def _find_first_periods(days: Array, duration: str) -> Array:
    """Return for each of the ascending `days` the index of the first that is less than `duration` earlier."""
    times = np.datetime64(0, "us") + convert_days(days)
    with suppress(pl.exceptions.PolarsError):
        lower_bounds = pl.Series(times).dt.offset_by(f"-{duration}").to_numpy()
        if (lower_bounds < times).all():
            return np.searchsorted(times, lower_bounds, "right")
    raise BetahatError(
        t"{Option('window', duration)} exceeds the range of dates.", "Use a shorter or expanding window."
    )
