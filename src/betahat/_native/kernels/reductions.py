"""Reductions of a few values, for which NumPy costs several times more."""

import math

from betahat._native.kernels.decorators import kernel
from betahat._native.signatures import Matrix, OutputVector, Vector


@kernel
def is_finite_matrix(matrix: Matrix) -> int:
    is_finite = True
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            is_finite &= abs(matrix[row, column]) < math.inf
    return is_finite


@kernel
def find_extreme_column(minimum: Vector, maximum: Vector, max_magnitude: float) -> int:
    """Return the first column whose magnitude is above `max_magnitude`, or nonzero and below its reciprocal, or -1."""
    for column in range(len(minimum)):
        magnitude = max(maximum[column], -minimum[column])
        if magnitude > max_magnitude or 0 < magnitude < 1 / max_magnitude:
            return column
    return -1


@kernel
def multiply_by_row_norms(matrix: Matrix, variance: float, output: OutputVector) -> None:
    """Multiply each element of `output` by the root of `variance` times its row's sum of squares."""
    for row in range(len(output)):
        squares = 0.0
        for column in range(matrix.shape[1]):
            squares += matrix[row, column] * matrix[row, column]
        output[row] *= math.sqrt(variance * squares)
