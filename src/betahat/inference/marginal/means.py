"""Adjusted means on a reference grid, and their pairwise contrasts, as in R's emmeans."""

import warnings
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.stats import studentized_range

from betahat.encoding.dates import CATEGORICAL_DATE_FUNCTIONS
from betahat.encoding.structure import Term
from betahat.encoding.variables import Variable
from betahat.errors import BetahatError, BetahatWarning, check_choice
from betahat.estimation.estimate import Estimate
from betahat.inference.marginal.combinations import (
    Addend,
    average_rows,
    estimate_combinations,
    get_terms,
    get_variables,
)
from betahat.inference.marginal.distribution import compute_column_means, get_value_range
from betahat.inference.marginal.moments import TrainingMoments
from betahat.inference.marginal.operands import build_operand, encode_level, get_input_columns
from betahat.inference.marginal.tables import build_table, check_predictor, find_factor, get_level_keys, parse_names
from betahat.inference.result import FitResult
from betahat.inference.training import TrainingRows
from betahat.linalg.distributions import compute_t_critical
from betahat.linalg.types import Array
from betahat.sources.categorical import format_level


class _Axis(NamedTuple):
    """One dimension of the reference grid."""

    name: str
    variable: Variable
    keys: list[Any]


def estimate_means(
    result: FitResult, get_training: Callable[[], TrainingRows], predictor: Any, by: Any, level: float
) -> dict[str, Any]:
    estimate, equations = result.estimate, result.estimate.equations
    moments = TrainingMoments(estimate, get_training)
    axes = _resolve_axes(moments, predictor, by)
    terms = [*(term for term in estimate.layout.spans if term.absorbed or not term.variables), *get_terms(estimate)]
    keys, weights = _average_grid(moments, axes, terms)
    columns, level_variance = weights[:, :-1], 0.0
    columns -= equations.column_shifts
    if average_level := equations.fixed_effects.average_levels():
        # A level's effect is its mean response, which is independent of the slopes, less its mean prediction.
        (means, relative_variance), (indices, signs) = average_level, estimate.layout.addends
        columns -= (means[indices] * signs).sum(axis=0)
        weights[:, -1] += means[estimate.response_column]
        level_variance = estimate.variance * relative_variance
        if result.covariance.middle is not None:
            level_variance = np.nan
            message = f"Absorbed levels have no errors under vcov={result.covariance.kind!r}, so neither have means."
            warnings.warn(f"{message} Use estimate_contrasts(), or with_vcov('classical').", BetahatWarning, 3)
    # A column at its mean leaves rounding residue, which on an aliased column would look non-estimable.
    residue = np.abs(columns) < 1e-13 * equations.column_norms / equations.norms[0]
    columns[residue] = 0
    values, standard_errors, df = estimate_combinations(result, weights)
    names = [axis.name for axis in axes]
    return build_table(names, keys, values, np.hypot(standard_errors, np.sqrt(level_variance)), df, level)


def estimate_contrasts(
    result: FitResult, get_training: Callable[[], TrainingRows], predictor: Any, by: Any, adjust: str, level: float
) -> dict[str, Any]:
    check_choice("adjust", adjust, ["tukey", "holm", "none"])
    estimate = result.estimate
    moments = TrainingMoments(estimate, get_training)
    focal, *groups = axes = _resolve_axes(moments, predictor, by)
    if len(focal.keys) < 2:
        raise BetahatError(f"predictor={predictor!r} has one level, so it has no contrasts. Use estimate_means().")
    # All other terms cancel, so the means of their columns are not needed.
    columns = {*focal.variable.node.list_columns()}
    terms = [term for term in estimate.layout.spans if term.absorbed] + get_terms(estimate)
    terms = [term for term in terms if any(columns & {*variable.node.list_columns()} for variable in term.variables)]
    grid, weights = _average_grid(moments, axes, terms)
    level_count = len(focal.keys)
    later, earlier = (np.add.outer(range(0, len(grid), level_count), i) for i in np.tril_indices(level_count, -1))
    keys = [
        (f"{format_level(grid[i][0])} - {format_level(grid[j][0])}", *grid[i][1:])
        for i, j in zip(later.flat, earlier.flat, strict=True)
    ]
    values, standard_errors, df = estimate_combinations(result, weights[later.ravel()] - weights[earlier.ravel()])
    table = build_table(["contrast", *(axis.name for axis in groups)], keys, values, standard_errors, df, level)
    for family in np.arange(later.size).reshape(later.shape) if adjust != "none" else ():
        if len(rows := family[np.isfinite(table["p"][family])]) > 1:
            mean_count = len({*later.flat[rows], *earlier.flat[rows]})
            _adjust_family(table, rows, adjust, mean_count, np.broadcast_to(df, len(values))[rows], level)
    return table


def _adjust_family(table: dict[str, Any], rows: Array, adjust: str, mean_count: int, df: Array, level: float) -> None:
    """Adjust the p-values and intervals in place. Holm's method has no intervals, so it gets Bonferroni's."""
    if adjust == "tukey":
        table["p"][rows] = studentized_range.sf(np.abs(table["t"][rows]) * np.sqrt(2), mean_count, df)
        distinct_df, indices = np.unique(df, return_inverse=True)  # each quantile is a slow integral
        critical = studentized_range.ppf(level, mean_count, distinct_df)[indices] / np.sqrt(2)
    else:
        order = rows[np.argsort(table["p"][rows])]
        table["p"][order] = np.maximum.accumulate(table["p"][order] * np.arange(len(rows), 0, -1)).clip(max=1)
        critical = compute_t_critical(1 - (1 - level) / len(rows), df)
    for name, sign in (("lower", -1), ("upper", 1)):
        table[name][rows] = table["estimate"][rows] + sign * critical * table["se"][rows]


def _resolve_axes(moments: TrainingMoments, predictor: Any, by: Any) -> list[_Axis]:
    axes = [_resolve_axis(moments, "predictor", predictor)]
    axes += [_resolve_axis(moments, "by", name) for name in parse_names("by", by)]
    if len({axis.variable for axis in axes}) < len(axes):
        raise BetahatError(f"by={by!r} repeats predictor={predictor!r}. Name each categorical once.")
    return axes


def _resolve_axis(moments: TrainingMoments, parameter: str, name: Any) -> _Axis:
    estimate, structure = moments.estimate, moments.estimate.design.structure
    if factor := find_factor(estimate, name):
        if structure.factors.index(factor) in estimate.equations.fixed_effects.factors:
            raise BetahatError(f"{parameter}={name!r} is absorbed. Fit it as a term, C({name}), before the bar.")
        return _Axis(name, factor, get_level_keys(estimate.layout.get_coding(factor)))
    check_predictor(estimate, parameter, name)
    for variable in (variable for variable in structure.variables if variable.column == name):
        value_range = get_value_range(estimate, variable, None) or get_value_range(
            estimate, variable, moments.get_training()
        )
        if value_range and value_range.is_binary:
            return _Axis(name, variable, [False, True] if variable.suffix else [0, 1])
    raise BetahatError(
        f"{parameter}={name!r} is not a categorical of the model. Fit it as C({name}), or use effects()."
    )


def _average_grid(
    moments: TrainingMoments, axes: list[_Axis], terms: list[Term]
) -> tuple[list[tuple[Any, ...]], Array]:
    """Return the keys and the weights of each grid point. The first axis varies fastest."""
    estimate = moments.estimate
    gridded = {axis.variable for axis in axes}
    others = [variable for variable in get_variables(terms) if variable not in gridded]
    constants = {v: np.full(n := len(estimate.layout.get_coding(v)), 1 / n) for v in others if v.categorical}
    constants |= {variable: np.array([0.5]) for variable in others if variable.suffix}  # a boolean coded as a number
    numbers = [variable for variable in others if variable not in constants]
    names = {name for v in numbers for name in get_input_columns(estimate, v)} - {v.column for v in gridded}
    _check_separable(estimate, names, [*gridded, *constants])
    means = compute_column_means(moments, sorted(names))
    keys, combinations = [], []
    for reversed_codes in product(*(range(len(axis.keys)) for axis in reversed(axes))):
        point = list(zip(axes, reversed(reversed_codes), strict=True))
        values = means | {str(axis.variable.column): _get_level_value(estimate, axis, code) for axis, code in point}
        setting = constants | {axis.variable: encode_level(estimate, axis.variable, code) for axis, code in point}
        encoded = {variable: build_operand(estimate, variable, values) for variable in numbers}
        keys.append(tuple(axis.keys[code] for axis, code in point))
        combinations.append([Addend(1, term, {**setting, **encoded}) for term in terms])
    return keys, average_rows(moments, combinations)[:, 0]


def _get_level_value(estimate: Estimate, axis: _Axis, code: int) -> Any:
    return estimate.layout.get_coding(axis.variable).levels.item(code) if axis.variable.categorical else code


def _check_separable(estimate: Estimate, numeric_columns: set[str], factors: list[Variable]) -> None:
    """Raise an error if the grid would give one input column two different values."""
    used = set(numeric_columns)
    conflicts = {name for name in used if estimate.design.types[name].kind == "text"}
    # A season, such as month(d), varies independently of the trend and of other seasons, as in effects().
    for factor in (factor for factor in factors if not factor.node.is_call_to(*CATEGORICAL_DATE_FUNCTIONS)):
        conflicts |= used & {*factor.node.list_columns()}
        used |= {*get_input_columns(estimate, factor)}
    if conflicts:
        raise BetahatError(
            f"Column {min(conflicts)!r} is used both as a categorical and inside another variable, so the model has no "
            "reference grid.",
            "Use estimate_slopes(), or compare values of predict().",
            column=min(conflicts),
        )
