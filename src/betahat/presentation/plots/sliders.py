"""Figures with sliders. Each embeds all its states, so it works in a static page."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from plotly.graph_objects import Figure

from betahat.linalg.types import Array
from betahat.presentation.geometry.loss import LossSurface
from betahat.presentation.plots.data.binned_scatter import BinnedScatter
from betahat.presentation.plots.equations import format_expression, format_plot_number, format_signed_number
from betahat.presentation.plots.fits import MAX_SEGMENTS
from betahat.presentation.plots.headings import NARROW_LINE, KeyEntry, format_heading, format_small
from betahat.presentation.plots.loss import build_contour_trace
from betahat.presentation.plots.panel import Panel, build_axis, build_figure
from betahat.presentation.plots.scatter import build_scatter_axes, build_scatter_traces, pad_range
from betahat.presentation.plots.style import (
    DATA,
    GRID,
    GUESS,
    INK,
    MODEL,
    MUTED,
    RESIDUAL,
    Spec,
    build_line_trace,
    build_marker_trace,
    escape_text,
)

_STEP_COUNT = 41
# The step indexes of the height and the slope: at the optimum, which is off centre, and at the start.
_OPTIMUM_INDEXES, _START_INDEXES = (18, 23), (31, 8)
_SLIDER_HEIGHT = 60


class ModelStep(NamedTuple):
    panel: Panel
    rss: float
    training_rmse: float
    loo_rmse: float  # NaN if a row has leverage 1


def _build_slider(name: str, steps: list[Spec], active: int, index: int = 0) -> Spec:
    value = {"prefix": f"{escape_text(name)}: ", "font": {"size": 13, "color": MUTED}, "offset": 4}
    # The ticks' labels are hidden: the current value says the same without the clutter.
    style = {"font": {"color": "rgba(0,0,0,0)"}, "ticklen": 0, "minorticklen": 0, "bgcolor": GRID, "bordercolor": MUTED}
    return {"steps": steps, "active": active, "currentvalue": value, "pad": {"t": 50 + 56 * index}} | style


def _build_slider_figure(panels: Sequence[Panel], sliders: list[Spec]) -> Figure:
    return build_figure(panels, footer_height=_SLIDER_HEIGHT * len(sliders) + 10).update_layout(sliders=sliders)


def _round_to_list(values: Array) -> list:
    """Round to screen resolution, since a step's arrays are saved as text."""
    if values.dtype.kind != "f":
        return values.tolist()
    spread = np.nanmax(values) - np.nanmin(values)
    return (values.round(5 - int(np.log10(spread))) if spread > 0 else values).tolist()


def _build_error_panel(name: str, steps: Mapping[int, ModelStep], active_value: int) -> Panel:
    values = sorted(steps)
    training, loo = np.array([(steps[value].training_rmse, steps[value].loo_rmse) for value in values]).T
    key = [KeyEntry("training", DATA), KeyEntry("leave-one-out", MODEL)]
    style: Spec = {"mode": "lines+markers", "hovertemplate": "%{x}: %{y:.4~g}<extra></extra>"}
    traces = [build_line_trace(values, y, *entry, 2, **style) for y, entry in zip((training, loo), key, strict=True)]
    # The leave-one-out error of a high degree can be large enough to flatten the rest of the curve.
    low, high = training.min(), np.nanmax([*training, *loo])
    high = min(high, 1.5 * np.nanmax([training.max(), np.sort(loo)[0]]))
    caption = "A row with leverage 1 has no leave-one-out error."
    if not np.isnan(loo).all():
        caption = f"Leave-one-out is lowest at {name} = {values[np.nanargmin(loo)]}."
    cursor: Spec = {"type": "line", "xref": "x2", "yref": "y2 domain", "y0": 0, "y1": 1, "layer": "below"}
    cursor |= {"x0": active_value, "x1": active_value, "line": {"color": INK, "width": 1.2, "dash": "dash"}}
    xaxis = build_axis(name, dtick=math.ceil((values[-1] - values[0] + 1) / 8), showgrid=False)
    yaxis = build_axis("RMSE", range=pad_range(low, high))
    return Panel("Prediction error", caption, traces, xaxis, yaxis, layout={"shapes": [cursor]}, key=key)


def _describe_step(step: ModelStep) -> str:
    loo_text = "undefined" if math.isnan(step.loo_rmse) else format_plot_number(step.loo_rmse)
    return f"RSS {format_plot_number(step.rss, 5)}; leave-one-out RMSE {loo_text}."


def build_model_slider(name: str, steps: Mapping[int, ModelStep]) -> Figure:
    """The panels of `steps` have the same rows, and differ in their fit and residuals."""
    start_value, start = next(iter(steps.items()))
    trace_indices = [index for index, trace in enumerate(start.panel.traces) if trace["name"] in ("fit", "residuals")]
    slider_steps = []
    for value, step in steps.items():
        traces = {key: [_round_to_list(step.panel.traces[index][key]) for index in trace_indices] for key in "xy"}
        heading = format_heading(step.panel.title, _describe_step(step), line_width=NARROW_LINE)
        layout = {"annotations[0].text": heading, "shapes[0].x0": value, "shapes[0].x1": value}
        slider_steps.append({"label": str(value), "method": "update", "args": [traces, layout, trace_indices]})
    panels = [replace(start.panel, caption=_describe_step(start)), _build_error_panel(name, steps, start_value)]
    return _build_slider_figure(panels, [_build_slider(name, slider_steps, 0)])


class _LineGrid(NamedTuple):
    """The lines y = height + slope * (x - pivot). An intercept far from the rows would move the line off screen."""

    pivot: float
    heights: Array
    slopes: Array
    rss: Array  # (heights, slopes)

    @staticmethod
    def from_surface(surface: LossSurface, scatter: BinnedScatter) -> _LineGrid:
        (intercept, slope), (weight, x_sum, _) = surface.centre, scatter.sums.sum(axis=1)
        x_span, y_span = (grid.high - grid.low or 1.0 for grid in (scatter.x_grid, scatter.y_grid))
        pivot = round(float(x_sum / weight), -math.floor(math.log10(x_span / 5))) + 0.0
        height_offsets, slope_offsets = ((np.arange(_STEP_COUNT) - index) / 20 for index in _OPTIMUM_INDEXES)
        heights = intercept + slope * pivot + 0.3 * y_span * height_offsets
        slopes = slope + y_span / x_span * slope_offsets
        rss = np.column_stack([surface.compute_rss(heights - value * pivot, value)[:, 0] for value in slopes])
        return _LineGrid(pivot, heights, slopes, rss)


def _build_surface_panel(grid: _LineGrid, height_name: str, row_count: int) -> Panel:
    """The current point is a shape, whose two coordinates the sliders can set separately."""
    loss = grid.rss.T / row_count
    contours = build_contour_trace([grid.slopes, grid.heights], loss, loss.min()) | {"showscale": False}
    x, y = grid.slopes[[_OPTIMUM_INDEXES[1]]], grid.heights[[_OPTIMUM_INDEXES[0]]]
    optimum = build_marker_trace(x, y, "optimum", MODEL, 9, hoverinfo="skip")
    point: Spec = {"type": "circle", "xref": "x2", "yref": "y2", "xsizemode": "pixel", "ysizemode": "pixel"}
    point |= {"x0": -7, "x1": 7, "y0": -7, "y1": 7, "fillcolor": GUESS, "line": {"color": "white", "width": 2}}
    point |= {"xanchor": grid.slopes[_START_INDEXES[1]], "yanchor": grid.heights[_START_INDEXES[0]]}
    xaxis, yaxis = (
        build_axis(name, range=pad_range(values[0], values[-1]), showgrid=False)
        for name, values in [("slope", grid.slopes), (height_name, grid.heights)]
    )
    key = [KeyEntry("your line", GUESS), KeyEntry("least squares", MODEL)]
    return Panel("Loss surface", "", [contours, optimum], xaxis, yaxis, layout={"shapes": [point]}, key=key)


def build_line_slider(surface: LossSurface, scatter: BinnedScatter) -> Figure:
    """Sliders for the height and the slope of a line, neither of which can read the other's position.

    Each sets only its own term, and Plotly stacks the height's trace on the slope's. The slope's slider
    stores the RSS at every height in `layout.meta`, which the height's slider indexes.
    """
    pivot, heights, slopes, rss = grid = _LineGrid.from_surface(surface, scatter)
    response = format_expression(surface.best.response)
    predictor = format_expression(surface.best.design.structure.variables[0].node)
    pivot_text = format_plot_number(abs(pivot), 12)
    factor = f"(x {'+' if pivot < 0 else '−'} {pivot_text})" if pivot else "x"
    height_name = f"height at x = {format_plot_number(pivot, 12)}" if pivot else "intercept"
    x_limits = np.array(pad_range(scatter.x_grid.low, scatter.x_grid.high))

    # The residuals are one path that runs along the line, and out to each row and back.
    segment_count = scatter.point_count if scatter.point_count <= MAX_SEGMENTS else 0
    points = scatter.points.take_points(np.argsort(scatter.points.x)[:segment_count])
    x, observed = np.repeat(points.x, 3), np.repeat(points.y, 3)
    on_line = np.arange(len(x)) % 3 != 1

    def build_slope_step(j: int) -> Spec:
        parts = [np.where(on_line, slopes[j] * (x - pivot), observed), slopes[j] * (x_limits - pivot)]
        meta = [*(format_plot_number(value, 5) for value in rss[:, j]), format_signed_number(slopes[j])]
        args = [{"y": [part.tolist() for part in parts]}, {"meta": meta, "shapes[0].xanchor": slopes[j]}, [0, 2]]
        return {"label": format_plot_number(slopes[j]), "method": "update", "args": args}

    def build_height_step(i: int) -> Spec:
        label = format_plot_number(heights[i])
        text = f"<b>ŷ = {label} %{{meta[{_STEP_COUNT}]}} {factor}</b>"
        text += format_small(f"RSS %{{meta[{i}]}}. The minimum is {format_plot_number(surface.best.rss, 5)}.")
        layout = {"annotations[0].text": text, "shapes[0].yanchor": heights[i]}
        args = [{"y": [(heights[i] * on_line).tolist(), [heights[i]] * 2]}, layout, [1, 3]]
        return {"label": label, "method": "update", "args": args}

    steps = [list(map(build_step, range(_STEP_COUNT))) for build_step in (build_height_step, build_slope_step)]
    height_data, height_layout, _ = steps[0][_START_INDEXES[0]]["args"]
    slope_data, slope_layout, _ = steps[1][_START_INDEXES[1]]["args"]
    traces, lines = [], [(x, "residuals", RESIDUAL, 0.7), (x_limits, "fit", GUESS, 2.5)]
    for k, (x_values, name, color, width) in enumerate(lines):
        stacked: Spec = {"stackgroup": name, "fill": "none", "hoverinfo": "skip"}
        traces.append(build_line_trace(x_values, slope_data["y"][k], "slope", color, 0, **stacked))
        traces.append(build_line_trace(x_values, height_data["y"][k], name, color, width, **stacked))
    xaxis, yaxis = build_scatter_axes(scatter, predictor, response)
    margin = (heights[-1] - heights[0]) / 4
    yaxis["range"] = [min(yaxis["range"][0], heights[0] - margin), max(yaxis["range"][1], heights[-1] + margin)]
    panel = Panel(
        "ŷ", "RSS", traces + build_scatter_traces(scatter), xaxis, yaxis, layout={"meta": slope_layout["meta"]}
    )
    sliders = [_build_slider(name, steps[k], _START_INDEXES[k], k) for k, name in enumerate([height_name, "slope"])]
    figure = _build_slider_figure([panel, _build_surface_panel(grid, height_name, surface.best.n)], sliders)
    figure.layout.annotations[0].text = height_layout["annotations[0].text"]
    return figure
