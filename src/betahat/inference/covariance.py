"""The covariance of the coefficients, stored in whitened coordinates, where it loses no digits."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from betahat._native import library
from betahat.errors import issue_warning
from betahat.estimation.estimate import Capability, Estimate
from betahat.estimation.notes import Note
from betahat.linalg.distributions import compute_f_p_value
from betahat.linalg.types import Array
lazy from betahat.estimation.row_maps import RowMap
lazy from betahat.inference.satterthwaite import Satterthwaite
lazy from betahat.inference.training import TrainingRows

type Vcov = str | CovarianceKind


class FTest(NamedTuple):
    f: float
    df_tested: float
    df_error: float

    @property
    def p(self) -> float:
        return float(compute_f_p_value(*self))


class CovarianceKind(ABC):
    """A kind of covariance with its options. Instances are immutable and compare by value."""

    names: ClassVar[tuple[str, ...]]  # in text before the colon, and as `kind` in a saved record
    syntax: ClassVar[str]  # the text forms, for error messages
    reads_panel_columns: ClassVar[bool] = False  # those of entity= and time=, in addition to `required_columns`
    has_residual_df: ClassVar[bool] = True  # whether tests use the fit's df_resid

    @property
    def required_columns(self) -> tuple[str, ...]:
        """Further columns that the kind reads. A fit drops the rows in which they are missing."""
        return ()

    @classmethod
    @abstractmethod
    def from_text(cls, name: str, options: str) -> Self:
        """Parse the text after the colon. Raise ValueError if it is invalid."""

    @classmethod
    @abstractmethod
    def from_record(cls, name: str, record: Mapping[str, Any]) -> Self:
        """Invert `to_record`. The record is untrusted."""

    @abstractmethod
    def to_record(self) -> dict[str, Any]:
        """Return `kind` and the options as JSON values."""

    def prepare_estimate(self, estimate: Estimate) -> Estimate:
        """Return the same fit in the form that `compute_covariance` reads, which it then does not solve again."""
        return estimate

    @abstractmethod
    def compute_covariance(self, training: TrainingRows, coordinates: RowMap) -> Covariance:
        """`coordinates` maps rows to the whitened coordinates of the reported coefficients."""


@dataclass(frozen=True, eq=False)
class Covariance:
    """A combination L of the working coefficients has the covariance A M A', with A = L @ whitener."""

    kind: Vcov
    df: float  # of t and F tests, unless `satterthwaite` is set
    # M is `scale` times the identity, or else `middle`, which leaves out the first, absorbed coordinates.
    scale: float = 1.0
    middle: Array | None = None
    # Orthonormal rows, the directions in which the variance cannot be estimated.
    unknown: Array | None = None
    notes: tuple[Note, ...] = ()
    # A variance smaller than this in a unit direction is zero but for rounding, and therefore undefined.
    noise_floor: float = 0.0
    satterthwaite: Satterthwaite | None = None

    @staticmethod
    def from_residual_variance(estimate: Estimate) -> Covariance:
        variance = estimate.variance if estimate.solver.has_capability(Capability.STANDARD_ERRORS) else np.nan
        return Covariance("classical", estimate.df_resid, variance)

    def _select_reported(self, whitened: Array) -> Array:
        """Return the coordinates that `middle` covers, with NaN rows where the variance is not known."""
        assert self.middle is not None
        reported = whitened[:, whitened.shape[1] - len(self.middle) :]
        if self.unknown is None:
            return reported
        unknown_norms = np.linalg.norm(reported @ self.unknown.T, axis=1)
        return np.where((unknown_norms > 1e-7 * np.linalg.norm(reported, axis=1))[:, None], np.nan, reported)

    def compute_matrix(self, whitened: Array) -> Array:
        """Return the covariance of the combinations in the rows of A."""
        if self.middle is None:
            return self.scale * (whitened @ whitened.T)
        reported = self._select_reported(whitened)
        matrix = reported @ self.middle @ reported.T
        is_zero = np.abs(matrix.diagonal()) < self.noise_floor * np.einsum("ij,ij->i", reported, reported)
        return np.where(is_zero | is_zero[:, None], np.nan, (matrix + matrix.T) / 2)

    def compute_variances(self, whitened: Array) -> Array:
        """Return the diagonal of `compute_matrix`, with NaN where it is zero or, after two-way clustering, negative."""
        if self.middle is None:
            return self.scale * np.vecdot(whitened, whitened)
        reported = self._select_reported(whitened)
        variances = np.einsum("ij,ij->i", reported @ self.middle, reported)
        floors = self.variance_floor * np.einsum("ij,ij->i", reported, reported)
        return np.where(variances < floors, np.nan, variances.clip(0))

    @property
    def variance_floor(self) -> float:
        """The smallest defined variance in a unit direction."""
        assert self.middle is not None
        # Records of format version 1 have no noise floor: a variance within rounding error of zero stays a number.
        return self.noise_floor or -1e-13 * np.abs(self.middle).max(initial=0)

    def explain_undefined(self, whitened: Array) -> str:
        """Return why the combinations in the rows of A have a NaN variance or a NaN joint test."""
        if self.middle is None:
            return "the fit has no residual variance"
        reported = self._select_reported(whitened)
        if np.isnan(reported).any():
            if isinstance(self.kind, str):
                return "it depends on a row with leverage 1"
            return "it rests on a single cluster, without which it cannot be estimated"
        if np.isnan(self.compute_matrix(whitened)).any():
            return "its estimated variance is zero"
        if np.isnan(self.compute_variances(whitened)).any():
            return "two-way clustering gave it a negative variance"
        if self.satterthwaite is not None:
            return "the clusters leave no degrees of freedom for so many coefficients at once"
        return "the estimated covariance is not positive definite, as with fewer clusters than tested coefficients"

    def warn_undefined(self, subject: str, whitened: Array) -> None:
        """Warn that `subject`, which is computed from the rows of A, is NaN under this robust covariance."""
        if self.middle is not None and len(whitened):
            issue_warning(f"{subject} is NaN, because {self.explain_undefined(whitened)}.")

    def compute_standard_errors(self, whitened: Array) -> Array:
        """Return the roots of `compute_variances`, which can be finite where the variances overflow or underflow."""
        scaled, scales = np.array(whitened, np.float64, order="C"), np.empty(len(whitened))
        library.scale_rows(scaled, scales)
        if self.middle is None:
            library.multiply_by_row_norms(scaled, self.scale, scales)
            return scales
        return scales * np.sqrt(self.compute_variances(scaled))

    def compute_df(self, whitened: Array) -> Any:
        """Return the degrees of freedom of the t test of each row of A, or one number if they are all equal."""
        if self.satterthwaite is None:
            return self.df
        reported = self._select_reported(whitened)
        scales = np.abs(reported).max(axis=1, keepdims=True, initial=0)
        df = self.satterthwaite.compute_df(reported / np.where(scales > 0, scales, 1))
        return np.where(np.isnan(df), self.df, df)

    def compute_f_test(self, whitened: Array, values: Array) -> FTest:
        """Return `compute_wald_statistic` with its degrees of freedom. Under CR2 it is scaled as Hotelling's T²."""
        f = self.compute_wald_statistic(whitened, values)
        factor, df = (1, self.df) if np.isnan(f) else self.compute_f_scaling(whitened)
        return FTest(f * factor, len(values), df)

    def compute_f_scaling(self, whitened: Array) -> tuple[float, float]:
        """Return the factor that gives the Wald statistic an F distribution, and the denominator's df."""
        if self.satterthwaite is None:
            return 1, self.df
        wishart_df = self.satterthwaite.compute_joint_df(self._select_reported(whitened))
        df = float(wishart_df - len(whitened) + 1)
        return (float(df / wishart_df), df) if df > 0 else (np.nan, self.df)

    def compute_wald_statistic(self, whitened: Array, values: Array) -> float:
        """Return the F statistic for the hypothesis that independent combinations, now at `values`, are zero."""
        if not len(values):
            return np.nan
        # Orthonormal combinations test the same thing, and their covariance is well scaled.
        basis, triangle = np.linalg.qr(whitened.T)
        values, matrix = np.linalg.solve(triangle.T, values), self.compute_matrix(basis.T)
        if not np.isfinite(matrix).all():
            return np.nan
        variances, directions = np.linalg.eigh(matrix)
        is_singular = variances[0] <= max(1e-12 * variances[-1], self.noise_floor)
        return np.nan if is_singular else float(((values @ directions) ** 2 / variances).mean())
