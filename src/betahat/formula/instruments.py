"""The part of a formula that names endogenous terms and their instruments, in fixest's or linearmodels' spelling."""

from dataclasses import replace
from typing import NamedTuple

from betahat.formula.syntax import Node

_EXAMPLE = "Write 'y ~ x | d ~ z' or 'y ~ x + [d ~ z]', where z is the instrument for d."


class FirstStage(NamedTuple):
    endogenous: Node
    instruments: Node


def split_first_stage(tree: Node) -> tuple[Node, Node, FirstStage | None]:
    """Return the left side of the formula `tree`, its right side without the first stage, and the first stage."""
    left, right = tree.children
    if not _is_operator(left, "~"):
        right, first_stages = _remove_brackets(right)
        if len(first_stages) > 1:
            raise tree.build_error("A formula has at most one first stage.", "Write [d1 + d2 ~ z1 + z2].")
        return left, right, first_stages[0] if first_stages else None
    responses, predictors = left.children
    if _is_operator(responses, "~") or not _is_operator(predictors, "|"):
        raise left.build_error("A formula has at most one '~', unless the second gives instruments.", _EXAMPLE)
    if _is_operator(right, "|"):
        raise right.build_error("Absorbed effects come before the instruments.", "Write 'y ~ x | firm | d ~ z'.")
    return responses, predictors.children[0], FirstStage(predictors.children[1], right)


def _is_operator(node: Node, operator: str) -> bool:
    return node.kind == "binary" and node.value == operator


def _remove_brackets(node: Node) -> tuple[Node, list[FirstStage]]:
    """Replace each added `[d ~ z]` with an empty sum, which has no terms."""
    if node.kind == "list" and len(node.children) == 1 and _is_operator(node.children[0], "~"):
        return replace(node, kind="sum", value="", children=()), [FirstStage(*node.children[0].children)]
    signs = node.value if node.kind == "sum" else "+-" if _is_operator(node, "|") else ""
    children, first_stages = list(node.children), []
    for index in (index for index, sign in enumerate(signs) if sign == "+"):
        children[index], removed = _remove_brackets(children[index])
        first_stages += removed
    return replace(node, children=tuple(children)) if first_stages else node, first_stages
