"""The strengths of quadratic penalties that maximise the Gaussian restricted likelihood (Wood, 2011)."""

from dataclasses import dataclass

import numpy as np

from betahat.linalg.types import Array

# Log strengths are relative to the strength at which a penalty has the trace of its block of X'X.
_MIN_LOG_STRENGTH, _MAX_LOG_STRENGTH = -25.0, 50.0
_INITIAL_LOG_STRENGTHS = np.arange(-9.0, 31.0, 3.0)
_MAX_ITERATIONS, _MAX_HALVINGS, _MAX_STEP = 200, 25, 3.0
_GRADIENT_TOLERANCE = 1e-6
# A penalised RSS below this fraction of y'y is rounding error.
_MIN_RSS_FRACTION = 1e-13


def maximize_reml(gram: Array, penalty: Array, blocks: Array, df: float) -> Array:
    """Return the strength of each block of the block-diagonal, positive definite `penalty`.

    `gram` has the cross-products of [X y] with the unpenalised columns partialled out, which leaves `df` degrees of
    freedom. `blocks` has the index of each column's block.
    """
    membership = np.eye(blocks.max() + 1)[blocks]
    traces = gram.diagonal()[:-1] @ membership
    scales = np.where(traces > 0, traces, 1) / (penalty.diagonal() @ membership)
    if df <= 0 or gram[-1, -1] <= 0:
        return scales * np.exp(_MAX_LOG_STRENGTH)
    criterion = _Criterion(gram, penalty * scales[blocks], membership, df)
    point = min((np.full(len(scales), value) for value in _INITIAL_LOG_STRENGTHS), key=criterion.compute_value)
    for _ in range(_MAX_ITERATIONS):
        if (next_point := criterion.take_newton_step(point)) is None:
            break
        point = next_point
    return scales * np.exp(point)


@dataclass(frozen=True)
class _Criterion:
    """-2 log restricted likelihood as a function of the log strengths, with the error variance profiled out."""

    gram: Array
    penalty: Array
    membership: Array  # (columns, blocks)
    df: float

    def _factorize(self, point: Array) -> tuple[Array, Array]:
        """Return the penalty and the Cholesky factor of the penalised [X y], whose last pivot is the penalised RSS."""
        penalty, system = self.penalty * (self.membership @ np.exp(point)), self.gram.copy()
        system[:-1, :-1] += penalty
        system[-1, -1] *= 1 + _MIN_RSS_FRACTION
        return penalty, np.linalg.cholesky(system)

    def compute_value(self, point: Array) -> float:
        try:
            log_pivots = 2 * np.log(self._factorize(point)[1].diagonal())
        except np.linalg.LinAlgError:
            return np.inf
        return float(self.df * log_pivots[-1] + log_pivots[:-1].sum() - self.membership.sum(axis=0) @ point)

    def _compute_derivatives(self, point: Array) -> tuple[Array, Array]:
        (penalty, factor), membership = self._factorize(point), self.membership
        inverse_factor, rss = np.linalg.inv(factor[:-1, :-1]), factor[-1, -1] ** 2
        coefficients, shrinkage = factor[-1, :-1] @ inverse_factor, inverse_factor.T @ (inverse_factor @ penalty)
        penalty_gradients = (penalty @ coefficients)[:, None] * membership
        rss_gradient, whitened = coefficients @ penalty_gradients / rss, inverse_factor @ penalty_gradients
        gradient = self.df * rss_gradient + shrinkage.diagonal() @ membership
        hessian = np.diag(gradient) - membership.T @ (shrinkage * shrinkage.T) @ membership
        hessian -= self.df * (2 * whitened.T @ whitened / rss + np.outer(rss_gradient, rss_gradient))
        return gradient - membership.sum(axis=0), hessian

    def take_newton_step(self, point: Array) -> Array | None:
        """Return a point with a lower value, or None at a minimum."""
        gradient, hessian = self._compute_derivatives(point)
        is_free = np.where(gradient > 0, point > _MIN_LOG_STRENGTH, point < _MAX_LOG_STRENGTH)
        is_free &= np.abs(gradient) > _GRADIENT_TOLERANCE
        if not is_free.any():
            return None
        # Absolute eigenvalues give a descent direction where the criterion is not convex.
        eigenvalues, eigenvectors = np.linalg.eigh(hessian[np.ix_(is_free, is_free)])
        step, value = np.zeros(len(point)), self.compute_value(point)
        step[is_free] = -eigenvectors @ (gradient[is_free] @ eigenvectors / np.abs(eigenvalues).clip(1e-9))
        step *= min(1, _MAX_STEP / np.abs(step).max())
        candidates = ((point + step / 2**i).clip(_MIN_LOG_STRENGTH, _MAX_LOG_STRENGTH) for i in range(_MAX_HALVINGS))
        return next((candidate for candidate in candidates if self.compute_value(candidate) < value), None)
