"""The coefficients with their intervals, in their own units or standardized."""

from collections.abc import Sequence

import numpy as np

from betahat.errors import BetahatError
from betahat.estimation.estimate import Estimate
from betahat.estimation.solvers.penalty import count_free_columns, partial_out
from betahat.inference.result import FitResult
from betahat.linalg.types import Array
from betahat.presentation.plots.panel import Panel, build_axis
from betahat.presentation.plots.style import DATA, MUTED, Spec, build_marker_trace, escape_text, truncate_text


def compute_standardizing_factors(estimate: Estimate) -> Array:
    """Return each reported column's standard deviation over the response's, both within any absorbed levels."""
    equations, free_count = estimate.equations, count_free_columns(estimate.equations)
    products = partial_out(*equations.build_system(estimate.response_column), free_count)
    if not free_count and not equations.fixed_effects.spans_constant:
        sums = equations.gram.hi[0]
        column_sums = sums @ estimate.layout.map_to_indicators(np.eye(len(products) - 1))
        column_sums = np.append(column_sums, sums[estimate.response_column])
        products = products - np.outer(column_sums, column_sums) / sums[0]
    change = estimate.reported_to_working[free_count:, free_count:]
    squares = np.pad((change * (products[:-1, :-1] @ change)).sum(axis=0).clip(0), (free_count, 0))
    return np.sqrt(squares / (products[-1, -1] if products[-1, -1] > 0 else np.nan))[estimate.reported_slice]


def _select_columns(result: FitResult, columns: Sequence[int] | None) -> Array:
    """The intercept is on another scale, so it is drawn only if it is alone or among the requested `columns`."""
    estimable = np.flatnonzero(~np.isnan(result.coef))
    estimable = estimable if columns is None else np.intersect1d(estimable, columns)
    if not len(estimable):
        raise BetahatError("This model has no coefficient to plot.")
    omits_intercept = columns is None and len(estimable) > 1 and result.estimate.names[estimable[0]] == "Intercept"
    return estimable[omits_intercept:]


def _shorten_name(name: str, max_length: int = 28) -> str:
    """Keep both ends, since the columns of one term differ only in their suffix."""
    return name if len(name) <= max_length else truncate_text(name, max_length // 2) + name[-max_length // 2 :]


def build_coefficient_panel(
    result: FitResult,
    level: float = 0.95,
    columns: Sequence[int] | None = None,
    standardize: bool = False,
    max_count: int = 50,
) -> Panel:
    """Standardized coefficients are sorted by magnitude, and others keep the order of the formula."""
    estimate, table, estimable = result.estimate, result.compute_table_columns(level), _select_columns(result, columns)
    has_intervals, is_truncated = np.isfinite(table["upper"]).any(), len(estimable) > max_count
    values, half_widths, plotted = table["estimate"], table["upper"] - table["estimate"], estimable
    factors = compute_standardizing_factors(estimate) if standardize or is_truncated else np.ones(len(values))
    if is_truncated:
        scores = np.abs(table["t"] if has_intervals else values * factors)
        plotted = np.sort(estimable[np.argsort(-scores[estimable], kind="stable")[:max_count]])
    caption = "Estimates, each in its own units"
    if standardize:
        if np.isnan(factors).any():
            raise BetahatError(f"standardize=True needs a response that varies, unlike {estimate.response.label}.")
        values, half_widths = values * factors, half_widths * factors
        plotted = plotted[np.argsort(-np.abs(values[plotted]), kind="stable")]
        caption = f"In standard deviations of {estimate.response.label} per standard deviation of the column"
        caption += ", within the absorbed levels" * bool(estimate.design.structure.slopes)
    positions, names = np.arange(len(plotted)), [estimate.names[column] for column in plotted]
    hover: Spec = {"text": list(map(escape_text, names)), "hovertemplate": "%{text}: %{x:.6~g}<extra></extra>"}
    points = build_marker_trace(values[plotted], positions, "estimate", DATA, 8, **hover)
    if has_intervals:
        points["error_x"] = {"array": half_widths[plotted], "thickness": 2, "width": 0, "color": DATA}
        caption += f", with {100 * level:g}% confidence intervals"
    if is_truncated:
        criterion = "|t|" if has_intervals else "standardized values"
        caption += f". These {len(plotted)} of {len(estimable):,} have the largest {criterion}"
    title = "Standardized coefficient" if standardize else "Coefficient"
    xaxis = build_axis(title.lower(), zeroline=True, zerolinecolor=MUTED, rangemode="tozero")
    labels = [escape_text(_shorten_name(name)) for name in names]
    yaxis = {"tickvals": positions, "ticktext": labels, "range": [len(plotted) - 0.4, -0.6], "showline": False}
    return Panel(f"{title}s", caption + ".", [points], xaxis, yaxis, max(22 * len(plotted), 120), has_fixed_height=True)
