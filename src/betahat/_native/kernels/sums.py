"""Cross-products of columns, from error-free products."""

from typing import Any

from betahat._native.double_double import add_float, two_sum
from betahat._native.kernels.buffering import (
    BLOCK,
    PITCH,
    accumulate,
    buffer_block,
    buffer_column,
    locate_product,
    prefetch_columns,
    reduce_bounds,
    reset_bounds,
)
from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import (
    allocate_workspace,
    as_float64_pointer,
    free_workspace,
    get_address,
)
from betahat._native.kernels.simd import (
    LANES,
    allocate_registers,
    fma,
    load,
    multiply_add,
    negate,
    splat,
    sqrt,
    store,
    transpose,
)
from betahat._native.signatures import (
    LENGTH,
    OUT_OF_MEMORY,
    ArrayList,
    OutputMatrix,
)

_CACHED_COLUMNS = 160


@inline
def _get_prefetch_range(columns: int, column_count: int, step: int, step_count: int) -> Any:
    """Return the columns to prefetch in one step of a block's arithmetic. The ones need no fetching."""
    return columns, 1 + step * (column_count - 1) // step_count, 1 + (step + 1) * (column_count - 1) // step_count


@inline
def _add_exact_product(a: Any, a_low: Any, b: Any, total: Any, error: Any, has_low: bool) -> Any:
    """Add (a + a_low) * b. The total starts so large that it barely moves, which makes the difference exact."""
    new = fma(a, b, total)
    residual = fma(a, b, total - new)
    return new, error + (multiply_add(a_low, b, residual) if has_low else residual)


@inline
def _add_lanes(accumulators: Any, sums: Any) -> None:
    """Add up the lanes of each of eight vectors exactly, into a top, a middle and a rest."""
    for offset in range(0, 8, LANES):
        transpose(accumulators, LANES * offset)
        large, small = load(accumulators, LANES * offset), splat(0.0)
        for k in range(1, LANES):
            large, error = two_sum(large, load(accumulators, LANES * (offset + k)))
            small = small + error
        top, carry = two_sum(load(sums, offset), large)
        middle, rest = two_sum(load(sums, offset + 8), carry + small)
        store(sums, offset, top)
        store(sums, offset + 8, middle)
        accumulate(sums, offset + 16, rest)


@inline
def _accumulate_exact_panel(
    left: Any, lows: Any, right: Any, count: int, sums: Any, prefetch_range: Any, has_low: bool
) -> None:
    """Four exact sums at once. Each buffered column ends with its norm, which bounds any sum of its products."""
    m0, m1 = load(left, BLOCK) * splat(2.125), load(left, PITCH + BLOCK) * splat(2.125)
    n0, n1 = load(right, BLOCK), load(right, PITCH + BLOCK)
    s00, s01, s10, s11 = m0 * n0, m0 * n1, m1 * n0, m1 * n1
    e00 = e01 = e10 = e11 = splat(0.0)
    for i in range(0, count, LANES):
        prefetch_columns(prefetch_range[0], prefetch_range[1], prefetch_range[2], i)
        b0, b1 = load(right, i), load(right, PITCH + i)
        a, low = load(left, i), load(lows, i)
        s00, e00 = _add_exact_product(a, low, b0, s00, e00, has_low)
        s01, e01 = _add_exact_product(a, low, b1, s01, e01, has_low)
        a, low = load(left, PITCH + i), load(lows, PITCH + i)
        s10, e10 = _add_exact_product(a, low, b0, s10, e10, has_low)
        s11, e11 = _add_exact_product(a, low, b1, s11, e11, has_low)
    accumulators, parts = (
        allocate_registers(),
        (s00 - m0 * n0, s01 - m0 * n1, s10 - m1 * n0, s11 - m1 * n1, e00, e01, e10, e11),
    )
    for k in range(8):
        store(accumulators, LANES * k, parts[k])
    _add_lanes(accumulators, sums)


@inline
def _append_norm(column: Any, count: int) -> None:
    squares = splat(0.0)
    for i in range(0, count, LANES):
        squares = multiply_add(load(column, i), load(column, i), squares)
    store(column, BLOCK, sqrt(squares))


@kernel
def compute_exact_gram(
    column_list: ArrayList, high: OutputMatrix, low_parts: OutputMatrix, ranges: OutputMatrix
) -> int:
    """Write the cross-products of the columns, and each column's range. Any weights follow the columns.

    A panel has two columns, and a slot has six parts of each of its four sums.
    """
    columns, column_count, row_count = get_address(column_list), len(high), column_list[0, LENGTH]
    weighted, padded_count = len(column_list) - column_count, column_count + column_count % 2
    plane, step_count = 8 * PITCH * padded_count, padded_count // 2 * (padded_count // 2 + 1) // 2
    # The buffered columns; with weights, the high and low parts of their products with them; without, two of zeros.
    buffer_words = PITCH * (3 * padded_count + 1 if weighted else padded_count + 2)
    buffer = allocate_workspace(buffer_words + 24 * step_count + 2 * LANES * (column_count + 1))
    if not buffer:
        return OUT_OF_MEMORY
    lefts, lows, weights = buffer + plane * weighted, buffer + plane * (1 + weighted), buffer + 3 * plane
    total, bounds, shifts = buffer + 8 * buffer_words, buffer + 8 * (buffer_words + 24 * step_count), 0
    reset_bounds(bounds, column_count)
    for start in range(0, row_count, BLOCK):
        count, step_index = min(BLOCK, row_count - start), 0
        buffer_block(columns, column_count, start, count, shifts, buffer, bounds)
        if weighted:
            buffer_column(columns, column_count, start, count, 0, weights, bounds)
        for offset in range(0, 8 * PITCH * column_count, 8 * PITCH):
            _append_norm(as_float64_pointer(buffer + offset), count)
            if weighted:
                for i in range(0, count, LANES):
                    value, weight = load(as_float64_pointer(buffer + offset), i), load(as_float64_pointer(weights), i)
                    store(as_float64_pointer(lefts + offset), i, value * weight)
                    store(as_float64_pointer(lows + offset), i, fma(value, weight, negate(value * weight)))
                _append_norm(as_float64_pointer(lefts + offset), count)
        for band in range(0, padded_count // 2, _CACHED_COLUMNS // 4):
            for j in range(band, padded_count // 2):
                for i in range(band, min(j + 1, band + _CACHED_COLUMNS // 4)):
                    prefetch_range, step_index = (
                        _get_prefetch_range(columns, column_count + weighted, step_index, step_count),
                        step_index + 1,
                    )
                    sums = as_float64_pointer(total + 8 * 24 * (j * (j + 1) // 2 + i))
                    left, low = (
                        as_float64_pointer(lefts + 16 * PITCH * i),
                        as_float64_pointer(lows + 16 * PITCH * i * weighted),
                    )
                    _accumulate_exact_panel(
                        left,
                        low,
                        as_float64_pointer(buffer + 16 * PITCH * j),
                        count,
                        sums,
                        prefetch_range,
                        weighted != 0,
                    )
    for j in range(column_count):
        for i in range(j + 1):
            parts = as_float64_pointer(total + 8 * locate_product(i, j, 2, 24))
            value, value_low = parts[20], 0.0
            for k in range(16, -1, -4):
                value, value_low = add_float(value, value_low, parts[k])
            high[i, j] = high[j, i] = value
            low_parts[i, j] = low_parts[j, i] = value_low
    reduce_bounds(bounds, ranges)
    free_workspace(buffer)
    return 0
