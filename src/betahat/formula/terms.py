"""R's term algebra: a syntax tree to responses, terms, offsets and absorbed variables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from operator import or_

from betahat import limits
from betahat.formula.instruments import FirstStage, split_first_stage
from betahat.formula.parser import parse_expression
from betahat.formula.shifts import Shift, extract_shifts
from betahat.formula.syntax import Node
lazy from betahat.formula.indicators import split_indicator_call
lazy from betahat.formula.smooths import split_smooth_call


@dataclass(frozen=True)
class Formula:
    """A parsed formula, its dot not yet expanded."""

    text: str
    responses: tuple[Node, ...]  # empty in a one-sided formula, "~ x"
    right: Node
    absorbed: tuple[Node, ...]
    names: tuple[Node, ...]  # each distinct column reference
    has_dot: bool
    first_stage: FirstStage | None = None
    shifts: dict[str, Shift] = field(compare=False, kw_only=True)  # by the column name that stands for each


@dataclass(frozen=True)
class ExpandedTerms:
    intercept: bool
    terms: tuple[tuple[Node, ...], ...]  # main effects first; within a term, variables in order of appearance
    offsets: tuple[Node, ...]
    endogenous: tuple[tuple[Node, ...], ...] = ()
    instruments: tuple[tuple[Node, ...], ...] = ()

    @property
    def all_terms(self) -> tuple[tuple[Node, ...], ...]:
        return *self.endogenous, *self.terms, *self.instruments


def parse_formula(text: str) -> Formula:
    return _parse_formula(text) if isinstance(text, str) else _parse_formula.__wrapped__(text)


@lru_cache(maxsize=256)
def _parse_formula(text: str) -> Formula:
    shifts: dict[str, Shift] = {}
    tree = extract_shifts(parse_expression(text), shifts)
    if tree.kind != "binary" or tree.value != "~":
        raise tree.build_error("A formula needs a response, a tilde and predictors, as in 'y ~ x'.")
    left, right, first_stage = split_first_stage(tree)
    absorbed: tuple[Node, ...] = ()
    if right.kind == "binary" and right.value == "|":
        right, absorbed = right.children[0], _split_sum(right.children[1])
    names = tuple(dict.fromkeys(node for node in tree.iter_nodes() if node.kind == "name"))
    has_dot = any(node.kind == "dot" for node in right.iter_nodes())
    return Formula(text, _split_responses(left), right, absorbed, names, has_dot, first_stage, shifts=shifts)


def _split_responses(left: Node) -> tuple[Node, ...]:
    if left.kind == "list" and not left.children:
        return ()
    if left.is_call_to("cbind", "c") and left.children:
        return tuple(dict.fromkeys(left.children))
    return _split_sum(left) if all(child.list_columns() for child in _split_sum(left)) else (left,)


def _split_sum(node: Node) -> tuple[Node, ...]:
    return tuple(dict.fromkeys(node.children)) if node.kind == "sum" and "-" not in node.value else (node,)


def expand_terms(formula: Formula, dot_columns: Sequence[str]) -> ExpandedTerms:
    """Expand the right side, substituting `dot_columns` for each dot."""
    expanded = _expand_side(formula, formula.right, dot_columns)
    if formula.first_stage is None:
        return expanded
    roles, sides = dict.fromkeys(map(frozenset, expanded.terms), "exogenous"), []
    for role, node in zip(("endogenous", "an instrument"), formula.first_stage, strict=True):
        side = _expand_side(formula, node, ())
        if not side.terms or side.offsets or not side.intercept or any(n.kind == "dot" for n in node.iter_nodes()):
            raise node.build_error(
                "Each side of the first stage needs at least one term, and takes no dot, offset or intercept option.",
                "Write 'y ~ x | d ~ z', where z is the instrument for d.",
            )
        for term in side.terms:
            if (first_role := roles.setdefault(frozenset(term), role)) != role:
                raise term[0].build_error(
                    f"{':'.join(variable.label for variable in term)} is both {first_role} and {role}.",
                    "List it once. Exogenous terms are their own instruments.",
                )
        sides.append(side.terms)
    return replace(expanded, endogenous=sides[0], instruments=sides[1])


def _expand_side(formula: Formula, side: Node, dot_columns: Sequence[str]) -> ExpandedTerms:
    algebra = _TermAlgebra(dot_columns)
    masks = sorted(algebra.expand_node(side, is_added=True), key=int.bit_count)
    variables = list(algebra.variable_masks)
    # The categorical of i() comes first in its term, as in period[3]:treated.
    terms = tuple(
        tuple(sorted((variables[bit] for bit in _iter_set_bits(mask)), key=lambda node: not node.is_call_to("i")))
        for mask in masks
    )
    for term in terms:
        if len(term) > 1 and (offset := next((node for node in term if node.is_call_to("offset")), None)):
            raise offset.build_error("An offset cannot be part of an interaction.")
        if len(term) == 1 and term[0] in formula.responses:
            raise term[0].build_error(f"{term[0].label} is the response, so it cannot be a predictor too.")
    offsets = tuple(term[0] for term in terms if term[0].is_call_to("offset"))
    return ExpandedTerms(algebra.intercept, tuple(term for term in terms if not term[0].is_call_to("offset")), offsets)


def _iter_set_bits(mask: int) -> Iterable[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class _TermAlgebra:
    """A term is a bit mask over the variables. Sets of terms are dicts, which keep their order."""

    def __init__(self, dot_columns: Sequence[str]) -> None:
        self.dot_columns = dot_columns
        self.variable_masks: dict[Node, int] = {}
        self.intercept = True

    def register_variable(self, node: Node) -> int:
        if len(self.variable_masks) > limits.MAX_TERMS:
            raise node.build_error(f"The formula has more than {limits.MAX_TERMS:,} variables.")
        return self.variable_masks.setdefault(node, 1 << len(self.variable_masks))

    def expand_node(self, node: Node, is_added: bool) -> dict[int, None]:
        if node.is_call_to("i"):
            return {reduce(or_, map(self.register_variable, split_indicator_call(node))): None}
        if node.is_call_to("s"):
            smooth, *groups = map(self.register_variable, split_smooth_call(node))
            return dict.fromkeys([*(groups if is_added else ()), smooth | sum(groups)])
        if node.kind in ("name", "call"):
            return {self.register_variable(node): None}
        if node.kind == "dot":
            return dict.fromkeys(self.register_variable(Node("name", name)) for name in self.dot_columns)
        if node.kind == "literal" and type(node.value) is float and node.value in (0, 1):
            self.intercept = is_added == bool(node.value)
            return {}
        if node.kind == "group":
            return self.expand_node(node.children[0], is_added)
        if node.kind == "negate":
            self.expand_node(node.children[0], not is_added)
            return {}
        if node.kind == "sum":
            return self.expand_sum(node, is_added)
        if node.kind == "binary" and node.value == "**":
            return self.expand_power(node, is_added)
        if node.kind == "binary" and node.value in (":", "*", "/"):
            return self.expand_product(node, is_added)
        if node.kind == "binary" and node.value in ("~", "|"):
            raise node.build_error(f"A formula has at most one '{node.value}', outside all parentheses.")
        raise node.build_error("This is not a term.", f"For arithmetic, write I({node.label}).")

    def expand_sum(self, node: Node, is_added: bool) -> dict[int, None]:
        masks: dict[int, None] = {}
        for sign, child in zip(node.value, node.children, strict=True):
            if sign == "+":
                masks |= self.expand_node(child, is_added)
                _check_term_count(node, len(masks))
            else:
                for mask in self.expand_node(child, not is_added):
                    masks.pop(mask, None)
        return masks

    def expand_product(self, node: Node, is_added: bool) -> dict[int, None]:
        if any(child.kind == "literal" for child in node.children):
            raise node.build_error("This is not a term.", f"For arithmetic, write I({node.label}).")
        left, right = (self.expand_node(child, is_added) for child in node.children)
        if node.value == "/":
            return left | _build_interactions(node, [reduce(or_, left, 0)], right)
        return (left | right if node.value == "*" else {}) | _build_interactions(node, left, right)

    def expand_power(self, node: Node, is_added: bool) -> dict[int, None]:
        base, exponent = self.expand_node(node.children[0], is_added), node.children[1].value
        if len(base) == 1:
            name, power = (child.label for child in node.children)
            raise node.build_error(
                f"In a formula, ** crosses terms, so {node.label} would be just {name}.",
                f"Write I({node.label}) for that power, or poly({name}, {power}) for all powers up to it.",
            )
        if type(exponent) is not float or not exponent.is_integer() or exponent < 1:
            raise node.children[1].build_error("Terms can be crossed only to an integer power of 1 or more.")
        result = base
        for _ in range(min(int(exponent), len(base)) - 1):
            result, previous_count = _build_interactions(node, base, result), len(result)
            if len(result) == previous_count:
                break
        return result


def _build_interactions(node: Node, left: Iterable[int], right: Iterable[int]) -> dict[int, None]:
    masks: dict[int, None] = {}
    right_masks = list(right)
    for left_count, first in enumerate(left, 1):
        masks |= dict.fromkeys(first | second for second in right_masks)
        # Duplicate products count towards the limit too, which bounds the running time.
        _check_term_count(node, max(len(masks), left_count * len(right_masks) // 50))
    return masks


def _check_term_count(node: Node, term_count: int) -> None:
    if term_count > limits.MAX_TERMS:
        raise node.build_error(f"This expands to more than {limits.MAX_TERMS:,} terms.", "Cross fewer variables.")
