"""Figures of a straight line with sliders for its coefficients, or for a basis that replaces it."""

import math
from collections.abc import Iterable
from dataclasses import replace

from plotly.graph_objects import Figure

from betahat.diagnostics.influence import measure_loo_error
from betahat.errors import BetahatError
from betahat.formula.formatting import get_source_text
from betahat.inference.result import FitResult
from betahat.inference.training import TrainingRows
from betahat.pipeline import run_fit
from betahat.presentation.geometry.loss import LossSurface
from betahat.presentation.plots.data.curve import ModelSection
from betahat.presentation.plots.data.residuals import compute_scatters, scatter_first_column
from betahat.presentation.plots.fits import build_section_panel
from betahat.presentation.plots.sliders import ModelStep, build_line_slider, build_model_slider

# For each basis parameter that a slider can vary: the term's template, and the default steps.
BASIS_SLIDERS = {"degree": ("poly({}, {}, raw=True)", range(1, 16)), "bins": ("bins({}, {})", range(1, 31))}


def plot_sliders(line: FitResult, training: TrainingRows, vary: str, steps: Iterable[int] | None) -> Figure:
    if vary == "coef":
        (scatter,) = compute_scatters(training, [scatter_first_column])
        return build_line_slider(LossSurface.from_estimate(line.estimate), scatter)
    section = ModelSection.from_result(line, training)
    scatter = section.compute_scatter(training)
    slider_steps = {
        value: ModelStep(
            build_section_panel(replace(section, result=result), scatter, None),
            result.estimate.rss,
            math.sqrt(result.estimate.rss) / result.estimate.equations.norms[0],
            measure_loo_error(replace(training, estimate=result.estimate))[0],
        )
        for value, result in _fit_steps(training, vary, steps).items()
    }
    return build_model_slider(vary, slider_steps)


def is_straight_line(result: FitResult) -> bool:
    estimate = result.estimate
    structure = estimate.design.structure
    numeric_only = not structure.factors and not structure.offsets and not any(v.basis for v in structure.variables)
    two_coefficients = estimate.rank == len(estimate.names) == 2
    return numeric_only and structure.intercept and two_coefficients and len(structure.variables) == 1


def _fit_steps(training: TrainingRows, vary: str, steps: Iterable[int] | None) -> dict[int, FitResult]:
    """Fit each step without warnings, since empty bins and aliased powers are expected here."""
    (term, default), estimate, scan = BASIS_SLIDERS[vary], training.estimate, training.scan
    values = list(default if steps is None else steps if isinstance(steps, Iterable) else ())
    if not values or not all(hasattr(value, "__index__") for value in values):
        raise BetahatError(f"steps must list whole numbers, such as range(1, 11), not {steps!r}.")
    y, x = map(get_source_text, (estimate.response, estimate.design.structure.variables[0].node))
    options = replace(estimate.design.options, ridge=None, lasso=None, l1_ratio=1.0, vcov="classical")
    return {value: run_fit(f"{y} ~ {term.format(x, value)}", scan, options)[0] for value in map(int, values)}
