"""`lag`, `lead` and `diff` read other rows, so the syntax tree refers to each call as a column named by its text."""

from dataclasses import dataclass, replace

from betahat.formula.syntax import Node

SHIFT_FUNCTIONS = ("lag", "lead", "diff")


@dataclass(frozen=True)
class Shift:
    call: Node
    argument: Node
    steps: int  # periods back; negative for a lead

    @property
    def is_difference(self) -> bool:
        return self.call.value == "diff"


def extract_shifts(node: Node, shifts: dict[str, Shift]) -> Node:
    """Return `node` with a name in place of each call, and add the calls to `shifts`, inner ones first."""
    if not node.children and node.kind != "call":
        return node
    children = tuple(extract_shifts(child, shifts) for child in node.children)
    if any(new is not old for new, old in zip(children, node.children, strict=True)):
        node = replace(node, children=children)
    if not node.is_call_to(*SHIFT_FUNCTIONS):
        return node
    shifts.setdefault(node.label, _parse_shift(node))
    return replace(node, kind="name", value=node.label, children=(), is_shift=True)


def _parse_shift(call: Node) -> Shift:
    argument, *options = call.children or (call,)
    if not argument.list_columns() or argument.kind == "keyword" or len(options) > 1:
        raise call.build_error(f"{call.value}() takes a column and a number of periods, as in {call.value}(x, k=2).")
    steps = _parse_steps(options[0]) if options else 1
    return Shift(call, argument, -steps if call.value == "lead" else steps)


def _parse_steps(node: Node) -> int:
    if node.kind == "keyword" and node.value == "k":
        return _parse_steps(node.children[0])
    if node.kind == "negate":
        return -_parse_steps(node.children[0])
    if node.kind != "literal" or type(node.value) is not float or not node.value.is_integer():
        raise node.build_error("k must be one whole number.", "For several lags, write lag(x, 1) + lag(x, 2).")
    return int(node.value)
