"""The summary of a fit, for a terminal and for a notebook."""

import math
import textwrap
import unicodedata
from html import escape

import numpy as np

from betahat.errors import format_count
from betahat.estimation.estimate import Capability
from betahat.estimation.precision import compute_condition_number, estimate_digits
from betahat.estimation.statistics import compute_within_r2
from betahat.inference.result import FitResult
from betahat.presentation.text.numbers import align_decimals, format_number, format_p_value

_LINE_WIDTH = 100
_MAX_ROWS = 200
_FULL_TABLE_NAME = "table()"
# The condition number takes longer than the fit beyond this many columns.
_MAX_CONDITION_COLUMNS = 500


def describe_fit(result: FitResult) -> str:
    """Return one line on the rows, the weights and the covariance type."""
    estimate = result.estimate
    options, dropped = estimate.design.options, estimate.equations.sums.dropped.incomplete
    parts = [format_count(estimate.n, "row") + (f" ({dropped:,} dropped)" if dropped else "")]
    parts += [f"where {escape_control_characters(options.subset)}"] if options.subset else []
    parts += [f"weighted by {options.weights}"] if options.weights else []
    parts += [f"counted by {options.freq}"] if options.freq else []
    parts += estimate.equations.fixed_effects.describe_levels()
    kind = result.covariance.kind
    errors = f"{kind} standard errors" if isinstance(kind, str) else f"standard errors {kind}"
    parts.append(estimate.solver.describe_estimate(estimate, format_number))
    parts += [errors] if estimate.solver.has_capability(Capability.STANDARD_ERRORS) else []
    return ", ".join(filter(None, parts))


def format_coefficient_columns(result: FitResult) -> dict[str, list[str]]:
    """Return the table as text by heading. A smooth has one row, with its effective degrees of freedom."""
    rows, smooths = np.flatnonzero(result.is_parametric)[:_MAX_ROWS], result.estimate.smooths
    columns = {name: values[rows].tolist() for name, values in result.compute_table_columns().items()}
    text_columns = {"estimate": [format_number(value, 6) for value in columns["estimate"]]}
    if result.estimate.solver.has_capability(Capability.STANDARD_ERRORS):
        text_columns["se"] = list(map(format_number, columns["se"]))
        text_columns["t"] = [f"{t:.2f}" if abs(t) < 1e6 else format_number(t, 3) for t in columns["t"]]
        text_columns["p"] = list(map(format_p_value, columns["p"]))
        text_columns |= {
            "2.5%": list(map(format_number, columns["lower"])),
            "97.5%": list(map(format_number, columns["upper"])),
        }
    for row, value in enumerate(columns["estimate"]):
        for heading, texts in text_columns.items() if math.isnan(value) else ():
            texts[row] = "aliased" if heading == "estimate" else ""
    if smooths:
        text_columns = {heading: texts + [""] * len(smooths) for heading, texts in text_columns.items()}
        text_columns["effective df"] = [""] * len(rows) + [f"{smooth.edf:.2f}" for smooth in smooths]
    return {"term": [result.estimate.names[row] for row in rows] + [smooth.name for smooth in smooths]} | text_columns


def count_omitted_terms(result: FitResult) -> int:
    return max(int(result.is_parametric.sum()) - _MAX_ROWS, 0)


def format_fit_statistics(result: FitResult) -> dict[str, str]:
    estimate, statistics, test = result.estimate, result.statistics, result.f_test
    uncentred = "" if statistics.centred else ", about zero"
    formatted = {
        "R²": f"{_format_r2(statistics.r2)} (adjusted {_format_r2(statistics.adj_r2)}{uncentred})",
        "Residual error": f"{format_number(math.sqrt(estimate.variance))} on {_format_df(estimate.df_resid)} df",
    }
    if not math.isnan(within_r2 := compute_within_r2(estimate)):
        formatted["Within R²"] = f"{_format_r2(within_r2)} (after the absorbed effects)"
    if not math.isnan(test.f):
        p = format_p_value(test.p)
        df_text = f"{_format_df(test.df_tested)} and {_format_df(test.df_error)} df"
        formatted["F"] = f"{format_number(test.f)} on {df_text}, p {p.replace('<', '< ') if '<' in p else f'= {p}'}"
    if not math.isnan(statistics.aic):
        formatted["AIC"] = f"{statistics.aic:,.1f} (BIC {statistics.bic:,.1f})"
    formatted["Precision"] = f"{int(estimate_digits(estimate))} digits"
    if 0 < estimate.explicit_rank <= _MAX_CONDITION_COLUMNS:
        formatted["Precision"] += f", at a condition number of {format_number(compute_condition_number(estimate), 2)}"
    return formatted


def _format_r2(value: float) -> str:
    """Show enough digits to tell a close fit from a perfect one."""
    return format_number(value) if math.isnan(value) else f"{value:.{4 if not 0.9999 < value < 1 else 10}f}"


def _format_df(df: float) -> str:
    return f"{df:,.0f}" if df == int(df) else f"{df:,.1f}"


def _describe_omitted_terms(result: FitResult, full_table_name: str = _FULL_TABLE_NAME) -> list[str]:
    omitted_count = count_omitted_terms(result)
    return [f"... and {omitted_count:,} more terms; {full_table_name} has them all."] if omitted_count > 0 else []


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that a name cannot inject terminal escape sequences."""
    return "".join(c if unicodedata.category(c) != "Cc" else repr(c)[1:-1] for c in text)


def measure_display_width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def format_text_table(text_columns: dict[str, list[str]], label_count: int = 1) -> list[str]:
    """Return the lines of a table. The first `label_count` columns are left-aligned, and the others numeric."""
    columns = []
    for index, (heading, texts) in enumerate(text_columns.items()):
        texts = [
            escape_control_characters(text)
            for text in (heading, *(texts if index < label_count else _align_numbers(texts)))
        ]
        width = max(map(measure_display_width, texts))
        paddings = [" " * (width - measure_display_width(text)) for text in texts]
        pairs = zip(texts, paddings, strict=True)
        columns.append([text + padding if index < label_count else padding + text for text, padding in pairs])
    lines = ["  ".join(row) for row in zip(*columns, strict=True)]
    return [line.rstrip() for line in (lines[0], "-" * measure_display_width(lines[0]), *lines[1:])]


def _align_numbers(texts: list[str]) -> list[str]:
    return texts if any("e" in text for text in texts) else align_decimals(texts)


def format_text_summary(result: FitResult, notes: bool = True, full_table_name: str = _FULL_TABLE_NAME) -> str:
    lines = [
        escape_control_characters(" ".join(result.formula.split())),
        escape_control_characters(describe_fit(result)),
        "",
    ]
    lines += [
        *format_text_table(format_coefficient_columns(result)),
        *_describe_omitted_terms(result, full_table_name),
        "",
    ]
    lines += [f"{name:<16}{value}" for name, value in format_fit_statistics(result).items()]
    if notes and result.notes:
        lines += ["", "Notes"]
        for note in result.notes:
            lines += textwrap.wrap(
                escape_control_characters(note.text), _LINE_WIDTH, initial_indent="- ", subsequent_indent="  "
            )
    return "\n".join(lines)


def format_html_summary(result: FitResult) -> str:
    """Return a fragment that takes its colours and fonts from the page around it."""

    def format_row(tag: str, texts: tuple[str, ...], value_alignment: str = "right") -> str:
        alignments = ["left", *[value_alignment] * (len(texts) - 1)]
        elements = (
            f'<{tag} style="text-align:{alignment}">{escape(text)}</{tag}>'
            for alignment, text in zip(alignments, texts, strict=True)
        )
        return f"<tr>{''.join(elements)}</tr>"

    text_columns = format_coefficient_columns(result)
    body = "".join(format_row("td", texts) for texts in zip(*text_columns.values(), strict=True))
    statistics = "".join(format_row("td", pair, "left") for pair in format_fit_statistics(result).items())
    note_texts = [*_describe_omitted_terms(result), *(note.text for note in result.notes)]
    notes = "".join(f"<li>{escape(text)}</li>" for text in note_texts)
    # The classes keep notebooks from reading dollar signs in names as mathematics.
    return (
        '<div class="betahat tex2jax_ignore mathjax_ignore" style="font-variant-numeric:tabular-nums">'
        f"<p><code><b>{escape(result.formula)}</b></code><br>{escape(describe_fit(result))}</p>"
        f"<table><thead>{format_row('th', tuple(text_columns))}</thead><tbody>{body}</tbody></table>"
        f"<table><tbody>{statistics}</tbody></table>{f'<ul>{notes}</ul>' if notes else ''}</div>"
    )
