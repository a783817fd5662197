"""The figure for each `kind` of plot, and the figure of several models."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from plotly.graph_objects import Figure

from betahat.errors import BetahatError, check_choice, suggest_match
from betahat.inference.chosen import choose_coefficients
from betahat.inference.result import FitResult
from betahat.inference.training import TrainingRows
from betahat.presentation.geometry.scene import build_reduced_scene
from betahat.presentation.plots.arrows import build_scene_figure
from betahat.presentation.plots.coefficients import build_coefficient_panel
from betahat.presentation.plots.diagnostics import (
    build_residual_panels,
    build_residuals_by_panel,
    list_diagnostic_kinds,
)
from betahat.presentation.plots.equations import format_equation
from betahat.presentation.plots.event_study import build_terms_panel
from betahat.presentation.plots.fits import build_basis_panel, build_fit_panel, share_axes
from betahat.presentation.plots.loss import build_loss_panel
from betahat.presentation.plots.panel import build_figure

type RowOpener = Callable[[], TrainingRows]


def _plot_diagnostics(result: FitResult, open_rows: RowOpener) -> Figure:
    return build_figure(build_residual_panels(open_rows(), list_diagnostic_kinds(result.estimate)))


def _plot_residual_panel(kind: str, result: FitResult, open_rows: RowOpener) -> Figure:
    return build_figure(build_residual_panels(open_rows(), [kind]))


def _plot_residuals(result: FitResult, open_rows: RowOpener, by: str | None = None) -> Figure:
    if by is None:
        return _plot_residual_panel("residuals", result, open_rows)
    return build_figure([build_residuals_by_panel(open_rows(), by)])


def _plot_fit(
    result: FitResult,
    open_rows: RowOpener,
    by: str | None = None,
    at: Any = None,
    level: float | None = 0.95,
    adjusted: bool = False,
    color: str | bool | None = None,
) -> Figure:
    return build_figure([build_fit_panel(result, open_rows(), by, at, level, adjusted, color)])


def _plot_basis(result: FitResult, open_rows: RowOpener, by: str | None = None, at: Any = None) -> Figure:
    return build_figure([build_basis_panel(result, open_rows(), by, at)])


def _plot_coefficients(
    result: FitResult,
    open_rows: RowOpener,
    level: float = 0.95,
    terms: str | Sequence[str] | None = None,
    standardize: bool = False,
) -> Figure:
    if terms is None:
        return build_figure([build_coefficient_panel(result, level, standardize=standardize)])
    return build_figure([build_terms_panel(result, terms, level, standardize)])


def _plot_loss(
    result: FitResult, open_rows: RowOpener, terms: Sequence[str] | None = None, guess: Any = None
) -> Figure:
    if guess is not None:
        guess = choose_coefficients(result, getattr(guess, "coef", guess))[0].estimate
    return build_figure([build_loss_panel(result.estimate, terms, guess)])


def _plot_geometry(result: FitResult, open_rows: RowOpener) -> Figure:
    return build_scene_figure(build_reduced_scene(result.estimate))


_KINDS: dict[str, Callable[..., Figure]] = {
    "diagnostics": _plot_diagnostics,
    "fit": _plot_fit,
    "residuals": _plot_residuals,
    **{kind: partial(_plot_residual_panel, kind) for kind in ("observed", "qq", "scale", "leverage")},
    "coef": _plot_coefficients,
    "basis": _plot_basis,
    "loss": _plot_loss,
    "geometry": _plot_geometry,
}


def plot_result(result: FitResult, open_rows: RowOpener, kind: str, **options: Any) -> Figure:
    check_choice("kind", kind, list(_KINDS))
    option_names = list(inspect.signature(_KINDS[kind]).parameters)[2:]
    for name in options:
        if name not in option_names:
            hint = suggest_match(name, option_names) if option_names else "It takes none."
            raise BetahatError(f"The {kind} plot has no option {name!r}. {hint}")
    return _KINDS[kind](result, open_rows, **options)


def plot_side_by_side(models: Sequence[tuple[FitResult, TrainingRows]], by: str | None, level: float | None) -> Figure:
    panels = [
        replace(build_fit_panel(result, training, by, level=level), title=format_equation(result, brief=True))
        for result, training in models
    ]
    same_response = len({result.estimate.response for result, _ in models}) == 1
    return build_figure(share_axes(panels) if same_response else panels, same_response)
