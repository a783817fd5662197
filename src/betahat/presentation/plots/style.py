"""Colours, fonts, basic traces, and escaping of users' text for Plotly."""

from html import escape
from typing import Any

from betahat.presentation.text.summary import escape_control_characters

Spec = dict[str, Any]

INK, MUTED, RULE, GRID = "#1f2933", "#616e7c", "#9aa5b1", "#e9edf1"
# The data, the model and the residuals keep their colours in every plot. The palette is colour-blind safe.
DATA, MODEL, RESIDUAL, GUESS = "#2b6cb0", "#d9560b", "#0f8b6d", "#8e44ad"
BAND = "rgba(217, 86, 11, 0.17)"
SERIES = [DATA, MODEL, RESIDUAL, GUESS, "#c99700", "#3fa7d6", "#c2255c", MUTED]

_AXIS = {
    "gridcolor": GRID,
    "linecolor": RULE,
    "zeroline": False,
    "automargin": True,
    "ticks": "",
    "ticklabelstandoff": 4,
    "tickfont": {"color": MUTED, "size": 11},
    "title": {"standoff": 8, "font": {"size": 13}},
    "exponentformat": "SI",
}
TEMPLATE = {
    "layout": {
        "font": {"family": "system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif", "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "colorway": SERIES,
        # No thousands separator, with which a tick between two years would read 2,006.5.
        "separators": ".",
        "hovermode": "closest",
        "showlegend": False,
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


def escape_text(text: str) -> str:
    """Escape the tags, entities, %{templates} and $mathematics$ that Plotly interprets in any text."""
    return escape(escape_control_characters(text), quote=False).replace("%{", "&#37;{").replace("$", "&#36;")


def format_translucent(color: str, opacity: float) -> str:
    """`color` is #rrggbb."""
    return f"rgba({', '.join(map(str, bytes.fromhex(color[1:])))}, {opacity})"


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def build_line_trace(
    x: Any, y: Any, name: str, color: str, width: float = 2.5, dash: str = "solid", **attributes: Any
) -> Spec:
    style = {"color": color, "width": width, "dash": dash}
    return {"type": "scatter", "mode": "lines", "x": x, "y": y, "name": name, "line": style} | attributes


def build_guide_trace(x: Any, y: Any, name: str) -> Spec:
    """Return a dashed reference line."""
    return build_line_trace(x, y, name, INK, 1.2, "dash", hoverinfo="skip")


def build_marker_trace(x: Any, y: Any, name: str, color: str, size: float, **attributes: Any) -> Spec:
    marker = {"color": color, "size": size}
    return {"type": "scatter", "mode": "markers", "x": x, "y": y, "name": name, "marker": marker} | attributes
