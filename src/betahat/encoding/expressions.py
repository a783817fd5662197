"""Arithmetic on columns, in float64. Missing values propagate as in R."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from betahat.encoding import logic
from betahat.encoding.dates import DATE_FUNCTIONS, parse_text_dates
from betahat.encoding.decimals import is_narrow_float
from betahat.encoding.inputs import Inputs
from betahat.encoding.transforms import TRANSFORMS, TransformState, parse_transform_call
from betahat.formula.parser import COMPARISONS
from betahat.formula.shifts import SHIFT_FUNCTIONS
from betahat.formula.spellings import is_text_literal
from betahat.formula.syntax import Node
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, LevelIndex, format_level_names, parse_number
from betahat.sources.source import ColumnType
from betahat.sources.temporal import convert_days, parse_iso_date

TransformStates = Mapping[Node, TransformState]

# The values of these names where the table has no such column.
CONSTANTS = {"pi": np.pi, "T": 1.0, "F": 0.0}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": np.asarray,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "asinh": np.arcsinh,
    "ifelse": logic.select_branch,
    "pmin": logic.compute_minimum,
    "pmax": logic.compute_maximum,
    "is.na": lambda values: np.isnan(values).astype(np.float64),
    **DATE_FUNCTIONS,
}
_ARGUMENT_COUNTS = {
    "ifelse": (range(3, 4), "a condition and two values"),
    **dict.fromkeys(("pmin", "pmax"), (range(2, 1000), "two or more values")),
}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "%%": np.mod,
    "&": logic.compute_and,
    "|": logic.compute_or,
    "or": logic.compute_or,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


def check_expression(node: Node) -> None:
    """Raise unless `node` is an arithmetic expression. This runs before any data is read."""
    children = node.children
    if node.kind == "call":
        children = _get_call_arguments(node)
    elif _is_membership(node):
        children = (node.children[0], *logic.list_equalities(node))
    elif match_text_comparison(node):
        return
    elif is_comparison(node):
        children = tuple(child for child in children if not is_text_literal(child))
        for literal in filter(is_text_literal, node.children):
            if _parse_date_literal(literal.value) is None:
                remedy = "Only a column can be compared with other text, and only by == or !=."
                raise literal.build_error("This is not a date such as '2020-03-01'.", remedy)
    elif node.kind in ("dot", "list", "keyword", "subscript") or is_text_literal(node):
        raise node.build_error("This cannot be part of arithmetic.", "Put backticks, not quotes, around a column name.")
    elif node.kind == "binary" and node.value not in _OPERATORS:
        raise node.build_error(f"'{node.value}' has no meaning in arithmetic.")
    for child in children:
        check_expression(child)


def _get_call_arguments(node: Node) -> tuple[Node, ...]:
    if node.value in FUNCTIONS:
        counts, description = _ARGUMENT_COUNTS.get(node.value, (range(1, 2), "one argument"))
        if len(node.children) not in counts or any(child.kind == "keyword" for child in node.children):
            raise node.build_error(f"{node.value}() takes {description}.")
        return node.children
    if node.value in TRANSFORMS and TRANSFORMS[node.value].scalar:
        return parse_transform_call(node).arguments
    if node.value in (*TRANSFORMS, "C", "i", "offset"):
        raise node.build_error(f"{node.value}() makes a term of its own, so it cannot be used here.")
    # A similar name usually has another meaning, so none is suggested.
    supported = ", ".join(sorted([*FUNCTIONS, *TRANSFORMS, *SHIFT_FUNCTIONS, "C", "i", "offset"], key=str.lower))
    raise node.build_error(
        f"The function {node.value!r} is not supported.", f"Compute it as a column first. Formulas have {supported}."
    )


def is_comparison(node: Node) -> bool:
    return node.kind == "chain" or (node.kind == "binary" and node.value in COMPARISONS)


def _is_membership(node: Node) -> bool:
    return node.kind == "binary" and node.value == "in"


def _parse_date_literal(text: str, time_zone: str | None = None) -> float | None:
    """Text such as '20200301' is a valid ISO 8601 date, but more likely a code."""
    return parse_iso_date(text, time_zone) if parse_number(text) is None else None


def list_date_operands(node: Node) -> list[Node]:
    """Return the children of `node` that must be dates."""
    if node.is_call_to(*DATE_FUNCTIONS):
        return list(node.children)
    if is_comparison(node) and any(map(is_text_literal, node.children)) and not match_text_comparison(node):
        return [child for child in node.children if not is_text_literal(child)]
    return []


@lru_cache(maxsize=256)
def _list_date_columns(roots: tuple[Node | None, ...]) -> list[tuple[Node, str]]:
    nodes = (node for root in filter(None, roots) for node in root.iter_nodes())
    return [(node, child.value) for node in nodes for child in list_date_operands(node) if child.kind == "name"]


@lru_cache(maxsize=256)
def list_calendar_columns(roots: tuple[Node | None, ...]) -> list[str]:
    """Return the columns whose time zone affects the value of an expression."""
    nodes = [node for root in filter(None, roots) for node in root.iter_nodes()]
    tests = [*nodes, *(test for node in nodes if _is_membership(node) for test in logic.list_equalities(node))]
    names = [match[0] for match in map(match_text_comparison, tests) if match]
    return names + [name for node in nodes for operand in list_date_operands(node) for name in operand.list_columns()]


def check_date_operands(roots: tuple[Node | None, ...], types: Mapping[str, ColumnType]) -> None:
    """Raise if a column that is used as a date holds numbers, which would be read as days since 1970."""
    for node, name in _list_date_columns(roots):
        kind = types[name].kind if name in types else None
        if kind in ("number", "boolean") or (kind == "duration" and not node.is_call_to("hour")):
            raise node.build_error(
                f"Column {name!r} is used as a date, but it holds {kind}s.", "Convert it to a date type."
            )


def is_used_as_days(name: str, node: Node) -> bool:
    """Return whether `node` uses column `name` other than through its calendar fields or a comparison with a date."""
    if node.kind == "name":
        return node.value == name
    date_columns = [child for child in list_date_operands(node) if child.kind == "name"]
    return any(is_used_as_days(name, child) for child in node.children if child not in date_columns)


def match_text_comparison(node: Node) -> tuple[str, str] | None:
    """Return the column and the level of a test such as cut == 'Ideal'."""
    if node.kind == "binary" and node.value in ("==", "!="):
        for column, level in (node.children, node.children[::-1]):
            if column.kind == "name" and is_text_literal(level):
                return column.value, level.value
    return None


def iter_column_uses(node: Node) -> Iterator[tuple[str, bool]]:
    """Yield the name of each column in an expression, and whether that use compares it with text."""
    if comparison := match_text_comparison(node):
        yield comparison[0], True
    elif node.kind == "name":
        yield node.value, False
    elif node.is_call_to("is.na") and node.children[0].kind == "name":
        yield node.children[0].value, True
    else:
        for child in (_is_membership(node) and logic.list_equalities(node)) or node.children:
            yield from iter_column_uses(child)


def evaluate_expression(node: Node, inputs: Inputs, states: TransformStates) -> Array:
    """Return a value for each row. A bare column keeps its own type, which saves a copy."""
    if node.kind == "name" and node.value in inputs.values:
        return inputs.get_numbers(node.value)
    with np.errstate(all="ignore"):
        result = _evaluate_node(node, inputs, states)
    return result if np.ndim(result) else np.full(inputs.row_count, result)


def evaluate_floats(node: Node, inputs: Inputs, states: TransformStates) -> Array:
    return np.ascontiguousarray(evaluate_expression(node, inputs, states), dtype=np.float64)


def _evaluate_node(node: Node, inputs: Inputs, states: TransformStates) -> Any:
    if node.is_shift:
        # A shifted column stores an undefined value as inf, since NaN would be missing. It must not compare as large.
        values = evaluate_floats(node, inputs, states)
        return np.where(values == np.inf, np.nan, values)
    if node.kind == "name":
        return (
            evaluate_floats(node, inputs, states) if node.value in inputs.values else np.float64(CONSTANTS[node.value])
        )
    if node.kind == "literal":
        return np.float64(node.value)
    if comparison := match_text_comparison(node):
        matches = _match_level(inputs, *comparison)
        return matches if node.value == "==" else 1 - matches
    if is_comparison(node):
        return _evaluate_comparison(node, inputs, states)
    if _is_membership(node):
        equalities = (_evaluate_node(equality, inputs, states) == 1 for equality in logic.list_equalities(node))
        return reduce(np.logical_or, equalities, np.False_).astype(np.float64)
    if node.is_call_to("is.na"):
        inputs = inputs.with_preprocessing(None)
        if _is_categorical_column(node.children[0], inputs):
            return (inputs.get_categorical(node.children[0].value).codes < 0).astype(np.float64)
    if node in states:
        call = parse_transform_call(node)
        return call.transform.columns(states[node], [evaluate_floats(call.arguments[0], inputs, states)], False)[0]
    first, *others = _evaluate_children(node, inputs, states)
    if node.is_call_to(*DATE_FUNCTIONS):
        return DATE_FUNCTIONS[node.value](first, inputs.get_time_zone(node.list_columns()))
    if node.kind == "call":
        return FUNCTIONS[node.value](first, *others)
    if node.kind == "not":
        return logic.compute_not(first)
    if node.kind == "binary":
        return _apply_operator(node.value, first, others[0])
    if node.kind == "sum":
        for sign, other in zip(node.value[1:], others, strict=True):
            first = _OPERATORS[sign](first, other)
    return -first if node.kind == "negate" else first


def _is_categorical_column(node: Node, inputs: Inputs) -> bool:
    return node.kind == "name" and isinstance(inputs.values.get(node.value), Categorical)


def _evaluate_children(node: Node, inputs: Inputs, states: TransformStates) -> list[Any]:
    date_operands = list_date_operands(node)

    def evaluate_child(child: Node) -> Any:
        if is_text_literal(child):
            return np.float64(_parse_date_literal(child.value, inputs.get_time_zone(node.list_columns())))
        if child in date_operands and _is_categorical_column(child, inputs):
            return parse_text_dates(inputs, child.value)
        return _evaluate_node(child, inputs, states)

    return list(map(evaluate_child, node.children))


def is_boolean_level(level: str, column_type: ColumnType | None) -> bool:
    """Return whether `level` names a boolean, in any letter case. In a text column, letter case is significant."""
    if column_type is None or column_type.is_case_sensitive:
        return False
    return column_type.kind in ("boolean", "label") and level.lower() in ("true", "false")


def _match_level(inputs: Inputs, name: str, level: str) -> Array:
    """Return 1 where column `name` has the level or the date `level`."""
    categorical = inputs.get_raw_categorical(name)
    time_zone = inputs.get_time_zone([name])
    if categorical.levels.dtype.kind in "fiu" and (days := _parse_date_literal(level, time_zone)) is not None:
        matches = convert_days(categorical.levels.astype(np.float64)) == convert_days(np.array([days]))
    elif is_boolean_level(level, inputs.types.get(name)):
        matches = np.array([text.lower() == level.lower() for text in format_level_names(categorical.levels)], bool)
    else:
        matches = LevelIndex(np.array([level], dtype=object)).find_levels(categorical.levels) == 0
    is_missing_a_level = inputs.preprocessing is not None and name in inputs.preprocessing.categoricals
    return np.append(matches, 0.0 if is_missing_a_level else np.nan)[categorical.codes]


def _evaluate_comparison(node: Node, inputs: Inputs, states: TransformStates) -> Any:
    """Return 1 where every adjacent pair of operands satisfies its operator, at the precision of the stored values."""
    decimal_inputs = inputs.with_decimals(node.list_columns())
    values = _evaluate_children(node, decimal_inputs, states)
    stored = [inputs.values.get(child.value) if child.kind == "name" else None for child in node.children]
    result = 1.0
    for index, operator in enumerate(node.value if node.kind == "chain" else [node.value]):
        left, right = values[index : index + 2]
        for column in filter(is_narrow_float, stored[index : index + 2]):
            left, right = _round_to_dtype(left, column), _round_to_dtype(right, column)
        result = result * _apply_operator(operator, left, right)
    return result


def _round_to_dtype(values: Any, column: Any) -> Any:
    """Round to the type of `column`, except where that would underflow to zero."""
    rounded = np.asarray(values).astype(column.dtype)
    return np.where(rounded == 0, values, rounded)


def _apply_operator(operator: str, left: Any, right: Any) -> Any:
    if operator == "**" and np.ndim(right) == 0 and right != 0:
        return left ** float(right)  # the operator has fast paths for squares and roots
    result = _OPERATORS[operator](left, right)
    if operator in COMPARISONS or operator == "**":
        return np.where(np.isnan(left) | np.isnan(right), np.nan, result)
    return result
