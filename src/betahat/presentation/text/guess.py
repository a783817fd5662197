"""The text summary of a model with chosen coefficients."""

from betahat.inference.result import FitResult
from betahat.linalg.types import Array
from betahat.presentation.text.numbers import format_number
from betahat.presentation.text.summary import escape_control_characters, format_text_table


def format_guess(result: FitResult, gradient: Array) -> str:
    estimate = result.estimate
    columns = {
        "term": list(estimate.names),
        "chosen": [format_number(value, 6) for value in result.coef.tolist()],
        "gradient": list(map(format_number, gradient.tolist())),
    }
    heading = f"{escape_control_characters(result.formula)}, with chosen coefficients"
    footer = f"RSS {format_number(estimate.rss)}, loss {format_number(estimate.rss / estimate.n)}"
    return "\n".join([heading, "", *format_text_table(columns), "", footer])
