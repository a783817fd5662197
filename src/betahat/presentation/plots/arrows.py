"""A projection as arrows, at equal scale, in a plane or in space."""

import math
from typing import NamedTuple

import numpy as np
from plotly.graph_objects import Figure

from betahat.linalg.types import Array
from betahat.presentation.geometry.scene import ProjectionScene
from betahat.presentation.plots.equations import format_plot_number
from betahat.presentation.plots.headings import NARROW_LINE, build_heading_annotation, format_heading, measure_heading
from betahat.presentation.plots.panel import Panel, build_axis, build_figure
from betahat.presentation.plots.responsive import ResponsiveFigure
from betahat.presentation.plots.style import (
    DATA,
    GRID,
    INK,
    MODEL,
    MUTED,
    RESIDUAL,
    RULE,
    TEMPLATE,
    Spec,
    build_line_trace,
    escape_text,
    truncate_text,
)

# An arrow shorter than this fraction of the figure's scale is not drawn.
_MIN_RELATIVE_LENGTH = 1e-7
_SPAN_NAMES = ["the origin", "a line", "a plane"]


class Arrow(NamedTuple):
    name: str
    start: Array
    end: Array
    color: str

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.end - self.start))


def build_scene_figure(scene: ProjectionScene) -> Figure:
    arrows = _build_arrows(scene)
    scale = max((arrow.length for arrow in arrows), default=1.0)
    title, caption = _describe_scene(scene)
    return (_build_2d_figure if len(scene.y) == 2 else _build_3d_figure)(scene, arrows, scale, title, caption)


def _build_arrows(scene: ProjectionScene) -> list[Arrow]:
    origin, scale, arrows = 0 * scene.y, float(np.linalg.norm(scene.y)), []
    for name, column in scene.columns.items():
        name, length = truncate_text(name, 24), float(np.linalg.norm(column))
        # A column in other units than y may be far shorter or longer, so a multiple is drawn and named as such.
        if length and scale and not 1 / 5 < length / scale < (5 if scene.observed_axes else 2):
            power = 10.0 ** math.floor(math.log10(scale / length))
            factor = max(step * power for step in (1, 2, 5) if step * power <= scale / length or step == 1)
            name, column = f"{format_plot_number(factor)} × {name}", factor * column
        arrows.append(Arrow(escape_text(name), origin, column, MUTED))
    is_in_span = np.linalg.norm(scene.y - scene.fitted) <= _MIN_RELATIVE_LENGTH * scale
    if not is_in_span:
        arrows += [Arrow("ŷ", origin, scene.fitted, MODEL), Arrow("residual", scene.fitted, scene.y, RESIDUAL)]
    arrows.append(Arrow("y = ŷ" if is_in_span else "y", origin, scene.y, DATA))
    return [arrow for arrow in arrows if arrow.length > _MIN_RELATIVE_LENGTH * scale]


def _describe_scene(scene: ProjectionScene) -> tuple[str, str]:
    span = "all of space" if scene.rank == scene.n else _SPAN_NAMES[scene.rank] if scene.rank < 3 else None
    lengths = np.linalg.norm([scene.y, scene.fitted, scene.y - scene.fitted], axis=1)
    caption = "Lengths: y {}, ŷ {}, residual {}.".format(
        *map(format_plot_number, lengths * (lengths > 1e-14 * lengths[0]))
    )
    caption += "" if math.isnan(scene.angle) else f" The angle between y and the span is {scene.angle:.1f}°."
    if not scene.observed_axes:
        caption += f" This is a slice of the {scene.n:,} dimensions, with true lengths and angles."
    return f"y projected onto {span or f'a span of {scene.rank:,} dimensions'}", caption


def _compute_right_angle_marker(scene: ProjectionScene, scale: float) -> Array | None:
    """Return the corners of the small square at the foot of the residual."""
    normal, tangent = scene.y - scene.fitted, -scene.fitted
    height, length = float(np.linalg.norm(normal)), float(np.linalg.norm(tangent))
    if height <= _MIN_RELATIVE_LENGTH * scale or not scene.rank:
        return None
    tangent = tangent / length if length > _MIN_RELATIVE_LENGTH * scale else scene.span[:, 0]
    side, normal = min(0.06 * scale, 0.35 * height), normal / height
    return scene.fitted + side * np.array([normal, normal + tangent, tangent])


def _compute_span_extent(scene: ProjectionScene, arrows: list[Arrow], scale: float) -> tuple[Array, Array]:
    """Return the bounds of the drawn span along each basis vector, with a margin around the arrows."""
    span_coordinates = np.array([0 * scene.y, *(arrow.end for arrow in arrows)]) @ scene.span
    return span_coordinates.min(axis=0) - 0.15 * scale, span_coordinates.max(axis=0) + 0.15 * scale


def _compute_label_position(arrow: Arrow, scene: ProjectionScene, scale: float) -> Array:
    """Return the position of an arrow's label. Arrows in the span are labelled on the side opposite to y."""
    direction = _normalize_vector(arrow.end - arrow.start, scale)
    normal = _normalize_vector(scene.y - scene.fitted, scale)
    if arrow.color == RESIDUAL:
        anchor = arrow.start + 0.7 * (arrow.end - arrow.start)
        return anchor + 0.12 * scale * _normalize_vector(scene.fitted, scale) + 0.03 * scale * normal
    if arrow.color == DATA or not normal.any():
        return arrow.end + 0.06 * scale * _normalize_vector(direction + normal, 1)
    return arrow.end - 0.07 * scale * normal


def _normalize_vector(vector: Array, scale: float) -> Array:
    length = np.linalg.norm(vector)
    return vector / length if length > _MIN_RELATIVE_LENGTH * scale else 0 * vector


def _build_path_trace(points: Array, name: str, color: str, width: float, dash: str = "solid") -> Spec:
    """Return a line through points of two or three dimensions."""
    trace = build_line_trace(points[:, 0], points[:, 1], name, color, width, dash)
    return trace if points.shape[1] == 2 else trace | {"type": "scatter3d", "z": points[:, 2]}


def _build_shaft_trace(arrow: Arrow, width_factor: int) -> Spec:
    width = width_factor * (2 if arrow.color == MUTED else 3)
    return _build_path_trace(np.array([arrow.start, arrow.end]), arrow.name, arrow.color, width)


def _build_2d_figure(scene: ProjectionScene, arrows: list[Arrow], scale: float, title: str, caption: str) -> Figure:
    traces = []
    if scene.rank == 1:
        endpoints = np.array(_compute_span_extent(scene, arrows, scale)) @ scene.span.T
        traces.append(_build_path_trace(endpoints, "span", RULE, 1.2, "dash"))
    if (corner := _compute_right_angle_marker(scene, scale)) is not None:
        traces.append(_build_path_trace(corner, "right angle", INK, 1.2))
    for arrow in arrows:
        head = {"symbol": "arrow", "angleref": "previous", "size": [0, 13], "color": arrow.color, "opacity": 1}
        traces.append(_build_shaft_trace(arrow, 1) | {"mode": "lines+markers", "marker": head})
    x, y = np.array([_compute_label_position(arrow, scene, scale) for arrow in arrows]).reshape(-1, 2).T
    traces.append({"type": "scatter", "x": x, "y": y} | _build_label_spec(arrows))
    zero_line = {"zeroline": True, "zerolinecolor": RULE, "showline": False}
    axes = build_axis("Observation 1", **zero_line), build_axis("Observation 2", scaleanchor="x", **zero_line)
    return build_figure([Panel(title, caption, traces, *axes, height=480)])


def _build_label_spec(arrows: list[Arrow]) -> Spec:
    font = {"color": [arrow.color for arrow in arrows], "size": 15}
    return {"mode": "text", "name": "names", "text": [a.name for a in arrows], "textfont": font, "hoverinfo": "skip"}


def _split_coordinates(points: Array) -> Spec:
    return dict(zip("xyz", np.asarray(points).reshape(-1, 3).T, strict=True))


def _build_mesh_trace(points: Array, name: str, color: str, opacity: float) -> Spec:
    """Return a triangle fan around the first point."""
    vertex_indices = np.arange(1, len(points) - 1)
    style = {"color": color, "opacity": opacity, "hoverinfo": "skip", "lighting": {"ambient": 1, "diffuse": 0}}
    triangles = {"i": 0 * vertex_indices, "j": vertex_indices, "k": vertex_indices + 1}
    return {"type": "mesh3d", "name": name} | triangles | _split_coordinates(points) | style


def _build_arrowhead_trace(arrow: Arrow, scale: float) -> Spec:
    direction, length = (arrow.end - arrow.start) / arrow.length, min(0.06 * scale, 0.4 * arrow.length)
    normal_basis, angles = np.linalg.qr(direction[:, None], mode="complete").Q[:, 1:], np.linspace(0, 2 * np.pi, 17)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    rim = arrow.end - length * direction + 0.28 * length * circle @ normal_basis.T
    return _build_mesh_trace(np.vstack([arrow.end, rim]), "head", arrow.color, 1)


def _compute_camera_position(scene: ProjectionScene) -> Array:
    """Return a camera position that faces the triangle of y, ŷ and the residual, slightly above the span."""
    residual = scene.y - scene.fitted
    plane_normal = np.cross(scene.fitted, residual)
    if np.linalg.norm(plane_normal) <= _MIN_RELATIVE_LENGTH * (scene.y @ scene.y):
        return np.array([1.5, -1.2, 0.8])
    plane_normal, residual = plane_normal / np.linalg.norm(plane_normal), residual / np.linalg.norm(residual)
    eye = plane_normal * (-1 if plane_normal[2] < -0.01 else 1) + 0.35 * residual + np.array([0, 0, 0.1])
    return 2.2 * eye / np.linalg.norm(eye)


def _build_3d_figure(scene: ProjectionScene, arrows: list[Arrow], scale: float, title: str, caption: str) -> Figure:
    low, high = _compute_span_extent(scene, arrows, scale)
    traces = []
    if scene.span.shape[1] == 1:
        traces.append(_build_path_trace(np.array([low, high]) @ scene.span.T, "span", RULE, 3, "dash"))
    elif scene.span.shape[1] == 2:
        corners = np.array([low, [high[0], low[1]], high, [low[0], high[1]]])
        traces.append(_build_mesh_trace(corners @ scene.span.T, "span", MODEL, 0.13))
    if (corner := _compute_right_angle_marker(scene, scale)) is not None:
        traces.append(_build_path_trace(corner, "right angle", INK, 3))
    for arrow in arrows:
        traces += [_build_shaft_trace(arrow, 2), _build_arrowhead_trace(arrow, scale)]
    # Annotations are drawn over the scene, which would clip text traces at its bounds.
    positions = np.array([_compute_label_position(arrow, scene, scale) for arrow in arrows]).reshape(-1, 3)
    eye, normal = _compute_camera_position(scene), _normalize_vector(scene.y - scene.fitted, scale)
    for index, arrow in enumerate(arrows):
        # Below a column that points away from the camera, a label would cover ŷ.
        if arrow.color == MUTED and arrow.end @ eye < 0 and not scene.observed_axes:
            positions[index] = arrow.end + 0.06 * scale * normal - 0.08 * arrow.end
    labels = [
        dict(zip("xyz", position, strict=True))
        | {"text": arrow.name, "showarrow": False, "font": {"color": arrow.color, "size": 14}}
        | {"xshift": 14 * (arrow.color == RESIDUAL and scene.observed_axes)}
        for arrow, position in zip(arrows, positions, strict=True)
    ]
    shapes = [*traces, _split_coordinates(positions)]
    coordinates = np.array([np.concatenate([[0], *(shape[key] for shape in shapes)]) for key in "xyz"])
    low, high = coordinates.min(axis=1) - 0.08 * scale, coordinates.max(axis=1) + 0.08 * scale
    # Aspect ratios proportional to the ranges keep the scale equal, which preserves angles.
    aspect_ratios = (high - low) / np.linalg.norm(high - low) * (1.85 if scene.observed_axes else 2.4)
    scene_layout: Spec = {"aspectmode": "manual", "aspectratio": dict(zip("xyz", aspect_ratios, strict=True))}
    scene_layout["annotations"] = labels
    # Perspective enlarges the near, lower part of the scene, so the camera aims below its centre.
    scene_layout["camera"] = {"eye": dict(zip("xyz", eye, strict=True)), "center": {"x": 0, "y": 0, "z": -0.2}}
    for row, key in enumerate("xyz"):
        style = {"gridcolor": GRID, "zerolinecolor": RULE, "tickfont": {"size": 10, "color": MUTED}, "nticks": 6}
        axis = build_axis(f"Observation {row + 1}", range=[low[row], high[row]], visible=scene.observed_axes, **style)
        scene_layout[f"{key}axis"] = axis
    wide, narrow = format_heading(title, caption), format_heading(title, caption, line_width=NARROW_LINE)
    margin = {"l": 8, "r": 8, "t": measure_heading(wide), "b": 0}
    layout = {"template": TEMPLATE, "height": 640 + margin["t"], "margin": margin, "scene": scene_layout}
    figure = ResponsiveFigure(traces, layout | {"annotations": [build_heading_annotation(wide)]})
    # The camera's field of view is vertical, so a scene that is taller than wide loses its sides.
    narrow_layout: Spec = {"height": 320 + measure_heading(narrow), "margin.t": measure_heading(narrow)}
    if scene.observed_axes:  # leave space for the titles of the axes
        narrow_layout["scene.camera.eye"] = dict(zip("xyz", 1.18 * eye, strict=True))
        narrow_layout |= {f"scene.{key}axis.title.font.size": 11 for key in "xyz"}
        narrow_layout |= {f"scene.{key}axis.showticklabels": False for key in "xyz"}
    heading = {f"annotations[0].{key}": value for key, value in build_heading_annotation(narrow).items()}
    return figure.set_narrow_layout(narrow_layout | heading)
