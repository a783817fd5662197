"""Sparse LDL' factors, which precondition conjugate gradients."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.linalg import lapack

from betahat._native import library
from betahat.linalg.sparse_matrix import SparseMatrix, add_matrices
from betahat.linalg.types import Array

# The last nodes are factorised as a dense matrix, once they fill this fraction of it.
_MIN_DENSE_FRACTION = 0.25
# Each round considers the nodes up to this quantile of the degrees.
_DEGREE_QUANTILE = 0.25
# Elimination ends once it has visited this multiple of its capacity in entries.
_MAX_PASSES = 30


@dataclass(frozen=True)
class SparseFactor:
    order: Array  # of elimination
    inverses: Array  # of each node's pivot
    starts: Array  # of each step's neighbours
    indices: Array
    fractions: Array  # the negated entries of L

    @staticmethod
    def from_edges(ends: Array, weights: Array, ground_weights: Array) -> SparseFactor:
        """Return an approximate factor of a graph's Laplacian, with one node of each component grounded.

        `ends` has a row of two nodes for each edge. `ground_weights` has a positive pivot for each node.
        """
        size, capacity, count = len(ground_weights), 2 * len(weights) + 1, -1
        while count < 0:
            capacity *= 4
            order, pivots, starts = np.empty(size, np.int32), ground_weights.copy(), np.empty(size + 1, np.int64)
            indices, fractions = np.empty(capacity, np.int32), np.empty(capacity)
            graph = ends.astype(np.int32).ravel(), weights.copy()
            candidates = np.random.default_rng(0).permutation(size).astype(np.int32)
            workspace = np.empty(4 * size + ends.size, np.int64), np.empty(size)
            count = library.factorize_laplacian(
                *graph, candidates, *workspace, order, pivots, starts, indices, fractions
            )
        return SparseFactor(order, 1 / pivots, starts, indices[:count], fractions[:count])

    @staticmethod
    def from_matrix(matrix: SparseMatrix, diagonal: Array, shifts: Array, capacity: int) -> SparseFactor:
        """Factorise a positive semidefinite matrix, given without its `diagonal`, plus diag(shifts).

        Each round eliminates nodes of low degree that are not neighbours. Where the rest would have over `capacity`
        entries, it is well connected, and only its diagonal is kept.
        """
        nodes, pivots, work = np.arange(len(diagonal)), diagonal.clip(0) + shifts, 0
        rounds: list[tuple[Array, SparseMatrix]] = []
        while len(matrix.indices) and (work := work + len(matrix.indices)) <= _MAX_PASSES * capacity:
            if len(matrix.indices) >= _MIN_DENSE_FRACTION * len(nodes) ** 2:
                if factor := _factorize_dense(matrix, pivots[nodes]):
                    pivots[nodes], rows = factor
                    rounds.append((nodes, rows.recode_axes(None, nodes, (len(nodes), len(pivots)))))
                    nodes = nodes[:0]
                break
            is_chosen = _choose_independent_nodes(matrix)
            chosen, others, rows = nodes[is_chosen], nodes[~is_chosen], matrix.select(is_chosen, ~is_chosen)
            if (update := rows.transpose().multiply(-1 / pivots[chosen], rows, False, capacity)) is None:
                break
            rounds.append((chosen, rows.recode_axes(None, others, (len(chosen), len(pivots)))))
            update, changes = update.split_diagonal()
            nodes, matrix = others, add_matrices(matrix.select(~is_chosen, ~is_chosen), update, is_exact=False)
            pivots[nodes] = np.maximum(pivots[nodes] + changes, shifts[nodes])
            if len(matrix.indices) > capacity:
                break
        order = np.concatenate([*(chosen for chosen, _ in rounds), nodes]).astype(np.int32)
        lengths = np.concatenate([[0], *(np.diff(rows.starts) for _, rows in rounds), np.zeros_like(nodes)])
        indices = np.concatenate([np.empty(0, np.int32), *(rows.indices for _, rows in rounds)])
        values = np.concatenate([[], *(rows.values.hi for _, rows in rounds)])
        fractions = -values / np.repeat(pivots[order], lengths[1:])
        return SparseFactor(order, 1 / pivots, lengths.cumsum(), indices, fractions)

    def solve(self, right_sides: Array) -> Array:
        solution = right_sides.copy()
        library.solve_factored(self.order, self.inverses, self.starts, self.indices, self.fractions, solution)
        return solution


def _choose_independent_nodes(matrix: SparseMatrix) -> Array:
    degrees, is_chosen = np.diff(matrix.starts), np.zeros(matrix.column_count, bool)
    candidates = np.argsort(degrees, kind="stable")
    candidates = candidates[degrees[candidates] <= np.quantile(degrees, _DEGREE_QUANTILE)]
    library.choose_independent_nodes(matrix.arrays, candidates, np.zeros_like(is_chosen), is_chosen)
    return is_chosen


def _factorize_dense(matrix: SparseMatrix, diagonal: Array) -> tuple[Array, SparseMatrix] | None:
    """Return the pivots and the rows of DL' without their diagonal, or None if rounding made the matrix indefinite."""
    dense = np.diag(diagonal)
    dense[matrix.list_rows(), matrix.indices] = matrix.values.hi
    lower, status = lapack.dpotrf(dense.T, lower=True, overwrite_a=True)
    roots = lower.diagonal().copy()
    np.fill_diagonal(lower, 0)
    return None if status else (roots**2, SparseMatrix.from_dense(lower.T * roots[:, None]))
