"""Each cluster's cross-products in orthonormal coordinates. CR2, CR3 and the bootstraps need nothing else.

The columns are the [Z V] of a `RefitBasis`, with Z'WZ = I, and the residuals e. Effects that are nested in the clusters
stay projected out, because reweighting whole clusters does not change that projection. Others become columns of Z.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.accumulation.sparse_group_table import SparseGroupTable, concatenate_labels, number_groups
from betahat.errors import BetahatError, Option
from betahat.estimation.estimate import Capability, Estimate, RefitBasis
from betahat.estimation.levels import eliminate_single_factor
from betahat.estimation.row_maps import RowMap
from betahat.execution.scan import add_tuples
from betahat.inference.covariances.reweighting import needs_precision
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.columns import Column, Columns
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, format_level_names

MAX_ELEMENTS = 1 << 26
_MAX_LEVEL_COLUMNS = 500
_BLOCK_ELEMENTS = 1 << 17


class GramRequest(NamedTuple):
    feature: str  # for error messages
    read_clusters: Callable[[FittedRows], Categorical]
    columns: Sequence[str] = ()
    # If False, Z is only the second stage's regressors, and there is no V.
    refits_first_stage: bool = True
    # Sum [Z, PZ, e] under the counts, where P is the precision weights, instead of [Z, e] under W.
    splits_weights: bool = False
    # The index of each eliminated level's column. Those columns come first in Z.
    level_columns: Array | None = None
    # Sum the shifted dense columns and whiten the sums, which is cheaper than whitening the rows.
    whitens_sums: bool = False


@dataclass(frozen=True, eq=False)
class ClusterGrams:
    grams: Array  # (clusters, columns, columns), in the order of the labels' text
    loadings: Array  # of the `RefitBasis`, with a column for each regressor
    row_counts: Array | None  # of each cluster, if the fit has freq=
    # The first columns of Z that stand for different levels in each cluster. Only `splits_weights` needs any.
    local_count: int
    cluster_count: int  # without the clusters of only singleton rows
    singleton_count: int

    @staticmethod
    def from_rows(training: TrainingRows, request: GramRequest) -> ClusterGrams:
        if not (solver := training.estimate.solver).has_capability(Capability.TESTS):
            raise BetahatError(
                f"{request.feature} is not defined for a {solver.name} fit. {solver.limitation}.", solver.remedy
            )
        estimate = solve_for_clusters(training.estimate, request.columns)
        training, fixed_effects = replace(training, estimate=estimate), estimate.equations.fixed_effects
        weights, loadings = (
            estimate.refit_basis
            if request.refits_first_stage
            else RefitBasis.from_regressors(estimate.orthonormal_basis)
        )
        coordinates = RowMap(estimate.equations, weights)
        is_dense = not (estimate.design.structure.factors or request.splits_weights)
        request = request._replace(whitens_sums=is_dense and not needs_precision(coordinates))
        sums, *tables = _run_pass(training, request, coordinates)
        cluster_count, singleton_count, local_count = len(sums.labels), 0, 0
        for groups in tables:
            sample = fixed_effects.compute_sample_size(groups, estimate.reported_rank, estimate.df_resid)
            cluster_count, singleton_count = sample.cluster_counts[0], estimate.n - sample.row_count
            is_crossed = fixed_effects.crosses_clusters(groups, groups.keys[-1])
            if is_crossed or request.splits_weights:
                check_repeatable(training, f"{request.feature} with these absorbed effects")
                columns = _assign_level_columns(request.feature, groups, len(fixed_effects.terms), is_crossed)
                sums = _run_pass(training, request._replace(level_columns=columns), coordinates)[0]
                level_count = int(columns.max()) + 1
                loadings, local_count = np.pad(loadings, [(0, 0), (level_count, 0)]), 0 if is_crossed else level_count
        order = np.argsort(format_level_names(sums.labels.levels[sums.labels.codes]))
        upper = sums.grams[order, :, : sums.grams.shape[1]]
        grams = np.triu(upper) + np.triu(upper, 1).mT
        if request.whitens_sums:
            basis = np.pad(coordinates.weights[: grams.shape[1] - 1], (0, 1))
            basis[-1, -1] = 1
            grams = basis.T @ grams @ basis
        row_counts = None if estimate.design.options.freq is None else sums.row_counts[order]
        return ClusterGrams(grams, loadings, row_counts, local_count, cluster_count, singleton_count)

    @property
    def regressor_count(self) -> int:
        return self.loadings.shape[1]

    @property
    def leverages(self) -> Array:
        """The regressors' block of Z'WZ, unless the request has `splits_weights`. Their sum is the identity."""
        return self.grams[:, : self.regressor_count, : self.regressor_count]

    @property
    def scores(self) -> Array:
        """The regressors' part of Z'We in each cluster, unless the request has `splits_weights`."""
        return self.grams[:, : self.regressor_count, -1]

    def scale_residuals(self, factor: float) -> ClusterGrams:
        factors = np.append(np.ones(self.grams.shape[1] - 1), factor)
        return replace(self, grams=self.grams * factors * factors[:, None])

    def pad_combinations(self, whitened: Array) -> Array:
        """Convert combinations of reported coefficients to the columns of Z. They are zero on absorbed levels."""
        return np.pad(whitened, [(0, 0), (self.regressor_count, 0)])[:, whitened.shape[1] :]


def solve_for_clusters(estimate: Estimate, cluster_columns: Sequence[str]) -> Estimate:
    """Return the same fit with at most one eliminated factor, if the others are small enough to be columns.

    The whitener is triangular, so the reported coefficients keep their coordinates.
    """
    design = eliminate_single_factor(estimate.design, estimate.equations.sums.tables, cluster_columns)
    return estimate if design is estimate.design else estimate.with_design(design)


def check_repeatable(training: TrainingRows, feature: str) -> None:
    if training.scan.source.single_pass:
        raise BetahatError(
            f"{feature} needs two passes, but `data` is a single-pass stream.",
            "Pass a file, a frame or a list of frames.",
        )


def _assign_level_columns(feature: str, groups: SparseGroupTable, term_count: int, is_crossed: bool) -> Array:
    """Levels that are nested in different clusters can share a column."""
    factor, clusters = groups.keys[0], groups.keys[-1]
    cluster_by_level = np.zeros(len(factor.levels), dtype=np.int64)
    if not is_crossed:
        cluster_by_level[factor.levels[factor.codes]] = clusters.codes
    order = np.argsort(cluster_by_level, kind="stable")
    columns = np.empty_like(order)
    columns[order] = np.arange(len(order)) - np.searchsorted(cluster_by_level[order], cluster_by_level[order])
    if term_count == 1 and columns.max() < _MAX_LEVEL_COLUMNS:
        return columns
    if is_crossed:
        raise BetahatError(
            f"{feature} is not available here, because it would need a column for every absorbed level that is not "
            f"nested in the clusters. That is supported for one large effect of up to {_MAX_LEVEL_COLUMNS} levels.",
            "Write the effects that cross the clusters before the bar, as in 'y ~ x + C(year) | firm', or use the Wald "
            "test under Cluster(kind='CR1').",
        )
    raise BetahatError(
        t"{feature} with {Option('weights')} supports one large absorbed effect, without slopes and with up to "
        t"{_MAX_LEVEL_COLUMNS} levels in each cluster.",
        "Use Cluster(kind='CR3'), or test(method='wild').",
    )


@dataclass(frozen=True, eq=False)
class _GramSums:
    feature: str
    labels: Categorical  # distinct
    grams: Array  # as `add_group_grams` leaves them
    row_counts: Array

    @staticmethod
    def allocate(feature: str, labels: Categorical, column_count: int) -> _GramSums:
        if len(labels) * column_count**2 > MAX_ELEMENTS:
            raise BetahatError(
                f"{feature} needs a matrix of side {column_count:,} for each of at least {len(labels):,} clusters or "
                f"rows, which exceeds the limit of {MAX_ELEMENTS:,} numbers.",
                "With many clusters, the default Cluster(kind='CR1') is accurate. With many columns, absorb a "
                "categorical that is nested in the clusters.",
            )
        grams = np.zeros((len(labels), column_count, -(-column_count // 8) * 8))
        return _GramSums(feature, labels, grams, np.zeros(len(labels)))

    def __add__(self, other: _GramSums) -> _GramSums:
        labels = concatenate_labels([self.labels, other.labels])
        codes, first_rows = number_groups([labels])
        total = _GramSums.allocate(self.feature, labels[first_rows], self.grams.shape[1])
        for addend, indices in zip((self, other), np.split(codes, [len(self.labels)]), strict=True):
            total.grams[indices] += addend.grams
            total.row_counts[indices] += addend.row_counts
        return total


def _run_pass(training: TrainingRows, request: GramRequest, coordinates: RowMap) -> tuple:
    return training.map_reduce(partial(_sum_grams, request, coordinates), add_tuples, request.columns)


def _sum_grams(request: GramRequest, coordinates: RowMap, rows: FittedRows) -> tuple:
    """Return the `_GramSums`, followed by the counts of absorbed levels and clusters if the model absorbs any."""
    clusters, fixed_effects = request.read_clusters(rows), rows.estimate.equations.fixed_effects
    clusters = clusters.drop_levels(~clusters.find_used_levels())
    codes, labels = clusters.codes, Categorical(np.arange(len(clusters.levels)), clusters.levels)
    if request.whitens_sums:
        count = rows.estimate.design.structure.dense_predictor_count
        shifts = np.append(rows.estimate.equations.shifts[:count], 0)
        blocks: Iterable[tuple[slice, Sequence[Column]]] = [(slice(None), rows.coded.encoded.dense[:count])]
    else:
        level_count = 0 if request.level_columns is None else int(request.level_columns.max()) + 1
        shifts = np.zeros((level_count + coordinates.weights.shape[1]) * (1 + request.splits_weights) + 1)
        # Each block should fill the kernel's buffer for a cluster several times.
        block_rows = max(_BLOCK_ELEMENTS // len(shifts), 32 * len(labels))
        blocks = _iter_whitened(request, coordinates, rows, level_count, block_rows)
    sums = _GramSums.allocate(request.feature, labels, len(shifts))
    weights = rows.counts if request.splits_weights else rows.weights
    for span, columns in blocks:
        block = Columns([*columns, rows.residuals[span]], None if weights is None else weights[span])
        block.add_group_grams(shifts, codes[span], sums.grams)
    if rows.counts is not None:
        sums = replace(sums, row_counts=np.bincount(codes, rows.counts))
    return (sums, fixed_effects.count_groups(rows.coded, rows.counts, [clusters])) if fixed_effects.terms else (sums,)


def _iter_whitened(
    request: GramRequest, coordinates: RowMap, rows: FittedRows, level_count: int, block_rows: int
) -> Iterator[tuple[slice, list[Array]]]:
    precision = rows.precision if request.splits_weights else None
    for span, whitened in coordinates.iter_blocks(rows.coded, block_rows * coordinates.weights.shape[1] + 1):
        columns = list(whitened.T)
        if request.level_columns is not None:
            (term,) = rows.estimate.equations.fixed_effects.terms
            levels, indicators = (
                rows.coded.get_group_indices(term.grouping)[span],
                np.zeros((level_count, len(whitened))),
            )
            indicators[request.level_columns[levels], np.arange(len(levels))] = term.level_weights[levels] ** -0.5
            columns = [*indicators, *columns]
        yield span, columns if precision is None else columns + [column * precision[span] for column in columns]
