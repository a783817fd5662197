"""The sums over the residuals that the checks need."""

import operator
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from betahat.diagnostics.influence import compute_diagnostics, find_decisive_rows
from betahat.encoding.variables import Variable
from betahat.estimation.estimate import Estimate
from betahat.estimation.fixed_effects.base import AbsorbedTerm
from betahat.estimation.statistics import compute_tss
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.double_double import round_to_float
from betahat.linalg.group_sums import GroupSums
from betahat.linalg.types import Array

# In standard deviations from the mean: a normal variable's quartiles.
_BIN_EDGES = (-0.675, 0.0, 0.675)
TAIL_THRESHOLD = 3


class CheckAxis(NamedTuple):
    """A number along which the residuals are examined: a predictor's first column, or else the fitted value."""

    variable: Variable | None
    column: int
    mean: float
    sd: float

    @property
    def label(self) -> str:
        return "the fitted value" if self.variable is None else self.variable.label

    def compute_z_scores(self, rows: FittedRows) -> Array:
        values = round_to_float(rows.coded.encoded.dense[self.column])
        return (np.subtract(values, self.mean, dtype=np.float64) - (0 if self.variable else rows.residuals)) / self.sd


def list_check_axes(estimate: Estimate) -> list[CheckAxis]:
    gram, response_column = estimate.equations.sums.gram, estimate.response_column
    sums, total_weight = gram.products, gram.products.hi[0, 0]
    axes = []
    for variables, dense in estimate.design.structure.products.items():
        if len(variables) == 1 and gram.minimum[j := dense.start] < gram.maximum[j]:
            squares = (sums[j, j] - sums[0, j] * (sums[0, j] / sums[0, 0])).hi
            axes.append(CheckAxis(variables[0], j, sums.hi[0, j] / total_weight, np.sqrt(squares / total_weight)))
    tss = compute_tss(estimate, True)
    explained = abs(tss - estimate.rss)
    # A constant fitted value gets an infinite scale, which removes its rounding noise.
    sd = np.sqrt(explained / total_weight) if explained > 1e-9 * tss else np.inf
    return [*axes, CheckAxis(None, response_column, sums.hi[0, response_column] / total_weight, sd)]


def list_grouping_factors(estimate: Estimate) -> list[int]:
    """Return the categoricals whose levels' spreads are compared."""
    structure = estimate.design.structure
    return sorted({factor for term in structure.terms if not term.absorbed for factor in term.grouping})


@dataclass(frozen=True)
class LagOneSums:
    """Over each pair of consecutive rows: the product of their residuals, and their entry in the hat matrix."""

    sums: Array
    # The residual, the absorbed level, its factor of the hat matrix and the whitened columns of the end rows.
    first: Array
    last: Array

    @staticmethod
    def from_rows(residuals: Array, levels: Array, hat_factors: Array, whitened: Array) -> LagOneSums:
        hat = np.einsum("ij,ij", whitened[1:], whitened[:-1]) + (hat_factors[1:] * hat_factors[:-1]) @ (
            levels[1:] == levels[:-1]
        )
        first, last = (np.concatenate([[residuals[i], levels[i], hat_factors[i]], whitened[i]]) for i in (0, -1))
        return LagOneSums(np.array([residuals[1:] @ residuals[:-1], hat]), first, last)

    def __add__(self, later: LagOneSums) -> LagOneSums:
        boundary_rows = np.array([self.last, later.first])
        boundary_sums = LagOneSums.from_rows(
            boundary_rows[:, 0], boundary_rows[:, 1], boundary_rows[:, 2], boundary_rows[:, 3:]
        )
        return LagOneSums(self.sums + later.sums + boundary_sums.sums, self.first, later.last)


class ResidualStatistics(NamedTuple):
    """The *powers* are the square and the cube of each axis."""

    power_gram: Array  # for each axis, the cross-products of its two powers
    power_residuals: Array
    power_columns: Array  # their products with the whitened columns
    power_level_sums: list[GroupSums]  # their products with the columns of each absorbed term
    # For the bins of each axis, then the levels of each categorical: rows, and the sums of |r| and r².
    spread_sums: list[Array]
    tail_sums: Array  # rows, the sums of r² and r⁴, and the rows beyond TAIL_THRESHOLD
    lag_one: LagOneSums
    max_cooks_d: tuple[float, int]  # the largest Cook's distance, and minus its row
    decisive_row_count: int
    is_ordered: bool = True  # False if the rows came in a different order than the fit read them


def accumulate_residual_statistics(training: TrainingRows) -> ResidualStatistics:
    axes = list_check_axes(training.estimate)
    statistics, is_ordered = training.map_reduce_with_order_check(
        partial(_summarize_residuals, axes), _add_statistics, {}, 3 * len(axes) + 12, as_fitted=True
    )
    return statistics._replace(is_ordered=is_ordered)


def _add_statistics(a: ResidualStatistics, b: ResidualStatistics) -> ResidualStatistics:
    return ResidualStatistics(
        a.power_gram + b.power_gram,
        a.power_residuals + b.power_residuals,
        a.power_columns + b.power_columns,
        list(map(operator.add, a.power_level_sums, b.power_level_sums, strict=True)),
        list(map(operator.add, a.spread_sums, b.spread_sums, strict=False)),
        a.tail_sums + b.tail_sums,
        a.lag_one + b.lag_one,
        max(a.max_cooks_d, b.max_cooks_d),
        a.decisive_row_count + b.decisive_row_count,
    )


def _summarize_residuals(axes: list[CheckAxis], rows: FittedRows) -> ResidualStatistics:
    coordinates = np.array([axis.compute_z_scores(rows) for axis in axes])
    powers = np.stack([squares := coordinates * coordinates, squares * coordinates], axis=1)
    weighted = powers if rows.weights is None else powers * rows.weights
    weighted_rows = weighted.reshape(-1, rows.row_count)
    power_columns, lag_one = _sum_whitened_products(rows, weighted_rows)
    leverage, standardized, _, cooks_d, _ = compute_diagnostics(rows)
    for values in (standardized, cooks_d):
        values[np.isnan(values)] = 0
    counts, magnitudes = (leverage < 1) * (1.0 if rows.counts is None else rows.counts), np.abs(standardized)
    moments = [counts, counts * magnitudes, counts * magnitudes**2]
    groups = [(sum((values > edge).view(np.int8) for edge in _BIN_EDGES), 4) for values in coordinates]
    groups += [
        (rows.coded.codes[f], len(rows.estimate.layout.codings[f])) for f in list_grouping_factors(rows.estimate)
    ]
    max_index = int(cooks_d.argmax())
    return ResidualStatistics(
        weighted @ powers.swapaxes(1, 2),
        weighted @ rows.residuals,
        power_columns,
        [_sum_by_level(rows, weighted_rows, term) for term in rows.estimate.equations.fixed_effects.terms],
        [np.array([np.bincount(codes, moment, group_count) for moment in moments]) for codes, group_count in groups],
        np.array([counts.sum(), moments[2].sum(), moments[2] @ magnitudes**2, counts @ (magnitudes > TAIL_THRESHOLD)]),
        lag_one,
        (float(cooks_d[max_index]), -int(rows.inputs.get_row_indices()[max_index])),
        int(find_decisive_rows(rows).sum()),
    )


def _sum_whitened_products(rows: FittedRows, powers: Array) -> tuple[Array, LagOneSums]:
    estimate, residuals = rows.estimate, rows.scaled_residuals
    root_precision = None if rows.precision is None else np.sqrt(rows.precision)
    levels, hat_factors = estimate.equations.fixed_effects.factorize_hat_matrix(rows.coded)
    hat_factors = hat_factors if root_precision is None else hat_factors * root_precision
    products, lag_sums = np.zeros((len(powers), estimate.explicit_rank)), []
    for span, whitened in rows.iter_whitened():
        products += powers[:, span] @ whitened
        scaled = whitened if root_precision is None else whitened * root_precision[span, None]
        lag_sums.append(LagOneSums.from_rows(residuals[span], levels[span], hat_factors[span], scaled))
    total, remainders = (
        reduce(operator.add, lag_sums),
        estimate.equations.fixed_effects.compute_adjacent_remainders(rows.coded),
    )
    if root_precision is not None:
        remainders *= root_precision[1:] * root_precision[:-1]
    total.sums[1] += remainders.sum()
    return products, total


def _sum_by_level(rows: FittedRows, powers: Array, term: AbsorbedTerm) -> GroupSums:
    pairs = np.outer(np.arange(1, len(powers) + 1), [0, 1])
    indices, shape = rows.coded.get_group_indices(term.grouping), rows.estimate.layout.get_shape(term.grouping)
    return GroupSums.from_columns([indices], shape, [rows.coded.encoded.dense[term.column], *powers], None, pairs)
