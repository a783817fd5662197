"""Products of sparse matrices (see `sparse_matrices`) with four vectors (see `vector_blocks`)."""

from typing import Any

from betahat._native.double_double import two_sum
from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import allocate_workspace, as_float64_pointer, free_workspace, get_address
from betahat._native.kernels.simd import fma, multiply_add, negate
from betahat._native.kernels.sparse_matrices import count_rows, open_matrix
from betahat._native.kernels.vector_blocks import broadcast, load_row, store_row
from betahat._native.signatures import (
    OUT_OF_MEMORY,
    ArrayList,
    Int32Vector,
    Int64Vector,
    Matrix,
    OutputMatrix,
    OutputVector,
    Vector,
)

_ROW_BYTES = 32
# The entries of this many rows stay in the cache between their two uses.
_BATCH_ROWS = 256


@inline
def gather_entries(total: Any, matrix: Any, row: int, x: int) -> Any:
    starts, indices, values = matrix[:3]
    for k in range(starts[row], starts[row + 1]):
        total = multiply_add(broadcast(values, k), load_row(x, indices[k]), total)
    return total


@inline
def scatter_entries(factor: Any, matrix: Any, row: int, output: int) -> None:
    starts, indices, values = matrix[:3]
    for k in range(starts[row], starts[row + 1]):
        column = indices[k]
        store_row(output, column, multiply_add(broadcast(values, k), factor, load_row(output, column)))


@inline
def _apply_to_rows(is_transposed: bool, matrix: Any, first: int, count: int, x: int, output: int) -> None:
    for i in range(count):
        if is_transposed:
            scatter_entries(load_row(x, i), matrix, first + i, output)
        else:
            store_row(output, i, gather_entries(load_row(output, i), matrix, first + i, x))


@inline
def _add_product(is_transposed: bool, matrix: Any, first: int, count: int, x: int, output: int) -> None:
    """Add to `output` the product of x with `count` rows from `first`, or with their transpose."""
    starts, indices, (address, stride), _ = matrix
    # A constant stride gives each call a loop of its own.
    if stride:
        _apply_to_rows(is_transposed, (starts, indices, (address, 8)), first, count, x, output)
    else:
        _apply_to_rows(is_transposed, (starts, indices, (address, 0)), first, count, x, output)


@kernel
def gather_rows(matrix: ArrayList, x: Matrix, output: OutputMatrix) -> None:
    """Add the matrix times x to `output`."""
    _add_product(False, open_matrix(matrix, 0), 0, len(output), get_address(x), get_address(output))


@kernel
def scatter_rows(matrix: ArrayList, x: Matrix, output: OutputMatrix) -> None:
    """Add the matrix's transpose times x to `output`."""
    _add_product(True, open_matrix(matrix, 0), 0, len(x), get_address(x), get_address(output))


@inline
def _clear_rows(address: int, count: int) -> None:
    for i in range(4 * count):
        as_float64_pointer(address)[i] = 0.0


@kernel
def subtract_normal_product(
    blocks: ArrayList, bounds: Int64Vector, factors: Vector, x: Matrix, output: OutputMatrix
) -> int:
    """Subtract C' diag(factors) C x from `output`, where C has each block in the columns between two `bounds`."""
    totals, scales = allocate_workspace(8 * _BATCH_ROWS), (get_address(factors), 8)
    if not totals:
        return OUT_OF_MEMORY
    subtotals = totals + _ROW_BYTES * _BATCH_ROWS
    for first in range(0, len(factors), _BATCH_ROWS):
        count = min(_BATCH_ROWS, len(factors) - first)
        for block in range(len(bounds) - 1):
            source = get_address(x) + _ROW_BYTES * bounds[block]
            _add_product(False, open_matrix(blocks, block), first, count, source, totals)
        for i in range(count):
            store_row(totals, i, negate(load_row(totals, i) * broadcast(scales, first + i)))
        for block in range(len(bounds) - 1):
            # The sums of a block with few columns are long, so they lose fewer digits if they are taken by batch.
            width, target = bounds[block + 1] - bounds[block], get_address(output) + _ROW_BYTES * bounds[block]
            is_narrow = width <= _BATCH_ROWS
            _add_product(True, open_matrix(blocks, block), first, count, totals, subtotals if is_narrow else target)
            for i in range(width * is_narrow):
                store_row(target, i, load_row(target, i) + load_row(subtotals, i))
            _clear_rows(subtotals, width * is_narrow)
        _clear_rows(totals, count)
    free_workspace(totals)
    return 0


@inline
def _subtract_product(high: Any, low: Any, factor: Any, low_factor: Any, x: Any) -> tuple[Any, Any]:
    product = factor * x
    total, error = two_sum(high, negate(product))
    # Without this normalisation, the low part of a long sum would grow, and lose the digits that show aliasing.
    return two_sum(total, low + (error - multiply_add(low_factor, x, fma(factor, x, negate(product)))))


@kernel
def subtract_exact_products(
    matrix: ArrayList, first_row: int, first_column: int, x: Matrix, high: OutputMatrix, low: OutputMatrix
) -> None:
    """Subtract from high + low, in double-double, x times the symmetric matrix with this block and its transpose."""
    starts, indices, values, low_values = open_matrix(matrix, 0)
    source, highs, lows = get_address(x), get_address(high), get_address(low)
    for i in range(first_row, first_row + count_rows(matrix)):
        row, total, error = load_row(source, i), load_row(highs, i), load_row(lows, i)
        for k in range(starts[i - first_row], starts[i - first_row + 1]):
            j, factor, low_factor = first_column + indices[k], broadcast(values, k), broadcast(low_values, k)
            total, error = _subtract_product(total, error, factor, low_factor, load_row(source, j))
            other, other_error = _subtract_product(load_row(highs, j), load_row(lows, j), factor, low_factor, row)
            store_row(highs, j, other)
            store_row(lows, j, other_error)
        store_row(highs, i, total)
        store_row(lows, i, error)


@kernel
def subtract_exact_diagonal(diagonal: Vector, low_diagonal: Vector, x: Matrix, high: OutputMatrix, low: Matrix) -> None:
    """The same for a diagonal matrix, but the result is rounded into `high`."""
    factors, low_factors = (get_address(diagonal), 8), (get_address(low_diagonal), 8)
    source, highs, lows = get_address(x), get_address(high), get_address(low)
    for i in range(len(x)):
        factor, low_factor = broadcast(factors, i), broadcast(low_factors, i)
        total, error = _subtract_product(load_row(highs, i), load_row(lows, i), factor, low_factor, load_row(source, i))
        store_row(highs, i, total + error)


@kernel
def compute_bilinear_forms(
    left_starts: Int64Vector,
    left_indices: Int32Vector,
    left_values: Vector,
    left_rows: Int64Vector,
    right_starts: Int64Vector,
    right_indices: Int32Vector,
    right_values: Vector,
    right_rows: Int64Vector,
    matrix: Matrix,
    output: OutputVector,
) -> None:
    """Write u' matrix v for each pair of a sparse left row u and a sparse right row v."""
    for i in range(len(output)):
        total = 0.0
        for k in range(left_starts[left_rows[i]], left_starts[left_rows[i] + 1]):
            for m in range(right_starts[right_rows[i]], right_starts[right_rows[i] + 1]):
                total += left_values[k] * matrix[left_indices[k], right_indices[m]] * right_values[m]
        output[i] = total
