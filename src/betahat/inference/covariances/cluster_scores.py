"""Scores summed by cluster on the indicator columns, where they are sparse, and whitened only at the end."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
lazy from scipy.sparse import coo_array, hstack

from betahat.accumulation.sparse_group_table import SparseGroupTable, concatenate_labels, number_groups
from betahat.estimation.equations import NormalEquations
from betahat.estimation.row_maps import RowMap
from betahat.inference.training import FittedRows
from betahat.linalg.double_double import round_to_float
from betahat.linalg.group_sums import compute_flat_index
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical

_BATCH_ELEMENTS = 1 << 22
_MAX_WHITENED_COLUMNS = 16


def should_whiten_rows(coordinates: RowMap) -> bool:
    """Return whether to whiten each row, which for a few columns is cheaper than sums by cluster and absorbed level."""
    weights, fixed_effects = coordinates.weights, coordinates.equations.fixed_effects
    if not fixed_effects.terms or not 0 < weights.shape[1] <= _MAX_WHITENED_COLUMNS:
        return False
    return len(fixed_effects.extend_basis(weights)) == len(weights)  # otherwise `compute_gram` needs those sums


def sum_scores(rows: FittedRows, clusters: Sequence[Categorical], coordinates: RowMap | None) -> list[SparseGroupTable]:
    """Return a table for each of `structure.dense_by_grouping`, and then for each absorbed term.

    Given `coordinates`, the whitened scores replace the latter, as further columns of the first table.
    """
    equations, residuals = rows.estimate.equations, rows.weighted_residuals
    structure = equations.design.structure
    dense = [round_to_float(column) for column in rows.coded.encoded.dense]
    # As in the working columns, a dense column is shifted only where it has no grouping.
    products = [
        (grouping, [(dense[j] if grouping else dense[j] - equations.shifts[j]) * residuals for j in columns])
        for grouping, columns in structure.dense_by_grouping.items()
    ]
    if coordinates is None:
        products += [(term.grouping, [dense[term.column] * residuals]) for term in equations.fixed_effects.terms]
    else:
        whitened = np.empty((coordinates.weights.shape[1], rows.row_count))
        for span, block in coordinates.iter_blocks(rows.coded):
            np.multiply(block.T, residuals[span], out=whitened[:, span])
        products[0][1].extend(whitened)
    return [
        SparseGroupTable.from_rows([*clusters, *rows.coded.get_categoricals(grouping)], values)
        for grouping, values in products
    ]


@dataclass(frozen=True)
class ClusterScores:
    """Each matrix has a row for each cluster."""

    dense: Array  # on the shifted dense columns, and perhaps the other indicator columns
    sparse: Any  # on the other indicator columns, followed by the columns of the absorbed terms; may be None
    whitened: Array  # no columns, or else `sparse` has none for the absorbed terms

    @staticmethod
    def from_tables(
        equations: NormalEquations, tables: Sequence[SparseGroupTable], axes: Sequence[int]
    ) -> ClusterScores:
        """Combine the tables of `sum_scores`. The clusters are the combinations of the cluster columns in `axes`."""
        layout, key_count = equations.layout, len(tables[0].keys)
        index, representatives = number_groups([concatenate_labels([t.keys[axis] for t in tables]) for axis in axes])
        indices = np.split(index, np.cumsum([table.sums.shape[1] for table in tables[:-1]], dtype=int))
        dense = np.array([np.bincount(indices[0], column, len(representatives)) for column in tables[0].sums]).T
        dense, whitened = np.split(dense, [layout.structure.dense_count], axis=1)
        if len(tables) == 1:
            return ClusterScores(dense, None, whitened)
        blocks, dense_blocks = [], [dense]
        # Indicator columns that most clusters have, such as years, are faster as dense columns.
        grouping_count = len(layout.structure.dense_by_grouping) - 1
        is_filled = len(dense) * layout.indicator_count <= 2 * sum(t.sums.size for t in tables[: 1 + grouping_count])
        for position, (table, cluster_index) in enumerate(zip(tables[1:], indices[1:], strict=True)):
            factors = table.keys[key_count:]
            shape = [len(factor.levels) for factor in factors]
            coordinates = (
                cluster_index,
                compute_flat_index([factor.codes.astype(np.int64) for factor in factors], shape),
            )
            matrices = [coo_array((column, coordinates), (len(dense), prod(shape))) for column in table.sums]
            if is_filled and position < grouping_count:
                dense_blocks += [matrix.toarray() for matrix in matrices]
            else:
                blocks += [matrix.tocsr() for matrix in matrices]
        dense = np.hstack(dense_blocks)
        return ClusterScores(dense, hstack(blocks, format="csr") if blocks else None, whitened)

    def sum_outer_products(self, coordinates: RowMap) -> Array:
        """Return Σ s s' over the clusters' whitened scores s."""
        if self.whitened.size:
            return self.whitened.T @ self.whitened
        weights, terms = coordinates.weights, coordinates.equations.fixed_effects.terms
        dense_count, rank = self.dense.shape[1], weights.shape[1]
        indicator_count, total = len(weights) - dense_count, np.zeros((rank, rank))
        term_bounds = list(pairwise(accumulate((len(term.level_weights) for term in terms), initial=indicator_count)))
        batch_size = _BATCH_ELEMENTS // max(len(weights), 1) + 1
        for start in range(0, len(self.dense), batch_size):
            scores = self.dense[start : start + batch_size] @ weights[:dense_count]
            if self.sparse is not None:
                batch = self.sparse[start : start + batch_size]
                scores += batch[:, :indicator_count] @ weights[dense_count:]
                for term, (first, stop) in zip(terms, term_bounds, strict=True):
                    scores -= (batch[:, first:stop] @ term.coefficients) @ weights
            total += scores.T @ scores
        return total

    def compute_gram(self, basis: Array) -> Array:
        """Return the cross-products of the scores in `basis`, whose rows are weights on the first columns."""
        # A score has the units of a column times those of the response, so its square can overflow unless scaled.
        scales, dense_count = np.abs(basis).max(axis=1, initial=0), self.dense.shape[1]
        dense = self.dense * scales[:dense_count]
        gram = dense.T @ dense
        if len(basis) > dense_count:
            sparse = self.sparse[:, : len(basis) - dense_count] * scales[dense_count:]
            mixed = sparse.T @ dense
            gram = np.block([[gram, mixed.T], [mixed, (sparse.T @ sparse).toarray()]])
        basis = basis / np.where(scales > 0, scales, 1)[:, None]
        return basis.T @ gram @ basis
