"""Numbers and equations as a textbook prints them."""

import re

from betahat.formula.syntax import Node
from betahat.inference.result import FitResult
from betahat.presentation.text.numbers import format_number

_MAX_EQUATION_TERMS = 4
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def format_plot_number(value: float, digits: int = 4) -> str:
    """Format `value` with a Unicode minus sign and no trailing zeros. Four digits, as in a year, are not grouped."""
    text = format_number(value, digits)
    text = text.replace(",", "") if abs(value) < 1e4 else text
    return (text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text).replace("-", "−")


def format_signed_number(value: float) -> str:
    """Format `value` as a term after the first."""
    return f"{'−' if value < 0 else '+'} {format_plot_number(abs(value))}"


def format_expression(node: Node) -> str:
    """Return the label of `node`, with I(x**2) as x²."""
    if not node.is_call_to("I"):
        return node.label
    text = node.label[2:-1]
    if not any("**" in name for name in node.list_columns()):
        text = re.sub(r"\*\*(\d+)(?![\w.*])", lambda power: power[1].translate(_SUPERSCRIPTS), text)
    return text if re.fullmatch(r"[\w.]+(\([^()]*\)\w*)?", text) else f"({text})"


def format_equation(result: FitResult, brief: bool = False) -> str:
    """Return the model with its coefficients, or its formula if they are too many. `brief` omits the response."""
    estimate, structure = result.estimate, result.estimate.design.structure
    terms = [(name, value) for name, value in zip(estimate.names, result.coef.tolist(), strict=True) if value == value]
    if not 0 < len(terms) <= _MAX_EQUATION_TERMS or structure.absorbed or any(v.basis for v in structure.variables):
        text = result.formula.partition("~")[2] if brief else result.formula
    else:
        parts = [format_signed_number(value) + ("" if name == "Intercept" else f" {name}") for name, value in terms]
        right_side = " ".join([*parts, *(f"+ {offset.label}" for offset in structure.offsets)])
        text = f"{'ŷ' if brief else estimate.response.label} = {'−' * right_side.startswith('−')}{right_side[2:]}"
    for node in (estimate.response, *(variable.node for variable in structure.variables)):
        for spelling in (node.label, node.text[node.start : node.end]) if node.is_call_to("I") else ():
            text = text.replace(spelling, format_expression(node))
    return " ".join(text.split())
