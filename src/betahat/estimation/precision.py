"""The number of correct digits in an estimate, and whether exact sums are needed."""

import math

import numpy as np

from betahat._native import library
from betahat.estimation.estimate import Estimate
from betahat.estimation.solvers.ols import regress_constant
from betahat.linalg.rounding import EPSILON, VALUE_NOISE

PROMISED_DIGITS = 10
_TOLERANCE = 10.0**-PROMISED_DIGITS


def _estimate_relative_errors(estimate: Estimate) -> tuple[float, float, float]:
    """Return the relative errors of the unit-scaled coefficients (in norm), of their variances, and of the RSS."""
    equations, response_column, errors = estimate.equations, estimate.response_column, np.empty(4)
    solution = estimate.whitener, estimate.working_coefficients.hi, estimate.root, estimate.coefficients
    sign_matrix = equations.layout.indexes.sign_matrix
    library.estimate_solution_errors(
        *map(np.ascontiguousarray, solution),
        estimate.reported_norms,
        sign_matrix.rows,
        sign_matrix.columns,
        sign_matrix.signs,
        response_column,
        *equations.get_error_terms(),
        np.empty(len(equations.norms)),
        errors,
    )
    coefficient_error, coefficient_norm, variance_error, rss_error = errors.tolist()
    coefficient_norm = max(coefficient_norm, EPSILON * equations.norms.item(response_column))
    rss = estimate.rss
    return (
        coefficient_error / coefficient_norm if coefficient_norm else 0.0,
        variance_error,
        rss_error / rss if rss else np.inf,
    )


def estimate_digits(estimate: Estimate) -> float:
    return max(-math.log10(_estimate_relative_errors(estimate)[0] + EPSILON), 0.0)


def needs_exact_sums(estimate: Estimate) -> bool:
    """Return whether fast sums left too few digits, or left the rank uncertain."""
    equations, null_space = estimate.equations, estimate.null_space
    if not equations.sums.gram.rounding:
        return False
    if null_space.size:
        noise = (VALUE_NOISE * (equations.column_norms @ np.abs(null_space))) ** 2
        if (equations.estimate_error(estimate.layout.map_to_indicators(null_space)) > noise).any():
            return True
    if not estimate.design.structure.intercept:
        coefficients, rss = regress_constant(equations)
        weights = -estimate.layout.map_to_indicators(coefficients[:, None])
        weights[0] += 1
        noise = (VALUE_NOISE * equations.norms[0]) ** 2
        if equations.estimate_error(weights)[0] > max(rss / 100, noise):
            return True
    return max(_estimate_relative_errors(estimate)) > _TOLERANCE


def compute_condition_number(estimate: Estimate) -> float:
    """Return the condition number of the columns that the solver used, each scaled to unit length."""
    kept = estimate.kept & estimate.whitener.any(axis=1) & (estimate.reported_gram.diagonal() > 0)
    if not kept.any():
        return np.nan
    gram, root = estimate.reported_gram[np.ix_(kept, kept)], estimate.root[kept]
    norms = np.sqrt(gram.diagonal())
    root = root * norms[:, None]
    # The largest singular values of X and of its inverse are both well determined, unlike X's smallest.
    return math.sqrt(np.linalg.eigvalsh(gram / norms / norms[:, None])[-1] * np.linalg.eigvalsh(root @ root.T)[-1])
