"""bs and ns: the spline bases of R, with its knots and its extrapolation."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat import limits
from betahat.encoding.transforms.base import (
    OptionError,
    TrainingSample,
    Transform,
    TransformState,
    check_integer,
    check_numbers,
    compute_training_range,
)
from betahat.linalg.piecewise import PiecewisePolynomial
from betahat.linalg.types import Array


class Spline(Transform):
    """A basis of piecewise polynomials."""

    @abstractmethod
    def build_splines(self, state: TransformState) -> PiecewisePolynomial:
        """Return one function for each column."""

    def columns(self, state: TransformState, x: Sequence[Array], precise: bool) -> list[Array]:
        return self.build_splines(state).evaluate_at(x[0])


@dataclass(frozen=True)
class BSpline(Spline):
    """Past the boundary knots, the outer polynomials continue."""

    df: Any = None
    knots: Any = None
    degree: Any = 3
    boundary: Any = None

    extrapolation_margin = 0.0
    explicit = "give explicit knots, as in bs(x, knots=[20, 40], boundary=[0, 100])"

    def check_options(self, argument_count: int) -> None:
        degree = check_integer("the degree", self.degree, 1, limits.MAX_SPLINE_DEGREE)
        _check_knots(self.df, self.knots, self.boundary, degree)

    def size(self, argument_count: int) -> int:
        return int(self.df or self.degree + np.size(() if self.knots is None else self.knots))

    def learn(self, sample: TrainingSample, argument_count: int) -> TransformState:
        if self.boundary is None and self.knots not in (None, ()) and not sample.available:
            # The space does not depend on the boundary, so any boundary that surrounds the knots is valid.
            knots = np.sort(np.ravel(self.knots))
            margin = np.ptp(knots) or abs(knots[0]) or 1.0
            return {"knots": np.concatenate([[knots[0] - margin], knots, [knots[-1] + margin]])}
        return _compute_knots(sample, self.knots, self.boundary, self.size(1) - int(self.degree))

    def build_splines(self, state: TransformState) -> PiecewisePolynomial:
        splines = PiecewisePolynomial.from_knots(state["knots"], int(self.degree))
        return splines.combine_functions(np.eye(splines.function_count)[:, 1:])


@dataclass(frozen=True)
class NaturalSpline(Spline):
    """Cubic, and linear past the boundary knots."""

    df: Any = None
    knots: Any = None
    boundary: Any = None

    explicit = "give explicit knots and a boundary, as in ns(x, knots=[20, 40], boundary=[0, 100])"

    def check_options(self, argument_count: int) -> None:
        _check_knots(self.df, self.knots, self.boundary, 1)

    def size(self, argument_count: int) -> int:
        return int(self.df or 1 + np.size(() if self.knots is None else self.knots))

    def learn(self, sample: TrainingSample, argument_count: int) -> TransformState:
        state = _compute_knots(sample, self.knots, self.boundary, self.size(1) - 1)
        splines = PiecewisePolynomial.from_knots(state["knots"], 3)
        curvature = splines.expand_at_boundaries()[:, 2, 1:]
        return state | {"mixing": np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]}

    def build_splines(self, state: TransformState) -> PiecewisePolynomial:
        mixing = np.pad(state["mixing"], [(1, 0), (0, 0)])
        return PiecewisePolynomial.from_knots(state["knots"], 3).combine_functions(mixing).extend_linearly()


def _check_knots(df: Any, knots: Any, boundary: Any, min_df: int) -> None:
    if df is not None and knots is not None:
        raise OptionError("give df or knots, not both.")
    if df is not None:
        check_integer("df", df, min_df, limits.MAX_BASIS_COLUMNS)
    if knots is not None:
        check_numbers("knots", knots, limits.MAX_BASIS_COLUMNS - min_df)
    check_boundary(boundary)


def check_boundary(boundary: Any) -> None:
    if boundary is not None and (len(ends := check_numbers("boundary", boundary, 2)) < 2 or ends[0] >= ends[1]):
        raise OptionError("boundary must be a low and a high number, such as [0, 100].")


def _compute_knots(sample: TrainingSample, explicit_knots: Any, boundary: Any, count: int) -> TransformState:
    """Return all the knots in order, the two boundary knots included."""
    low, high = ends = compute_training_range(sample)[:, 0] if boundary is None else np.array(boundary)
    if low == high:
        raise OptionError("every row has the same value, so there is no curve to fit.")
    if explicit_knots is not None or not count:
        inner = np.sort(np.ravel(() if explicit_knots is None else explicit_knots))
    else:
        inner = sample.quantiles(np.arange(1, count + 1) / (count + 1), None if boundary is None else ends)
        # As in R, quantiles that fall on the boundary move an eighth of the way to the next knot.
        for end in ends:
            if len(others := inner[inner != end]):
                inner[inner == end] += (others[np.abs(others - end).argmin()] - end) / 8
    if len(inner) and not (low < inner[0] and inner[-1] < high):
        remedy = (
            "Ask for fewer df, or give knots." if explicit_knots is None else "Move it, or widen boundary=[low, high]."
        )
        outside_knot = inner[0] if inner[0] <= low else inner[-1]
        raise OptionError(f"the knot {outside_knot:g} is not inside the range from {low:g} to {high:g}. {remedy}")
    return {"knots": np.concatenate([[low], inner, [high]]), "range": ends[:, None]}
