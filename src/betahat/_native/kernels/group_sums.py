"""Exact sums of products, by group."""

from typing import Any

from betahat._native.double_double import two_sum
from betahat._native.kernels.buffering import (
    BLOCK,
    LINES_PER_COLUMN,
    PITCH,
    buffer_block,
    prefetch_line,
)
from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import (
    allocate_workspace,
    as_float64_pointer,
    as_int32_pointer,
    free_workspace,
    get_address,
)
from betahat._native.kernels.simd import (
    LANES,
    NARROW_LANES,
    fma,
    gather_narrow,
    load,
    load_narrow,
    negate,
    prefetch,
    store,
)
from betahat._native.signatures import (
    OUT_OF_MEMORY,
    ArrayList,
    Int32Vector,
    Int64Matrix,
    OutputTensor,
)

# A larger table of sums is prefetched.
_MAX_CACHED_BYTES = 1 << 16


@inline
def _multiply_exactly(a: Any, b: Any, weights: Any, weighted: int, count: int, high: Any, low: Any) -> None:
    for i in range(0, count, LANES):
        product = load(a, i) * load(b, i)
        error = fma(load(a, i), load(b, i), negate(product))
        if weighted:
            weight = load(weights, i)
            error = fma(error, weight, fma(product, weight, negate(product * weight)))
            product = product * weight
        store(high, i, product)
        store(low, i, error)


@inline
def _add_to_group(sums: Any, values: Any, errors: Any, has_errors: bool) -> None:
    """Add four values to a group, which holds four high parts and four low."""
    top, carry = two_sum(load_narrow(sums, 0), values)
    low = load_narrow(sums, NARROW_LANES) + (carry + errors if has_errors else carry)
    store(sums, 0, top + low)
    store(sums, NARROW_LANES, low - ((top + low) - top))


@inline
def _scatter_add(highs: int, lows: int, count: int, codes: Any, table: Any, prefetch_plan: Any) -> None:
    """Add four buffered columns to each row's group. `lows` may be null.

    `table` is the address of group 0, the bytes between groups, and the last row whose group to prefetch, or 0.
    """
    (total, pitch, last_row), (columns, first_line, line_count) = table, prefetch_plan
    for i in range(count):
        if first_line + i < line_count:
            prefetch_line(columns, first_line + i)
        if last_row:
            prefetch(total + pitch * codes[min(i + 24, last_row)])
        sums, values = as_float64_pointer(total + pitch * codes[i]), gather_narrow(highs + 8 * i, 8 * PITCH)
        if lows:
            _add_to_group(sums, values, gather_narrow(lows + 8 * i, 8 * PITCH), True)
        else:
            _add_to_group(sums, values, values, False)


@inline
def _are_consecutive_columns(pairs: Any, first: int, stop: int) -> bool:
    """Return whether pairs[first:stop] multiply the ones by consecutive columns, which the buffer already holds."""
    are_consecutive = True
    for k in range(first, stop):
        are_consecutive &= pairs[k, 0] == 0 and pairs[k, 1] == pairs[first, 1] + k - first
    return are_consecutive


@kernel
def compute_group_sums(
    column_list: ArrayList, weighted: int, group_codes: Int32Vector, pairs: Int64Matrix, output: OutputTensor
) -> int:
    """Write the sum of each pair's product in each group to output[:, pair, group], as a high and a low part.

    Column 0 is ones, and any weights follow the columns.
    """
    columns, column_count, row_count, group_count = (
        get_address(column_list),
        len(column_list) - weighted,
        len(group_codes),
        output.shape[2],
    )
    # A first pair that only counts rows needs no floating-point sum.
    counted = int(not weighted and pairs[0, 0] == 0 and pairs[0, 1] == 0)
    product_count, plane = (len(pairs) - counted + NARROW_LANES - 1) // NARROW_LANES * NARROW_LANES, 8 * PITCH
    buffer_words = PITCH * (column_count + 1 + 2 * NARROW_LANES) + 2 * LANES * (column_count + 1)
    buffer = allocate_workspace(buffer_words + 2 * product_count * group_count + (group_count + 1) // 2)
    if not buffer:
        return OUT_OF_MEMORY
    weights, highs = as_float64_pointer(buffer + plane * column_count), buffer + plane * (column_count + 1)
    lows, bounds, total = highs + plane * NARROW_LANES, highs + 2 * plane * NARROW_LANES, buffer + 8 * buffer_words
    counts = as_int32_pointer(total + 16 * product_count * group_count)
    is_cached = 16 * product_count * group_count <= _MAX_CACHED_BYTES
    for start in range(0, row_count, BLOCK):
        count, codes = min(BLOCK, row_count - start), as_int32_pointer(get_address(group_codes) + 4 * start)
        for i in range(count * counted):
            counts[codes[i]] += 1
        buffer_block(columns, column_count + weighted if product_count else 0, start, count, 0, buffer, bounds)
        for offset in range(0, product_count, NARROW_LANES):
            first, stop = counted + offset, min(counted + offset + NARROW_LANES, len(pairs))
            # Lanes beyond `stop` add other buffered values to sums that are never read.
            addends, inexact = buffer + plane * pairs[first, 1], weighted
            if weighted or not _are_consecutive_columns(pairs, first, stop):
                addends = highs
                for k in range(stop - first):
                    i, j = pairs[first + k, 0], pairs[first + k, 1]
                    a, b = as_float64_pointer(buffer + plane * i), as_float64_pointer(buffer + plane * j)
                    high, low = as_float64_pointer(highs + plane * k), as_float64_pointer(lows + plane * k)
                    _multiply_exactly(a, b, weights, weighted, count, high, low)
                    inexact |= i
            table = total + 16 * offset, 16 * product_count, 0 if is_cached else row_count - start - 1
            first_line = LINES_PER_COLUMN + BLOCK * (offset // NARROW_LANES)
            prefetch_plan = columns, first_line, LINES_PER_COLUMN * len(column_list)
            _scatter_add(addends, lows if inexact else 0, count, codes, table, prefetch_plan)
    for group in range(group_count * counted):
        output[0, 0, group], output[1, 0, group] = counts[group], 0.0
    # Transposed a block at a time, to stay in the cache.
    for start in range(0, group_count, BLOCK):
        for k in range(len(pairs) - counted):
            sums = as_float64_pointer(total + 8 * (2 * k - k % NARROW_LANES))
            for group in range(start, min(start + BLOCK, group_count)):
                output[0, counted + k, group] = sums[2 * product_count * group]
                output[1, counted + k, group] = sums[2 * product_count * group + NARROW_LANES]
    free_workspace(buffer)
    return 0
