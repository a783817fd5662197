"""Plots of the residuals."""

from collections.abc import Callable, Sequence

import numpy as np

from betahat.errors import BetahatError, format_count
from betahat.estimation.estimate import Estimate
from betahat.inference.training import TrainingRows
from betahat.presentation.plots.data import residuals
from betahat.presentation.plots.data.binned_scatter import BinnedScatter
from betahat.presentation.plots.data.columns import PlotAxis
from betahat.presentation.plots.panel import Panel, build_axis
from betahat.presentation.plots.scatter import (
    ROW_HOVER,
    build_means_trace,
    build_predictor_axis,
    build_scatter_axes,
    build_scatter_traces,
    describe_shading,
    pad_range,
)
from betahat.presentation.plots.style import (
    DATA,
    INK,
    Spec,
    build_guide_trace,
    build_line_trace,
    build_marker_trace,
)

_INSTRUMENTED_CAPTION = "Residuals of an instrumented fit can trend with its endogenous terms. Means are in orange."


def _format_fitted_label(estimate: Estimate) -> str:
    return f"fitted {estimate.response.label}"


def _format_residual_caption(estimate: Estimate, scatter: BinnedScatter) -> str:
    if not estimate.rss:
        return "The fit is perfect, so the residuals are only rounding."
    if estimate.design.structure.instruments:
        return _INSTRUMENTED_CAPTION + describe_shading(scatter)
    return "The means in orange should stay near zero." + describe_shading(scatter)


def _build_residual_traces(scatter: BinnedScatter, by_level: bool = False) -> list[Spec]:
    zero = build_guide_trace(pad_range(scatter.x_grid.low, scatter.x_grid.high), [0, 0], "zero")
    return [*build_scatter_traces(scatter), zero, build_means_trace(scatter, by_level)]


def _build_residuals_panel(estimate: Estimate, scatter: BinnedScatter) -> Panel:
    caption = _format_residual_caption(estimate, scatter)
    axes = build_scatter_axes(scatter, _format_fitted_label(estimate), "residual")
    return Panel("Residuals against fitted values", caption, _build_residual_traces(scatter), *axes)


def _build_observed_panel(estimate: Estimate, scatter: BinnedScatter) -> Panel:
    limits = pad_range(min(scatter.x_grid.low, scatter.y_grid.low), max(scatter.x_grid.high, scatter.y_grid.high))
    # A white outline keeps the line visible over the darkest bins.
    lines = [
        build_line_trace(limits, limits, name, color, width, hoverinfo="skip")
        for name, color, width in [("outline", "white", 4.5), ("identity", INK, 1.8)]
    ]
    traces = [*build_scatter_traces(scatter), *lines, build_means_trace(scatter) | {"mode": "markers"}]
    caption = "The means in orange should follow the black line of equality."
    caption = (_INSTRUMENTED_CAPTION if estimate.design.structure.instruments else caption) + describe_shading(scatter)
    axes = build_scatter_axes(scatter, _format_fitted_label(estimate), f"observed {estimate.response.label}")
    return Panel("Observed against fitted", caption, traces, *axes)


def _build_scale_panel(estimate: Estimate, scatter: BinnedScatter) -> Panel:
    caption = "With equal variance, the means stay level."
    axes = build_scatter_axes(scatter, _format_fitted_label(estimate), "√|standardized residual|")
    traces = [*build_scatter_traces(scatter), build_means_trace(scatter)]
    return Panel("Spread of the residuals", caption, traces, *axes)


def _build_qq_panel(estimate: Estimate, scatter: BinnedScatter) -> Panel:
    normal, sample, rows = residuals.compute_normal_quantiles(scatter)
    hover: Spec = {"hoverinfo": "x+y"} if rows is None else {"customdata": rows, "hovertemplate": ROW_HOVER}
    points = build_marker_trace(normal, sample, "quantiles", DATA, 7 if len(normal) <= 200 else 4, opacity=0.8, **hover)
    traces = [points, build_guide_trace(normal[[0, -1]], normal[[0, -1]], "normal")]
    caption = "Normal errors follow the dashed line."
    return Panel(
        "Normal quantiles", caption, traces, build_axis("normal quantile"), build_axis("standardized residual")
    )


def _build_leverage_panel(estimate: Estimate, scatter: BinnedScatter) -> Panel:
    xaxis, yaxis = build_scatter_axes(scatter, "leverage", "standardized residual")
    leverages = np.linspace(0, min(xaxis["range"][1], 1), 201)[1:]
    contour = residuals.compute_cooks_contour(estimate, 0.5, leverages)
    curves = [build_guide_trace(leverages, sign * contour, "Cook's distance 0.5") for sign in (1, -1)]
    is_visible = contour[-1] < max(-yaxis["range"][0], yaxis["range"][1])
    caption = "Beyond a dashed curve, Cook's distance is over 0.5." if is_visible else "No Cook's distance reaches 0.5."
    if omitted_count := estimate.n - int(scatter.counts.sum()):
        caption += f" Not drawn: {format_count(omitted_count, 'row')} with leverage 1."
    traces = build_scatter_traces(scatter) + (curves if is_visible else [])
    return Panel("Leverage and influence", caption, traces, xaxis, yaxis)


_KINDS: dict[str, tuple[residuals.Binner, Callable[[Estimate, BinnedScatter], Panel]]] = {
    "residuals": (residuals.bin_residuals, _build_residuals_panel),
    "qq": (residuals.bin_distribution, _build_qq_panel),
    "scale": (residuals.bin_scale_location, _build_scale_panel),
    "leverage": (residuals.bin_leverage, _build_leverage_panel),
    "observed": (residuals.bin_observed, _build_observed_panel),
}


def list_diagnostic_kinds(estimate: Estimate) -> list[str]:
    return ["residuals", *(("qq", "scale", "leverage") if residuals.can_standardize(estimate) else ("observed",))]


def build_residual_panels(training: TrainingRows, kinds: Sequence[str]) -> list[Panel]:
    """Return a panel for each of `kinds`, from one pass over the rows."""
    estimate = training.estimate
    unsupported_kinds = set(kinds) - set(list_diagnostic_kinds(estimate))
    if unsupported_kinds and not residuals.can_standardize(estimate):
        raise BetahatError(
            f"kind={min(unsupported_kinds)!r} needs standardized residuals, which perfect fits, two-stage "
            "fits and chosen coefficients do not have. Use plot('residuals')."
        )
    scatters = residuals.compute_scatters(training, [_KINDS[kind][0] for kind in kinds])
    return [_KINDS[kind][1](estimate, scatter) for kind, scatter in zip(kinds, scatters, strict=True)]


def build_residuals_by_panel(training: TrainingRows, by: str) -> Panel:
    column = PlotAxis.from_column(training, by)
    scatter = residuals.compute_residuals_by(training, column)
    traces = _build_residual_traces(scatter, by_level=column.levels is not None)
    traces, xaxis = build_predictor_axis(column, traces, scatter.x_grid.low, scatter.x_grid.high)
    caption = _format_residual_caption(training.estimate, scatter)
    if missing_count := training.estimate.n - int(scatter.counts.sum()):
        caption += f" Rows with no {column.name} are left out: {missing_count:,}."
    return Panel(
        f"Residuals against {column.name}", caption, traces, xaxis, build_scatter_axes(scatter, "", "residual")[1]
    )
