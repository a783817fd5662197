"""Compiled code that copies a block of rows, of any type and layout, into a cache-sized buffer."""

from typing import Any

import numpy as np
from numba import njit

from betahat._native.kernels.decorators import HELPER_OPTIONS, inline
from betahat._native.kernels.memory import (
    as_float64_pointer,
    as_int64_pointer,
)
from betahat._native.kernels.simd import (
    LANES,
    extract_lane,
    gather_float32,
    gather_float64,
    gather_int32,
    gather_int64,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
)
from betahat._native.signatures import (
    ADDRESS,
    ELEMENT_TYPE,
    FIELD_COUNT,
    PREFETCH_ADDRESS,
    STRIDE,
)

BLOCK = 256  # rows that a kernel keeps in its buffer at a time
LINES_PER_COLUMN = BLOCK // 8  # cache lines in a block of one float64 column
PITCH = BLOCK + 8  # floats between buffered columns; the odd cache line spreads them over the cache's sets


@inline
def reset_bounds(bounds: int, column_count: int) -> None:
    """Initialise a vector of minima and a vector of maxima for each column."""
    for j in range(column_count):
        store(as_float64_pointer(bounds), 2 * LANES * j, splat(np.inf))
        store(as_float64_pointer(bounds), 2 * LANES * j + LANES, splat(-np.inf))


@inline
def reduce_bounds(bounds: int, output: Any) -> None:
    """Write each column's minimum to output[0], and its maximum to output[1]."""
    for j in range(output.shape[1]):
        lanes, low, high = as_float64_pointer(bounds + 16 * LANES * j), np.inf, -np.inf
        for k in range(LANES):
            low, high = min(low, lanes[k]), max(high, lanes[LANES + k])
        output[0, j], output[1, j] = low, high


@inline
def accumulate(sums: Any, offset: int, value: Any) -> None:
    store(sums, offset, load(sums, offset) + value)


@inline
def _gather_values(address: int, stride: int, element_type: int) -> Any:
    if element_type < 2:
        return gather_float32(address, stride) if element_type else gather_float64(address, stride)
    return gather_int64(address, stride) if element_type == 2 else gather_int32(address, stride)


@inline
def _store_shifted(values: Any, destination: Any, i: int, shift: Any, low: Any, high: Any) -> Any:
    store(destination, i, values - shift)
    return minimum(values, low), maximum(values, high)


# Not inlined, because each kernel would optimise its own copies.
@njit("void(int64, int64, int64, int64, int64, int64, int64)", **HELPER_OPTIONS)
def buffer_column(columns: int, j: int, start: int, count: int, shifts: int, target: int, bounds: int) -> None:
    """Write `count` values of column j, less any shift, then zeros up to a whole vector. Widen its bounds."""
    fields, shift = as_int64_pointer(columns), as_float64_pointer(shifts)[j] if shifts else 0.0
    stride, element_type = fields[FIELD_COUNT * j + STRIDE], fields[FIELD_COUNT * j + ELEMENT_TYPE]
    address = fields[FIELD_COUNT * j + ADDRESS] + start * stride
    # The columns of a row-major matrix are interleaved, so each prefetches one segment of their next block.
    prefetch_offset = 8 * (BLOCK - 1) * (j - 1) if stride > 8 else 0
    fields[FIELD_COUNT * j + PREFETCH_ADDRESS] = address + BLOCK * stride + prefetch_offset
    destination, limits, shift_vector = (
        as_float64_pointer(target),
        as_float64_pointer(bounds + 16 * LANES * j),
        splat(shift),
    )
    low, high = load(limits, 0), load(limits, LANES)
    vectorized_count = count - count % LANES
    if element_type == 0 and stride == 8:
        for i in range(0, vectorized_count, LANES):
            low, high = _store_shifted(load(as_float64_pointer(address), i), destination, i, shift_vector, low, high)
    elif stride == 0:
        low = high = _gather_values(address, 0, element_type)
        for i in range(0, vectorized_count, LANES):
            store(destination, i, low - shift_vector)
    elif element_type == 0:
        for i in range(0, vectorized_count, LANES):
            low, high = _store_shifted(
                gather_float64(address + i * stride, stride), destination, i, shift_vector, low, high
            )
    elif element_type == 1 and stride == 4:
        for i in range(0, vectorized_count, LANES):
            low, high = _store_shifted(gather_float32(address + 4 * i, 4), destination, i, shift_vector, low, high)
    elif element_type == 2 and stride == 8:
        for i in range(0, vectorized_count, LANES):
            low, high = _store_shifted(gather_int64(address + 8 * i, 8), destination, i, shift_vector, low, high)
    else:
        for i in range(0, vectorized_count, LANES):
            low, high = _store_shifted(
                _gather_values(address + i * stride, stride, element_type), destination, i, shift_vector, low, high
            )
    if vectorized_count < count:
        store(destination, vectorized_count, splat(0.0))
        for i in range(vectorized_count, count):
            value = _gather_values(address + i * stride, 0, element_type)
            destination[i] = extract_lane(value, 0) - shift
            low, high = minimum(value, low), maximum(value, high)
    store(limits, 0, low)
    store(limits, LANES, high)


@inline
def buffer_block(
    columns: int, column_count: int, start: int, count: int, shifts: int, buffer: int, bounds: int
) -> None:
    for j in range(column_count):
        buffer_column(columns, j, start, count, shifts, buffer + 8 * PITCH * j, bounds)


@inline
def prefetch_columns(columns: int, first: int, stop: int, row: int) -> None:
    """Prefetch these columns' segment of the next block. Called for each vector, it overlaps the arithmetic."""
    while first < stop:
        prefetch(as_int64_pointer(columns)[FIELD_COUNT * first + PREFETCH_ADDRESS] + 8 * row)
        first += 1


@inline
def prefetch_line(columns: int, line: int) -> None:
    """Prefetch one cache line of the next block. Lines are numbered by column, LINES_PER_COLUMN for each."""
    column, offset = np.int64(np.uint64(line) // np.uint64(LINES_PER_COLUMN)), line & (LINES_PER_COLUMN - 1)
    prefetch(as_int64_pointer(columns)[FIELD_COUNT * column + PREFETCH_ADDRESS] + 64 * offset)


@inline
def locate_product(i: int, j: int, panel_size: int, slot_size: int) -> int:
    """Return the offset of the product of columns i <= j."""
    i_panel, j_panel = i // panel_size, j // panel_size
    return slot_size * (j_panel * (j_panel + 1) // 2 + i_panel) + panel_size * (i % panel_size) + j % panel_size
