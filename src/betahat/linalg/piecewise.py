"""Several piecewise polynomials on the same breaks."""

from dataclasses import dataclass
from math import comb

import numpy as np

from betahat._native import library
from betahat.linalg.types import Array


@dataclass(frozen=True)
class PiecewisePolynomial:
    """On piece i, function j is the sum over k of coefficients[i, k, j] * t**k, with t = (x - breaks[i]) / widths[i].

    The first and last pieces extend to infinity.
    """

    breaks: Array
    widths: Array
    coefficients: Array

    @staticmethod
    def from_knots(knots: Array, degree: int) -> PiecewisePolynomial:
        """Return the B-splines on knots whose first and last are the boundary (Cox and de Boor's recurrence)."""
        padded = np.pad(knots, degree, mode="edge")
        breaks, widths = padded[:-1][np.diff(padded) > 0], np.diff(np.unique(knots))
        splines = np.zeros((len(breaks), degree + 1, len(padded) - 1))
        splines[np.arange(len(breaks)), 0, np.searchsorted(padded, breaks, "right") - 1] = 1
        for order in range(1, degree + 1):
            spans = padded[order:] - padded[:-order]
            scaled = splines / np.where(spans > 0, spans, np.inf)
            rising = scaled * (breaks[:, None, None] - padded[:-order])
            rising[:, 1:] += scaled[:, :-1] * widths[:, None, None]
            splines = rising[..., :-1] + (splines - rising)[..., 1:]
        return PiecewisePolynomial(breaks, widths, splines)

    @property
    def function_count(self) -> int:
        return self.coefficients.shape[2]

    def combine_functions(self, mixing: Array) -> PiecewisePolynomial:
        return PiecewisePolynomial(self.breaks, self.widths, self.coefficients @ mixing)

    def expand_at_boundaries(self) -> Array:
        """Return the Taylor coefficients at the two boundaries, in the units of the pieces beside them."""
        orders = range(self.coefficients.shape[1])
        to_right = np.array([[comb(k, j) for k in orders] for j in orders], dtype=np.float64)
        return np.array([self.coefficients[0], to_right @ self.coefficients[-1]])

    def extend_linearly(self) -> PiecewisePolynomial:
        tangents = self.expand_at_boundaries()
        tangents[:, 2:] = 0
        tangents[0, 0] -= tangents[0, 1]  # that piece starts one width before the boundary
        breaks = [self.breaks[0] - self.widths[0], *self.breaks, self.breaks[-1] + self.widths[-1]]
        coefficients = np.concatenate([tangents[:1], self.coefficients, tangents[1:]])
        return PiecewisePolynomial(np.array(breaks), np.pad(self.widths, 1, mode="edge"), coefficients)

    def evaluate_at(self, x: Array) -> list[Array]:
        arrays = x, self.breaks, self.widths, self.coefficients.swapaxes(1, 2)
        output = np.empty((self.function_count, len(x) + 8))  # the padding spreads the rows over the cache's sets
        library.evaluate_piecewise(*(np.ascontiguousarray(array, np.float64) for array in arrays), output)
        return list(output[:, : len(x)])
