"""The coefficients of one categorical term along its levels, with the reference level at zero."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betahat.encoding.coding import compute_level_order
from betahat.encoding.layout import Layout
from betahat.encoding.structure import Term
from betahat.errors import BetahatError, suggest_match
from betahat.inference.result import FitResult
from betahat.presentation.plots.coefficients import build_coefficient_panel
from betahat.presentation.plots.panel import Panel, build_axis
from betahat.presentation.plots.style import DATA, MUTED, build_marker_trace, escape_text
from betahat.sources.categorical import parse_number

_MAX_TICKS = 25


def is_event_study(term: Term) -> bool:
    """Return whether `term` is an `i()` term with one coefficient for each level of one categorical."""
    return len(term.grouping) == len(term.dense) == 1 and term.variables[0].node.is_call_to("i")


def build_terms_panel(result: FitResult, terms: str | Sequence[str], level: float, standardize: bool = False) -> Panel:
    """Plot the named terms or coefficients. A single `i()` term is drawn as an event study, unless `standardize`."""
    layout, names = result.estimate.layout, result.estimate.names
    reported = [term for term in layout.spans if not term.absorbed]
    indicators = [term for term in reported if term.variables and term.variables[0].node.is_call_to("i")]
    terms_by_name = {term.variables[0].label: term for term in indicators} | {term.label: term for term in reported}
    terms_by_name |= {term.variables[0].node.label: term for term in indicators}
    requested = list(terms) if isinstance(terms, list | tuple) and terms else [terms]
    columns: list[int] = []
    for name in map(str, requested):
        if name in terms_by_name:
            term = terms_by_name[name]
            span = [column - layout.absorbed_column_count for column in layout.spans[term]]
            if len(requested) == 1 and is_event_study(term) and not standardize:
                return _build_event_study_panel(result, layout, term, span, level)
            columns += span
        elif name in names:
            columns.append(names.index(name))
        else:
            hint = suggest_match(name, [*terms_by_name, *names])
            raise BetahatError(f"`terms` names {name!r}, which is neither a term nor a coefficient.", hint)
    return build_coefficient_panel(result, level, columns, standardize)


def _build_event_study_panel(result: FitResult, layout: Layout, term: Term, columns: list[int], level: float) -> Panel:
    variable, table = term.variables[0], result.compute_table_columns(level)
    coding = layout.get_coding(variable)
    labels = np.array([escape_text(name) for name in coding.names], dtype=object)
    numbers = [parse_number(name) for name in coding.names]
    if None in numbers:
        # The coding has the reference level first, out of its sorted position.
        unreferenced = replace(variable, baseline=None)
        positions = np.argsort(compute_level_order(unreferenced, result.estimate.design, coding.levels))
    else:
        positions = np.array(numbers)
    plotted = np.array(layout.indexes.list_named_levels(term, variable), dtype=int)
    values = table["estimate"][columns]
    hover = "%{text}: %{y:.6~g}<extra></extra>"
    traces = [
        build_marker_trace(positions[plotted], values, "estimate", DATA, 8, text=labels[plotted], hovertemplate=hover)
    ]
    caption = "Estimates"
    if np.isfinite(half_widths := table["upper"][columns] - values).any():
        traces[0]["error_y"] = {"array": half_widths, "thickness": 2, "width": 0, "color": DATA}
        caption += f" with {100 * level:g}% confidence intervals"
    if layout.has_baseline(term, variable):
        reference = build_marker_trace(
            positions[:1], [0.0], "reference", MUTED, 9, text=labels[:1], hovertemplate=hover
        )
        reference["marker"] |= {"color": "white", "line": {"color": MUTED, "width": 2}}
        traces.append(reference)
        caption += f", relative to {variable.label} = {coding.names[0]}"
    ticks = {"tickvals": positions, "ticktext": labels} if None in numbers or len(labels) <= _MAX_TICKS else {}
    yaxis = build_axis("coefficient", zeroline=True, zerolinecolor=MUTED, rangemode="tozero")
    return Panel(term.label, caption + ".", traces, build_axis(variable.label, showgrid=False, **ticks), yaxis)
