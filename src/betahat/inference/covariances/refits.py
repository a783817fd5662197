"""Fits to reweighted clusters, from sums of `ClusterGrams`."""

import numpy as np

from betahat.linalg.types import Array

# The summed columns are orthonormal, so a smaller eigenvalue of reweighted cross-products is rounding error.
_MIN_EIGENVALUE = 1e-9


def compute_matrix_power(matrices: Array, power: float) -> tuple[Array, Array]:
    """Return a power of the pseudo-inverse of symmetric matrices, and their null vectors as columns among zeros."""
    eigenvalues, vectors = np.linalg.eigh(matrices)
    is_null = eigenvalues[..., None, :] < _MIN_EIGENVALUE
    return (vectors / np.where(is_null, np.inf, eigenvalues[..., None, :]) ** power) @ vectors.mT, vectors * is_null


def solve_refits(grams: Array, loadings: Array) -> tuple[Array, Array]:
    """Return for each matrix the change in the whitened coefficients, and the null vectors of its regressors."""
    if len(loadings):
        count = grams.shape[1] - len(loadings) - 1
        products = np.dstack([grams[:, :count, : loadings.shape[1]], grams[:, :count, -1]])
        products[..., :-1] += grams[:, :count, count:-1] @ loadings
        projected = compute_matrix_power(grams[:, :count, :count], 0.5)[0] @ products
        grams = projected.mT @ projected
    inverses, null_vectors = compute_matrix_power(grams[:, :-1, :-1], 1)
    return np.matvec(inverses, grams[:, :-1, -1]), null_vectors
