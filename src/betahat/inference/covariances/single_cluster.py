"""Find the directions in which the coefficients cannot be estimated once one cluster is left out.

Such a direction v has Xv = 0 outside one cluster. Give each cluster its own number r, and let Mₚ = X' diag(rᵖ) X.
Then v solves M₁v = λM₀v and has v'(M₂ - 2λM₁ + λ²M₀)v = Σ (r - λ)² (Xv)² = 0, and no other direction does.
So three weighted cross-products replace one refit for each cluster.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np

from betahat.estimation.estimate import Estimate
from betahat.estimation.row_maps import RowMap
from betahat.inference.covariances.cluster_scores import ClusterScores
from betahat.inference.covariances.reweighting import ReweightedSums, needs_precision
from betahat.inference.training import FittedRows
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.matmul import compute_bilinear_form
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, format_level_names


def sum_moments(rows: FittedRows, clusters: Categorical) -> list[ReweightedSums]:
    """Return the sums for M₀, M₁ and M₂. r is a hash of the cluster's label in [1, 2), so all chunks agree on it."""
    hashes = np.array(
        [crc32(text.encode(errors="replace")) for text in format_level_names(clusters.levels)], dtype=np.uint32
    )
    multipliers = (1 + hashes * np.uint32(0x9E3779B1) / 2**32)[clusters.codes]
    weights = 1.0 if rows.weights is None else rows.weights
    return [ReweightedSums.from_rows(True, rows, weights * multipliers**power) for power in range(3)]


def has_null_direction(estimate: Estimate, scores: ClusterScores, crosses_clusters: bool) -> bool:
    """Test a necessary condition that needs no pass: in a single-cluster direction, every cluster's score is zero."""
    coordinates = RowMap(estimate.equations, estimate.orthonormal_basis)
    weights, reported_rank = coordinates.weights, estimate.reported_rank
    basis = estimate.equations.fixed_effects.extend_basis(weights) if crosses_clusters else weights
    if len(scores.dense) <= reported_rank or needs_precision(coordinates):
        return True
    eigenvalues, vectors = np.linalg.eigh(scores.compute_gram(basis))
    null_space = vectors[:, eigenvalues < 1e-9 * eigenvalues.max(initial=estimate.variance)]
    # Directions among the absorbed levels alone affect no reported coefficient.
    return bool(np.linalg.norm(null_space[estimate.explicit_rank - reported_rank : estimate.explicit_rank]) > 1e-7)


def find_directions(estimate: Estimate, moments: Sequence[ReweightedSums], crosses_clusters: bool) -> Array:
    """Return the single-cluster directions as rows, in whitened coordinates."""
    equations = estimate.equations
    weights = estimate.orthonormal_basis
    grams = []
    for moment in moments:
        tables = moment.tables and moment.tables.split_shared_tables()
        grams.append(equations.fixed_effects.reweight_gram(moment.assemble_gram(equations), tables, crosses_clusters))
    basis = equations.fixed_effects.extend_basis(weights) if crosses_clusters else weights
    return _solve_eigenproblem(grams, basis)[: weights.shape[1]].T


def _solve_eigenproblem(grams: Sequence[DoubleDouble], basis: Array) -> Array:
    """Return the single-cluster directions as columns of weights on `basis`."""
    if not basis.shape[1]:
        return np.zeros((0, 0))
    zeroth, first, second = (compute_bilinear_form(basis, gram, basis) for gram in grams)
    norms = np.sqrt(zeroth.diagonal())
    squares, axes = np.linalg.eigh(zeroth / norms / norms[:, None])
    is_resolved = squares > 1e-14 * squares[-1]
    whitener = axes[:, is_resolved] / np.sqrt(squares[is_resolved]) / norms[:, None]
    eigenvalues, vectors = np.linalg.eigh(whitener.T @ first @ whitener)
    vectors = whitener @ vectors
    spreads = np.einsum("ij,ij->j", vectors, second @ vectors) - eigenvalues**2
    return vectors[:, np.abs(spreads) < 1e-12 * ((vectors * norms[:, None]) ** 2).sum(axis=0)]
