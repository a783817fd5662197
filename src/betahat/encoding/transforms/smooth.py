"""s: the basis and the roughness penalty of a cubic regression spline."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat import limits
from betahat.encoding.transforms.base import (
    OptionError,
    TrainingSample,
    TransformState,
    check_integer,
    compute_training_range,
)
from betahat.encoding.transforms.splines import Spline, check_boundary
from betahat.linalg.piecewise import PiecewisePolynomial
from betahat.linalg.types import Array

# As a fraction of the range. The penalty of an interval grows with the inverse cube of its width.
_MIN_KNOT_SPACING = 1e-5


@dataclass(frozen=True)
class Smooth(Spline):
    """The natural cubic splines on k knots that are zero at `center`. The first column is the straight line."""

    k: Any = 20
    boundary: Any = None

    explicit = "give the range for evenly spaced knots, as in s(x, boundary=[0, 100])"

    def check_options(self, argument_count: int) -> None:
        check_integer("k", self.k, 3, limits.MAX_BASIS_COLUMNS)
        check_boundary(self.boundary)

    def size(self, argument_count: int) -> int:
        return int(self.k) - 1

    def learn(self, sample: TrainingSample, argument_count: int) -> TransformState:
        if self.boundary is not None:
            ends = np.array(self.boundary)
            return {
                "knots": np.linspace(ends[0], ends[1], int(self.k)),
                "center": ends.mean()[None],
                "range": ends[:, None],
            }
        low, high = ends = compute_training_range(sample)[:, 0]
        if low == high:
            raise OptionError("every row has the same value, so there is no curve to fit.")
        quantiles = sample.quantiles(np.append(np.linspace(0, 1, int(self.k))[1:-1], 0.5))
        return {"knots": _separate_knots(quantiles[:-1], low, high), "center": quantiles[-1:], "range": ends[:, None]}

    def build_splines(self, state: TransformState) -> PiecewisePolynomial:
        knots, center = state["knots"], state["center"].reshape(1)
        splines = PiecewisePolynomial.from_knots(knots, 3)
        # The inner B-splines vanish at both ends, where their neighbours cancel their curvature.
        mixing, curvature = np.eye(splines.function_count)[:, 1:-2], splines.expand_at_boundaries()[:, 2]
        mixing[1, 1:] = -curvature[0, 2:-2] / curvature[0, 1]
        mixing[-2, 1:] = -curvature[1, 2:-2] / curvature[1, -2]
        splines = splines.combine_functions(mixing)
        coefficients, extent = splines.coefficients, knots[-1] - knots[0]
        coefficients[:, 0] -= np.ravel(splines.evaluate_at(center))
        coefficients[..., 0] = 0
        coefficients[:, 0, 0], coefficients[:, 1, 0] = (splines.breaks - center) / extent, splines.widths / extent
        return splines.extend_linearly()

    def compute_penalty(self, state: TransformState) -> Array:
        """Return S such that b'Sb is the integral of the squared second derivative, for all columns but the line."""
        splines = self.build_splines(state)
        scales = (splines.widths / np.ptp(state["knots"]))[:, None] ** -1.5
        quadratic, cubic = splines.coefficients[:, 2, 1:] * scales, splines.coefficients[:, 3, 1:] * scales
        root = np.vstack([2 * quadratic + 3 * cubic, np.sqrt(3) * cubic])
        return root.T @ root


def _separate_knots(quantiles: Array, low: float, high: float) -> Array:
    """Return all the knots. A tied quantile is replaced by the middle of the widest interval."""
    knots, min_spacing = [low], _MIN_KNOT_SPACING * (high - low)
    for quantile in quantiles:
        if min(quantile - knots[-1], high - quantile) > min_spacing:
            knots.append(quantile)
    knots.append(high)
    while len(knots) < len(quantiles) + 2:
        index = int(np.diff(knots).argmax())
        knots.insert(index + 1, (knots[index] + knots[index + 1]) / 2)
    if not np.diff(knots).all():
        raise OptionError("the values differ only by rounding, so there is no curve to fit.")
    return np.array(knots)
