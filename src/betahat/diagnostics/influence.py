"""What leaving out one row would change, in closed form. With freq=, it is one occurrence that is left out."""

from functools import partial

import numpy as np

from betahat import limits
from betahat.errors import BetahatError, format_count, issue_warning
from betahat.estimation.estimate import Capability, Estimate
from betahat.estimation.row_maps import RowMap
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.types import Array

DIAGNOSTICS = ("leverage", "standardized", "studentized", "cooks_d", "dffits")


def count_parameters(estimate: Estimate) -> float:
    """Return the sum of the leverages: the rank, or less under a penalty."""
    return estimate.n - estimate.df_resid


def compute_diagnostics(rows: FittedRows) -> Array:
    """Return a row for each of DIAGNOSTICS. All but leverage are NaN where that is 1, or the fit is perfect."""
    estimate, table = rows.estimate, np.empty((len(DIAGNOSTICS), rows.row_count))
    table[0] = rows.leverage
    leverage, standardized, studentized, cooks_d, dffits = table
    complements, df = 1 - leverage, estimate.df_resid
    complements[complements == 0] = np.nan
    np.divide(rows.scaled_residuals, np.sqrt(complements * (estimate.variance or np.nan)), out=standardized)
    squares, odds = standardized**2, leverage / complements
    np.multiply(standardized, np.sqrt((df - 1 if df > 1 else np.nan) / np.maximum(df - squares, 0)), out=studentized)
    np.multiply(squares, odds / count_parameters(estimate), out=cooks_d)
    np.multiply(studentized, np.sqrt(odds), out=dffits)
    return table


def find_decisive_rows(rows: FittedRows) -> Array:
    """Return a mask of the rows that alone determine a coefficient. A singleton determines only its absorbed level."""
    is_decisive = rows.leverage == 1
    if is_decisive.any():
        weights = 1.0 if rows.weights is None else rows.weights
        is_decisive &= ~rows.estimate.equations.fixed_effects.find_singleton_rows(rows.coded, weights)
    return is_decisive


def compute_influence_table(training: TrainingRows, dfbetas: bool = False) -> dict[str, Array]:
    estimate = training.estimate
    names = [f"dfbetas_{name}" for name in estimate.names] if dfbetas else []
    function = partial(_compute_with_dfbetas, _build_dfbetas_map(estimate)) if dfbetas else compute_diagnostics
    table = training.map_rows(function, len(DIAGNOSTICS) + len(names))
    if not estimate.rss:
        issue_warning("The fit is perfect, so of the measures of influence only leverage is defined.")
    elif unit_leverage_count := np.count_nonzero(table[0] == 1):
        issue_warning(
            f"{format_count(int(unit_leverage_count), 'row')} with leverage 1 must fit exactly, "
            "so the other measures are NaN there."
        )
    return dict(zip((*DIAGNOSTICS, *names), table, strict=True))


def _build_dfbetas_map(estimate: Estimate) -> RowMap:
    """Return the map from x to (X'X)⁻¹x, each coefficient in units of its standard error over sigma."""
    estimate.solver.require_capability(Capability.DFBETAS, "Leave out dfbetas=.")
    if estimate.n * len(estimate.names) > limits.MAX_MATRIX_ENTRIES:
        raise BetahatError(
            f"DFBETAS for {estimate.n:,} rows and {len(estimate.names):,} coefficients would not fit in memory. "
            "Leave out dfbetas=True, or use unusual() to find the influential rows."
        )
    root, kept = estimate.root[estimate.reported_slice], estimate.kept[estimate.reported_slice]
    standard_errors = np.where(kept, np.linalg.norm(root, axis=1), np.nan)
    return RowMap.from_weights(estimate.equations, estimate.whitener @ root.T / standard_errors)


def _compute_with_dfbetas(dfbetas_map: RowMap, rows: FittedRows) -> Array:
    table = compute_diagnostics(rows)
    precision = 1 if rows.precision is None else rows.precision
    return np.vstack(
        [table, dfbetas_map.compute_matrix(rows.coded).T * (table[2] * np.sqrt(precision / (1 - table[0])))]
    )


def measure_loo_error(training: TrainingRows) -> tuple[float, int]:
    """Return the leave-one-out RMSE, and the number of rows with leverage 1. Any such row makes the RMSE NaN."""
    squares, total_weight, unit_leverage_count = training.map_reduce(_sum_loo_errors, floats_per_row=4)
    return np.nan if unit_leverage_count else float(np.sqrt(squares / total_weight)), int(unit_leverage_count)


def compute_loo_rmse(training: TrainingRows) -> float:
    """Return the root of the (weighted) mean square of each row's error when it is left out of the fit."""
    rmse, unit_leverage_count = measure_loo_error(training)
    if unit_leverage_count:
        issue_warning(
            f"The leave-one-out error is NaN: {format_count(unit_leverage_count, 'row')} with leverage 1 "
            "cannot be predicted from the others. unusual() lists such rows."
        )
    return rmse


def _sum_loo_errors(rows: FittedRows) -> Array:
    squares, unit_leverage_count = (rows.residuals / (1 - rows.leverage)) ** 2, np.count_nonzero(rows.leverage == 1)
    if rows.weights is None:
        return np.array([squares.sum(), rows.row_count, unit_leverage_count])
    return np.array([(squares * rows.weights).sum(), rows.weights.sum(), unit_leverage_count])
