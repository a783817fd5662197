"""Nodes and terms as text that parses to them."""

from collections.abc import Sequence

from betahat.formula.syntax import Node, quote_name
from betahat.formula.terms import ExpandedTerms, Formula


def format_formula(formula: Formula, expanded: ExpandedTerms) -> str:
    """Return `formula`, which has one response and no instruments, with `expanded` as its right side."""
    summands = ["0"] * (not expanded.intercept) + [*map(_format_term, expanded.terms)]
    summands += map(get_source_text, expanded.offsets)
    absorbed = " + ".join(map(get_source_text, formula.absorbed))
    return f"{get_source_text(formula.responses[0])} ~ {' + '.join(summands) or '1'}{absorbed and ' | '}{absorbed}"


def get_source_text(node: Node) -> str:
    """A name that a dot expands to has no location in the formula."""
    return node.text[node.start : node.end] or quote_name(node.value)


def _format_term(term: Sequence[Node]) -> str:
    """The text of i(period, treated) includes its second variable."""
    calls = [node for node in term if node.is_call_to("i")]
    return ":".join(get_source_text(node) for node in term if not any(c.start < node.start < c.end for c in calls))
