"""Cross-products of shifted columns, summed in float64 over short runs of rows."""

from typing import Any

import numpy as np

from betahat._native import double_double
from betahat._native.double_double import two_sum
from betahat._native.kernels.buffering import (
    BLOCK,
    LINES_PER_COLUMN,
    PITCH,
    accumulate,
    buffer_block,
    buffer_column,
    locate_product,
    prefetch_line,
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
    PANEL,
    SLOT,
    allocate_registers,
    count_bits,
    extract_lane,
    get_nan_bits,
    load,
    maximum,
    minimum,
    multiply_add,
    select_nan,
    splat,
    sqrt,
    store,
    sum_lanes,
)
from betahat._native.signatures import (
    LENGTH,
    OUT_OF_MEMORY,
    ArrayList,
    Int64Matrix,
    OutputInt64Vector,
    OutputMatrix,
    Vector,
)

# Panels whose buffered rows stay in the L1 cache, and in the L2 cache.
_L1_PANELS, _L2_PANELS = max(9 // PANEL, 2), 120 // PANEL
# The next block is prefetched between runs of this many rows, which spreads the loads over the arithmetic.
_RUN_ROWS = 64


@inline
def _accumulate_panel_products(
    left: Any, right: Any, count: int, sums: Any, upper: bool, line: int, prefetch_plan: Any
) -> int:
    """Add the products of two panels to `sums`. Prefetch from `line` on, and return the next line to prefetch."""
    columns, lines_per_run, line_count = prefetch_plan
    accumulators = allocate_registers()
    for start in range(0, count, _RUN_ROWS):
        stop_line = min(line + lines_per_run, line_count)
        while line < stop_line:
            prefetch_line(columns, line)
            line += 1
        for i in range(0, _RUN_ROWS, LANES):
            for a in range(PANEL):
                for b in range(PANEL):
                    offset = LANES * (PANEL * a + b)
                    if a <= b or not upper:
                        x, y = load(left, PITCH * a + start + i), load(right, PITCH * b + start + i)
                        store(accumulators, offset, multiply_add(x, y, load(accumulators, offset)))
    for offset in range(0, SLOT, LANES):
        accumulate(sums, offset, sum_lanes(accumulators, LANES * offset))
    return line


@inline
def _accumulate_block_products(buffer: int, panel_count: int, count: int, sums: int, prefetch_plan: Any) -> None:
    """Panels i <= j are summed into slot j (j + 1) / 2 + i."""
    line = LINES_PER_COLUMN  # the ones need no fetching
    for j_start in range(0, panel_count, _L2_PANELS):
        j_stop = min(j_start + _L2_PANELS, panel_count)
        for i_start in range(0, j_stop, _L1_PANELS):
            for j in range(max(i_start, j_start), j_stop):
                right = as_float64_pointer(buffer + 8 * PITCH * PANEL * j)
                for i in range(i_start, min(i_start + _L1_PANELS, j + 1)):
                    left = as_float64_pointer(buffer + 8 * PITCH * PANEL * i)
                    slot = as_float64_pointer(sums + 8 * SLOT * (j * (j + 1) // 2 + i))
                    if i == j:
                        line = _accumulate_panel_products(left, left, count, slot, True, line, prefetch_plan)
                    else:
                        line = _accumulate_panel_products(left, right, count, slot, False, line, prefetch_plan)


@inline
def _find_incomplete_rows(buffer: int, start: int, count: int, validity: Any, mask: Any, missing_counts: Any) -> None:
    """Write NaN to `mask` for the padding and each buffered row that has a missing value, and 0 for the others."""
    for first in range(0, count, 64):
        padding_bits = -1 << (count - first) if count - first < 64 else 0
        row_bits = padding_bits
        for j in range(1, len(validity)):
            column, bits = as_float64_pointer(buffer + 8 * (PITCH * j + first)), ~validity[j, (start + first) // 64]
            for i in range(0, 64, LANES):
                bits |= get_nan_bits(load(column, i)) << i
            missing_counts[j] += count_bits(bits & ~padding_bits)
            row_bits |= bits
        for i in range(64):
            mask[first + i] = np.nan if row_bits & 1 << i else 0.0


@inline
def _shift_unmasked_rows(buffer: int, count: int, shifts: Any, mask: Any, bounds: int) -> None:
    """Set the buffered rows to zero where `mask` is NaN. Shift the others, and widen the bounds to include them."""
    for j in range(len(shifts)):
        column, limits = as_float64_pointer(buffer + 8 * PITCH * j), as_float64_pointer(bounds + 16 * LANES * j)
        low, high, shift = load(limits, 0), load(limits, LANES), splat(shifts[j])
        for i in range(0, count, LANES):
            values = load(column, i) - load(mask, i)
            low, high = minimum(values, low), maximum(values, high)
            store(column, i, select_nan(values, splat(0.0), values - shift))
        store(limits, 0, low)
        store(limits, LANES, high)


@inline
def _flush_sums(partial_sums: Any, total: Any, size: int) -> bool:
    """Move the float sums into double-double ones before they grow long. Return whether all were finite."""
    check = splat(0.0)
    for offset in range(0, size, LANES):
        high, error = two_sum(load(total, offset), load(partial_sums, offset))
        store(total, offset, high)
        accumulate(total, size + offset, error)
        store(partial_sums, offset, splat(0.0))
        check = check + (high - high)
    finite = True
    for k in range(LANES):
        finite &= extract_lane(check, k) == 0
    return finite


@kernel
def compute_fast_gram(
    column_list: ArrayList,
    shifts: Vector,
    high: OutputMatrix,
    low: OutputMatrix,
    ranges: OutputMatrix,
    validity: Int64Matrix,
    missing_counts: OutputInt64Vector,
) -> int:
    """Write the cross-products of the shifted columns, and each column's range. Any weights follow the columns.

    Unless `validity` is empty, it has a bitmap for each column. Then rows that have a NaN or a 0 bit are skipped, and
    each column's number of those is added to `missing_counts`. Summing stops early if a sum is not finite.
    """
    columns, column_count, row_count = get_address(column_list), len(high), column_list[0, LENGTH]
    weighted, panel_count = len(column_list) - column_count, (column_count + PANEL - 1) // PANEL
    slot_count, bound_words = panel_count * (panel_count + 1) // 2, 2 * LANES * (column_count + 1)
    word_count = PITCH * (PANEL * panel_count + 1) + 3 * SLOT * slot_count + 2 * bound_words
    buffer = allocate_workspace(word_count)
    if not buffer:
        return OUT_OF_MEMORY
    values, scratch = as_float64_pointer(buffer), buffer + 8 * PITCH * PANEL * panel_count
    total = scratch + 8 * PITCH
    partial_sums, bounds = total + 16 * SLOT * slot_count, total + 24 * SLOT * slot_count
    reset_bounds(bounds, column_count)
    line_count, run_count = LINES_PER_COLUMN * len(column_list), slot_count * (BLOCK // _RUN_ROWS)
    prefetch_plan = columns, (line_count - LINES_PER_COLUMN + run_count - 1) // run_count, line_count
    for start in range(0, row_count, BLOCK):
        count = min(BLOCK, row_count - start)
        if len(validity):
            buffer_block(columns, column_count, start, count, 0, buffer, bounds + 8 * bound_words)
            _find_incomplete_rows(buffer, start, count, validity, as_float64_pointer(scratch), missing_counts)
            _shift_unmasked_rows(buffer, count, shifts, as_float64_pointer(scratch), bounds)
        else:
            buffer_block(columns, column_count, start, count, get_address(shifts), buffer, bounds)
        if weighted:
            buffer_column(columns, column_count, start, count, 0, scratch, bounds)
            for i in range(0, count, LANES):
                root = sqrt(load(as_float64_pointer(scratch), i))
                for j in range(column_count):
                    store(values, PITCH * j + i, load(values, PITCH * j + i) * root)
        for i in range(count + -count % LANES, count + -count % _RUN_ROWS, LANES):  # pads the last run
            for j in range(column_count):
                store(values, PITCH * j + i, splat(0.0))
        _accumulate_block_products(buffer, panel_count, count, partial_sums, prefetch_plan)
        should_flush = start % (16 * BLOCK) == 0 or start + count == row_count
        if should_flush and not _flush_sums(
            as_float64_pointer(partial_sums), as_float64_pointer(total), SLOT * slot_count
        ):
            break
    sums = as_float64_pointer(total)
    for j in range(column_count):
        for i in range(j + 1):
            offset = locate_product(i, j, PANEL, SLOT)
            high[j, i], low[j, i] = double_double.normalized(sums[offset], sums[offset + SLOT * slot_count])
            high[i, j], low[i, j] = high[j, i], low[j, i]
    reduce_bounds(bounds, ranges)
    free_workspace(buffer)
    return 0
