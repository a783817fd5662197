"""A regression for each window of rows."""

from collections.abc import Sequence

import numpy as np

from betahat._native import library
from betahat.accumulation.windows import Windows
from betahat.execution.threads import count_usable_cores, map_in_order
from betahat.linalg.columns import Column
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.types import Array

# The kernel writes this many windows at a time, and reads up to this many values past the last row.
_WINDOW_ALIGNMENT, _PADDING_ROWS = 32, 8
_MIN_TASK_WINDOWS = 1 << 14
# Longer windows than fit in this workspace are still exact, but their rows are summed more than twice.
_MAX_SUFFIX_FLOATS = 1 << 24


def solve_windows(
    columns: Sequence[Column],
    weights: Array | None,
    tolerances: Array,
    predictor_count: int,
    power_map: DoubleDouble | None,
    windows: Windows,
    counts: Array,
    min_rows: int,
    is_expanding: bool,
    threads: int | None,
) -> Array:
    """Return a row for each coefficient, a row for each standard error, and a row of R², with a column for each window.

    `columns` are the predictors, the response, and ones unless the first predictor is that. `tolerances` has the
    relative noise of each, and `counts` the sample size of each window. `power_map` is applied to the coefficients.
    """
    window_count, column_count, max_length = len(counts), len(columns), int(counts.max())
    highs = [column.hi if isinstance(column, DoubleDouble) else column for column in columns]
    lows = {index: column.lo for index, column in enumerate(columns) if isinstance(column, DoubleDouble)}
    basis = np.empty((0, 0)) if power_map is None else np.ascontiguousarray(np.hstack([power_map.hi, power_map.lo]))
    max_length = min(max_length, len(highs[0]))
    max_suffix_rows = 0 if is_expanding else min(max_length, _MAX_SUFFIX_FLOATS // (column_count * (column_count + 8)))
    # A task starts by summing a whole window, so it must cover several windows' lengths.
    step = max(_MIN_TASK_WINDOWS, 4 * _align_count(max_length))
    output = np.empty((2 * predictor_count + 1, _align_count(window_count)))

    def solve_task(first: int) -> None:
        starts, stops, task_counts = (array[first : first + step] for array in (windows.starts, windows.stops, counts))
        start, stop = int(starts.min()), int(stops[-1])
        selection = slice(start, stop) if windows.order is None else windows.order[start:stop]
        rows = np.empty((stop - start + _PADDING_ROWS, column_count * (1 + bool(lows)) + 1))
        rows[-_PADDING_ROWS:] = rows[:, column_count + 1 :] = 0
        for index, column in (*enumerate(highs), *((column_count + 1 + index, low) for index, low in lows.items())):
            rows[:-_PADDING_ROWS, index] = column[selection]
        rows[:-_PADDING_ROWS, column_count] = 1 if weights is None else weights[selection]
        bounds = starts - start, stops - start
        library.fit_windows(
            rows, *bounds, task_counts, min_rows, max_suffix_rows, predictor_count, tolerances, basis, output, first
        )

    with map_in_order(solve_task, range(0, window_count, step), threads or count_usable_cores()) as tasks:
        list(tasks)
    return output[:, :window_count]


def _align_count(count: int) -> int:
    return -(-count // _WINDOW_ALIGNMENT) * _WINDOW_ALIGNMENT
