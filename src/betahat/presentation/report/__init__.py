"""The report of a fit: one self-contained HTML file."""

import os
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs

from betahat.atomic import open_output
from betahat.inference.result import FitResult
from betahat.inference.training import TrainingRows
from betahat.presentation.report.contents import build_contents


def write_report(
    result: FitResult, get_training_rows: Callable[[], TrainingRows], path: str | os.PathLike[str]
) -> Path:
    """If `get_training_rows` raises a BetahatError, the sections that need rows are omitted."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__name__).joinpath("report.html").read_text(encoding="utf-8"))
    # The file is opened first, so that a bad path fails before the passes over the rows.
    with open_output(path) as file:
        page = template.render(build_contents(result, get_training_rows), plotly=get_plotlyjs())
        file.write(page.encode(errors="replace"))
    return Path(path).expanduser()
