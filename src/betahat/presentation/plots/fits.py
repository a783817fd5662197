"""A model drawn over its data, and its basis functions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import BetahatError, format_count, format_list
from betahat.inference.result import FitResult
from betahat.inference.training import TrainingRows
from betahat.linalg.types import Array
from betahat.presentation.plots.data.binned_scatter import BinnedScatter
from betahat.presentation.plots.data.columns import PlotAxis, is_categorical
from betahat.presentation.plots.data.curve import Curve, ModelSection
from betahat.presentation.plots.data.groups import compute_group_scatters, compute_level_offset, resolve_color
from betahat.presentation.plots.equations import format_equation, format_expression, format_plot_number
from betahat.presentation.plots.headings import KeyEntry
from betahat.presentation.plots.panel import Panel, build_axis
from betahat.presentation.plots.scatter import build_predictor_axis, build_scatter_traces, describe_shading, pad_range
from betahat.presentation.plots.style import (
    GUESS,
    INK,
    MODEL,
    RESIDUAL,
    SERIES,
    Spec,
    build_line_trace,
    build_marker_trace,
    escape_text,
    format_translucent,
    truncate_text,
)
from betahat.sources.categorical import format_level
from betahat.sources.temporal import format_levels, is_temporal

# Beyond this count, residual segments overlap too much to read.
MAX_SEGMENTS = 200
_MAX_CAPTION_VALUES = 4


class _Group(NamedTuple):
    """The rows of one colour, and the model at their level."""

    section: ModelSection
    scatter: BinnedScatter
    color: str | None = None
    x_offset: float = 0.0


def _format_fixed_values(section: ModelSection, names: Sequence[str]) -> str:
    types = section.result.estimate.design.types

    def format_value(name: str, value: Any) -> str:
        if is_temporal(types[name]) and is_categorical(section.result.estimate.design, name):
            return format_levels(np.array([value]), types[name])[0]
        if types[name].kind == "date":
            return str(np.datetime64(round(value), "D"))
        return format_plot_number(value) if isinstance(value, float) else format_level(value)

    if len(names) > _MAX_CAPTION_VALUES:
        return f"fixed values of the other {len(names):,} predictors"
    return format_list(f"{name} = {format_value(name, section.fixed_values[name])}" for name in names)


def _build_residual_segments(x: Array, start: Array, end: Array, color: str) -> Spec:
    y = np.column_stack([start, end, np.full(len(x), np.nan)]).ravel()
    return build_line_trace(np.repeat(x, 3), y, "residuals", color, 1, opacity=0.55, hoverinfo="skip")


def _build_curve_traces(curve: Curve, by_level: bool, color: str) -> list[Spec]:
    hover = "%{x}, %{y:.5~g}<extra></extra>"
    if by_level:
        markers = build_marker_trace(curve.x, curve.y, "fit", color, 11, hovertemplate="%{y:.5~g}<extra></extra>")
        markers["marker"]["line"] = {"color": "white", "width": 1}
        if curve.band is not None:
            markers["error_y"] = {"array": curve.band[1] - curve.y, "color": color, "width": 8}
        return [markers]
    traces = [build_line_trace(curve.x, curve.y, "fit", color, hovertemplate=hover)]
    if curve.band is not None:
        # Each run of finite limits is one polygon: the lower limit, then the upper limit reversed.
        finite_indices = np.flatnonzero(np.isfinite(curve.band).all(axis=0))
        runs = np.split(finite_indices, np.flatnonzero(np.diff(finite_indices) > 1) + 1)
        x = np.concatenate([np.r_[curve.x[run], curve.x[run[::-1]], curve.x[run[0]]] for run in runs])
        y = np.concatenate([np.r_[curve.band[0, run], curve.band[1, run[::-1]], np.nan] for run in runs])
        traces.insert(
            0,
            build_line_trace(
                x,
                y,
                "confidence band",
                color,
                0,
                fill="toself",
                fillcolor=format_translucent(color, 0.17),
                hoverinfo="skip",
            ),
        )
    return traces


def _compute_y_range(scatter: BinnedScatter, curve: Curve) -> list[float]:
    """Return a range that covers the data and the curve, but clips the extremes of an oscillating polynomial."""
    low, high = np.nanquantile(curve.y, [0.2, 0.8])
    low, high = min(low, scatter.y_grid.low), max(high, scatter.y_grid.high)
    margin = (high - low) / 4
    y_values = curve.y if curve.band is None else np.vstack([curve.y, curve.band])
    return pad_range(np.clip(np.nanmin(y_values), low - margin, low), np.clip(np.nanmax(y_values), high, high + margin))


def _build_groups_panel(
    section: ModelSection, groups: Sequence[_Group], level: float | None, adjusted: bool, color_name: str | None = None
) -> Panel:
    """Each group has a curve if the model uses `color_name`. Otherwise one curve serves all groups."""
    estimate, scatter = section.result.estimate, reduce(add, (group.scatter for group in groups))
    by_level, is_guess = section.axis.levels is not None, estimate.fixed_coefficients is not None
    fixed_names = [name for name in section.fixed_values if name != color_name]
    traces, curves = [], []
    for group in groups:
        # Only then is the vertical distance from a row to the curve its residual.
        if scatter.point_count <= MAX_SEGMENTS and (adjusted or not fixed_names):
            x, y = group.scatter.points.x, group.scatter.points.y
            traces.append(_build_residual_segments(x, y, group.section.predict_at(x), group.color or RESIDUAL))
        traces += build_scatter_traces(group.scatter, group.color, scatter.point_count)
    for group in groups if color_name in section.fixed_values else [_Group(section, scatter)]:
        curves.append(curve := group.section.compute_curve(group.scatter.x_grid.low, group.scatter.x_grid.high, level))
        color = group.color or (INK if color_name else GUESS if is_guess else MODEL)
        traces += _build_curve_traces(curve._replace(x=curve.x + group.x_offset), by_level, color)
    caption = f"{'Chosen coefficients: ' * is_guess}RSS {format_plot_number(estimate.rss, 5)}"
    if level is not None and any(curve.band is not None for curve in curves):
        caption += f"; {100 * level:g}% confidence {'intervals' if by_level else 'band'}"
    caption += "."
    if fixed_names:
        caption += f" {'Rows and fit' if adjusted else 'Fit'} at {_format_fixed_values(section, fixed_names)}."
    if omitted_count := estimate.n - int(scatter.counts.sum()):
        caption += f" Not drawn: {format_count(omitted_count, 'row')} with a missing value."
    caption += describe_shading(scatter) + (f" By {color_name}:" if color_name else "")
    traces, xaxis = build_predictor_axis(section.axis, traces, scatter.x_grid.low, scatter.x_grid.high)
    y_limits = [limit for curve in curves for limit in _compute_y_range(scatter, curve)]
    y_title = format_expression(estimate.response) + ", adjusted" * bool(adjusted)
    yaxis = build_axis(y_title, range=[min(y_limits), max(y_limits)])
    return Panel(format_equation(section.result), caption, traces, xaxis, yaxis)


def build_section_panel(
    section: ModelSection, scatter: BinnedScatter, level: float | None, adjusted: bool = False
) -> Panel:
    return _build_groups_panel(section, [_Group(section, scatter)], level, adjusted)


def _build_colored_panel(
    section: ModelSection, color: PlotAxis, training: TrainingRows, level: float | None, adjusted: bool
) -> Panel:
    assert color.levels is not None
    sections = [section.fix_value(color.name, value) for value in color.levels.tolist()]
    scatters = compute_group_scatters(sections, color, training, adjusted)
    groups, key = [], []
    for index, label in enumerate(format_levels(color.levels, color.column_type)):
        if (scatter := scatters[index]) is not None:
            offset = 0.0 if section.axis.levels is None else compute_level_offset(index, len(sections))
            groups.append(_Group(sections[index], scatter, SERIES[index], offset))
            key.append(KeyEntry(label, SERIES[index]))
    if not groups:
        raise BetahatError(f"No row has both a value of {color.name!r} and a prediction. Pass color=False.")
    return replace(_build_groups_panel(section, groups, level, adjusted, color.name), key=key)


def build_fit_panel(
    result: FitResult,
    training: TrainingRows,
    by: str | None = None,
    at: Any = None,
    level: float | None = 0.95,
    adjusted: bool = False,
    color: str | bool | None = None,
) -> Panel:
    section = ModelSection.from_result(result, training, by, at)
    if color_axis := resolve_color(section, training, color, at):
        return _build_colored_panel(section, color_axis, training, level, adjusted)
    return build_section_panel(section, section.compute_scatter(training, adjusted), level, adjusted)


def share_axes(panels: Sequence[Panel]) -> list[Panel]:
    limits = [end for panel in panels for end in panel.yaxis["range"]]
    return [replace(panel, yaxis=panel.yaxis | {"range": [min(limits), max(limits)]}) for panel in panels]


def build_basis_panel(result: FitResult, training: TrainingRows, by: str | None = None, at: Any = None) -> Panel:
    section = ModelSection.from_result(result, training, by, at)
    column, by_level = section.axis, section.axis.levels is not None
    low, high = (0.0, 0.0) if by_level else ((extent := column.get_extent(training)).low, extent.high)
    x = section.build_grid(low, high)
    functions = section.compute_basis_functions(x)
    style: Spec = {"hoverlabel": {"namelength": -1}, "mode": "lines+markers" if by_level else "lines"}
    traces = [
        build_line_trace(x, values, escape_text(truncate_text(name, 40)), SERIES[index % len(SERIES)], 2, **style)
        for index, (name, values) in enumerate(functions.items())
    ]
    traces, xaxis = build_predictor_axis(column, traces, low, high)
    caption = f"The columns of X that depend on {column.name}. The fit adds them up, each times its coefficient."
    return Panel(
        "Basis functions", caption, traces, xaxis, build_axis("value of the column"), layout={"showlegend": True}
    )
