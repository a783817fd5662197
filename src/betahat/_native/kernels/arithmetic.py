"""Double-double arithmetic on arrays."""

from betahat._native import double_double
from betahat._native.kernels.decorators import kernel
from betahat._native.kernels.memory import allocate_workspace, as_float64_pointer, free_workspace, get_address
from betahat._native.signatures import (
    OUT_OF_MEMORY,
    OutputMatrix,
    OutputVector,
    Vector,
)


@kernel
def apply_elementwise(
    operation: int, x: Vector, x_low: Vector, y: Vector, y_low: Vector, z: OutputVector, z_low: OutputVector
) -> None:
    """`operation` is an index into double_double.OPERATIONS."""
    for i in range(len(z)):
        if operation == 0:
            z[i], z_low[i] = double_double.add(x[i], x_low[i], y[i], y_low[i])
        elif operation == 1:
            z[i], z_low[i] = double_double.multiply(x[i], x_low[i], y[i], y_low[i])
        elif operation == 2:
            z[i], z_low[i] = double_double.divide(x[i], x_low[i], y[i], y_low[i])
        elif operation == 3:
            z[i], z_low[i] = double_double.add_float(x[i], x_low[i], y[i])
        else:
            z[i], z_low[i] = double_double.multiply_float(x[i], x_low[i], y[i])


@kernel
def shift_gram(high: OutputMatrix, low: OutputMatrix, shifts: Vector) -> int:
    """Turn the cross-products of columns z, the first of them ones, into those of z + shifts, in place.

    Columns beyond `shifts` are not shifted.
    """
    size = len(high)
    workspace = allocate_workspace(3 * size)
    if not workspace:
        return OUT_OF_MEMORY
    # Element (i, j) grows by shifts[i] * sums[j] + shifts[j] * sums[i], where sums are those of z + shifts / 2.
    sums, sums_low = as_float64_pointer(workspace), as_float64_pointer(workspace + 8 * size)
    padded_shifts = as_float64_pointer(workspace + 16 * size)
    for j in range(size):
        padded_shifts[j] = shifts[j] if j < len(shifts) else 0.0
        half, half_low = double_double.multiply_float(high[0, 0], low[0, 0], padded_shifts[j] / 2)
        sums[j], sums_low[j] = double_double.add(high[0, j], low[0, j], half, half_low)
    for i in range(len(shifts)):
        row = as_float64_pointer(get_address(high) + 8 * size * i)
        row_low = as_float64_pointer(get_address(low) + 8 * size * i)
        shift, total, total_low = shifts[i], sums[i], sums_low[i]
        for j in range(i, size):  # contiguous, so that the compiler vectorises it
            a, a_low = double_double.multiply_float(sums[j], sums_low[j], shift)
            b, b_low = double_double.multiply_float(total, total_low, padded_shifts[j])
            a, a_low = double_double.add(a, a_low, b, b_low)
            row[j], row_low[j] = double_double.add(row[j], row_low[j], a, a_low)
        for j in range(i + 1, size):
            high[j, i], low[j, i] = row[j], row_low[j]
    free_workspace(workspace)
    return 0
