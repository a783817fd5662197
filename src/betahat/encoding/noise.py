"""How much rounding error each column of a model inherits from the stored values that it is computed from."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from betahat.encoding.design import Design
from betahat.encoding.layout import Layout
from betahat.encoding.variables import Variable
from betahat.formula.syntax import Node
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.types import Array

_FLOAT32_FACTOR = float(np.finfo(np.float32).eps) / VALUE_NOISE
_NONLINEAR = 2


class _Polynomial(NamedTuple):
    """An expression's degree in the table's columns, and its additive constant."""

    degree: int
    constant: float


def has_inherited_noise(design: Design) -> bool:
    """Return False if all the noise factors are 1."""
    return bool(design.float32_columns) or not design.structure.uses_raw_columns


def compute_noise_factors(
    layout: Layout, design: Design, products: Array, target: int, count_float32: bool = True
) -> Array:
    """Return the relative error of each model column, then of the dense column `target`, in units of VALUE_NOISE.

    Centring makes a column smaller but keeps its absolute error, and float32 has a larger error to begin with.
    """
    structure = design.structure
    factors = np.ones(layout.column_count + 1)
    float32_columns = _find_noisy_float32_columns(design) if count_float32 and design.float32_columns else set()
    if structure.uses_raw_columns and not float32_columns:
        return factors

    def compute_factor(variable: Variable) -> float:
        columns = design.types.keys() & variable.node.list_columns()
        factor = _FLOAT32_FACTOR if columns and columns <= float32_columns else 1.0
        if variable.basis is not None:
            low, high = design.transform_state[variable.node].get("range", np.zeros((2, 1)))[:, 0]
            return factor * max(abs(low), abs(high)) / (high - low) if high > low else factor
        dense = structure.products.get((variable,))
        return factor * _compute_cancellation(variable.node, design, products, dense.start) if dense else factor

    for term, span in layout.spans.items():
        factors[span.start : span.stop] = max([1.0, *map(compute_factor, term.numbers)])
    if target >= structure.dense_predictor_count:
        response = structure.formula.responses[target - structure.dense_predictor_count]
        factors[-1] = max(1.0, _compute_cancellation(response, design, products, target))
    return factors


def _find_noisy_float32_columns(design: Design) -> set[str]:
    """Leave out a column whose powers or products are also predictors.

    Those are exact functions of one stored value, so their errors cancel: year**3 is not aliased with year and year**2.
    """
    use_counts: Counter[str] = Counter()
    nonlinear = set()
    for variables, dense in design.structure.products.items():
        for variable in variables:
            names = variable.node.list_columns()
            use_counts.update(dict.fromkeys(names, len(dense)))
            if len(variables) > 1 or _analyze_expression(variable.node, design).degree > 1:
                nonlinear.update(names)
    return design.float32_columns - {name for name in nonlinear if use_counts[name] > 1}


def _compute_cancellation(node: Node, design: Design, products: Array, column: int) -> float:
    """Return the norm of a dense column without its additive constant, over its norm."""
    constant = _analyze_expression(node, design).constant
    if not constant or not products[column, column] > 0:
        return 1.0
    with np.errstate(all="ignore"):
        root_mean_square = np.sqrt(products[column, column]) / np.sqrt(products[0, 0])
        mean, constant = products[0, column] / products[0, 0] / root_mean_square, constant / root_mean_square
        ratio = np.hypot(constant - mean, np.sqrt(max(1 - mean**2, 0)))
    return float(min(ratio, 1 / VALUE_NOISE)) if np.isfinite(ratio) else 1.0


def _analyze_expression(node: Node, design: Design) -> _Polynomial:
    if node.kind == "name":
        return _Polynomial(1, 0.0) if node.value in design.types else _Polynomial(0, np.pi)
    if node.kind == "literal" and not isinstance(node.value, str):
        return _Polynomial(0, float(node.value))
    if node.is_call_to("mean", "sd"):
        return _Polynomial(0, float(design.transform_state[node][node.value]))
    operands = [_analyze_expression(operand, design) for operand in node.children]
    if node.is_call_to("center", "scale"):
        state = design.transform_state[node]
        return _Polynomial(
            operands[0].degree, (operands[0].constant - float(state["mean"])) / float(state.get("sd", 1))
        )
    if node.kind == "group" or node.is_call_to("I"):
        return operands[0]
    if node.kind == "negate":
        return _Polynomial(operands[0].degree, -operands[0].constant)
    if node.kind == "sum":
        constants = (p.constant if sign == "+" else -p.constant for sign, p in zip(node.value, operands, strict=True))
        return _Polynomial(max(operand.degree for operand in operands), sum(constants))
    if node.kind == "binary":
        left, right = operands
        if node.value == "*" and not (left.degree and right.degree):
            return _Polynomial(left.degree + right.degree, left.constant * right.constant)
        if node.value == "/" and not right.degree and right.constant:
            return _Polynomial(left.degree, left.constant / right.constant)
    return _Polynomial(_NONLINEAR, 0.0)
