"""Derivatives of a formula's variables with respect to one input column."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from betahat.encoding.dates import DATE_FUNCTIONS
from betahat.encoding.expressions import TransformStates, evaluate_floats
from betahat.encoding.inputs import Inputs
from betahat.encoding.logic import is_condition
from betahat.encoding.transforms.fourier import Fourier
from betahat.encoding.variables import Variable
from betahat.formula.syntax import Node
from betahat.linalg.types import Array

_DERIVATIVES: dict[str, Callable[[Array], Any]] = {
    "log": lambda x: 1 / x,
    "log2": lambda x: 1 / (x * math.log(2)),
    "log10": lambda x: 1 / (x * math.log(10)),
    "log1p": lambda x: 1 / (1 + x),
    "exp": np.exp,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "abs": np.sign,
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "asinh": lambda x: 1 / np.hypot(1, x),
}
# As a fraction of a basis's range. It balances the truncation and rounding errors of a central difference.
_RELATIVE_STEP = 2.0**-19


def is_comparison(node: Node) -> bool:
    """Return whether `node` changes only in jumps."""
    return is_condition(node) or node.is_call_to(*DATE_FUNCTIONS)


def is_piecewise_constant(node: Node, name: str) -> bool:
    """Return whether the derivative of `node` with respect to column `name` is zero wherever it exists."""
    if node.kind == "name":
        return node.value != name
    operands = node.children[1:] if node.is_call_to("ifelse") else node.children
    return is_comparison(node) or all(is_piecewise_constant(operand, name) for operand in operands)


def get_degree(node: Node) -> float:
    """Return the degree of an expression as a polynomial in its columns, or infinity if it is not one."""
    if not node.list_columns() or node.is_call_to("mean", "sd"):
        return 0
    degrees = [get_degree(child) for child in node.children]
    if node.kind in ("name", "group", "negate", "sum") or node.is_call_to("I", "center", "scale"):
        return max(degrees, default=1)
    if node.kind == "binary" and (node.value == "*" or (node.value == "/" and not degrees[1])):
        return sum(degrees)
    if node.kind == "binary" and node.value == "**" and node.children[1].value in (1, 2):
        return degrees[0] * node.children[1].value
    return math.inf


def differentiate_variable(variable: Variable, name: str, inputs: Inputs, transform_state: TransformStates) -> Array:
    """Return the derivative of each of a numeric variable's columns, with shape (columns, rows)."""
    inner = [_differentiate_node(argument, name, inputs, transform_state) for argument in variable.arguments]
    if variable.basis is None:
        return np.broadcast_to(inner[0], (1, inputs.row_count))
    state = transform_state[variable.node]
    values = [evaluate_floats(argument, inputs, transform_state) for argument in variable.arguments]
    derivative = np.zeros((variable.column_count, inputs.row_count))
    for index, x in enumerate(values):
        scale = np.ptp(state["range"][:, index]) if "range" in state else 1 + np.abs(x)
        if isinstance(variable.basis, Fourier):
            x, scale = np.mod(x, variable.basis.period), variable.basis.period / variable.basis.order
        step = _RELATIVE_STEP * scale
        upper, lower = (
            np.array(variable.basis.columns(state, [*values[:index], moved, *values[index + 1 :]], False))
            for moved in (x + step, x - step)
        )
        derivative += (upper - lower) / ((x + step) - (x - step)) * inner[index]
    return derivative


def _differentiate_node(node: Node, name: str, inputs: Inputs, transform_state: TransformStates) -> Any:
    """The chain rule is exact near a singularity such as that of log(x), where a finite difference is not."""
    if name not in node.list_columns() or is_comparison(node) or node.is_call_to("mean", "sd"):
        return 0.0
    if node.kind == "name":
        return 1.0
    inner = [_differentiate_node(child, name, inputs, transform_state) for child in node.children]
    if node.kind == "group" or node.is_call_to("I", "center"):
        return inner[0]
    if node.kind == "negate":
        return -inner[0]
    if node.kind == "sum":
        return inner[0] + sum(-d if sign == "-" else d for sign, d in zip(node.value[1:], inner[1:], strict=True))
    if node.is_call_to("scale"):
        return inner[0] / transform_state[node]["sd"]
    if node.is_call_to(*_DERIVATIVES):
        return inner[0] * _DERIVATIVES[node.value](evaluate_floats(node.children[0], inputs, transform_state))
    if node.is_call_to("ifelse"):
        return np.where(evaluate_floats(node.children[0], inputs, transform_state) != 0, inner[1], inner[2])
    if node.is_call_to("pmin", "pmax"):
        value, *operands = (evaluate_floats(n, inputs, transform_state) for n in (node, *node.children))
        # At a tie, the mean of the one-sided derivatives is the limit of a central difference.
        is_selected = [operand == value for operand in operands]
        return sum(np.where(mask, d, 0) for mask, d in zip(is_selected, inner, strict=True)) / sum(is_selected)
    if node.kind != "binary" or node.value not in ("*", "/", "**", "%%"):
        raise node.build_error(f"This has no derivative with respect to {name!r}. Compare values of predict() instead.")
    left, right = (evaluate_floats(child, inputs, transform_state) for child in node.children)
    if node.value == "*":
        return inner[0] * right + left * inner[1]
    if node.value == "%%":
        return inner[0] - np.floor(left / right) * inner[1]
    if node.value == "/":
        return (inner[0] - left / right * inner[1]) / right
    through_exponent = left**right * np.log(left) * inner[1] if name in node.children[1].list_columns() else 0.0
    return right * left ** (right - 1) * inner[0] + through_exponent
