"""scikit-learn's conventions: minimum-norm coefficients for collinear columns, and non-negative slopes."""

import numpy as np
lazy from scipy.optimize import nnls

from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Estimate
from betahat.linalg.solver import solve_with_diagonal
from betahat.linalg.types import Array


def _count_intercepts(equations: NormalEquations) -> int:
    return int(equations.design.structure.intercept)


def compute_minimum_norm(estimate: Estimate, coefficients: Array) -> Array:
    """Return, for each column of `coefficients`, the equivalent ones whose slopes have the least norm."""
    if not estimate.null_space.size:
        return coefficients
    slopes = slice(_count_intercepts(estimate.equations), None)
    null_space = estimate.dependencies / np.linalg.norm(estimate.dependencies[slopes], axis=0)
    return coefficients - null_space @ np.linalg.lstsq(null_space[slopes], coefficients[slopes])[0]


def solve_non_negative(estimate: Estimate) -> Array:
    """Return the optimal coefficients whose slopes are zero or more."""
    first_slope = _count_intercepts(estimate.equations)
    root = compute_slope_root(estimate, first_slope)
    is_free = np.arange(len(estimate.kept)) < first_slope
    if root.size:
        column_norms = np.linalg.norm(root, axis=0)
        scaled_root = root / np.where(column_norms > 0, column_norms, 1)
        is_free[first_slope:] = nnls(scaled_root, root @ estimate.working_coefficients.hi[first_slope:])[0] > 0
    # NNLS only selects the slopes that are zero. The others are solved from the sums, to full precision.
    gram, norms = estimate.equations.build_system(estimate.response_column)
    columns, working_coefficients = np.flatnonzero(np.append(is_free, True)), np.zeros(len(is_free))
    diagonal = np.zeros(len(columns))
    diagonal[first_slope:-1] = estimate.design.options.ridge or 0
    working_coefficients[is_free] = solve_with_diagonal(
        gram.take(columns, 0).take(columns, 1), norms[columns], diagonal
    ).coefficients.hi
    working_coefficients[first_slope:] = working_coefficients[first_slope:].clip(0)
    return estimate.convert_to_reported(working_coefficients)


def compute_slope_root(estimate: Estimate, first_slope: int) -> Array:
    """Return R such that R'R is the Gram matrix of the slopes' columns, with any intercept partialled out."""
    kept = estimate.kept
    root = np.empty((estimate.explicit_rank, len(kept)))
    root[:, kept] = np.linalg.inv(estimate.whitener[kept])
    root[:, ~kept] = -root[:, kept] @ estimate.null_space[kept]
    return root[first_slope:, first_slope:]
