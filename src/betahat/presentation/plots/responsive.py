"""A figure whose pages switch to a second layout on a narrow screen."""

from typing import Any, Self

from plotly.graph_objects import Figure
from plotly.io.json import to_json_plotly

from betahat.presentation.plots.style import Spec

_SCRIPT = """{
  const plot = document.getElementById("{plot_id}"), narrow = NARROW_LAYOUT, query = matchMedia("(max-width: 700px)");
  const getValue = path => path.match(/\\w+/g).reduce((value, key) => value?.[key], plot.layout) ?? null;
  const wide = structuredClone(Object.fromEntries(Object.keys(narrow).map(path => [path, getValue(path)])));
  const applyLayout = () => {
    const layout = query.matches ? narrow : wide;
    plot.style.height = plot.parentElement.style.height = `${layout.height}px`;
    Plotly.relayout(plot, {...structuredClone(layout), autosize: true});
  };
  query.addEventListener("change", applyLayout);
  if (query.matches) applyLayout();
}"""
# Without this, a phone lays the page out at desktop width and shrinks it.
_VIEWPORT_SCRIPT = (
    'document.head.append(Object.assign(document.createElement("meta"), '
    '{name: "viewport", content: "width=device-width, initial-scale=1"}));'
)


class ResponsiveFigure(Figure):
    _narrow_layout: Spec | None = None

    def set_narrow_layout(self, changes: Spec) -> Self:
        """`changes` has paths such as "xaxis.domain" as its keys, and must include "height"."""
        self._narrow_layout = changes
        return self

    def _add_scripts(self, options: Spec) -> Spec:
        if self._narrow_layout is None:
            return options
        # Plotly replaces {plot_id} anywhere in a script, so it is escaped within users' text.
        layout = to_json_plotly(self._narrow_layout).replace("{plot_id}", r"\u007bplot_id}")
        scripts = [_VIEWPORT_SCRIPT] * options.get("full_html", True) + [_SCRIPT.replace("NARROW_LAYOUT", layout)]
        user_scripts = options.get("post_script") or []
        scripts += [user_scripts] if isinstance(user_scripts, str) else user_scripts
        return options | {"post_script": scripts}

    def to_html(self, *arguments: Any, **options: Any) -> str:
        return super().to_html(*arguments, **self._add_scripts(options))

    def write_html(self, *arguments: Any, **options: Any) -> None:
        super().write_html(*arguments, **self._add_scripts(options))
