"""A lasso path: the coefficients and the cross-validated error, against the penalty."""

from collections.abc import Sequence

import numpy as np
from plotly.graph_objects import Figure

from betahat.estimation.splits import ValidationCurve
from betahat.linalg.types import Array
from betahat.presentation.plots.panel import Panel, build_axis, build_figure
from betahat.presentation.plots.style import (
    BAND,
    MODEL,
    MUTED,
    RULE,
    SERIES,
    Spec,
    build_line_trace,
    build_marker_trace,
    escape_text,
    truncate_text,
)

_MAX_LINES = 200


def plot_path(penalties: Array, names: Sequence[str], standardized: Array, curve: ValidationCurve) -> Figure:
    """`standardized` has a row of coefficients for each penalty."""
    xaxis = build_axis("penalty", type="log", autorange="reversed", exponentformat="power", dtick=1)
    best, best_1se = curve.best_index, curve.best_1se_index
    coefficient_traces = _build_coefficient_traces(penalties, names, standardized, best)
    caption = f"{np.count_nonzero(standardized[best]):,} of {len(names):,} are nonzero at the best penalty."
    if np.count_nonzero(standardized.any(axis=0)) > _MAX_LINES:
        caption += f" The largest {_MAX_LINES} are drawn."
    guides = [
        {"type": "line", "xref": f"x{axis}", "yref": f"y{axis} domain", "x0": x, "x1": x, "y0": 0, "y1": 1}
        | {"line": {"color": MUTED, "width": 1.2, "dash": dash}}
        for axis in ("", "2")
        for x, dash in ((penalties[best], "dash"), (penalties[best_1se], "dot"))
    ]
    layout = {"showlegend": True, "shapes": guides}
    yaxis = build_axis("standardized coefficient", zeroline=True, zerolinecolor=RULE)
    error_caption = (
        f"± 1 standard error. Dashed: best, {penalties[best]:.3g}. Dotted: best_1se, {penalties[best_1se]:.3g}."
    )
    error_traces = _build_error_traces(penalties, np.count_nonzero(standardized, axis=1), curve)
    return build_figure(
        [
            Panel("Coefficients", caption, coefficient_traces, xaxis, yaxis, layout=layout),
            Panel("Cross-validated error", error_caption, error_traces, xaxis, build_axis("RMSE")),
        ]
    )


def _build_coefficient_traces(penalties: Array, names: Sequence[str], standardized: Array, best: int) -> list[Spec]:
    """The largest coefficients at the best penalty have colours and legend entries, and are drawn on top."""
    magnitudes, colors = np.abs(standardized), SERIES[:-1]
    order = np.lexsort([-magnitudes.max(axis=0), -magnitudes[best]])
    traces = []
    for rank, column in enumerate(order[standardized.any(axis=0)[order]][:_MAX_LINES]):
        name, is_named = escape_text(truncate_text(names[column], 30)), rank < len(colors)
        style = (colors[rank], 2.0) if is_named else (RULE, 0.8)
        hover = f"{name}: %{{y:.4~g}}<br>penalty %{{x:.3~g}}<extra></extra>"
        trace = build_line_trace(penalties, standardized[:, column], name, *style, hovertemplate=hover)
        traces.append(trace | {"showlegend": is_named, "legendrank": rank})
    return traces[::-1]


def _build_error_traces(penalties: Array, nonzero_counts: Array, curve: ValidationCurve) -> list[Spec]:
    errors, margins = curve.errors, np.nan_to_num(curve.standard_errors)
    outline = np.sqrt(np.concatenate([errors + margins, (errors - margins).clip(0)[::-1]]))
    band = build_line_trace(np.concatenate([penalties, penalties[::-1]]), outline, "band", BAND, 0)
    hover = "RMSE %{y:.4~g}<br>penalty %{x:.3~g}<br>%{customdata} nonzero<extra></extra>"
    line = build_line_trace(penalties, np.sqrt(errors), "RMSE", MODEL, customdata=nonzero_counts, hovertemplate=hover)
    marked = [curve.best_index, curve.best_1se_index]
    markers = build_marker_trace(penalties[marked], np.sqrt(errors[marked]), "selected", MODEL, 8, hoverinfo="skip")
    traces = [band | {"fill": "toself", "fillcolor": BAND, "hoverinfo": "skip"}, line, markers]
    return [trace | {"showlegend": False} for trace in traces]
