"""Evaluation of the option `subset`."""

import numpy as np

from betahat.encoding.expressions import check_expression, evaluate_expression
from betahat.encoding.inputs import Inputs
from betahat.encoding.transforms import TRANSFORMS
from betahat.errors import Option
from betahat.formula.subset import parse_subset
from betahat.formula.syntax import Node
from betahat.linalg.types import Array


def parse_condition(text: str) -> Node:
    condition = parse_subset(text).condition
    check_expression(condition)
    if call := next((node for node in condition.iter_nodes() if node.is_call_to(*TRANSFORMS)), None):
        raise call.build_error(
            t"{Option('subset')} cannot use {call.value}(), which is fitted to the rows that it selects.",
            "Compare the column with a number.",
        )
    return condition


def evaluate_condition(condition: Node, inputs: Inputs) -> tuple[Array, Array]:
    """Return the masks of the rows where `condition` is false, and where a missing value leaves it unknown."""
    values = evaluate_expression(condition, inputs.with_preprocessing(None), {})
    is_false, is_unknown = values == 0, np.isnan(values)
    is_invalid = ~(is_false | (values == 1))
    if is_unknown.any():
        for name in inputs.values.keys() & condition.list_columns():
            if (is_missing := inputs.find_missing(name)) is not None:
                is_invalid &= ~(is_missing & is_unknown)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise condition.build_error(
            t"{Option('subset')} must be true or false, but it is {values[row]:g} at {inputs.format_location(row)}.",
            "Write a condition, such as 'year >= 1990'.",
        )
    return is_false, is_unknown
