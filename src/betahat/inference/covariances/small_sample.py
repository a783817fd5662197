"""The cluster scores of CR2 (Bell and McCaffrey) and CR3 (the jackknife), adjusted for the clusters' leverage."""

from typing import NamedTuple

import numpy as np

from betahat.inference.covariances.cluster_grams import ClusterGrams
from betahat.inference.covariances.refits import compute_matrix_power, solve_refits
from betahat.inference.satterthwaite import Satterthwaite
from betahat.linalg.types import Array


class AdjustedScores(NamedTuple):
    """In the coordinates of the reported coefficients."""

    scores: Array  # a row for each cluster; their outer products add up to the covariance
    unknown: Array  # rows: the directions that a single cluster determines
    satterthwaite: Satterthwaite | None = None


def compute_jackknife_scores(sums: ClusterGrams, rank: int) -> AdjustedScores:
    """Return the changes in the coefficients from leaving out each cluster."""
    total = sums.grams.sum(axis=0, keepdims=True)
    changes, null_vectors = solve_refits(total - sums.grams, sums.loadings)
    changes -= solve_refits(total, sums.loadings)[0]  # zero, except for the moments of Hansen's test
    scores = changes[:, sums.regressor_count - rank :] * np.sqrt(1 - 1 / sums.cluster_count)
    return AdjustedScores(scores, _list_directions(null_vectors, rank))


def compute_unbiased_scores(sums: ClusterGrams, rank: int, splits_weights: bool) -> AdjustedScores:
    """Return Z'W B^-½ e, where B is the cluster's block of (I - H)(I - H)', as clubSandwich does.

    B differs from the identity only in the span of the summed columns, so any matrix with their cross-products can
    replace the cluster's rows.
    """
    norms = np.sqrt(np.einsum("gii->gi", sums.grams))[:, None, :]
    divisors = np.where(norms > 0, norms, 1)
    eigenvalues, vectors = np.linalg.eigh(sums.grams / divisors / divisors.mT)
    rows = np.sqrt(eigenvalues.clip(0))[..., None] * vectors.mT * norms
    z, weighted = np.split(rows[..., :-1], 2, axis=2) if splits_weights else (rows[..., :-1],) * 2
    local, shared = slice(sums.local_count), slice(sums.local_count, None)
    squares = weighted.mT @ weighted  # Z'W²Z over all rows
    squares[:, shared, shared] = squares[:, shared, shared].sum(axis=0)
    hat = z @ weighted.mT
    roots, null_vectors = compute_matrix_power(np.eye(rows.shape[1]) - hat - hat.mT + z @ squares @ z.mT, 0.5)
    reported = weighted[..., z.shape[2] - rank :]
    adjusted = roots @ reported
    unexplained = null_vectors.mT @ reported
    diagonal = reported.mT @ reported - unexplained.mT @ unexplained
    loadings = z[..., shared].mT @ adjusted
    signs = -np.ones(loadings.shape[1])
    if splits_weights:
        # The covariance of two clusters' scores is a'Ωa - a'b - b'a, which is a difference of two squares.
        factor = np.linalg.cholesky(squares[0, shared, shared])
        within = adjusted - weighted[..., local] @ (z[..., local].mT @ adjusted)
        negative = np.linalg.solve(factor, weighted[..., shared].mT @ within)
        loadings, signs = np.hstack([negative, factor.T @ loadings - negative]), np.append(signs, -signs)
    leverages = z[..., shared].mT @ weighted[..., shared]
    return AdjustedScores(
        np.vecmat(rows[..., -1], adjusted),
        _list_directions(compute_matrix_power(np.eye(leverages.shape[1]) - leverages, 1)[1], rank),
        Satterthwaite(diagonal, loadings, signs),
    )


def _list_directions(null_vectors: Array, rank: int) -> Array:
    return null_vectors.mT[null_vectors.any(axis=1)][:, null_vectors.shape[1] - rank :]
