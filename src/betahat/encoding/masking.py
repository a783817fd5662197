"""Which missing values make a row incomplete. As in R, `a | b` and `ifelse(a, b, c)` may not need every operand."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from betahat.encoding.design import Design
from betahat.encoding.expressions import evaluate_expression
from betahat.encoding.inputs import Inputs
from betahat.encoding.logic import can_mask_missing
from betahat.encoding.structure import Structure
from betahat.encoding.transforms import TRANSFORMS
from betahat.formula.syntax import Node
from betahat.linalg.types import Array


@lru_cache(maxsize=256)
def list_maskable_columns(structure: Structure) -> tuple[str, ...]:
    """Return the columns whose missing values may not reach the sums as NaN."""
    nodes = (node for root in structure.expressions for node in root.iter_nodes() if can_mask_missing(node))
    return tuple(dict.fromkeys(name for node in nodes for name in node.list_columns()))


def find_missing_inputs(design: Design, inputs: Inputs, roots: tuple[Node, ...]) -> dict[str, Array]:
    """Return, by column, the rows in which a missing value leaves an expression or an option without a value."""
    names = (name for name in inputs.values if name not in design.imputed_columns)
    masks = {name: mask for name in names if (mask := inputs.find_missing(name)) is not None}
    options = design.options
    maskable = (masks.keys() & list_maskable_columns(design.structure)) - {*options.weight_columns, *options.required}
    for name in maskable:
        consumers = (node for root in roots for node in iter_consumers(root) if name in node.list_columns())
        is_needed = np.zeros(inputs.row_count, dtype=bool)
        for node in consumers:
            is_needed |= node.kind == "name" or np.isnan(evaluate_expression(node, inputs, {}))
        masks[name] = masks[name] & is_needed
    return {name: mask for name, mask in masks.items() if name not in maskable or mask.any()}


def iter_consumers(node: Node) -> Iterator[Node]:
    """Yield the outermost masking expressions, and the columns outside them.

    Rows are selected before transforms are fitted, so an expression that contains one needs all its operands.
    """
    if node.kind == "name" or (
        can_mask_missing(node) and not any(n.is_call_to(*TRANSFORMS) for n in node.iter_nodes())
    ):
        yield node
    else:
        for child in node.children:
            yield from iter_consumers(child)
