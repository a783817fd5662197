"""Format version 1 read `a < x < b` as `(a < x) < b`. Its records get the parentheses that say so."""

import re
from typing import Any

from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Node


def parenthesize_chains(record: dict[str, Any]) -> dict[str, Any]:
    tree = parse_expression(record["formula"])
    labels = {
        node.label: parse_expression(_rewrite_node(node)).label for node in tree.iter_nodes() if node.kind == "chain"
    }
    if not labels:
        return record
    pattern = re.compile("|".join(map(re.escape, sorted(labels, key=len, reverse=True))))
    coefficients = [
        row | {"term": pattern.sub(lambda match: labels[match[0]], row["term"])}
        for row in record.get("coefficients", ())
    ]
    return record | {"formula": _rewrite_node(tree), "coefficients": coefficients}


def _rewrite_node(node: Node) -> str:
    inner_operands = range(1, len(node.children) - 1) if node.kind == "chain" else range(0)
    text, position = "(" * len(inner_operands), node.start
    for index, child in enumerate(node.children):
        text += node.text[position : child.start] + _rewrite_node(child) + ")" * (index in inner_operands)
        position = child.end
    return text + node.text[position : node.end]
