"""Regressions among combinations of indicator columns, under the covariance kind of a two-stage fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.encoding.design import Design
from betahat.errors import BetahatError
from betahat.estimation.estimate import Estimate
from betahat.estimation.solvers.two_stage import TwoStageEstimate, compute_residual_weights
from betahat.inference.covariance import Covariance, CovarianceKind, FTest, Vcov
from betahat.inference.covariances import compute_covariance
from betahat.inference.training import TrainingRows
from betahat.linalg.matmul import compute_bilinear_form
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.types import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class _AuxiliaryEstimate(Estimate):
    """Only what a covariance reads is meaningful: the basis, the residuals and the ranks."""

    basis: Array
    residuals: Array

    def with_design(self, design: Design) -> Estimate:
        """The basis belongs to one design, so `InstrumentSpace` converts the fit beforehand where that is required."""
        return self

    @cached_property
    def orthonormal_basis(self) -> Array:
        return self.basis

    @cached_property
    def residual_weights(self) -> Array:
        return self.residuals[:, None]

    @property
    def reported_rank(self) -> int:
        return self.explicit_rank - int(self.kept[: self.layout.absorbed_column_count].sum())


@dataclass(frozen=True, eq=False)
class InstrumentSpace:
    """Vectors here are weights on the indicator columns. A robust covariance costs one pass over the rows."""

    estimate: TwoStageEstimate
    vcov: Vcov
    open_training: Callable[[], TrainingRows]

    @staticmethod
    def from_estimate(estimate: Estimate, vcov: Vcov, open_training: Callable[[], TrainingRows]) -> InstrumentSpace:
        if not isinstance(estimate, TwoStageEstimate):
            raise BetahatError("This fit has no instruments.", "To instrument d with z, write 'y ~ x | d ~ z'.")
        if not len(estimate.endogenous):
            raise BetahatError("Every endogenous column is aliased, so there is nothing to test.", "See fit.notes.")
        prepared = vcov.prepare_estimate(estimate) if isinstance(vcov, CovarianceKind) else estimate
        assert isinstance(prepared, TwoStageEstimate)
        return InstrumentSpace(prepared, vcov, open_training)

    @property
    def endogenous_names(self) -> list[str]:
        return [self.estimate.layout.names[column] for column in self.estimate.endogenous]

    @property
    def endogenous_indices(self) -> Array:
        """Among the reported coefficients."""
        return self.estimate.endogenous - self.estimate.layout.absorbed_column_count

    @cached_property
    def endogenous_columns(self) -> Array:
        estimate = self.estimate
        return estimate.layout.map_to_indicators(estimate.reported_to_working[:, estimate.endogenous])

    @property
    def structural_residuals(self) -> Array:
        return self.estimate.residual_weights[:, 0]

    @property
    def excluded_axes(self) -> Array:
        """The rows that select the excluded instruments from the whitened coordinates of the reduced form."""
        return np.eye(self.estimate.reduced_form.explicit_rank)[-self.estimate.instrument_count :]

    def compute_effects(self, columns: Array) -> Array:
        """Return the coefficients of `columns` on the excluded instruments, partialled and whitened."""
        basis = self.estimate.reduced_form.orthonormal_basis[:, -self.estimate.instrument_count :]
        return compute_bilinear_form(basis, self.estimate.equations.gram, columns)

    def compute_reduced_covariance(self, response: Array) -> Covariance:
        """Return the covariance of the regression of `response` on all the instruments."""
        reduced_form = self.estimate.reduced_form
        residuals = compute_residual_weights(reduced_form, response[:, None])[:, 0]
        return self.compute_covariance(reduced_form.orthonormal_basis, residuals)

    def test_instruments(self, response: Array) -> FTest:
        """Test that the excluded instruments have no effect on `response`."""
        effects = self.compute_effects(response[:, None])[:, 0]
        return run_f_test(self.compute_reduced_covariance(response), self.excluded_axes, effects)

    def compute_covariance(self, basis: Array, residuals: Array) -> Covariance:
        """Return the covariance of the coefficients on the orthonormal `basis`, whose absorbed columns come first."""
        equations, reduced_form = self.estimate.equations, self.estimate.reduced_form
        rss = float(compute_bilinear_form(residuals[:, None], equations.gram, residuals[:, None]).item())
        magnitude = equations.norms @ np.abs(residuals)
        # A pass computes residuals as y less a combination, which loses their digits if they are on a smaller scale.
        scale = max(equations.norms[self.estimate.response_column] / magnitude, 1.0) if magnitude else 1.0
        auxiliary = _AuxiliaryEstimate(
            equations,
            reduced_form.target,
            reduced_form.solver,
            self.estimate.working_coefficients,
            self.estimate.kept,
            np.zeros((len(self.estimate.kept), basis.shape[1])),
            self.estimate.null_space,
            rss * scale**2 if rss > (VALUE_NOISE * magnitude) ** 2 else 0.0,
            basis=basis,
            residuals=residuals * scale,
        )
        covariance = compute_covariance(auxiliary, self.vcov, lambda: replace(self.open_training(), estimate=auxiliary))
        if covariance.middle is None:
            return replace(covariance, scale=covariance.scale / scale**2)
        return replace(covariance, middle=covariance.middle / scale**2, noise_floor=covariance.noise_floor / scale**2)


def run_f_test(covariance: Covariance, axes: Array, effects: Array) -> FTest:
    """The statistic is infinite for a perfect fit, as when the instruments determine an endogenous column."""
    is_perfect = covariance.scale == 0 and len(effects)
    return FTest(np.inf, len(axes), covariance.df) if is_perfect else covariance.compute_f_test(axes, effects)
