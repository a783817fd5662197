"""Sums by which a later pass verifies that it reads the training rows, in any order. The fit already holds them."""

from dataclasses import dataclass

import numpy as np

from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Estimate
from betahat.estimation.row_maps import RowMap
from betahat.linalg.rounding import EPSILON
from betahat.linalg.types import Array


@dataclass(frozen=True)
class Probe:
    """A fixed combination of all columns. Its sum of squares changes with any value, even where the RSS does not."""

    row_map: RowMap
    squares: float
    tolerance: float

    @staticmethod
    def from_equations(equations: NormalEquations) -> Probe:
        norms = np.sqrt(equations.gram.hi.diagonal().clip(0))
        # A column that is constant up to rounding would contribute only noise.
        norms = np.where(norms > 1e-9 * equations.norms, norms, np.inf)
        weights = (1.5 + np.sin(np.arange(len(norms)) ** 2)) / norms
        squares = float(weights @ equations.gram.hi @ weights)
        tolerance = _compute_tolerance(equations, weights, squares + len(weights))
        column = weights[:, None]
        return Probe(RowMap(equations, column), squares, tolerance + 64 * float(equations.estimate_error(column)[0]))

    def matches(self, squares: float) -> bool:
        return abs(squares - self.squares) <= self.tolerance


def matches_rss(estimate: Estimate, rss: float) -> bool:
    tolerance = _compute_tolerance(estimate.equations, estimate.residual_weights[:, 0], estimate.rss)
    return abs(rss - estimate.rss) <= tolerance


def _compute_tolerance(equations: NormalEquations, weights: Array, squares: float) -> float:
    """Return the rounding error allowed in the sum of squares of a combination of columns."""
    noise = 64 * EPSILON * float(equations.norms @ np.abs(weights))
    return 1e-9 * squares + 2 * noise * np.sqrt(squares) + noise**2
