"""Scatter traces: markers for sparse regions, and a density heatmap for dense ones."""

import numpy as np

from betahat.linalg.types import Array
from betahat.presentation.plots.data.binned_scatter import MAX_EXACT_POINTS, BinnedScatter
from betahat.presentation.plots.data.columns import PlotAxis
from betahat.presentation.plots.panel import build_axis
from betahat.presentation.plots.style import (
    DATA,
    MODEL,
    Spec,
    build_line_trace,
    build_marker_trace,
    escape_text,
    format_translucent,
    truncate_text,
)
from betahat.sources.temporal import format_levels

ROW_HOVER = "row %{customdata}<br>%{x}, %{y:.5~g}<extra></extra>"
_DENSITY_COLORSCALE = [
    [0, "rgba(255,255,255,0)"],
    [0.002, "rgba(255,255,255,0)"],
    [0.002, "#b5d0ec"],
    [0.5, "#4f8ac4"],
    [1, "#0e3259"],
]
# Marker size and opacity by maximum row count. Beside a heatmap, a marker matches the colour of a sparse bin.
_MARKER_STYLES = {200: (7, 0.8), 1000: (5, 0.6), MAX_EXACT_POINTS: (3.5, 0.55), np.inf: (3.2, 0.42)}
_MILLISECONDS_PER_DAY = 86_400_000


def build_scatter_traces(scatter: BinnedScatter, color: str | None = None, total_count: int = 0) -> list[Spec]:
    """A scatter with a `color` is one of several, of `total_count` points in all, so its shading is translucent."""
    points, remaining_counts = scatter.split_points()
    point_count = max(scatter.point_count, total_count)
    size, opacity = next(style for max_count, style in _MARKER_STYLES.items() if point_count <= max_count)
    hover: Spec = {"customdata": points.row, "hovertemplate": ROW_HOVER}
    markers = build_marker_trace(points.x, points.y, "rows", color or DATA, size, **hover)
    markers["marker"]["opacity"] = opacity / 2 if color and point_count > MAX_EXACT_POINTS else opacity
    if not remaining_counts.any():
        return [markers]
    density = _build_density_trace(scatter, remaining_counts.T)
    if color:
        stops = [(0, 0), (0.002, 0), (0.002, 0.08), (1, 0.35)]
        density["colorscale"] = [[position, format_translucent(color, alpha)] for position, alpha in stops]
    return [density, markers]


def _build_density_trace(scatter: BinnedScatter, counts: Array) -> Spec:
    """Intensity is logarithmic in the count, so that sparse tails stay visible beside a dense centre."""
    intensities = np.where(counts > 0, 1 + 254 * np.log(counts.clip(1)) / np.log(max(counts.max(), 2)), 0)
    return {
        "type": "heatmap",
        "name": "density",
        "x": _compute_bin_edges(scatter.x_grid.centres, scatter.x_grid.width),
        "y": _compute_bin_edges(scatter.y_grid.centres, scatter.y_grid.width),
        "z": intensities.astype(np.uint8),
        "zmin": 0,
        "zmax": 255,
        "customdata": counts.astype(np.float32),
        "hovertemplate": "%{customdata:,} rows<extra></extra>",
        "colorscale": _DENSITY_COLORSCALE,
        "showscale": False,
    }


def _compute_bin_edges(centres: Array, width: float) -> Array:
    return np.append(centres, centres[-1] + width) - width / 2


def build_means_trace(scatter: BinnedScatter, by_level: bool = False) -> Spec:
    trace = build_line_trace(
        *scatter.compute_means(by_level), "binned mean", MODEL, 2, hovertemplate="mean %{y:.4~g}<extra></extra>"
    )
    marker = {"size": 10 if by_level else 6, "color": MODEL, "line": {"color": "white", "width": 1}}
    return trace | {"mode": "markers" if by_level else "lines+markers", "marker": marker}


def pad_range(low: float, high: float) -> list[float]:
    # Values that differ only by rounding, like the leverages of a balanced design, are drawn as one.
    margin = 0.05 * (high - low if high - low > 1e-12 * abs(high) else abs(high)) or 1
    return [low - margin, high + margin]


def build_scatter_axes(scatter: BinnedScatter, x_title: str, y_title: str) -> tuple[Spec, Spec]:
    """Ranges are explicit, because Plotly leaves no margin around shading."""
    x_range, y_range = (pad_range(grid.low, grid.high) for grid in (scatter.x_grid, scatter.y_grid))
    return build_axis(x_title, range=x_range), build_axis(y_title, range=y_range)


def build_predictor_axis(column: PlotAxis, traces: list[Spec], low: float, high: float) -> tuple[list[Spec], Spec]:
    """Return the traces and the x axis, with levels as tick labels and days as dates."""
    if column.levels is not None:
        names = [escape_text(truncate_text(name, 24)) for name in format_levels(column.levels, column.column_type)]
        ticks = {"tickvals": list(range(len(names))), "ticktext": names, "range": [-0.6, len(names) - 0.4]}
        return traces, build_axis(column.name, showgrid=False, **ticks)
    if not column.is_date:
        return traces, build_axis(column.name, range=pad_range(low, high))
    date_traces = [trace | {"x": _format_dates(trace["x"])} for trace in traces]
    return date_traces, build_axis(column.name, type="date", range=list(_format_dates(pad_range(low, high))))


def _format_dates(days: Array | list[float]) -> Array:
    """Return ISO strings, which a browser shows unchanged in any time zone."""
    return np.datetime_as_string((np.asarray(days) * _MILLISECONDS_PER_DAY).astype("datetime64[ms]"))


def describe_shading(scatter: BinnedScatter) -> str:
    return "" if scatter.is_complete else " Darker bins contain more rows."
