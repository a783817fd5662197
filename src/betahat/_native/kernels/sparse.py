"""Products of a sparse matrix, given by the row, column and value of each entry, with a dense one."""

from betahat._native.double_double import add
from betahat._native.kernels.decorators import kernel
from betahat._native.signatures import Int64Vector, Matrix, OutputMatrix, Vector


@kernel
def accumulate_sparse_product(
    rows: Int64Vector, columns: Int64Vector, values: Vector, right: Matrix, output: OutputMatrix
) -> None:
    for entry in range(len(rows)):
        target, source, value = output[rows[entry]], right[columns[entry]], values[entry]
        for j in range(len(target)):
            target[j] += value * source[j]


@kernel
def accumulate_signed_rows(
    rows: Int64Vector,
    columns: Int64Vector,
    signs: Vector,
    right: Matrix,
    right_low: Matrix,
    high: OutputMatrix,
    low: OutputMatrix,
) -> None:
    """The same product in double-double, for values of 1 and -1."""
    for entry in range(len(rows)):
        target, target_low, sign = high[rows[entry]], low[rows[entry]], signs[entry]
        source, source_low = right[columns[entry]], right_low[columns[entry]]
        for j in range(len(target)):
            target[j], target_low[j] = add(target[j], target_low[j], sign * source[j], sign * source_low[j])
