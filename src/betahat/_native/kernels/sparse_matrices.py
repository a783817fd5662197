"""Build and combine matrices in compressed rows. See `linalg.sparse_matrix`.

A list holds four arrays for each matrix: row starts, column indices, and the values' high and low parts, which are
contiguous or have the stride 0. An output's `high` is empty if all its values are 1, and its `low` if they all
are floats.
"""

from typing import Any

from betahat._native.double_double import add
from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import as_float64_pointer, as_int32_pointer, as_int64_pointer, get_address
from betahat._native.kernels.simd import prefetch
from betahat._native.signatures import (
    ADDRESS,
    LENGTH,
    STRIDE,
    ArrayList,
    Int32Vector,
    Int64Vector,
    OutputBoolVector,
    OutputInt32Vector,
    OutputInt64Vector,
    OutputVector,
    Vector,
)

ARRAY_COUNT = 4


@inline
def open_matrix(matrices: Any, index: int) -> Any:
    """Return pointers to the starts and indices, which have no test for negative subscripts, and the two parts."""
    first = ARRAY_COUNT * index
    starts, indices = as_int64_pointer(matrices[first, ADDRESS]), as_int32_pointer(matrices[first + 1, ADDRESS])
    high, low = matrices[first + 2], matrices[first + 3]
    return starts, indices, (high[ADDRESS], high[STRIDE]), (low[ADDRESS], low[STRIDE])


@inline
def count_rows(matrices: Any) -> int:
    return matrices[0, LENGTH] - 1


@inline
def _read_value(part: Any, index: int) -> float:
    return as_float64_pointer(part[0] + part[1] * index)[0]


@kernel
def sort_entries(
    rows: Int32Vector,
    columns: Int32Vector,
    high: Vector,
    low: Vector,
    starts: OutputInt64Vector,
    indices: OutputInt32Vector,
    new_high: OutputVector,
    new_low: OutputVector,
) -> None:
    """Sort entries stably by row. `starts` is zeros on entry."""
    cursors, keys, count = as_int64_pointer(get_address(starts) + 8), as_int32_pointer(get_address(rows)), 0
    for k in range(len(rows)):
        cursors[keys[k]] += 1
    for row in range(len(starts) - 1):
        cursors[row], count = count, count + cursors[row]
    for k in range(len(rows)):
        position = cursors[keys[k]]
        cursors[keys[k]], indices[position] = position + 1, columns[k]
        if len(high):
            new_high[position] = high[k]
        if len(low):
            new_low[position] = low[k]


@kernel
def add_sparse_matrices(
    matrices: ArrayList,
    is_exact: int,
    positions: OutputInt64Vector,
    new_starts: OutputInt64Vector,
    new_indices: OutputInt32Vector,
    new_high: OutputVector,
    new_low: OutputVector,
) -> int:
    """Add up all entries of equal row and column. Return their count, or -1 if the sums need a further part.

    `positions` has -1 for each column.
    """
    count, latest, columns = 0, as_int64_pointer(get_address(positions)), as_int32_pointer(get_address(new_indices))
    highs, lows = as_float64_pointer(get_address(new_high)), as_float64_pointer(get_address(new_low))
    for row in range(len(new_starts) - 1):
        row_start = new_starts[row] = count
        for index in range(len(matrices) // ARRAY_COUNT):
            starts, indices, high, low = open_matrix(matrices, index)
            for k in range(starts[row], starts[row + 1]):
                position, total, error = latest[indices[k]], _read_value(high, k), _read_value(low, k)
                if position < row_start:
                    position = latest[indices[k]] = count
                    columns[count] = indices[k]
                    count += 1
                elif not len(new_high):
                    return -1
                else:
                    total, error = add(highs[position], lows[position] if len(new_low) else 0.0, total, error)
                    if is_exact and error and not len(new_low):
                        return -1
                if len(new_high):
                    highs[position] = total
                if len(new_low):
                    lows[position] = error
    new_starts[len(new_starts) - 1] = count
    return count


@kernel
def multiply_sparse_matrices(
    matrices: ArrayList,
    factors: Vector,
    is_upper: int,
    positions: OutputInt64Vector,
    new_starts: OutputInt64Vector,
    new_indices: OutputInt32Vector,
    new_values: OutputVector,
) -> int:
    """Multiply the first matrix, diag(factors) and the second. Return the entry count, or -1 if the output is full.

    `positions` has -1 for each column. If `is_upper`, the entries below the diagonal are left out.
    """
    left_starts, left_indices, left_values, _ = open_matrix(matrices, 0)
    starts, indices, values, _ = open_matrix(matrices, 1)
    latest, sums = as_int64_pointer(get_address(positions)), as_float64_pointer(get_address(new_values))
    starts_address, indices_address = matrices[ARRAY_COUNT, ADDRESS], matrices[ARRAY_COUNT + 1, ADDRESS]
    count, last = 0, left_starts[count_rows(matrices)] - 1
    for row in range(count_rows(matrices)):
        if count + len(positions) > len(new_indices):
            return -1
        row_start = new_starts[row] = count
        for slot in range(left_starts[row], left_starts[row + 1]):
            far, near = left_indices[min(slot + 16, last)], starts[left_indices[min(slot + 8, last)]]
            prefetch(starts_address + 8 * far)
            prefetch(get_address(factors) + 8 * far)
            prefetch(indices_address + 4 * near)
            prefetch(indices_address + 4 * near + 63)
            prefetch(values[0] + values[1] * near)
            inner = left_indices[slot]
            factor = _read_value(left_values, slot) * as_float64_pointer(get_address(factors))[inner]
            for k in range(starts[inner], starts[inner + 1]):
                position = latest[indices[k]]
                if position < row_start:
                    position = latest[indices[k]] = count
                    new_indices[count], sums[count] = indices[k], 0.0
                    count += 1
                sums[position] += factor * _read_value(values, k)
        if is_upper:
            row_stop, count = count, row_start
            for k in range(row_start, row_stop):
                latest[new_indices[k]], new_indices[count], sums[count] = -1, new_indices[k], sums[k]
                count += new_indices[k] >= row
    new_starts[count_rows(matrices)] = count
    return count


@kernel
def select_entries(
    matrix: ArrayList,
    rows: Int64Vector,
    column_map: Int32Vector,
    skips_diagonal: int,
    new_starts: OutputInt64Vector,
    new_indices: OutputInt32Vector,
    new_values: OutputVector,
) -> int:
    """Copy these rows with new column indices, but not the entries whose index becomes -1. Return the entry count."""
    (starts, indices, values, _), count = open_matrix(matrix, 0), 0
    columns = as_int32_pointer(get_address(column_map))
    for i, row in enumerate(rows):
        new_starts[i] = count
        for k in range(starts[row], starts[row + 1]):
            new_indices[count], new_values[count] = columns[indices[k]], _read_value(values, k)
            count += columns[indices[k]] >= 0 and not (skips_diagonal and indices[k] == row)
    new_starts[len(rows)] = count
    return count


@kernel
def choose_independent_nodes(
    matrix: ArrayList, candidates: Int64Vector, is_blocked: OutputBoolVector, is_chosen: OutputBoolVector
) -> None:
    """Choose each candidate in turn, unless a chosen one is its neighbour."""
    starts, indices, _, _ = open_matrix(matrix, 0)
    for node in candidates:
        if not is_blocked[node]:
            is_chosen[node] = True
            for k in range(starts[node], starts[node + 1]):
                is_blocked[indices[k]] = True


@inline
def _find_root(parents: Any, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def label_components(matrix: ArrayList, labels: OutputInt64Vector) -> None:
    """Label each column by the least one to which shared rows connect it. `labels` starts as each column's index."""
    starts, indices, _, _ = open_matrix(matrix, 0)
    row, component_count = 0, len(labels)
    while row < count_rows(matrix) and component_count > 1:
        for k in range(starts[row] + 1, starts[row + 1]):
            if labels[indices[k - 1]] != labels[indices[k]]:
                first, second = _find_root(labels, indices[k - 1]), _find_root(labels, indices[k])
                labels[max(first, second)] = min(first, second)
                component_count -= first != second
        row += 1
    for node in range(len(labels)):
        labels[node] = labels[labels[node]]
