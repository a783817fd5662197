"""A few rows of a table, with all of its columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical
from betahat.sources.files.dates import parse_dates
from betahat.sources.files.numbers import preserve_long_integers
from betahat.sources.memory import MemorySource
from betahat.sources.source import Chunk, ColumnType
from betahat.sources.temporal import convert_days


def take_rows(source: MemorySource, row_indices: Array) -> dict[str, pl.Series]:
    """The levels of a pandas index come first. One that only repeats the row positions is left out."""
    columns, index = {}, source.index
    for level, name in enumerate(() if index is None else index.names):
        labels = index.get_level_values(level)
        if name is None and labels.dtype.kind == "i" and np.array_equal(labels, np.arange(source.row_count)):
            continue
        default_name = "index" if index.nlevels == 1 else f"level_{level}"
        label = str(name) if name is not None else default_name
        if name is None or label in source.index_names or label not in source.names:
            while label in source.names and label not in source.index_names:
                label += "_"
            labels = labels[row_indices].to_series()
            # Polars has no type for periods and intervals.
            is_interval = labels.dtype.name.startswith(("period", "interval"))
            columns[label] = _take_series(labels.astype(str) if is_interval else labels, np.arange(len(row_indices)))
    return columns | {
        name: _take_series(source.get_raw_column(name), row_indices) for name in source.names if name not in columns
    }


def read_rows(chunk: Chunk, names: Sequence[str], offsets: Array) -> list[tuple]:
    """Return the values of the rows at these offsets within a chunk."""
    columns = [chunk.read_column(name)[offsets] for name in names]
    values = [
        [None if code < 0 else column.levels.item(code) for code in column.codes]
        if isinstance(column, Categorical)
        else column.tolist()
        for column in columns
    ]
    return list(zip(*values, strict=True)) if names else [()] * len(offsets)


def build_columns(rows: Sequence[tuple], types: Mapping[str, ColumnType]) -> dict[str, pl.Series]:
    columns = zip(*rows, strict=True)
    return {name: _build_series(list(values), types[name]) for name, values in zip(types, columns, strict=True)}


def _take_series(column: Any, row_indices: Array) -> pl.Series:
    if isinstance(column, pl.Series):
        return column.gather(row_indices)
    try:
        return pl.Series(_take_values(column, row_indices), strict=False)
    except TypeError, ValueError, LookupError, OverflowError, RuntimeError, pl.exceptions.PolarsError:
        # A column that the model does not use may have any type, and must not hide the others.
        return pl.Series([None] * len(row_indices))


def _take_values(column: Any, row_indices: Array) -> list[Any]:
    if hasattr(column, "to_pylist"):
        return [column[row_index].as_py() for row_index in row_indices.tolist()]
    if hasattr(column, "iloc"):
        selected = column.iloc[row_indices]
        return list(selected.astype(object).where(selected.notna(), None).tolist())
    array = column if isinstance(column, np.ndarray) else np.ma.asarray(column, dtype=object)
    selected = array.reshape(len(column))[row_indices]
    if selected.dtype.kind in "Mm" and np.datetime_data(selected.dtype)[0] == "ns":
        selected = selected.astype(f"{selected.dtype.kind}8[us]")  # nanoseconds would become integers
    return list(selected.tolist())


def _parse_text(text: pl.Series, column_type: ColumnType) -> pl.Series:
    """Return the values in the type of their column, or as text if any of them does not parse."""
    match column_type.kind:
        case "number":
            parsed = preserve_long_integers(text, text.cast(pl.Float64, strict=False))
        case "date":
            parsed = parse_dates(text, None, None)
        case "boolean":
            parsed = text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
        case _:
            return text
    return parsed if parsed.null_count() == text.null_count() else text


def _build_series(values: list[Any], column_type: ColumnType) -> pl.Series:
    series = pl.Series(values, strict=False)
    if series.dtype == pl.String:
        return _parse_text(series, column_type)
    if column_type.kind in ("date", "duration"):
        durations = convert_days(series.cast(pl.Float64).to_numpy())
        return pl.Series(np.datetime64(0, "us") + durations if column_type.kind == "date" else durations)
    return series.fill_nan(None) if series.dtype.is_float() else series
