"""The cross-products of columns within each group, in float64."""

from typing import Any

from betahat._native.kernels.buffering import BLOCK, LINES_PER_COLUMN, PITCH, buffer_block, buffer_column, prefetch_line
from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import (
    allocate_workspace,
    as_float64_pointer,
    as_int32_pointer,
    as_int64_pointer,
    free_workspace,
    get_address,
)
from betahat._native.kernels.simd import LANES, allocate_registers, load, multiply_add, splat, sqrt, store, transpose
from betahat._native.signatures import OUT_OF_MEMORY, ArrayList, Int32Vector, OutputTensor, Vector

# A group's rows are buffered, so that its matrix is loaded and stored once for this many.
_BUFFERED_ROWS = 8


@inline
def _add_outer_products(rows: Any, column_count: int, pitch: int, gram: Any) -> None:
    for k in range(0, column_count, LANES):
        a, b, c, d = load(rows, k), load(rows, pitch + k), load(rows, 2 * pitch + k), load(rows, 3 * pitch + k)
        e, f = load(rows, 4 * pitch + k), load(rows, 5 * pitch + k)
        g, h = load(rows, 6 * pitch + k), load(rows, 7 * pitch + k)
        for j in range(min(k + LANES, column_count)):
            total = multiply_add(splat(rows[j]), a, load(gram, j * pitch + k))
            total = multiply_add(splat(rows[pitch + j]), b, total)
            total = multiply_add(splat(rows[2 * pitch + j]), c, total)
            total = multiply_add(splat(rows[3 * pitch + j]), d, total)
            total = multiply_add(splat(rows[4 * pitch + j]), e, total)
            total = multiply_add(splat(rows[5 * pitch + j]), f, total)
            total = multiply_add(splat(rows[6 * pitch + j]), g, total)
            store(gram, j * pitch + k, multiply_add(splat(rows[7 * pitch + j]), h, total))


@inline
def _transpose_block(block: Any, column_count: int, count: int, is_weighted: int, rows: Any, pitch: int) -> None:
    """Copy buffered columns to rows. If weights follow the columns, multiply each row by its weight's root."""
    for i in range(0, count, LANES):
        roots = sqrt(load(block, PITCH * column_count + i)) if is_weighted else splat(1.0)
        for k in range(0, column_count, LANES):
            square = allocate_registers()
            for j in range(LANES):
                store(square, LANES * j, load(block, PITCH * (k + j) + i) * roots)
            transpose(square, 0)
            for j in range(LANES):
                store(rows, pitch * (i + j) + k, load(square, LANES * j))


@kernel
def add_group_grams(
    column_list: ArrayList, shifts: Vector, is_weighted: int, groups: Int32Vector, output: OutputTensor
) -> int:
    """Add each shifted row's weighted outer product to the upper triangle of output[group].

    Any weights follow the columns. The last axis of `output` is a multiple of 8, and its other entries get any value.
    """
    columns, column_count, (group_count, _, pitch) = get_address(column_list), len(shifts), output.shape
    buffer_bytes, gram_bytes, grams = 8 * _BUFFERED_ROWS * pitch, 8 * column_count * pitch, get_address(output)
    block_words = (PITCH + 2 * LANES) * (pitch + 1) + BLOCK * pitch
    block = allocate_workspace(block_words + group_count * (_BUFFERED_ROWS * pitch + 1))
    if not block:
        return OUT_OF_MEMORY
    bounds, buffers = block + 8 * PITCH * (pitch + 1), block + 8 * block_words
    transposed = as_float64_pointer(buffers - 8 * BLOCK * pitch)
    counts = as_int64_pointer(buffers + group_count * buffer_bytes)
    for start in range(0, len(groups), BLOCK):
        row_count = min(BLOCK, len(groups) - start)
        buffer_block(columns, column_count, start, row_count, get_address(shifts), block, bounds)
        if is_weighted:
            buffer_column(columns, column_count, start, row_count, 0, block + 8 * PITCH * column_count, bounds)
        _transpose_block(as_float64_pointer(block), column_count, row_count, is_weighted, transposed, pitch)
        for i in range(row_count):
            for line in range(i, LINES_PER_COLUMN * len(column_list), BLOCK):
                prefetch_line(columns, line)
            group = as_int32_pointer(get_address(groups))[start + i]
            rows, count = as_float64_pointer(buffers + group * buffer_bytes), counts[group]
            for k in range(0, column_count, LANES):
                store(rows, count * pitch + k, load(transposed, i * pitch + k))
            counts[group] = (count + 1) & (_BUFFERED_ROWS - 1)
            if count + 1 == _BUFFERED_ROWS:
                _add_outer_products(rows, column_count, pitch, as_float64_pointer(grams + group * gram_bytes))
    for group in range(group_count):
        if counts[group]:
            rows = as_float64_pointer(buffers + group * buffer_bytes)
            for j in range(counts[group] * pitch, _BUFFERED_ROWS * pitch):
                rows[j] = 0.0
            _add_outer_products(rows, column_count, pitch, as_float64_pointer(grams + group * gram_bytes))
    free_workspace(block)
    return 0
