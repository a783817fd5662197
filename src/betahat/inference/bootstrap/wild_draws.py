"""The estimates and CR1 covariances of samples that are drawn under a null hypothesis.

`basis` is the tested combinations, as orthonormal columns. The fit's estimates of them miss the hypothesis by a
multiple of `direction`.
"""

from typing import Protocol

import numpy as np
from scipy.linalg import block_diag

from betahat.inference.bootstrap.sampling import ClusterSigns
from betahat.inference.covariances.cluster_grams import ClusterGrams
from betahat.linalg.types import Array

# This keeps an under-identified draw solvable. It is negligible otherwise, as the fit's second stage is orthonormal.
_RIDGE = 1e-14


class WildDraws(Protocol):
    def compute_estimates(self, multiple: float) -> tuple[Array, Array]:
        """Return each draw's estimates less their true values, and their covariance without small-sample factors."""


class LeastSquaresDraws:
    """The restricted scores are linear in the multiple, so a draw's estimate is linear and its covariance quadratic."""

    def __init__(self, sums: ClusterGrams, basis: Array, direction: Array, signs: ClusterSigns) -> None:
        leverages = sums.leverages @ basis
        scores = np.stack([sums.scores, leverages @ direction])
        tested = (scores @ basis).mT  # (2, restrictions, clusters)
        estimates, covariances = [], []
        for batch in signs.iter_batches(tested[0].size):
            changes = batch @ scores
            residual_scores = tested[:, :, None] * batch
            residual_scores -= changes[:, None] @ leverages.T
            constant, slope = residual_scores.swapaxes(1, 2)
            mixed = _multiply_draws(constant, slope)
            estimates.append(changes @ basis)
            covariances.append([_multiply_draws(constant, constant), mixed + mixed.mT, _multiply_draws(slope, slope)])
        self.estimates, self.covariances = np.hstack(estimates), np.hstack(covariances)

    def compute_estimates(self, multiple: float) -> tuple[Array, Array]:
        constant, linear, quadratic = self.covariances
        return self.estimates[0] + multiple * self.estimates[1], constant + multiple * (linear + multiple * quadratic)


class TwoStageDraws:
    """Davidson and MacKinnon's restricted efficient bootstrap, which also redraws the endogenous columns D.

    With u the restricted residuals, regress D on the instruments Z and u, and let V = D - ZΠ. A draw gives a cluster's
    u and V the same sign, and refits both stages.
    """

    def __init__(self, sums: ClusterGrams, basis: Array, direction: Array, signs: ClusterSigns) -> None:
        endogenous_count, rank = sums.loadings.shape
        # In these coordinates, the exogenous regressors are the first instruments, and D follows them.
        exogenous_axes = np.linalg.qr(sums.loadings.T, mode="complete").Q[:, endogenous_count:]
        rotation = np.hstack([exogenous_axes, sums.loadings.T])
        transform, basis = block_diag(rotation, np.eye(sums.grams.shape[1] - rank)), rotation.T @ basis
        grams, self.signs = transform.T @ sums.grams @ transform, signs
        self.total, self.exogenous_count = grams.sum(axis=0), rank - endogenous_count
        self.instrument_count = len(transform) - endogenous_count - 1
        self.exogenous_basis, self.endogenous_basis = np.split(basis, [self.exogenous_count])
        # A tested estimate depends on the exogenous columns' scores only through `exogenous_basis`.
        tested = block_diag(self.exogenous_basis, np.eye(self.instrument_count - self.exogenous_count))
        self.grams = grams[:, : self.instrument_count]
        self.tested_grams = (self.grams.mT @ tested).transpose(1, 2, 0).copy()  # (columns, tested, clusters)
        self.residual_slope = np.zeros(len(transform))
        self.residual_slope[:rank] = basis @ direction
        self.residual_slope[self.instrument_count : -1] = self.endogenous_basis @ direction

    def _fit_first_stage(self, multiple: float) -> tuple[Array, Array]:
        """Return Π, and the weights on the summed columns that give [V u]."""
        count, identity = self.instrument_count, np.eye(len(self.total))
        restricted = identity[-1] + multiple * self.residual_slope
        moments = self.total[:count] @ restricted
        remainder = restricted - identity[:, :count] @ moments
        products = self.total @ remainder
        correction = np.outer(moments, products[count:-1] / (products @ remainder or np.inf))
        first_stage = np.eye(count, correction.shape[1], -self.exogenous_count) - correction
        return first_stage, np.column_stack([identity[:, count:-1] + identity[:, :count] @ correction, restricted])

    def compute_estimates(self, multiple: float) -> tuple[Array, Array]:
        (first_stage, residuals), split = self._fit_first_stage(multiple), self.exogenous_count
        scores, tested_scores = self.grams @ residuals, np.tensordot(residuals, self.tested_grams, (0, 0))
        estimates, covariances, count = [], [], self.exogenous_basis.shape[1]
        for batch in self.signs.iter_batches(max(self.tested_grams[0].size, scores[0].size)):
            totals = np.tensordot(batch, scores, 1)
            slopes, moments = first_stage + totals[..., :-1], totals[..., -1]
            excluded = slopes[:, split:]
            solver = np.linalg.solve(excluded.mT @ excluded + _RIDGE * np.eye(excluded.shape[2]), excluded.mT)
            endogenous = np.matvec(solver, moments[:, split:])
            exogenous = moments[:, :split] - np.matvec(slopes[:, :split], endogenous)
            fitted = endogenous @ first_stage.T
            fitted[:, :split] += exogenous
            residual_scores = (tested_scores[-1] - np.tensordot(endogenous, tested_scores[:-1], 1)) * batch[:, None]
            residual_scores -= np.tensordot(fitted, self.tested_grams[: self.instrument_count], 1)
            influence = (self.endogenous_basis - slopes[:, :split].mT @ self.exogenous_basis).mT @ solver
            tested = residual_scores[:, :count] + np.einsum("dsi,dig->dsg", influence, residual_scores[:, count:])
            estimates.append(exogenous @ self.exogenous_basis + endogenous @ self.endogenous_basis)
            covariances.append(_multiply_draws(tested, tested))
        return np.concatenate(estimates), np.concatenate(covariances)


def _multiply_draws(left: Array, right: Array) -> Array:
    """Return left @ right' for each draw, without one BLAS call for each."""
    return np.einsum("dsg,dtg->dst", left, right)
