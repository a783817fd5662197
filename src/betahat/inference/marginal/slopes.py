"""Slopes averaged over the training rows, as in R's marginaleffects::avg_slopes."""

import datetime
import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from betahat.encoding.coding import LevelCoding
from betahat.encoding.structure import Term
from betahat.encoding.variables import Variable
from betahat.errors import BetahatError
from betahat.estimation.estimate import Estimate
from betahat.formula.syntax import Node
from betahat.inference.marginal.combinations import (
    Addend,
    average_rows,
    estimate_combinations,
    get_terms,
    get_variables,
    subtract_settings,
)
from betahat.inference.marginal.derivatives import get_degree, is_piecewise_constant
from betahat.inference.marginal.distribution import compute_column_means
from betahat.inference.marginal.moments import TrainingMoments
from betahat.inference.marginal.operands import Operand, assign_columns, build_operand
from betahat.inference.marginal.tables import build_table, check_predictor, find_factor, get_level_keys, parse_names
from betahat.inference.marginal.wording import format_value
from betahat.inference.result import FitResult
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.types import Array
from betahat.sources.categorical import LevelIndex, argsort_levels, build_level_array
from betahat.sources.temporal import parse_iso_date


class _Grouping(NamedTuple):
    """A `by` column, with the key and the sort rank of each level code."""

    operand: Operand
    keys: list[Any]
    ranks: Array


def estimate_slopes(
    result: FitResult, get_training: Callable[[], TrainingRows], predictor: Any, by: Any, at: Any, level: float
) -> dict[str, Any]:
    estimate = result.estimate
    check_predictor(estimate, "predictor", predictor)
    if any(predictor in node.list_columns() for node in estimate.design.structure.formula.absorbed):
        raise BetahatError(f"predictor={predictor!r} is absorbed, so it has no slope. Fit it before the bar.")
    moments, grid, by_names = TrainingMoments(estimate, get_training), _parse_at(estimate, at), parse_names("by", by)
    if repeated := grid.keys() & by_names:
        raise BetahatError(f"by= and at= both name {min(repeated)!r}. Leave it out of one of them.")
    terms = [t for t in get_terms(estimate) if any(predictor in v.node.list_columns() for v in t.variables)]
    groupings = [_resolve_grouping(moments, name) for name in by_names]
    keys, combinations = [], []
    for point in product(*grid.values()):
        values = {name: value for name, (_, value) in zip(grid, point, strict=True)}
        for term, addends in _build_combinations(moments, terms, predictor, values, bool(groupings)).items():
            keys.append((term, *(key for key, _ in point)))
            combinations.append(addends)
    operands = tuple(grouping.operand for grouping in groupings)
    weights = average_rows(moments, combinations, operands)
    group_codes = np.argwhere(moments.get_sums(operands)).tolist()
    order = sorted(
        range(len(group_codes)),
        key=lambda i: [g.ranks[code] for g, code in zip(groupings, group_codes[i], strict=True)],
    )
    groups = [[grouping.keys[code] for grouping, code in zip(groupings, group_codes[i], strict=True)] for i in order]
    keys = [(term, *group, *point) for (term, *point), group in product(keys, groups)]
    estimates, standard_errors, df = estimate_combinations(result, weights[:, order].reshape(-1, weights.shape[-1]))
    return build_table(["term", *by_names, *grid], keys, estimates, standard_errors, df, level)


def _build_combinations(
    moments: TrainingMoments, terms: list[Term], name: str, values: dict[str, Any], is_grouped: bool
) -> dict[str, list[Addend]]:
    """Return the slope of a number, or the contrast of each level of a categorical against the first, by label."""
    estimate, variables = moments.estimate, get_variables(terms)
    if factor := find_factor(estimate, name):
        coding = estimate.layout.get_coding(factor)
        baseline, *others = (assign_columns(estimate, variables, values | {name: x}) for x in coding.levels.tolist())
        return {
            f"{factor.label}[{level}]": subtract_settings(terms, setting, baseline, {})
            for level, setting in zip(coding.names[1:], others, strict=True)
        }
    dependent = [variable for variable in variables if name in variable.node.list_columns()]
    if all(v.categorical or is_piecewise_constant(v.node, name) for v in dependent):
        raise BetahatError(
            f"predictor={name!r} enters the model only through jumps, so it has no slope. Use effects()."
        )
    curved = [term for term in terms if sum(get_degree(v.node) for v in term.variables if v in dependent) > 1]
    if curved and name not in values and not is_grouped and all(_is_quadratic(term, name) for term in curved):
        values = values | compute_column_means(moments, [name])  # a linear derivative averages to its value at the mean
    setting = assign_columns(estimate, variables, values)
    derivatives = {v: build_operand(estimate, v, values, name) for v in dependent if not v.categorical}
    return {
        name: [
            Addend(1, term, {**setting, variable: derivatives[variable]})
            for term in terms
            for variable in term.variables
            if variable in derivatives
        ]
    }


def _is_quadratic(term: Term, name: str) -> bool:
    variable, *others = term.variables
    degree = (
        get_degree(variable.arguments[0]) * variable.column_count
        if variable.node.is_call_to("poly")
        else get_degree(variable.node)
    )
    return not others and variable.node.list_columns() == [name] and degree <= 2


def _parse_at(estimate: Estimate, at: Any) -> dict[str, list[tuple[Any, Any]]]:
    """Return, for each column, its values as the result shows them and as the design reads them."""
    if not isinstance(at, Mapping | None):
        raise BetahatError(f"at must map columns to values, as in at={{'age': [30, 50]}}, not {at!r}.")
    grid = {}
    for name, values in (at or {}).items():
        check_predictor(estimate, "at", name)
        values = list(values) if np.ndim(values) else [values]
        if not values:
            raise BetahatError(f"at= has no values for {name!r}. Give at least one.")
        grid[name] = [_parse_value(estimate, name, value) for value in values]
    return grid


def _parse_value(estimate: Estimate, name: str, value: Any) -> tuple[Any, Any]:
    kind, time_zone = estimate.design.types[name].kind, estimate.design.types[name].time_zone
    if kind == "date" and isinstance(value, str | datetime.date | np.datetime64):
        # NumPy also parses a month such as 2020-03, but has no time zones.
        if (days := parse_iso_date(str(value), time_zone)) is None:
            with suppress(ValueError):
                days = parse_iso_date(str(np.datetime64(value, "us")), time_zone)
        if days is None:
            raise BetahatError(f"at= needs a date such as '2020-03-01' for {name!r}, not {value!r}.")
        return format_value(days, True, time_zone), days
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str) and (kind == "text" or find_factor(estimate, name)):
        return value, value
    if isinstance(value, Real) and math.isfinite(value) and kind != "date":
        return (value, value) if find_factor(estimate, name) else (float(value), float(value))
    raise BetahatError(f"at= needs {kind} values for {name!r}, not {value!r}.")


def _resolve_grouping(moments: TrainingMoments, name: str) -> _Grouping:
    """The column need not be in the model."""
    estimate = moments.estimate
    if factor := find_factor(estimate, name):
        coding = estimate.layout.get_coding(factor)  # that of an absorbed categorical is unsorted
        ranks = (
            np.arange(len(coding))
            if factor.basis
            else LevelCoding.from_levels(factor, estimate.design, coding.levels).positions
        )
        return _Grouping(Operand.from_variable(estimate, factor), get_level_keys(coding), ranks)
    training = moments.get_training()
    levels = build_level_array(list(training.map_reduce(partial(_collect_levels, name), operator.or_, [name])))
    if not len(levels):
        raise BetahatError(f"by={name!r} is missing in every training row. Choose another column.")
    levels, source = levels[argsort_levels(levels)], training.scan.source
    ranks = np.arange(len(levels))
    coding = LevelCoding(
        levels, LevelIndex(levels), ranks, column_type=source.get_column_type(source.resolve_name(name))
    )
    return _Grouping(Operand(Variable.from_node(Node("name", name), [name]), coding), get_level_keys(coding), ranks)


def _collect_levels(name: str, rows: FittedRows) -> set[Any]:
    labels = rows.read_column(name).get_categorical(name)
    return set(labels.levels[labels.find_used_levels()].tolist())
