"""The values that a variable takes in a counterfactual row: constants, or a function of each training row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.encoding.coding import LevelCoding
from betahat.encoding.expressions import TransformStates
from betahat.encoding.inputs import Inputs
from betahat.encoding.variables import Variable
from betahat.errors import BetahatError, suggest_match
from betahat.estimation.estimate import Estimate
from betahat.inference.marginal.derivatives import differentiate_variable, get_degree
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical
from betahat.sources.source import Chunk, Values


@dataclass(frozen=True)
class Operand:
    """A variable evaluated in each training row, after `overrides` replace some input columns."""

    variable: Variable
    coding: LevelCoding | None = None
    overrides: tuple[tuple[str, Any], ...] = ()
    derivative_column: str | None = None

    @staticmethod
    def from_variable(estimate: Estimate, variable: Variable, **options: Any) -> Operand:
        return Operand(variable, estimate.layout.get_coding(variable) if variable.categorical else None, **options)

    @property
    def column_count(self) -> int:
        return self.variable.column_count if self.coding is None else len(self.coding)

    def evaluate(self, inputs: Inputs, transform_state: TransformStates) -> Array:
        """Return the level codes of a categorical, or numeric columns with shape (columns, rows)."""
        constants = {name: _repeat_value(value, inputs.row_count) for name, value in self.overrides}
        inputs = replace(inputs, values={**inputs.values, **constants})
        if self.coding is not None:
            return self.coding.encode_levels(self.variable.compute_categorical(inputs, transform_state))
        with np.errstate(all="ignore"):
            if self.derivative_column:
                return differentiate_variable(self.variable, self.derivative_column, inputs, transform_state)
            return np.array(self.variable.compute_columns(inputs, transform_state), dtype=np.float64)


# A constant is the columns of a number, or a weight for each level. Variables left out keep their observed values.
type Setting = Mapping[Variable, Array | Operand]


def _repeat_value(value: Any, row_count: int) -> Values:
    if isinstance(value, str | bool):
        return Categorical(np.zeros(row_count, np.intp), np.array([value], object if isinstance(value, str) else bool))
    return np.full(row_count, value)


def get_input_columns(estimate: Estimate, variable: Variable) -> list[str]:
    return [name for name in variable.node.list_columns() if name in estimate.design.types]


def encode_level(estimate: Estimate, variable: Variable, index: int) -> Array:
    """Return the constant for one level of a categorical, or for the value `index` of a 0/1 number."""
    if variable.categorical:
        return np.eye(1, len(estimate.layout.get_coding(variable)), index)[0]
    return np.array([float(index)])


def assign_columns(estimate: Estimate, variables: Iterable[Variable], values: Mapping[str, Any]) -> Setting:
    """Return the setting of those `variables` that depend on the input columns in `values`."""
    return {
        variable: build_operand(estimate, variable, values)
        for variable in variables
        if not values.keys().isdisjoint(variable.node.list_columns())
    }


def build_operand(
    estimate: Estimate, variable: Variable, values: Mapping[str, Any], derivative_column: str | None = None
) -> Array | Operand:
    """Return a variable, or its derivative, at `values`. It is a constant if no other column affects it."""
    names = get_input_columns(estimate, variable)
    if derivative_column and get_degree(variable.node) <= 1:
        values = dict.fromkeys(names, 0.0)
    overrides = tuple((name, values[name]) for name in names if name in values)
    operand = Operand.from_variable(estimate, variable, overrides=overrides, derivative_column=derivative_column)
    if len(overrides) < len(names):
        return operand
    no_columns: dict[str, Values] = {}
    encoded = operand.evaluate(
        Inputs(
            Chunk(0, 1, no_columns.__getitem__),
            no_columns,
            1,
            None,
            estimate.design.preprocessing,
            estimate.design.types,
        ),
        estimate.design.transform_state,
    )
    if operand.coding is None:
        return encoded[:, 0]
    if encoded[0] < 0:
        value = overrides[0][1]
        hint = suggest_match(str(value), operand.coding.names)
        raise BetahatError(f"{variable.label} has no level for the value {value!r}. {hint}")
    return encode_level(estimate, variable, int(encoded[0]))
