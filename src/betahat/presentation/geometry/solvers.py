"""Textbook least-squares algorithms in float64, for comparison with betahat's solver."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular

from betahat.estimation.estimate import Estimate
from betahat.estimation.precision import estimate_digits
from betahat.linalg.rounding import EPSILON
from betahat.linalg.types import Array


def _solve_by_inverse(X: Array, y: Array) -> Array:
    return np.linalg.inv(X.T @ X) @ (X.T @ y)


def _solve_by_lu(X: Array, y: Array) -> Array:
    return np.linalg.solve(X.T @ X, X.T @ y)


def _solve_by_qr(X: Array, y: Array) -> Array:
    if len(X) < X.shape[1]:
        raise np.linalg.LinAlgError("Fewer rows than columns")
    q, r = np.linalg.qr(X)
    return solve_triangular(r, q.T @ y)


def _solve_by_svd(X: Array, y: Array) -> Array:
    return np.linalg.lstsq(X, y)[0]


SOLVERS: dict[str, Callable[[Array, Array], Array]] = {
    "inv": _solve_by_inverse,
    "solve": _solve_by_lu,
    "QR": _solve_by_qr,
    "SVD": _solve_by_svd,
}


def count_correct_digits(coefficients: Array, reference: Estimate) -> float:
    """Compare unit-scaled coefficients in norm, claiming no more digits than the reference itself has."""
    if not reference.kept.all() or not np.isfinite(coefficients).all():
        return math.nan
    norms, response_norm = reference.reported_norms, reference.equations.norms[reference.response_column]
    reference_norm = np.linalg.norm(reference.coefficients * norms) or response_norm or 1.0
    error = np.linalg.norm((coefficients - reference.coefficients) * norms) / reference_norm
    return min(max(-math.log10(error + EPSILON), 0.0), estimate_digits(reference))
