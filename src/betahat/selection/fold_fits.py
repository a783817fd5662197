"""The fit for each test fold, and its predictions for that fold's rows."""

from dataclasses import dataclass
from math import prod

import numpy as np

from betahat.encoding.design import Design
from betahat.encoding.layout import Layout
from betahat.encoding.structure import Grouping
from betahat.estimation.estimability import ESTIMABILITY_TOLERANCE, compute_dependency_weights
from betahat.estimation.estimate import Estimate
from betahat.estimation.level_averages import compute_level_fractions, replace_absent_levels
from betahat.estimation.row_maps import CodedRows
from betahat.estimation.solvers import select_solver
from betahat.execution.scan import Scan
from betahat.linalg.double_double import round_to_float
from betahat.linalg.types import Array
from betahat.selection.fold_sums import FoldSums
from betahat.selection.tuning import tune_fold_estimates

_MAX_CACHED_GROUPS = 1 << 14


@dataclass(frozen=True, eq=False)
class FoldMap:
    """A linear function of a row, with different weights in each fold."""

    # For each grouping, which starts with the fold, and each dense column: the weights by group.
    lookups: dict[Grouping, dict[int, Array]]

    @staticmethod
    def from_weights(layout: Layout, weights: Array, level_values: Array) -> FoldMap:
        """Each fold has a row of weights on the indicator columns, and one of values for any absorbed levels."""
        entries = [((0, *layout.structure.absorbed), 0, level_values)] if level_values.size else []
        for grouping, dense in layout.structure.dense_by_grouping.items():
            group_count, start = prod(layout.get_shape(grouping)), layout.starts[grouping]
            tables = weights[:, start : start + group_count * len(dense)].reshape(len(weights), len(dense), group_count)
            entries += [((0, *grouping), int(column), tables[:, i]) for i, column in enumerate(dense)]
        # If one table over all the categoricals fits in the cache, one lookup replaces several.
        all_factors = tuple(range(len(layout.codings)))
        lookups: dict[Grouping, dict[int, Array]] = {}
        for entry_grouping, column, table in (entry for entry in entries if entry[2].any()):
            grouping = all_factors if prod(layout.get_shape(all_factors)) <= _MAX_CACHED_GROUPS else entry_grouping
            table = table.reshape(
                [len(layout.codings[factor]) if factor in entry_grouping else 1 for factor in grouping]
            )
            by_column = lookups.setdefault(grouping, {})
            by_column[column] = by_column.get(column, 0) + np.broadcast_to(table, layout.get_shape(grouping)).ravel()
        return FoldMap(lookups)

    def __call__(self, rows: CodedRows) -> Array:
        total, values = np.zeros(rows.row_count), np.empty(rows.row_count)
        for grouping, tables in self.lookups.items():
            groups = rows.get_group_indices(grouping).astype(np.intp)
            for column, table in tables.items():
                table.take(groups, out=values, mode="clip")
                if column:
                    values *= round_to_float(rows.encoded.dense[column])
                total += values
        return total


@dataclass(frozen=True, eq=False)
class FoldedFit:
    design: Design
    layout: Layout
    has_dropped_rows: bool  # whether the fit dropped any rows
    checksum: int  # of the fold assignment
    variances: Array  # of the errors, as estimated without each fold
    fitted: FoldMap
    # Zero on the rows that can be predicted, or None if all can.
    dependency: FoldMap | None

    def predict(self, rows: CodedRows) -> Array:
        """Return each row's prediction from the other folds, or NaN if they cannot give one."""
        values = self.fitted(rows)
        if rows.encoded.offset is not None:
            values += rows.encoded.offset
        if self.dependency:
            values[np.abs(self.dependency(rows)) > ESTIMABILITY_TOLERANCE] = np.nan
        return values


def fit_folds(sums: FoldSums, scan: Scan) -> tuple[Estimate, FoldedFit]:
    """Return the fit of all rows, and the fits for the test folds."""
    solver = select_solver(sums.design)
    masks = [np.ones(len(sums.row_counts), dtype=bool), *sums.training_masks]
    fits = [(solver.solve(equations, 0), level_mask) for equations, level_mask in map(sums.build_equations, masks)]
    fits = tune_fold_estimates(sums, scan, fits, masks)
    (full_estimate, _), *fold_fits = fits
    # Lookup tables have an entry for every fold. Those of training-only folds are never scored.
    fold_fits = fold_fits[:1] * sums.folds.first_test_fold + fold_fits
    weights, level_values = _unshift_weights(fold_fits, [-estimate.residual_weights[:, 0] for estimate, _ in fold_fits])
    if sums.design.imputes:
        for fold, mask in zip(sums.test_folds, sums.training_masks, strict=True):
            _average_absent_levels(sums, mask, weights[fold], level_values[fold])
    fitted = FoldMap.from_weights(fold_fits[0][0].layout, weights, level_values)
    dependency = None
    if not sums.design.imputes and any(
        estimate.explicit_rank < full_estimate.explicit_rank for estimate, _ in fold_fits
    ):
        combinations = [_combine_dependencies(estimate) for estimate, _ in fold_fits]
        dependency = FoldMap.from_weights(fold_fits[0][0].layout, *_unshift_weights(fold_fits, combinations))
    variances = np.array([estimate.variance for estimate, _ in fold_fits])
    has_dropped_rows = bool(sums.sums.dropped)
    return full_estimate, FoldedFit(
        sums.design, sums.layout, has_dropped_rows, sums.checksum, variances, fitted, dependency
    )


def _combine_dependencies(estimate: Estimate) -> Array:
    return estimate.layout.map_to_indicators(compute_dependency_weights(estimate, 1)).sum(axis=1)


def _average_absent_levels(sums: FoldSums, training_mask: Array, weights: Array, level_values: Array) -> None:
    """Overwrite one fold's arguments of `FoldMap.from_weights` for the levels that its training folds lack."""
    layout = sums.layout
    assert sums.tables is not None
    fractions = [compute_level_fractions(layout, sums.tables, f, training_mask) for f in range(len(layout.codings))]
    replace_absent_levels(layout, weights, fractions)
    for factor in layout.structure.absorbed:
        is_present = fractions[factor] > 0
        level_values[~is_present] = fractions[factor][is_present] @ level_values[is_present]


def _unshift_weights(fold_fits: list[tuple[Estimate, Array]], combinations: list[Array]) -> tuple[Array, Array]:
    """Return the arguments of `FoldMap.from_weights`.

    Each combination has weights on a fold's working indicator columns. That on the response is ignored.
    """
    weights, level_values = np.array(combinations), np.full((len(fold_fits), len(fold_fits[0][1])), np.nan)
    for (estimate, level_mask), fold_weights, levels in zip(fold_fits, weights, level_values, strict=True):
        equations = estimate.equations
        for _, _, table in equations.fixed_effects.project_columns(-fold_weights):
            levels[level_mask] = table
        fold_weights[0] -= equations.shifts @ fold_weights[: len(equations.shifts)]
        fold_weights[estimate.response_column] = 0
    return weights, level_values
