"""R's three-valued logic on floats: 1 is true, 0 is false and NaN is missing."""

from functools import reduce
from typing import Any

import numpy as np

from betahat.formula.parser import COMPARISONS
from betahat.formula.syntax import Node

_MAX_RANGE_LENGTH = 1000


def compute_and(left: Any, right: Any) -> Any:
    return np.where((left == 0) | (right == 0), 0.0, np.where(np.isnan(left) | np.isnan(right), np.nan, 1.0))


def compute_not(operand: Any) -> Any:
    return np.where(np.isnan(operand), np.nan, operand == 0)


def compute_or(left: Any, right: Any) -> Any:
    return compute_not(compute_and(compute_not(left), compute_not(right)))


def select_branch(condition: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, if_true, if_false))


def compute_minimum(*operands: Any) -> Any:
    return reduce(np.minimum, operands)


def compute_maximum(*operands: Any) -> Any:
    return reduce(np.maximum, operands)


def is_condition(node: Node) -> bool:
    """Return whether the value of `node` is always 0, 1 or missing."""
    is_operator = node.kind == "binary" and node.value in (*COMPARISONS, "&", "|", "or", "in")
    return is_operator or node.kind in ("chain", "not") or node.is_call_to("is.na")


def can_mask_missing(node: Node) -> bool:
    """Return whether `node` can have a value where an operand is missing, as `TRUE | NA` does."""
    return (node.kind == "binary" and node.value in ("&", "|", "or", "in")) or node.is_call_to("ifelse", "is.na")


def list_equalities(node: Node) -> list[Node]:
    """Return `x == member` for each member in `x in members`."""
    operand, members = node.children
    return [Node("binary", "==", (operand, m), node.text, node.start, node.end) for m in _list_members(members)]


def _list_members(node: Node) -> list[Node]:
    if node.kind in ("list", "group") or node.is_call_to("c"):
        return [member for child in node.children for member in _list_members(child)]
    if node.kind == "binary" and node.value == ":":
        low, high = sorted(map(_parse_integer, node.children))
        if high - low >= _MAX_RANGE_LENGTH:
            raise node.build_error(f"A range has at most {_MAX_RANGE_LENGTH:,} values.", "Write a <= x <= b.")
        return [Node("literal", float(value)) for value in range(low, high + 1)]
    if node.list_columns():
        raise node.build_error("The members of a set must be constants, as in x %in% c(1, 2) or x in ['a', 'b'].")
    return [node]


def _parse_integer(node: Node) -> int:
    if node.kind in ("negate", "group"):
        return _parse_integer(node.children[0]) * (-1 if node.kind == "negate" else 1)
    if node.kind != "literal" or type(node.value) is not float or not node.value.is_integer():
        raise node.build_error("The limits of a range must be integers, as in 1990:1995.")
    return int(node.value)
