"""The rows with the most extreme diagnostics, each with a reason."""

from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from betahat.diagnostics.influence import DIAGNOSTICS, compute_diagnostics, count_parameters, find_decisive_rows
from betahat.diagnostics.original_rows import build_columns, read_rows, take_rows
from betahat.errors import BetahatError, format_rounded
from betahat.estimation.estimate import Estimate
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.types import Array
from betahat.sources.memory import MemorySource
from betahat.sources.source import ColumnType

# Thresholds at which a measure is reported: |t| of 3, n D of 9, or 3 times the mean leverage.
_REPORTING_THRESHOLDS = np.array([9.0, 9.0, 3.0])


class _Candidates(NamedTuple):
    table: Array  # a column for each row: its score, its row index and its diagnostics
    values: list[tuple]  # the table's values, read in the same pass so that they belong to the same rows


def find_unusual_rows(training: TrainingRows, k: int) -> dict[str, Any]:
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise BetahatError(f"k must be a whole number of 1 or more, not {k!r}.")
    source = training.scan.source
    candidates, types, has_row_indices = _find_candidates(training, k)
    scores, row_indices, *table = candidates.table
    row_indices = row_indices.astype(np.int64)
    reasons = [_describe_row(training.estimate, *row) for row in zip(scores, np.transpose(table), strict=True)]
    # The position of a row in an unordered query identifies nothing.
    row_column = row_indices if has_row_indices else pl.Series([None] * len(row_indices), dtype=pl.Int64)
    columns = {"row": row_column, "reason": reasons, **dict(zip(DIAGNOSTICS, table, strict=True))}
    table_columns = (
        take_rows(source, row_indices) if isinstance(source, MemorySource) else build_columns(candidates.values, types)
    )
    for name, values in table_columns.items():
        while name in columns:
            name += "_"
        columns[name] = values
    return columns


def _find_candidates(training: TrainingRows, k: int) -> tuple[_Candidates, dict[str, ColumnType], bool]:
    """Return the k rows, the types of the columns read with them, and whether their positions are reproducible."""
    source, types = training.scan.source, {}
    model_types = {
        source.resolve_name(name): column_type for name, column_type in training.estimate.design.types.items()
    }
    for name in () if isinstance(source, MemorySource) else source.names:
        with suppress(BetahatError):  # a column of a type that cannot be read is left out
            types[name] = model_types.get(name) or source.get_column_type(name)
    # The fit has not validated the other columns of a text file, so they may hold text in any row.
    requested_types = types if source.typed else {name: model_types.get(name, ColumnType("text")) for name in types}
    function = partial(_select_candidates, k, tuple(types))
    candidates, has_row_indices = training.map_reduce_with_order_check(
        function, partial(_merge_candidates, k), requested_types, 16
    )
    return candidates, types, has_row_indices


def _compute_measures(estimate: Estimate, table: Array) -> Array:
    """Return a row's squared residual, Cook's distance and leverage, each scaled to a mean of about 1."""
    leverage, _, studentized, cooks_d, _ = table
    return np.array([studentized**2, cooks_d * estimate.n, leverage * estimate.n / (count_parameters(estimate) or 1)])


def _select_candidates(k: int, names: tuple[str, ...], rows: FittedRows) -> _Candidates:
    """Return a chunk's k most unusual rows."""
    table = compute_diagnostics(rows)
    scores = np.fmax.reduce(_compute_measures(rows.estimate, table))
    scores[table[0] == 1] = 0
    scores[find_decisive_rows(rows)] = np.inf
    top_indices = np.flatnonzero(scores >= np.partition(scores, -min(k, rows.row_count))[-min(k, rows.row_count)])
    top_indices = top_indices[np.argsort(-scores[top_indices], kind="stable")[:k]]
    offsets = top_indices if rows.inputs.kept is None else rows.inputs.kept[top_indices]
    table = np.vstack([scores[top_indices], rows.inputs.chunk.start + offsets, table[:, top_indices]])
    return _Candidates(table, read_rows(rows.inputs.chunk, names, offsets))


def _merge_candidates(k: int, first: _Candidates, second: _Candidates) -> _Candidates:
    table, values = np.hstack([first.table, second.table]), first.values + second.values
    top_indices = np.argsort(-table[0], kind="stable")[:k]
    return _Candidates(table[:, top_indices], [values[index] for index in top_indices])


def _describe_row(estimate: Estimate, score: float, values: Array) -> str:
    leverage, _, studentized, cooks_d, _ = values
    if leverage == 1:
        parameter = "a coefficient" if score else "its own absorbed level"
        return f"It alone fixes {parameter} (leverage 1), so an error in it cannot show."
    measures = _compute_measures(estimate, values)
    side = "above" if studentized > 0 else "below"
    phrases = [
        f"its {estimate.response.label} is {format_rounded(abs(studentized))} standard deviations {side} the fit",
        f"it pulls on the coefficients (Cook's distance {format_rounded(cooks_d)})",
        f"its predictors are extreme ({format_rounded(measures[2])} times the mean leverage)",
    ]
    text = "; ".join(phrases[i] for i in np.argsort(-measures) if measures[i] >= _REPORTING_THRESHOLDS[i])
    return f"{text[0].upper()}{text[1:]}." if text else "It is within the ordinary range."
