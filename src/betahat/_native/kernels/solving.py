"""The steps of the solver."""

import math
from typing import Any

import numpy as np

from betahat._native.double_double import add, add_float, two_product
from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import allocate_workspace, as_float64_pointer, free_workspace
from betahat._native.signatures import OUT_OF_MEMORY, BoolVector, Matrix, OutputMatrix, OutputVector, Vector

_MAX_REFINEMENTS = 30


@inline
def _get_exponent(value: float) -> Any:
    """Return the exponent that `frexp` gives a normal number, and 0 for zero, an infinity or NaN."""
    biased_exponent = (np.float64(value).view(np.int64) >> 52) & 2047
    return 0 if value == 0 or biased_exponent == 2047 else biased_exponent - 1022


@inline
def _compute_power_of_two(exponent: int) -> Any:
    return np.int64((min(max(exponent, -1022), 1023) + 1023) << 52).view(np.float64)


@kernel
def scale_gram(high: OutputMatrix, low: OutputMatrix, scale: OutputVector) -> None:
    """Multiply each row and column by the power of two, written to `scale`, that brings its diagonal entry near 1."""
    for j in range(len(scale)):
        scale[j] = _compute_power_of_two(-(_get_exponent(high[j, j]) >> 1))
    for i in range(len(scale)):
        for j in range(len(scale)):
            high[i, j] *= scale[i] * scale[j]
            low[i, j] *= scale[i] * scale[j]


@kernel
def scale_rows(matrix: OutputMatrix, scales: OutputVector) -> None:
    """Divide each row by the power of two, written to `scales`, that brings its largest entry near 1."""
    for i in range(len(scales)):
        largest = 0.0
        for j in range(matrix.shape[1]):
            largest = max(largest, abs(matrix[i, j]))
        scales[i] = _compute_power_of_two(_get_exponent(largest))
        for j in range(matrix.shape[1]):
            matrix[i, j] /= scales[i]


@kernel
def invert_cholesky_factor(matrix: OutputMatrix, inverse: OutputMatrix) -> int:
    """Overwrite the upper triangle of `matrix` with R, where R'R = matrix, and write R^-1 to the zeroed `inverse`.

    Return 1, or 0 if `matrix` is not positive definite.
    """
    size = len(matrix)
    for k in range(size):
        if not matrix[k, k] > 0:
            return 0
        pivot_row, pivot = matrix[k, k:], math.sqrt(matrix[k, k])
        for j in range(size - k):
            pivot_row[j] /= pivot
        for i in range(k + 1, size):
            target, source, factor = matrix[i, i:], matrix[k, i:], matrix[k, i]
            for j in range(size - i):
                target[j] -= factor * source[j]
    for i in range(size - 1, -1, -1):
        inverse[i, i] = 1
        for k in range(i + 1, size):
            target, source, factor = inverse[i, k:], inverse[k, k:], matrix[i, k]
            for j in range(size - k):
                target[j] -= factor * source[j]
        for j in range(i, size):
            inverse[i, j] /= matrix[i, i]
    return 1


@kernel
def is_whitener_accurate(step: Matrix, max_growth: float, whitener: Matrix, norms: Vector, noise: float) -> int:
    """Return whether each column's squared norm in `step` is below `max_growth`, and its noise is below 1."""
    for k in range(step.shape[1]):
        growth = magnitude = 0.0
        for j in range(len(step)):
            growth += step[j, k] * step[j, k]
            magnitude += noise * norms[j] * abs(whitener[j, k])
        if not (growth < max_growth and magnitude < 1):
            return 0
    return 1


@inline
def _accumulate_product(high: Any, low: Any, index: int, a: float, a_low: float, b: float, b_low: float) -> None:
    product, error = two_product(a, b)
    high[index], low[index] = add(high[index], low[index], product, error + (a * b_low + a_low * b))


@inline
def _regress_column(high: Any, low: Any, kept: Any, whitener: Any, target: int, vectors: Any) -> float:
    """Write the weights on all columns that give the residual of column `target`, and return its RSS.

    Iterative refinement: only the gradient is computed in double-double.
    """
    weights, weights_low, gradient, gradient_low, whitened = vectors
    size, rank = len(high), whitener.shape[1]
    for j in range(size):
        weights[j], weights_low[j] = j == target, 0
    # Past the last kept column, as in most of a wide matrix, only the target has a weight.
    stop = size - 1
    while stop and not kept[stop - 1]:
        stop -= 1
    rss, previous_change = 0.0, np.inf
    for iteration in range(_MAX_REFINEMENTS + 1):
        for j in range(size):
            gradient[j] = gradient_low[j] = whitened[j] = 0
        for k in range(size):
            weight, weight_low, row, row_low = weights[k], weights_low[k], high[k], low[k]
            if weight != 0:
                for j in range(stop):
                    _accumulate_product(gradient, gradient_low, j, weight, weight_low, row[j], row_low[j])
                if target >= stop:
                    _accumulate_product(
                        gradient, gradient_low, target, weight, weight_low, row[target], row_low[target]
                    )
        rss = weight_squares = change = 0.0
        for j in range(size):
            rss += weights[j] * gradient[j]
            weight_squares += weights[j] * weights[j]
        for j in range(stop):
            row, factor = whitener[j], gradient[j]
            for k in range(rank):
                whitened[k] += factor * row[k]
        for k in range(rank):
            rss -= whitened[k] * whitened[k]
        first_nonzero = 0
        for j in range(stop):
            step = 0.0
            for k in range(first_nonzero, rank):
                step -= whitener[j, k] * whitened[k]
            weights[j], weights_low[j] = add_float(weights[j], weights_low[j], step)
            change += step * step
            first_nonzero += kept[j]
        # Iteration 0 is the initial solution. Each later one gains many digits, so a small step is the last needed.
        if iteration:
            if change < 1e-24 * weight_squares or change > previous_change / 4:
                break
            previous_change = change
    return rss


@kernel
def regress_columns(
    high: Matrix,
    low: Matrix,
    scale: Vector,
    norms: Vector,
    noise: float,
    kept: BoolVector,
    whitener: OutputMatrix,
    null_space: OutputMatrix,
    coefficients: OutputMatrix,
    rss: OutputVector,
) -> int:
    """Regress each aliased column, and then the last column, on the kept ones.

    The inputs are multiplied by `scale`, and the outputs, including the triangular `whitener`, are in the original
    units. `coefficients` has a row of high parts and a row of low parts. The RSS is 0 if it is within the noise.
    """
    size = len(high)
    workspace = allocate_workspace(5 * size)
    if not workspace:
        return OUT_OF_MEMORY
    weights, weights_low = as_float64_pointer(workspace), as_float64_pointer(workspace + 8 * size)
    gradient, gradient_low = as_float64_pointer(workspace + 16 * size), as_float64_pointer(workspace + 24 * size)
    vectors = weights, weights_low, gradient, gradient_low, as_float64_pointer(workspace + 32 * size)
    aliased_count, squares = 0, 0.0
    for target in range(size):
        if target == size - 1 or not kept[target]:
            squares = _regress_column(high, low, kept, whitener, target, vectors)
            if target < size - 1:
                for j in range(size - 1):
                    null_space[j, aliased_count] = weights[j] * (scale[j] / scale[target])
                aliased_count += 1
    magnitude, response_scale = norms[size - 1], scale[size - 1]
    for j in range(size - 1):
        magnitude += abs(weights[j]) * norms[j]
        unit = -scale[j] / response_scale
        coefficients[0, j], coefficients[1, j] = weights[j] * unit, weights_low[j] * unit
        for k in range(whitener.shape[1]):
            whitener[j, k] *= scale[j]
    rss[0] = squares / response_scale**2 if squares > (noise * magnitude) ** 2 else 0.0
    free_workspace(workspace)
    return 0
