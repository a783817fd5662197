"""The loss as a function of one or two coefficients."""

from collections.abc import Sequence

import numpy as np

from betahat.estimation.estimate import Capability, Estimate
from betahat.linalg.types import Array
from betahat.presentation.geometry.loss import LossSurface
from betahat.presentation.plots.equations import format_plot_number
from betahat.presentation.plots.panel import Panel, build_axis
from betahat.presentation.plots.style import DATA, GUESS, INK, MODEL, Spec, build_line_trace, build_marker_trace

_GRID_POINT_COUNT = 161
_CONTOUR_COUNT = 12


def build_loss_panel(estimate: Estimate, terms: Sequence[str] | None = None, guess: Estimate | None = None) -> Panel:
    """An estimate that is not the least-squares one is marked as well, unless there is a guess to mark."""
    surface = LossSurface.from_estimate(estimate, terms)
    marked = guess or (None if estimate.solver.has_capability(Capability.PROJECTION) else estimate)
    marked_point = surface.centre if marked is None else marked.coefficients[surface.columns]
    extents = np.maximum(surface.compute_extent(), 1.3 * np.abs(marked_point - surface.centre))
    grids = list(np.linspace(surface.centre - extents, surface.centre + extents, _GRID_POINT_COUNT, axis=1))
    loss, min_loss = surface.compute_rss(*grids) / estimate.n, surface.best.rss / estimate.n

    def build_point_trace(name: str, point: Array, color: str) -> Spec:
        height = point[1] if len(point) == 2 else surface.compute_rss(point).item() / estimate.n
        trace = build_marker_trace([point[0]], [height], name, color, 13, text=[f"<b>{name}</b>"], hoverinfo="x+y")
        trace["marker"]["line"] = {"color": "white", "width": 2}
        is_below = name != "optimum" and len(point) == 2 and point[1] < surface.centre[1]
        text_position = "bottom center" if is_below else "top center"
        return trace | {"mode": "markers+text", "textposition": text_position, "textfont": {"color": INK}}

    if len(grids) == 2:
        traces = [build_contour_trace(grids, loss, min_loss)]
    else:
        traces = [build_line_trace(grids[0], loss, "loss", DATA)]
    traces.append(build_point_trace("optimum", surface.centre, MODEL))
    caption = f"Loss is RSS / n: {format_plot_number(min_loss)} at the optimum"
    if marked is not None:
        name = marked.solver.name
        traces.append(build_point_trace(name, marked_point, GUESS))
        caption += f", {format_plot_number(marked.rss / marked.n)} at the {name}"
    if surface.best.rank > len(grids):
        caption += ". The surface keeps the other coefficients at their best values"
    yaxis = build_axis(surface.names[1] if len(grids) == 2 else "loss")
    title = f"Loss over {' and '.join(surface.names)}"
    return Panel(title, caption + ".", traces, build_axis(surface.names[0]), yaxis, 440)


def build_contour_trace(grids: list[Array], loss: Array, min_loss: float) -> Spec:
    """Contours are evenly spaced in the fourth root of the excess loss, to resolve an ill-conditioned minimum."""
    max_excess = float(loss.max() - min_loss)
    ticks = np.linspace(0, 1, 5)
    labels = [format_plot_number(min_loss + max_excess * tick**4, 3) for tick in ticks]
    return {
        "type": "contour",
        "name": "loss",
        "x": grids[0],
        "y": grids[1],
        "z": (((loss.T - min_loss) / max_excess).clip(0) ** 0.25).astype(np.float32),
        "customdata": loss.T,
        "hovertemplate": "%{x:.5~g}, %{y:.5~g}<br>loss %{customdata:.5~g}<extra></extra>",
        "contours": {"start": 0, "end": 1, "size": 1 / _CONTOUR_COUNT},
        "colorscale": [[0, "#ffffff"], [0.5, "#b7d0ea"], [1, "#3d78b5"]],
        "line": {"color": "rgba(43,108,176,0.4)", "width": 0.6},
        "colorbar": {"title": {"text": "loss"}, "tickvals": ticks, "ticktext": labels}
        | {"thickness": 12, "outlinewidth": 0},
    }
