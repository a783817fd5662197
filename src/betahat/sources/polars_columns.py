"""Polars columns as numbers or labels. Files and Arrow data are also decoded here."""

from collections.abc import Iterable, Iterator
from functools import cache, partial

import numpy as np
import polars as pl

from betahat.linalg.factorize import factorize_few_keys, factorize_keys
from betahat.sources.categorical import Categorical
from betahat.sources.forking import check_polars_workers
from betahat.sources.source import Chunk, ColumnType, Values, build_type_error
lazy from betahat.sources.arrow_buffers import factorize_string_views

_UNITS_PER_DAY = {"ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
VIEWABLE_DTYPES = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Enum}
_MAX_PYTHON_ROWS = 1000
# `Series.gather` runs a query, which costs as much as reading this many items.
_MAX_ITEM_ROWS = 100
_MIN_FILL_NULL_ROWS = 20_000
# Shared instances let a fit reuse an earlier design.
_get_type = cache(ColumnType)


def infer_column_type(name: str, dtype: pl.DataType) -> ColumnType:
    if isinstance(dtype, pl.Enum):
        return ColumnType("text", declared=True, order=dtype.categories.to_numpy())
    if isinstance(dtype, pl.String | pl.Categorical):
        return _get_type("text", declared=isinstance(dtype, pl.Categorical))
    if dtype == pl.Boolean:
        return _get_type("boolean")
    if dtype.is_temporal():
        is_duration = isinstance(dtype, pl.Duration | pl.Time)
        return _get_type("duration" if is_duration else "date", time_zone=getattr(dtype, "time_zone", None))
    if dtype.is_numeric() or dtype == pl.Null:
        return _get_type("number", is_float32=dtype == pl.Float32)
    raise build_type_error(name, dtype)


def decode_series(series: pl.Series) -> Values:
    check_polars_workers()
    dtype = series.dtype
    if isinstance(dtype, pl.String | pl.Categorical) and len(series) <= _MAX_PYTHON_ROWS:
        return Categorical.from_strings(series.to_list())
    if dtype.is_float():
        return _decode_numbers(series)
    if dtype.is_decimal() or dtype in (pl.Int128, pl.UInt128):
        return _decode_wide_numbers(series)
    if dtype.is_integer():
        # With nulls, floats would merge long identifiers.
        is_inexact = series.has_nulls() and bool((series.cast(pl.Float64).abs() >= 2.0**53).any())
        return _factorize_series(series, series) if is_inexact else _decode_numbers(series)
    if isinstance(dtype, pl.Enum):
        return decode_codes(series.to_physical(), dtype.categories.to_numpy())
    if dtype == pl.Boolean:
        return decode_codes(series.cast(pl.Int8), np.array([False, True]))
    if isinstance(dtype, pl.Categorical):
        return _factorize_series(series, series.to_physical())
    if dtype == pl.String:
        return _decode_strings(series)
    if infer_column_type(series.name, dtype).kind in ("date", "duration"):
        units_per_day = 1.0 if dtype == pl.Date else _UNITS_PER_DAY[getattr(dtype, "time_unit", "ns")]
        return series.to_physical().to_numpy() / units_per_day
    return series.cast(pl.Float64).to_numpy()


def _decode_wide_numbers(series: pl.Series) -> Values:
    """Return decimals or 128-bit integers as floats, unless floats would merge long identifiers."""
    floats = series.cast(pl.Float64)
    if not (floats.abs() >= 2.0**53).any():
        return _decode_numbers(floats)
    if series.dtype.is_decimal() and not (series.floor() == series).all():
        return _decode_numbers(floats)
    integers = series.cast(pl.Int64, strict=False)
    if integers.null_count() == series.null_count():
        return decode_series(integers)
    return decode_series(series.cast(pl.String).str.replace(r"\.0+$", ""))


def _decode_numbers(series: pl.Series) -> np.ndarray:
    if len(series) > _MIN_FILL_NULL_ROWS and series.has_nulls():
        # Several times as fast as leaving it to `to_numpy`, and other threads can run meanwhile.
        series = (series if series.dtype.is_float() else series.cast(pl.Float64)).fill_null(np.nan)
    return series.to_numpy()


def decode_codes(codes: pl.Series, levels: np.ndarray) -> Categorical:
    return Categorical((codes.cast(pl.Int32).fill_null(-1) if codes.has_nulls() else codes).to_numpy(), levels)


def _decode_strings(series: pl.Series) -> Categorical:
    if not series.has_nulls() and (result := factorize_string_views(series)):
        return Categorical.from_categories(result[0], _gather_levels(series, result[1]))
    # Six times as fast as comparing the text. Two of k levels collide with probability k² / 2^65.
    return _factorize_series(series, series.hash(seed=0))


def _gather_levels(series: pl.Series, rows: np.ndarray) -> np.ndarray:
    if len(rows) > _MAX_ITEM_ROWS or series.dtype.is_numeric():
        return series.gather(rows).to_numpy()
    return np.array([series.item(row) for row in rows.tolist()], dtype=object)


def _factorize_series(series: pl.Series, keys: pl.Series) -> Categorical:
    if not series.has_nulls():
        key_array = keys.to_numpy()
        codes, first_rows = factorize_few_keys(key_array) or factorize_keys(key_array)
        return Categorical(codes, _gather_levels(series, first_rows))
    is_valid = series.is_not_null()
    valid_values = _factorize_series(series.filter(is_valid), keys.filter(is_valid))
    codes = np.full(len(series), -1, dtype=np.int32)
    codes[is_valid.to_numpy()] = valid_values.codes
    return Categorical(codes, valid_values.levels)


def iter_frame_chunks(frames: Iterable[pl.DataFrame], max_rows: int) -> Iterator[Chunk]:
    """Split consecutive frames into chunks of at most `max_rows` rows."""
    start = 0
    for frame in frames:
        for part in frame.iter_slices(max_rows):
            yield Chunk(start, part.height, partial(_decode_column, part))
            start += part.height


def _decode_column(frame: pl.DataFrame, name: str) -> Values:
    return decode_series(frame.get_column(name))
