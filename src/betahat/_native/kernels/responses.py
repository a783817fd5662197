"""Products with a matrix that has a column for each of many responses."""

from betahat._native.double_double import add, two_product
from betahat._native.kernels.decorators import kernel
from betahat._native.signatures import Matrix, OutputMatrix, OutputVector, Vector

# This many columns of the output stay in the cache.
_COLUMN_BLOCK = 256


@kernel
def accumulate_transposed_product(
    left: Matrix, left_low: Matrix, right: Matrix, high: OutputMatrix, low: OutputMatrix
) -> None:
    """Add left.T @ right to (high, low). All but `right` are in double-double."""
    for start in range(0, right.shape[1], _COLUMN_BLOCK):
        stop = min(start + _COLUMN_BLOCK, right.shape[1])
        for i in range(len(left)):
            source = right[i, start:stop]
            for k in range(left.shape[1]):
                a, a_low, target, target_low = left[i, k], left_low[i, k], high[k, start:stop], low[k, start:stop]
                if a == 0:
                    continue
                for j in range(len(source)):
                    product, error = two_product(a, source[j])
                    target[j], target_low[j] = add(target[j], target_low[j], product, error + a_low * source[j])


@kernel
def accumulate_column_squares(values: Matrix, weights: Vector, high: OutputVector, low: OutputVector) -> None:
    """Add each column's weighted sum of squares to (high, low)."""
    for i in range(len(values)):
        source, weight = values[i], weights[i]
        for j in range(len(source)):
            square, square_error = two_product(source[j], source[j])
            product, error = two_product(weight, square)
            high[j], low[j] = add(high[j], low[j], product, error + weight * square_error)
