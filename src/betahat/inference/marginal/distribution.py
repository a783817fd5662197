"""The range, mean and quartiles of one predictor in the training rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.accumulation.quantiles import compute_exact_quantiles
from betahat.encoding.variables import Variable
from betahat.errors import BetahatError
from betahat.estimation.estimate import Estimate
from betahat.formula.syntax import Node
from betahat.inference.marginal.derivatives import get_degree
from betahat.inference.marginal.moments import TrainingMoments
from betahat.inference.marginal.operands import Operand, build_operand
from betahat.inference.original_scale import OriginalScale, strip_transform
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.types import Array

_PROBABILITIES = np.linspace(0, 1, 5)


class ValueRange(NamedTuple):
    low: float
    high: float
    is_binary: bool  # every value is 0 or 1

    def __add__(self, other: Any) -> ValueRange:
        return ValueRange(min(self.low, other.low), max(self.high, other.high), self.is_binary and other.is_binary)


def get_value_range(estimate: Estimate, variable: Variable, training: TrainingRows | None) -> ValueRange | None:
    """Return the range of a numeric variable's first column, or None if that needs rows and there are none."""
    if (columns := estimate.design.structure.products.get((variable,))) is None:
        return training.map_reduce(partial(_measure_range, variable)) if training else None
    gram, index = estimate.equations.sums.gram, columns.start
    low, high, sums = gram.minimum[index], gram.maximum[index], gram.products.hi
    # On [0, 1], x - x² is zero only at the ends.
    return ValueRange(
        low, high, low == 0 and high == 1 and sums[0, index] - sums[index, index] <= 1e-12 * sums[0, index]
    )


def _measure_range(variable: Variable, rows: FittedRows) -> ValueRange:
    values = Operand(variable).evaluate(rows.inputs, rows.estimate.design.transform_state)[0]
    return ValueRange(values.min(), values.max(), bool(((values == 0) | (values == 1)).all()))


def compute_column_means(moments: TrainingMoments, names: list[str]) -> dict[str, float]:
    """Return the mean of each input column. A variable that is linear in the column saves reading the rows."""
    estimate = moments.estimate
    linear = {
        columns[0]: variables[0]
        for variables in estimate.design.structure.products
        if len(variables) == 1
        and len(columns := variables[0].node.list_columns()) == 1
        and (variables[0].node.is_call_to("poly") or variables[0].basis is None)
        and get_degree(variables[0].arguments[0]) == 1
    }
    variables = [linear.get(name) or Variable.from_node(Node("name", name), ()) for name in names]
    means = dict.fromkeys(names, 0.0)
    for name, variable, target in zip(names, variables, moments.compute_means(variables), strict=True):
        if np.isnan(target[0]):
            means[name] = _compute_observed_mean(moments, name)
            continue
        for _ in range(2):  # the second Newton step removes the error of a numerical derivative
            value, slope = (np.asarray(build_operand(estimate, variable, means, column))[0] for column in (None, name))
            means[name] += float((target[0] - value) / slope)
    return means


def _compute_observed_mean(moments: TrainingMoments, name: str) -> float:
    """Return the mean of a column that is missing in some training rows, as `ifelse(is.na(x), 0, x)` allows."""
    column = Node("name", name)
    is_missing = Node("call", "is.na", (column,))
    filled = Node("call", "ifelse", (is_missing, Node("literal", 0.0), column))
    filled_mean, missing_fraction = moments.compute_means(
        [Variable.from_node(node, ()) for node in (filled, is_missing)]
    )
    return float(filled_mean[0] / (1 - missing_fraction[0]))


def compute_cut_points(
    estimate: Estimate, variables: list[Variable], name: str, training: TrainingRows | None
) -> Array:
    """Return a column's distinct quartiles and extremes or, without rows, equally spaced points of its range."""
    if training:
        sum_measure = partial(_sum_measure, training, name)
        return np.unique(compute_exact_quantiles(sum_measure, _PROBABILITIES, -np.inf, np.inf, estimate.n))
    for variable in variables:
        argument, state = variable.arguments[0], estimate.design.transform_state.get(variable.node, {})
        if variable.basis and "range" in state:
            low, high = state["range"][:, 0]
        elif getattr(variable.basis, "raw", not variable.basis) and (
            value_range := get_value_range(estimate, variable, None)
        ):
            low, high = value_range.low, value_range.high
        else:
            continue
        if strip_transform(argument).kind == "name":
            points = np.unique(low + (high - low) * _PROBABILITIES)
            return points if argument.kind == "name" else OriginalScale(argument.value, 0.0).invert_transform(points)
    raise BetahatError(f"The range of {name!r} needs the training rows. Pass them as data=.")


def _sum_measure(training: TrainingRows, name: str, measure: Callable[..., Any]) -> Any:
    return training.map_reduce(partial(_measure_column, name, measure))


def _measure_column(name: str, measure: Callable[..., Any], rows: FittedRows) -> Any:
    return measure([rows.inputs.get_numbers(name).astype(np.float64)], rows.counts)
