"""Elastic-net paths from the cross-products of centred columns."""

from dataclasses import dataclass

import numpy as np

from betahat._native import library
from betahat.errors import BetahatError
from betahat.linalg.types import Array

# Without an L1 term no penalty gives zero coefficients, so a path starts where it would for this ratio.
_MIN_L1_RATIO = 1e-3
_WARM_STARTS_PER_DECADE = 8


@dataclass(frozen=True, eq=False)
class ElasticNetProblem:
    """Minimise MSE / 2 + penalty * (l1_ratio * l1_weights'|b| + (1 - l1_ratio) * l2_weights'b² / 2)."""

    moments: Array  # the cross-products of [X y], divided by the sum of the row weights
    l1_weights: Array  # a column with weight 0 is excluded, and its coefficient is 0
    l2_weights: Array
    l1_ratio: float

    @property
    def _columns(self) -> Array:
        return np.flatnonzero((self.l1_weights > 0) & (self.moments.diagonal()[:-1] > 0))

    @property
    def max_penalty(self) -> float:
        """The smallest penalty at which every coefficient is zero, or 1 if that holds for any penalty."""
        slopes = np.abs(self.moments[self._columns, -1]) / self.l1_weights[self._columns]
        return float(slopes.max(initial=0)) / max(self.l1_ratio, _MIN_L1_RATIO) or 1.0

    def solve_path(self, penalties: Array) -> Array:
        """Return a row of coefficients for each of the descending `penalties`."""
        columns, path = self._columns, np.zeros((len(penalties), len(self.l1_weights)))
        if not (len(columns) and self.moments[-1, -1] > 0):
            return path
        norms, response_norm = np.sqrt(self.moments.diagonal()[columns]), np.sqrt(self.moments[-1, -1])
        gram = self.moments.take(columns, 0).take(columns, 1) / norms / norms[:, None]
        np.fill_diagonal(gram, 1)
        # From zero, a small penalty would activate far more columns than its solution has.
        ratios = 10 ** -np.arange(0, 6, 1 / _WARM_STARTS_PER_DECADE)[1:]
        warm_starts = self.max_penalty * ratios[self.max_penalty * ratios > penalties[0]]
        steps = np.concatenate([warm_starts if self.l1_ratio else [], penalties])[:, None]
        l1 = steps * (self.l1_ratio * self.l1_weights[columns] / norms / response_norm)
        l2 = steps * ((1 - self.l1_ratio) * self.l2_weights[columns] / norms**2)
        products, solutions = self.moments[columns, -1] / norms / response_norm, np.empty_like(l1)
        workspace = np.empty_like(gram), np.arange(len(columns), dtype=np.int64), np.zeros((3, len(columns)))
        if (count := library.solve_elastic_net_path(gram, products, l1, l2, solutions, *workspace)) < len(steps):
            raise BetahatError(
                f"The lasso did not converge at the penalty {steps[count, 0]:.4g}, as columns are nearly collinear.",
                "Use a larger penalty, or an l1_ratio below 1.",
            )
        path[:, columns] = solutions[-len(penalties) :] * (response_norm / norms)
        return path

    def compute_duality_gap(self, coefficients: Array, penalty: float) -> float:
        """Return a bound on the objective's excess over its minimum, or without a penalty the squared gradient."""
        l1, l2 = penalty * self.l1_ratio * self.l1_weights, penalty * (1 - self.l1_ratio) * self.l2_weights
        products = self.moments[-1] - coefficients @ self.moments[:-1]
        slopes = products[:-1] - l2 * coefficients
        if not l1.all():
            return float(slopes @ (slopes / (2 * l2) if l2.all() else slopes))
        scale = 1 / max(np.abs(slopes / l1).max(), 1)
        squares = products[-1] - coefficients @ slopes
        return max(float(squares * (1 + scale**2) / 2 + l1 @ np.abs(coefficients) - scale * products[-1]), 0.0)


def compute_path_errors(moments: Array, path: Array) -> Array:
    """Return the squared error of each row of coefficients in `path`, from the cross-products of [X y]."""
    weights = np.column_stack([-path, np.ones(len(path))])
    return np.vecdot(weights @ moments, weights).clip(0)
