"""The template's context: unescaped text and serialized figures."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from betahat.diagnostics.checks import run_checks
from betahat.diagnostics.influence import DIAGNOSTICS
from betahat.diagnostics.unusual import find_unusual_rows
from betahat.errors import BetahatError, format_count
from betahat.inference.instruments.diagnostics import compute_diagnostics_table
from betahat.inference.marginal.effects import compute_effects
from betahat.inference.result import FitResult
from betahat.inference.terms import list_reported_terms
from betahat.inference.training import TrainingRows
from betahat.presentation.plots.coefficients import build_coefficient_panel
from betahat.presentation.plots.data.columns import is_categorical
from betahat.presentation.plots.diagnostics import (
    build_residual_panels,
    build_residuals_by_panel,
    list_diagnostic_kinds,
)
from betahat.presentation.plots.equations import format_expression
from betahat.presentation.plots.event_study import build_terms_panel, is_event_study
from betahat.presentation.plots.fits import build_fit_panel
from betahat.presentation.plots.headings import wrap_terms
from betahat.presentation.plots.panel import Panel, build_bare_figure
from betahat.presentation.plots.style import truncate_text
from betahat.presentation.report.ranking import rank_predictors, split_effects
from betahat.presentation.text.numbers import format_number, format_p_value
from betahat.presentation.text.summary import (
    count_omitted_terms,
    describe_fit,
    format_coefficient_columns,
    format_fit_statistics,
)
from betahat.sources.categorical import format_level

_MAX_FOLDED_EFFECTS = 400
_MAX_PLOTTED_COEFFICIENTS = 20
_MAX_FORMULA_LENGTH = 140
_MAX_PREDICTORS = 4
_MAX_FIT_PANELS = 5
_MAX_FIELDS = 12
_UNUSUAL_ROW_COUNT = 10


@dataclass
class _Omissions:
    """The sections that are unavailable for this fit, each with its reason."""

    reasons: list[tuple[str, str]] = field(default_factory=list)

    def try_build[T](self, section: str, build: Callable[..., T], *arguments: Any) -> T | None:
        try:
            return build(*arguments)
        except BetahatError as error:
            self.reasons.append((section, str(error)))
            return None


def build_contents(result: FitResult, get_training_rows: Callable[[], TrainingRows]) -> dict[str, Any]:
    omissions = _Omissions()
    training = omissions.try_build("Plots of the rows, checks and unusual rows", _open_training_rows, get_training_rows)
    estimate, predictors = result.estimate, rank_predictors(result.estimate)
    row_sections = _build_row_sections(result, training, predictors, omissions) if training else {}
    effects = omissions.try_build("Effects", compute_effects, result, 0.95, training)
    leading_effects, other_effects = split_effects(estimate, effects, predictors) if effects else ([], [])
    has_instruments = bool(estimate.design.structure.instruments)
    return {
        "formula": result.formula,
        "short_formula": wrap_terms(result.formula, _MAX_FORMULA_LENGTH, 1)[0],
        "description": describe_fit(result),
        "statistics": [(name, *text.split(" ", 1)) for name, text in format_fit_statistics(result).items()],
        "notes": [note.text for note in sorted(result.notes, key=lambda note: not note.is_warning)],
        "instruments": has_instruments
        and omissions.try_build("Instruments", _format_instrument_tests, result, get_training_rows),
        "event_studies": _serialize_panels(
            *(
                build_terms_panel(result, term.label, 0.95)
                for term in list_reported_terms(estimate)
                if is_event_study(term)
            )
        ),
        "effects": leading_effects,
        "other_effects": other_effects[:_MAX_FOLDED_EFFECTS],
        "more_effects": _describe_truncation(len(other_effects) - _MAX_FOLDED_EFFECTS, "effect", "effects()"),
        "coefficients": format_coefficient_columns(result),
        "more_coefficients": _describe_truncation(count_omitted_terms(result), "term", "table()"),
        "coefficient_plots": _serialize_panels(_build_slopes_panel(result, omissions)),
        "omitted": omissions.reasons,
        **dict.fromkeys(["fit_plots", "checks", "residual_plots", "unusual"]),
        **row_sections,
    }


def _build_slopes_panel(result: FitResult, omissions: _Omissions) -> Panel | None:
    """One slope needs no comparison, and the coefficients of a smooth mean nothing one by one."""
    is_slope = result.is_parametric & ~np.isnan(result.coef) & (np.array(result.estimate.names) != "Intercept")
    if is_slope.sum() < 2:
        return None
    arguments = result, 0.95, np.flatnonzero(is_slope), True, _MAX_PLOTTED_COEFFICIENTS
    return omissions.try_build("The plot of the coefficients", build_coefficient_panel, *arguments)


def _format_instrument_tests(result: FitResult, get_training_rows: Callable[[], TrainingRows]) -> dict[str, list[str]]:
    table = compute_diagnostics_table(result, get_training_rows)
    return {
        "test": table["test"],
        "statistic": list(map(format_number, table["statistic"])),
        "df": [
            f"{df1:,}" if df2 is None else f"{df1:,} and {round(df2, 2):,.15g}"
            for df1, df2 in zip(table["df1"], table["df2"], strict=True)
        ],
        "p": list(map(format_p_value, table["p"])),
    }


def _open_training_rows(get_training_rows: Callable[[], TrainingRows]) -> TrainingRows:
    training = get_training_rows()
    if training.scan.source.single_pass:
        raise BetahatError("`data` was a stream that can be read only once. Pass a file or a frame as data=.")
    return training


def _build_row_sections(
    result: FitResult, training: TrainingRows, predictors: list[str], omissions: _Omissions
) -> dict[str, Any]:
    # Errors of this pass propagate: rows that differ from the training rows must not produce a report.
    *diagnostics, observed = build_residual_panels(training, _list_panel_kinds(result))
    # The mean residual of each fitted level is zero, so numeric predictors show more.
    names = sorted(predictors, key=partial(is_categorical, result.estimate.design))[:_MAX_PREDICTORS]
    fit_panels = _build_fit_panels(result, training, predictors, omissions)
    predictor_panels = [
        omissions.try_build(f"Residuals against {name}", build_residuals_by_panel, training, name) for name in names
    ]
    checks = omissions.try_build("Checks", run_checks, result, training)
    unusual = omissions.try_build("Unusual rows", find_unusual_rows, training, _UNUSUAL_ROW_COUNT)
    first_fields = [*result.estimate.response.list_columns(), *predictors]
    return {
        "fit_plots": _serialize_panels(*fit_panels, observed),
        "checks": checks
        and sorted(map(_add_verdict, _convert_to_records(checks)), key=lambda check: not check["found"]),
        "residual_plots": _serialize_panels(*diagnostics, *predictor_panels),
        "unusual": unusual and [_format_unusual_row(row, first_fields) for row in _convert_to_records(unusual)],
    }


def _build_fit_panels(
    result: FitResult, training: TrainingRows, predictors: list[str], omissions: _Omissions
) -> list[Panel]:
    """Plot the first predictor and each curve. The rows are adjusted, as the others would scatter them."""
    variables = result.estimate.design.structure.variables
    curved_names = {name for variable in variables if variable.basis for name in variable.node.list_columns()}
    names, panels = [*predictors[:1], *(name for name in predictors[1:] if name in curved_names)], []
    for name in names[:_MAX_FIT_PANELS]:
        arguments = result, training, name, None, 0.95, len(predictors) > 1
        if panel := omissions.try_build(f"The fit against {name}", build_fit_panel, *arguments):
            title = f"{format_expression(result.estimate.response)} against {name}"
            panels.append(replace(panel, title=title) if len(predictors) > 1 else panel)
    return panels


def _list_panel_kinds(result: FitResult) -> list[str]:
    return [*(kind for kind in list_diagnostic_kinds(result.estimate) if kind != "observed"), "observed"]


def _serialize_panels(*panels: Panel | None) -> list[dict[str, Any]]:
    return [
        {
            "title": panel.title,
            "caption": panel.caption,
            "key": panel.key,
            "height": panel.height,
            "json": build_bare_figure(panel).to_json(),
        }
        for panel in panels
        if panel
    ]


def _convert_to_records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _add_verdict(check: dict[str, Any]) -> dict[str, Any]:
    verdict = "found" if check["found"] else "not checked" if math.isnan(check["size"]) else "not found"
    return check | {"verdict": verdict}


def _format_unusual_row(record: dict[str, Any], first_names: Sequence[str]) -> dict[str, Any]:
    """The reason gives the diagnostics that matter, so only the table's own values are listed."""
    names = [name for name in dict.fromkeys([*first_names, *record]) if name in record]
    fields = [(name, _format_field(record[name])) for name in names if name not in ("row", "reason", *DIAGNOSTICS)]
    return {"row": record["row"], "reason": record["reason"], "fields": fields[:_MAX_FIELDS]}


def _format_field(value: Any) -> str:
    if value is None or value != value:
        return "missing"
    if isinstance(value, float) and not value.is_integer():
        return f"{value:.10g}"
    return truncate_text(format_level(value), 60)


def _describe_truncation(omitted_count: int, noun: str, method: str) -> str:
    return (
        f"Not shown: {format_count(omitted_count, f'more {noun}')}. {method} has them all." if omitted_count > 0 else ""
    )
