"""Quadratic penalties: the weight of each column, and the eigendecomposition that scores many strengths at once.

The standardised weight is the variance of a numeric column, 1 for an indicator, and the variance of the numeric factor
for a product of both.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from betahat.estimation.equations import NormalEquations
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.solver import solve_normal_equations
from betahat.linalg.types import Array


def count_free_columns(equations: NormalEquations) -> int:
    """Return the number of leading columns without a penalty: the intercept or absorbed levels."""
    return equations.layout.absorbed_column_count + equations.has_intercept_column


def compute_weights(equations: NormalEquations, partial_gram: Array, boolean_weight: float = 0.5) -> Array:
    """Return the weight of each penalised column. `partial_gram` has the free columns partialled out."""
    layout, free_count, norms = equations.layout, count_free_columns(equations), equations.column_norms
    squares = np.pad(partial_gram.diagonal()[:-1], (free_count, 0))
    weights = np.where(squares > (VALUE_NOISE * norms) ** 2, squares, 0) / equations.norms[0] ** 2
    for term, span in layout.spans.items() if layout.all_levels else ():
        columns = slice(span.start, span.stop)
        if term.grouping and not term.absorbed:
            variances = _compute_dense_variances(equations, np.array(term.dense))
            # Within a grouping, indicator columns run over its groups, then over its dense columns.
            grouping = layout.structure.get_indicator_grouping(term)
            offsets = layout.addends[0][0, columns] - layout.starts[grouping]
            dense = layout.structure.dense_by_grouping[grouping][offsets // prod(layout.get_shape(grouping))]
            weights[columns] = variances[dense - term.dense.start]
            if len(term.variables) == 1:
                # A level without rows, as in a training fold, stays aliased and gets no prediction.
                weights[columns] *= norms[columns] > 0
        elif any(variable.suffix for variable in term.variables):
            # A boolean coded as one 0/1 column b stands for two levels with coefficients b / 2 and -b / 2.
            weights[columns] = boolean_weight
    return weights[free_count:]


def compute_standardized_weights(equations: NormalEquations, gram: DoubleDouble, norms: Array) -> Array:
    """Return the weight of each penalised column, from the result of `equations.build_system`."""
    return compute_weights(equations, partial_out(gram, norms, count_free_columns(equations)))


def compute_unit_weights(equations: NormalEquations, gram: DoubleDouble, norms: Array) -> Array:
    """Return 1 for each penalised column, whatever its unit."""
    return np.ones(equations.layout.column_count - count_free_columns(equations))


def _compute_dense_variances(equations: NormalEquations, columns: Array) -> Array:
    """Return the variances of dense `columns`, or the mean square of a constant column."""
    products = equations.sums.gram.products
    squares, sums = products[columns, columns], products[0, columns]
    centered = (squares - sums * (sums / products[0, 0])).hi
    return np.where(centered > VALUE_NOISE**2 * squares.hi, centered, squares.hi) / products.hi[0, 0]


def partial_out(gram: DoubleDouble, norms: Array, free_count: int) -> Array:
    """Return the cross-products of the other columns' residuals on the first `free_count` columns."""
    if not free_count:
        return gram.hi
    if free_count == 1:
        return (gram[1:, 1:] - gram[1:, :1] * (gram[:1, 1:] / gram[0, 0])).hi
    projections = (
        gram.hi[free_count:, :free_count]
        @ solve_normal_equations(gram[: free_count + 1, : free_count + 1], norms[: free_count + 1]).whitener
    )
    return gram.hi[free_count:, free_count:] - projections @ projections.T


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigendecomposition of the penalised columns, scaled to unit penalty, with the free columns partialled out."""

    eigenvalues: Array  # positive, ascending
    basis: Array  # weights on the working columns: X @ basis has orthogonal columns with these sums of squares
    response_products: Array  # (X @ basis)' y
    response_squares: float
    free_whitener: Array  # X @ free_whitener is an orthonormal basis of the free columns

    @staticmethod
    def from_equations(equations: NormalEquations, target: int) -> Spectrum:
        gram, norms = equations.build_system(equations.get_response_column(target))
        column_count, free_count = equations.layout.column_count, count_free_columns(equations)
        partial_gram = partial_out(gram, norms, free_count)
        weights = compute_weights(equations, partial_gram)
        # An indicator that the free columns span has a weight, but only rounding noise as its sum of squares.
        varying = np.flatnonzero((weights > 0) & (partial_gram.diagonal()[:-1] > 0))
        scales = np.sqrt(weights[varying])
        values, vectors = np.linalg.eigh(partial_gram[np.ix_(varying, varying)] / scales / scales[:, None])
        positive = values > 1e-13 * values.max(initial=0)
        basis = np.zeros((column_count, np.count_nonzero(positive)))
        basis[free_count + varying] = vectors[:, positive] / scales[:, None]
        whitener = (
            solve_normal_equations(gram[: free_count + 1, : free_count + 1], norms[: free_count + 1]).whitener
            if free_count
            else np.zeros((0, 0))
        )
        basis[:free_count] = -whitener @ (whitener.T @ (gram.hi[:free_count, :-1] @ basis))
        products = basis[free_count:].T @ partial_gram[:-1, -1]
        free_whitener = np.pad(whitener, [(0, column_count - free_count), (0, 0)])
        return Spectrum(values[positive], basis, products, partial_gram[-1, -1], free_whitener)

    def minimize_gcv(self, df: int) -> float:
        """Return the strength that minimises RSS / (df - effective number of penalised parameters)²."""
        values = self.eigenvalues
        if not len(values):
            return 0.0
        explained = self.response_products**2 / values
        min_rss = max(self.response_squares - explained.sum(), 0)
        grid = np.linspace(np.log(values[0]) - 20, np.log(values[-1]) + 12, 400)
        for _ in range(4):
            shrinkage = 1 / (1 + values / np.exp(grid)[:, None])
            scores = (min_rss + shrinkage**2 @ explained) / (df - len(values) + shrinkage.sum(axis=1)) ** 2
            best = int(scores.argmin())
            log_strength, grid = (
                grid[best],
                np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 101),
            )
        return float(np.exp(log_strength))
