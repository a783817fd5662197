"""The read-only attributes of a fit."""

import math

import numpy as np

from betahat.estimation.precision import compute_condition_number, estimate_digits
from betahat.estimation.statistics import compute_within_r2
from betahat.inference.covariance import Vcov
from betahat.model.methods.base import LinearModel
from betahat.model.named import NamedVector
from betahat.model.types import FloatArray


class StatisticsMixin(LinearModel):
    @property
    def se(self) -> NamedVector:
        """The standard errors by name."""
        return NamedVector(self._result.estimate.names, self._result.se)

    @property
    def t(self) -> NamedVector:
        """Each coefficient divided by its standard error."""
        return NamedVector(self._result.estimate.names, self._result.t)

    @property
    def p(self) -> NamedVector:
        """The two-sided p-values by name."""
        return NamedVector(self._result.estimate.names, self._result.p)

    @property
    def covariance(self) -> FloatArray:
        """The covariance matrix of the coefficients."""
        return self._result.compute_covariance_matrix()

    @property
    def vcov(self) -> Vcov:
        """The kind of covariance that tables, tests and intervals use."""
        return self._result.covariance.kind

    @property
    def ridge(self) -> float | None:
        """The ridge penalty, if any."""
        return self._result.estimate.hyperparameters.get("ridge")

    @property
    def lasso(self) -> float | None:
        """The lasso or elastic-net penalty, if any."""
        return self._result.estimate.hyperparameters.get("lasso")

    @property
    def edf(self) -> NamedVector:
        """The effective degrees of freedom of each smooth, by name. A straight line has 1."""
        smooths = self._result.estimate.smooths
        return NamedVector(tuple(smooth.name for smooth in smooths), np.array([smooth.edf for smooth in smooths]))

    @property
    def n_dropped(self) -> int:
        """The number of rows dropped for missing values."""
        return self._result.estimate.equations.sums.dropped.incomplete

    @property
    def n_excluded(self) -> int:
        """The number of rows for which `subset` is false."""
        return self._result.estimate.equations.sums.dropped.excluded

    @property
    def rank(self) -> int:
        """The number of estimated coefficients, including absorbed ones."""
        return self._result.estimate.rank

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom."""
        return self._result.estimate.df_resid

    @property
    def aliased(self) -> tuple[str, ...]:
        """The names of the columns that are linear combinations of earlier ones."""
        return self._result.aliased

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        return math.sqrt(self._result.estimate.variance)

    @property
    def r2(self) -> float:
        """R², about the mean whenever the columns span a constant."""
        return self._result.statistics.r2

    @property
    def adj_r2(self) -> float:
        """R², adjusted for the number of coefficients."""
        return self._result.statistics.adj_r2

    @property
    def r2_within(self) -> float:
        """R² of what the absorbed effects leave unexplained. It is NaN if the model absorbs nothing."""
        return compute_within_r2(self._result.estimate)

    @property
    def f(self) -> float:
        """The F statistic of all terms together, under the fit's covariance."""
        return self._result.f_test.f

    @property
    def f_p(self) -> float:
        """The p-value of `f`."""
        return self._result.f_test.p

    @property
    def loglik(self) -> float:
        """The log-likelihood under normal errors."""
        return self._result.statistics.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion, with the variance counted as a parameter."""
        return self._result.statistics.aic

    @property
    def bic(self) -> float:
        """Schwarz's criterion."""
        return self._result.statistics.bic

    @property
    def condition(self) -> float:
        """The condition number of the design, each column scaled to unit length."""
        return compute_condition_number(self._result.estimate)

    @property
    def digits(self) -> float:
        """A conservative estimate of the correct digits of the unit-scaled coefficients."""
        return estimate_digits(self._result.estimate)

    @property
    def notes(self) -> tuple[str, ...]:
        """The warnings and remarks about this fit, as sentences."""
        return tuple(note.text for note in self._result.notes)
