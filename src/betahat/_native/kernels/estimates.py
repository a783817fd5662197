"""Quantities that every fit derives from its cross-products and its solution."""

import math
from typing import Any

from betahat._native.double_double import add, multiply_float
from betahat._native.kernels.decorators import inline, kernel
from betahat._native.signatures import Int64Matrix, Int64Vector, Matrix, OutputMatrix, OutputVector, Vector


@kernel
def compute_norms_and_means(gram: Matrix, mean_count: int, norms: OutputVector, means: OutputVector) -> None:
    """Write every column's norm, and the means of columns 1 to `mean_count` - 1. Column 0 is ones."""
    for j in range(len(norms)):
        norms[j] = 0.0 if gram[j, j] < 0 else math.sqrt(gram[j, j])
    for j in range(1, mean_count):
        means[j] = gram[0, j] / gram[0, 0]


@kernel
def unshift_intercept(high: OutputVector, low: OutputVector, shifts: Vector) -> None:
    """Subtract each other coefficient times its shift from the first, in double-double."""
    for j in range(1, len(shifts)):
        product, error = multiply_float(high[j], low[j], -shifts[j])
        high[0], low[0] = add(high[0], low[0], product, error)


@kernel
def unshift_intercept_row(weights: OutputMatrix, shifts: Vector, max_cancellation: float) -> int:
    """Subtract `shifts @ weights` from row 0. Return whether its terms exceed `max_cancellation` times the result."""
    term_squares = result_squares = 0.0
    for k in range(weights.shape[1]):
        total = magnitude = 0.0
        for j in range(len(shifts)):
            total += shifts[j] * weights[j, k]
            magnitude += abs(shifts[j] * weights[j, k])
        weights[0, k] -= total
        term_squares += magnitude * magnitude
        result_squares += weights[0, k] * weights[0, k]
    return int(term_squares > max_cancellation * max_cancellation * result_squares)


@kernel
def compute_inflations(
    whitener: Matrix, gram: Matrix, indices: Int64Matrix, threshold: float, inflations: OutputVector
) -> int:
    """Write the variance inflation of each column, and return how many exceed `threshold`."""
    count = 0
    for j in range(len(inflations)):
        squares, index = 0.0, min(indices[0, j], len(gram) - 1)
        for k in range(whitener.shape[1]):
            squares += whitener[j, k] * whitener[j, k]
        inflations[j] = squares * gram[index, index]
        count += inflations[j] > threshold
    return count


@inline
def _estimate_error(weights: Any, shifts: Any, norms: Any, bound: Any) -> float:
    """Return the rounding error of t'Gt for t = `weights`, which is overwritten. See RoundingBound."""
    chunk_shifts, chunk_squares, exact_error, fast_error, weighted = bound
    total = squares = constant = varying = 0.0
    for j in range(len(shifts)):
        total += shifts[j] * weights[j]
    weights[0] -= total
    for j in range(len(weights)):
        squares += (weights[j] * norms[j]) ** 2
    for chunk in range(len(chunk_shifts)):
        total = weights[0] + chunk_shifts[chunk, 0] * weights[0]
        for j in range(1, len(shifts)):
            total += chunk_shifts[chunk, j] * weights[j]
            varying += chunk_squares[chunk, j] * weights[j] ** 2
        constant += chunk_squares[chunk, 0] * total**2
    # An unweighted constant column is summed without rounding.
    constant = constant if weighted else math.sqrt(constant) * math.sqrt(varying)
    return exact_error * squares + fast_error * (varying + constant)


@kernel
def estimate_gram_errors(
    weights: OutputMatrix,
    shifts: Vector,
    norms: Vector,
    chunk_shifts: Matrix,
    chunk_squares: Matrix,
    exact_error: float,
    fast_error: float,
    weighted: int,
    errors: OutputVector,
) -> None:
    """For each row t of `weights`, which is overwritten, write the rounding error of t'Gt."""
    for k in range(len(errors)):
        bound = chunk_shifts, chunk_squares, exact_error, fast_error, weighted
        errors[k] = _estimate_error(weights[k], shifts, norms, bound)


@kernel
def estimate_solution_errors(
    whitener: Matrix,
    working_coefficients: Vector,
    root: Matrix,
    coefficients: Vector,
    reported_norms: Vector,
    indicators: Int64Vector,
    columns: Int64Vector,
    signs: Vector,
    response_column: int,
    shifts: Vector,
    norms: Vector,
    chunk_shifts: Matrix,
    chunk_squares: Matrix,
    exact_error: float,
    fast_error: float,
    weighted: int,
    workspace: OutputVector,
    output: OutputVector,
) -> None:
    """Write the error of the unit-scaled coefficients, their norm, the variances' relative error and the RSS's error.

    An error E in the cross-products moves the coefficients by R W'E t, with t the residual's weights.
    `indicators`, `columns` and `signs` are the entries of the layout's sign matrix. `workspace` is as long as `norms`.
    """
    rank, bound = whitener.shape[1], (chunk_shifts, chunk_squares, exact_error, fast_error, weighted)
    sensitivity = variance_error = rss_error = coefficient_squares = 0.0
    for k in range(rank + 1):
        for i in range(len(workspace)):
            workspace[i] = 0
        for entry in range(len(signs)):
            j = columns[entry]
            workspace[indicators[entry]] += signs[entry] * (whitener[j, k] if k < rank else -working_coefficients[j])
        if k == rank:
            workspace[response_column] = 1
        rss_error = _estimate_error(workspace, shifts, norms, bound)
        if k < rank:
            variance_error += rss_error
            for j in range(len(root)):
                sensitivity += rss_error * (root[j, k] * reported_norms[j]) ** 2
    for j in range(len(coefficients)):
        coefficient_squares += (coefficients[j] * reported_norms[j]) ** 2
    output[0], output[1] = math.sqrt(rss_error) * math.sqrt(sensitivity), math.sqrt(coefficient_squares)
    output[2], output[3] = variance_error, rss_error
