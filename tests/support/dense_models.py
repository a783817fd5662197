"""Estimators and covariances computed from explicit matrices, with no code from betahat."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import orth
from scipy.optimize import minimize_scalar


class DenseFit(NamedTuple):
    """`regressors` are those of the second stage, if there are instruments. `bread` inverts their cross-products."""

    coefficients: np.ndarray
    regressors: np.ndarray
    bread: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray
    df_resid: float
    columns: np.ndarray
    instruments: np.ndarray


def project_columns(columns, basis, weights):
    roots = np.sqrt(weights)[:, None]
    return basis @ np.linalg.lstsq(basis * roots, columns * roots)[0]


def solve_least_squares(X, y, weights, penalty=0, instruments=None):
    regressors = X if instruments is None else project_columns(X, instruments, weights)
    gram = regressors.T * weights @ regressors
    bread = np.linalg.inv(gram + penalty)
    coefficients = bread @ (regressors.T * weights @ y)
    residuals, df_resid = y - X @ coefficients, len(y) - np.trace(bread @ gram)
    return DenseFit(
        coefficients, regressors, bread, residuals, weights, df_resid, X, X if instruments is None else instruments
    )


def solve_elastic_net(X, y, weights, scales, strength, l1_ratio):
    """Run coordinate descent on the columns with positive `scales`, after projecting out the others."""
    is_free = scales == 0
    columns = np.column_stack([X[:, ~is_free] / scales[~is_free], y])
    columns -= project_columns(columns, X[:, is_free], weights)
    gram, solution = columns.T * weights @ columns / weights.sum(), np.zeros(columns.shape[1] - 1)
    for _ in range(10_000):
        previous = solution.copy()
        for j in range(len(solution)):
            product = gram[j, -1] - gram[j, :-1] @ solution + gram[j, j] * solution[j]
            shrunk = np.sign(product) * max(abs(product) - strength * l1_ratio, 0)
            solution[j] = shrunk / (gram[j, j] + strength * (1 - l1_ratio))
        if np.abs(solution - previous).max() < 1e-13:
            break
    coefficients = np.zeros(X.shape[1])
    coefficients[~is_free] = solution / scales[~is_free]
    coefficients[is_free] = solve_least_squares(X[:, is_free], y - X @ coefficients, weights).coefficients
    return coefficients


def build_spline(values, knots):
    """Return a natural cubic basis without the constant, and the integrals of products of its second derivatives."""
    splines = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    nodes, node_weights = np.polynomial.legendre.leggauss(2)
    half_widths = np.diff(knots)[:, None] / 2
    curvatures = splines((knots[:-1, None] + half_widths * (nodes + 1)).ravel(), 2)
    return splines(values), curvatures.T * (half_widths * node_weights).ravel() @ curvatures


def solve_reml(X, y, weights, penalty):
    gram, products, penalty_rank = X.T * weights @ X, X.T * weights @ y, np.linalg.matrix_rank(penalty)

    def compute_deviance(log_strength):
        system = gram + np.exp(log_strength) * penalty
        squares = weights @ y**2 - products @ np.linalg.solve(system, products)
        df = len(y) - X.shape[1] + penalty_rank
        return df * np.log(squares) + np.linalg.slogdet(system)[1] - penalty_rank * log_strength

    log_strength = minimize_scalar(compute_deviance, bounds=(-15, 5), options={"xatol": 1e-8}).x
    return solve_least_squares(X, y, weights, np.exp(log_strength) * penalty)


def build_indicators(labels):
    return 1.0 * (labels[:, None] == np.unique(labels))


def build_effect_basis(blocks):
    return orth(np.column_stack(blocks))


def compute_classical_covariance(fit):
    return fit.bread * (fit.weights @ fit.residuals**2) / fit.df_resid


def compute_sandwich(fit, correlations):
    """`correlations` has the weight of the product of each pair of rows' scores."""
    influences = fit.regressors @ fit.bread * (fit.weights * fit.residuals)[:, None]
    return influences.T @ correlations @ influences


def compute_leverages(fit):
    return np.vecdot(fit.regressors @ fit.bread, fit.regressors) * fit.weights


def compute_cr2(fit, clusters):
    influences = fit.regressors @ fit.bread * fit.weights[:, None]
    complement, scores = np.eye(len(clusters)) - fit.regressors @ influences.T, []
    for rows in build_indicators(clusters).T > 0:
        eigenvalues, vectors = np.linalg.eigh(complement[rows] @ complement[rows].T)
        root = vectors / np.sqrt(np.where(eigenvalues > 1e-9, eigenvalues, np.inf)) @ vectors.T
        scores.append(fit.residuals[rows] @ root @ influences[rows])
    return np.transpose(scores) @ scores


def compute_cr3(fit, clusters):
    changes = []
    for rows in build_indicators(clusters).T == 0:
        roots = np.sqrt(fit.weights[rows])[:, None]
        basis = orth(fit.instruments[rows] * roots, 1e-9) * roots
        changes.append(np.linalg.lstsq(basis.T @ fit.columns[rows], basis.T @ fit.residuals[rows])[0])
    return np.transpose(changes) @ changes * (1 - 1 / len(changes))
