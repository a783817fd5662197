"""One set of axes with its traces, and a figure of one or more of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched

from plotly.graph_objects import Figure

from betahat.presentation.plots.headings import (
    NARROW_LINE,
    WIDE_LINE,
    KeyEntry,
    build_heading_annotation,
    format_heading,
    measure_heading,
)
from betahat.presentation.plots.responsive import ResponsiveFigure
from betahat.presentation.plots.style import TEMPLATE, Spec, escape_text, truncate_text

# In pixels: the space for an x axis, and for a legend below it.
_AXIS_HEIGHT, _LEGEND_HEIGHT = 62, 60
_COLUMN_SPACING = 0.1
_LEGEND = {"orientation": "h", "x": 0, "yref": "container", "y": 0, "yanchor": "bottom", "font": {"size": 11}}


@dataclass(frozen=True)
class Panel:
    """The title, caption and key are plain text. Text within the traces and axes is already escaped."""

    title: str
    caption: str
    traces: list[Spec]
    xaxis: Spec
    yaxis: Spec
    height: int = 400
    layout: Spec = field(default_factory=dict)
    key: Sequence[KeyEntry] = ()
    # Whether the y axis lists items, so that a smaller height would overlap them.
    has_fixed_height: bool = False


def build_axis(title: str, **attributes: object) -> Spec:
    return {"title": {"text": escape_text(truncate_text(title, 50))}} | attributes


def _arrange_panels(panels: Sequence[Panel], is_narrow: bool, footer_height: int) -> Spec:
    """Return the sizes, axis domains and headings for one column of panels if `is_narrow`, and otherwise two."""
    column_count = 1 if is_narrow else min(len(panels), 2)
    line_width = NARROW_LINE if is_narrow or column_count > 1 else WIDE_LINE
    headings = [format_heading(panel.title, panel.caption, panel.key, line_width) for panel in panels]
    heading_heights = [max(map(measure_heading, row)) for row in batched(headings, column_count, strict=False)]
    max_height = 300 if len(panels) <= column_count else 220 if is_narrow else 260
    is_full_size = panels[0].has_fixed_height or line_width == WIDE_LINE
    panel_height = panels[0].height if is_full_size else min(panels[0].height, max_height)
    plot_height = len(heading_heights) * (panel_height + _AXIS_HEIGHT) + sum(heading_heights[1:]) - _AXIS_HEIGHT
    panel_width = (1 - _COLUMN_SPACING * (column_count - 1)) / column_count
    margin = {"l": 56, "r": 12 if is_narrow else 24, "t": heading_heights[0], "b": _AXIS_HEIGHT + footer_height}
    layout: Spec = {"height": plot_height + margin["t"] + margin["b"], "margin": margin, "annotations": []}
    for index, heading in enumerate(headings):
        row, column = divmod(index, column_count)
        left = column * (panel_width + _COLUMN_SPACING)
        top = 1 - (row * (panel_height + _AXIS_HEIGHT) + sum(heading_heights[1 : row + 1])) / plot_height
        layout[f"xaxis{index + 1 if index else ''}"] = {"domain": [left, min(left + panel_width, 1)]}
        layout[f"yaxis{index + 1 if index else ''}"] = {"domain": [max(top - panel_height / plot_height, 0), top]}
        annotation = build_heading_annotation(heading, left, top, heading_heights[row])
        if is_narrow:
            # The heading also spans the left margin, whose width is unknown if the y axis lists items.
            annotation |= {"x": 1, "xanchor": "right", "width": 352} if panels[0].has_fixed_height else {"xshift": -46}
        layout["annotations"].append(annotation)
    return layout


def _flatten_layout(layout: Spec, fixed_text: bool) -> Spec:
    """Return paths for `Plotly.relayout`. With `fixed_text`, headings keep the text that a slider gave them."""
    groups = {name: value for name, value in layout.items() if isinstance(value, dict)}
    groups |= {f"annotations[{index}]": annotation for index, annotation in enumerate(layout["annotations"])}
    paths = {f"{name}.{key}": value for name, group in groups.items() for key, value in group.items()}
    return {"height": layout["height"]} | {p: v for p, v in paths.items() if not (fixed_text and p.endswith(".text"))}


def build_figure(panels: Sequence[Panel], shared_y: bool = False, footer_height: int = 0) -> Figure:
    """Lay panels out two to a row, or one on a narrow screen. `footer_height` is the space for sliders."""
    footer_height += _LEGEND_HEIGHT * any(panel.layout.get("showlegend", False) for panel in panels)
    layout: Spec = {"template": TEMPLATE, "legend": _LEGEND} | _arrange_panels(panels, False, footer_height)
    traces = []
    for index, panel in enumerate(panels):
        suffix = index + 1 if index else ""
        layout[f"xaxis{suffix}"] |= panel.xaxis | {"anchor": f"y{suffix}"}
        layout[f"yaxis{suffix}"] |= panel.yaxis | {"anchor": f"x{suffix}"}
        if shared_y and index:
            layout[f"yaxis{suffix}"]["matches"] = "y"
        layout |= panel.layout
        traces += [trace | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"} for trace in panel.traces]
    narrow_layout = _flatten_layout(_arrange_panels(panels, True, footer_height), fixed_text=len(panels) > 1)
    return ResponsiveFigure(traces, layout).set_narrow_layout(narrow_layout)


def build_bare_figure(panel: Panel) -> Figure:
    """Return a figure without a heading, for a page that renders and wraps the heading itself."""
    layout = {"template": TEMPLATE, "margin": {"l": 48, "r": 8, "t": 8, "b": 44}, "dragmode": False}
    return Figure(panel.traces, layout | {"xaxis": panel.xaxis, "yaxis": panel.yaxis} | panel.layout)
