"""Binned scatters for the residual plots, all computed in one pass."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from betahat.diagnostics.influence import DIAGNOSTICS, compute_diagnostics, count_parameters
from betahat.errors import BetahatError
from betahat.estimation.estimate import Capability, Estimate
from betahat.execution.scan import add_optional
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.double_double import round_to_float
from betahat.linalg.types import Array
from betahat.presentation.plots.data.binned_scatter import BinnedScatter
from betahat.presentation.plots.data.columns import PlotAxis

# Returns the standardized residuals of a chunk, which are computed lazily and cached.
StandardizedGetter = Callable[[], Array]
Binner = Callable[[FittedRows, StandardizedGetter], BinnedScatter | None]


def compute_scatters(training: TrainingRows, binners: Sequence[Binner]) -> list[BinnedScatter]:
    scatters, has_positions = training.map_reduce_with_order_check(partial(_bin_chunk, binners), _add_scatters, (), 12)
    assert None not in scatters, "a fit with residuals has a row whose leverage is below 1"
    return scatters if has_positions else [scatter.drop_positions() for scatter in scatters]


def _bin_chunk(binners: Sequence[Binner], rows: FittedRows) -> list:
    get_standardized = cache(lambda: compute_diagnostics(rows)[DIAGNOSTICS.index("standardized")])
    return [binner(rows, get_standardized) for binner in binners]


def _add_scatters(first: list, second: list) -> list:
    return list(map(partial(add_optional, add), first, second, strict=False))


def compute_residuals_by(training: TrainingRows, axis: PlotAxis) -> BinnedScatter:
    """Rows that lack a value in the axis's column are left out."""
    bin_chunk = partial(_bin_residuals_by, axis)
    scatter, has_positions = training.map_reduce_with_order_check(bin_chunk, partial(add_optional, add), [axis.name], 6)
    if scatter is None:
        raise BetahatError(
            f"Column {axis.name!r} has no value in any row that the fit uses.",
            "Choose another as by=.",
            column=axis.name,
        )
    return scatter if has_positions else scatter.drop_positions()


def _bin_residuals_by(axis: PlotAxis, rows: FittedRows) -> BinnedScatter | None:
    return BinnedScatter.from_points(rows, axis.get_coordinates(rows), rows.residuals)


def bin_residuals(rows: FittedRows, get_standardized: StandardizedGetter) -> BinnedScatter | None:
    return BinnedScatter.from_points(rows, rows.fitted, rows.residuals)


def bin_observed(rows: FittedRows, get_standardized: StandardizedGetter) -> BinnedScatter | None:
    return BinnedScatter.from_points(rows, rows.fitted, rows.observed)


def can_standardize(estimate: Estimate) -> bool:
    return estimate.solver.has_capability(Capability.STANDARDIZED_RESIDUALS) and estimate.variance > 0


def bin_scale_location(rows: FittedRows, get_standardized: StandardizedGetter) -> BinnedScatter | None:
    return BinnedScatter.from_points(rows, rows.fitted, np.sqrt(np.abs(get_standardized())))


def bin_leverage(rows: FittedRows, get_standardized: StandardizedGetter) -> BinnedScatter | None:
    return BinnedScatter.from_points(rows, rows.leverage, get_standardized())


def bin_distribution(rows: FittedRows, get_standardized: StandardizedGetter) -> BinnedScatter | None:
    """Return a histogram of the standardized residuals, on an arcsinh scale so that outliers cost no resolution."""
    return BinnedScatter.from_points(rows, np.arcsinh(get_standardized()), np.zeros(rows.row_count), shape=(2048, 2))


class NormalQuantiles(NamedTuple):
    normal: Array
    sample: Array
    rows: Array | None  # where each quantile is a single row


def compute_normal_quantiles(scatter: BinnedScatter) -> NormalQuantiles:
    """Pair the values of `bin_distribution` with normal quantiles at R's plotting positions."""
    if scatter.is_complete:
        points = scatter.points.take_points(np.argsort(scatter.points.x, kind="stable"))
        values, frequencies, rows = points.x, points.frequencies, points.row
    else:
        is_nonempty = scatter.sums[0] > 0
        values = scatter.sums[1, is_nonempty] / scatter.sums[0, is_nonempty]
        frequencies, rows = scatter.counts.sum(axis=1)[is_nonempty], None
    n, ranks = frequencies.sum(), np.cumsum(frequencies) - (frequencies - 1) / 2
    shift = 3 / 8 if n <= 10 else 1 / 2
    return NormalQuantiles(ndtri((ranks - shift) / (n + 1 - 2 * shift)), np.sinh(values), rows)


def compute_cooks_contour(estimate: Estimate, distance: float, leverages: Array) -> Array:
    """Return the standardized residual at which a row of each leverage has this Cook's distance."""
    return np.sqrt(distance * count_parameters(estimate) * (1 - leverages) / leverages)


def scatter_first_column(rows: FittedRows, get_standardized: StandardizedGetter) -> BinnedScatter | None:
    """Bin the response against the encoded predictor of a simple regression."""
    return BinnedScatter.from_points(rows, round_to_float(rows.coded.encoded.dense[1]), rows.observed)
