"""The `Solver` interface, and the `Estimate` that a solver returns for one response."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from graphlib import TopologicalSorter
from string.templatelib import Template
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from betahat._native import library
from betahat.encoding.design import Design
from betahat.encoding.layout import Layout
from betahat.errors import BetahatError
from betahat.estimation.equations import NormalEquations
from betahat.formula.syntax import Node
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.matmul import compute_bilinear_form
from betahat.linalg.solver import Solution
from betahat.linalg.types import Array
from betahat.options import FitOptions
lazy from betahat.encoding.powers import compute_constant_parts, compute_power_map
lazy from betahat.estimation.splits import Split

_MAX_CANCELLATION = 1e3


class Capability(StrEnum):
    """An analysis that is valid for the estimates of only some solvers. The value names it in messages."""

    STANDARD_ERRORS = "standard errors"
    TESTS = "tests"
    ANOVA = "analysis of variance"
    INTERVALS = "intervals"
    DFBETAS = "DFBETAS"
    STANDARDIZED_RESIDUALS = "standardized residuals"
    LEVERAGE = "leverage"
    LIKELIHOOD = "likelihood"
    PROJECTION = "orthogonal projection"  # the coefficients minimise the RSS


class Solver(ABC):
    """An immutable estimation method. Only `name` and `solve` are required."""

    name: ClassVar[str]
    capabilities: ClassVar[frozenset[Capability]] = frozenset()
    # Why the other capabilities are missing, and what to do instead.
    limitation: ClassVar[str] = "This fit is not least squares"
    remedy: ClassVar[str | Template] = "Fit by least squares."
    collinearity_advice: ClassVar[str] = "Drop or combine some, or use ridge=."
    # Whether a transform may replace its columns by a better-conditioned basis of the same span.
    is_basis_invariant: ClassVar[bool] = True

    @abstractmethod
    def solve(self, equations: NormalEquations, target: int = 0) -> Estimate:
        """Return the estimate for the response at index `target`."""

    @classmethod
    def from_options(cls, options: FitOptions) -> Self | None:
        """Return the solver that `options` request, or None if they request another."""
        return None

    def get_state(self) -> dict[str, Any]:
        """Return, as JSON values, what a search determined from the rows and the sums cannot reproduce."""
        return {}

    def restore_state(self, state: Mapping[str, Any]) -> Self:
        """Return this solver with the result of an earlier `get_state`."""
        return self

    @property
    def needs_folds(self) -> bool:
        """Whether `tune_on_folds` should be called if the rows can be read again."""
        return False

    def tune_on_folds(self, estimate: Estimate, splits: Iterable[Split]) -> Self:
        """Return this solver with the hyperparameters that cross-validation on `splits` selects."""
        return self

    def start_search(self, estimate: Estimate) -> Search | None:
        """Return a search that tunes `estimate` by passes over the rows, if the solver needs one."""
        return None

    def compute_score_weights(self, estimate: Estimate) -> Array:
        """Return the weights on the indicator columns whose product with a row, times its residual, is its score."""
        absorbed_rank = estimate.explicit_rank - estimate.reported_rank
        return np.ascontiguousarray(estimate.orthonormal_basis[:, absorbed_rank:])

    def describe_options(self) -> dict[str, str]:
        """Return the text of each option, by name, for the table of `compare`."""
        return {}

    def describe_estimate(self, estimate: Estimate, format_number: Callable[[float], str]) -> str:
        """Return the solver's phrase in the heading of the summary, if any."""
        return ""

    def iter_notes(self, estimate: Estimate) -> Iterator[str]:
        return iter(())

    def has_capability(self, capability: Capability) -> bool:
        return capability in self.capabilities

    def check_cross_validation(self) -> None:  # noqa: B027  (most solvers allow it)
        """Raise BetahatError if errors on left-out training rows would be biased."""

    def require_capability(self, capability: Capability, remedy: str | Template = "") -> None:
        if capability not in self.capabilities:
            raise BetahatError(f"{self.limitation}, so there can be no {capability}.", remedy or self.remedy)


class Search[Rows = Any](ABC):
    """One pass of a hyperparameter search. `selection.tuning` supplies the rows."""

    @abstractmethod
    def score_rows(self, rows: Rows) -> Array:
        """Return values that add across chunks."""

    @abstractmethod
    def apply_scores(self, scores: Array) -> Search[Rows] | Solver:
        """From the sum of `score_rows` over all chunks, return the next pass or the tuned solver."""


class FittedSmooth(NamedTuple):
    """One penalised curve. Its coefficients mean nothing one at a time."""

    name: str
    columns: Array  # of the layout
    edf: float  # effective degrees of freedom: 1 for a straight line


class RefitBasis(NamedTuple):
    """The columns [Z V] whose cross-products with the residuals determine a fit to any subset of the rows.

    Z is the orthonormal instruments, starting with `orthonormal_basis`, and V the first-stage residuals.
    """

    weights: Array  # on the working indicator columns
    loadings: Array  # orthonormal rows; the whitened regressors are the first columns of Z, plus V @ loadings

    @staticmethod
    def from_regressors(weights: Array) -> RefitBasis:
        """Return the basis of regressors that are their own instruments."""
        return RefitBasis(weights, np.zeros((0, weights.shape[1])))


@dataclass(frozen=True, eq=False)
class Estimate:
    """A solver's result for one response, and its conversion from the working columns to the reported ones.

    Vectors have an entry for each of the layout's p columns; `reported_slice` selects those that are not absorbed.
    """

    equations: NormalEquations
    target: int
    solver: Solver
    working_coefficients: DoubleDouble  # (p,), zero where aliased
    kept: Array  # (p,), False where aliased
    whitener: Array  # (p, explicit_rank): its product with its transpose inverts the solver's Gram matrix
    null_space: Array  # (p, p - explicit_rank): for each aliased working column, the combination that vanishes
    rss: float
    df_shrinkage: float = 0  # the rank less the effective degrees of freedom
    hyperparameters: Mapping[str, float] = field(default_factory=dict)  # the values in use, by option name
    fixed_coefficients: Array | None = None  # reported as they are, even for aliased columns
    smooths: tuple[FittedSmooth, ...] = ()

    @staticmethod
    def from_solution(
        equations: NormalEquations, target: int, solver: Solver, solution: Solution, df_shrinkage: float = 0
    ) -> Estimate:
        df_resid = equations.sums.n - solution.rank - equations.fixed_effects.rank + df_shrinkage
        rss = solution.rss if df_resid > 0 else 0.0
        factors = solution.kept, solution.whitener, solution.null_space
        return Estimate(equations, target, solver, solution.coefficients, *factors, rss, df_shrinkage)

    def with_design(self, design: Design) -> Estimate:
        """Return the same fit, solved for a design that eliminates other absorbed factors."""
        return self.solver.solve(NormalEquations.from_structure(design, self.equations.sums), self.target)

    @property
    def design(self) -> Design:
        return self.equations.design

    @property
    def layout(self) -> Layout:
        return self.equations.layout

    @property
    def response(self) -> Node:
        return self.design.structure.formula.responses[self.target]

    @property
    def has_coefficient(self) -> Array:
        """The mask of the columns whose coefficient is defined."""
        return self.kept | (self.fixed_coefficients is not None)

    @property
    def response_column(self) -> int:
        """The response's index among the dense columns."""
        return self.equations.get_response_column(self.target)

    @property
    def reported_slice(self) -> slice:
        return slice(self.layout.absorbed_column_count, None)

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names[self.reported_slice]

    @property
    def n(self) -> int:
        return self.equations.sums.n

    @property
    def explicit_rank(self) -> int:
        """The rank of the layout's columns, after the fixed effects are eliminated."""
        return self.whitener.shape[1]

    @property
    def rank(self) -> int:
        return self.explicit_rank + self.equations.fixed_effects.rank

    @property
    def reported_rank(self) -> int:
        return int(self.kept[self.reported_slice].sum())

    @property
    def df_resid(self) -> float:
        """The row count less the effective degrees of freedom."""
        equations = self.equations
        return equations.sums.n - self.whitener.shape[1] - equations.fixed_effects.rank + self.df_shrinkage

    @property
    def variance(self) -> float:
        """The estimate of the errors' variance."""
        return self.rss / df_resid if (df_resid := self.df_resid) > 0 else np.nan

    @cached_property
    def _power_map(self) -> DoubleDouble | None:
        return compute_power_map(self.design, self.layout) if self.design.transform_state else None

    def _undo_shifts(self, weights: Array) -> tuple[Array, bool]:
        """Return the weights on unshifted, raw columns, and whether the intercept's lost digits to cancellation."""
        equations, weights, is_cancelled = self.equations, weights.copy(), False
        if equations.has_intercept_column:
            matrix = weights if weights.ndim == 2 else weights[:, None]
            is_cancelled = bool(library.unshift_intercept_row(matrix, equations.column_shifts, _MAX_CANCELLATION))
        return weights if self._power_map is None else self._power_map.hi @ weights, is_cancelled

    @cached_property
    def dependencies(self) -> Array:
        """For each aliased column, the combination of reported columns that vanishes, with 1 on that column."""
        null_space = self._undo_shifts(self.null_space)[0]
        return (
            null_space
            if self._power_map is None or not null_space.size
            else null_space @ np.linalg.inv(null_space[~self.kept])
        )

    def convert_to_reported(self, weights: Array) -> Array:
        """Convert each column of `weights` from the working columns to the reported ones."""
        weights = self._undo_shifts(weights)[0]
        # Converting powers can put weight on an aliased column, which is replaced by its dependency.
        return weights if self._power_map is None else weights - self.dependencies @ weights[~self.kept]

    def _undo_power_map(self, weights: DoubleDouble) -> DoubleDouble:
        """Undo the conversion to raw powers, from the highest degree down. `weights` is overwritten."""
        if (powers := self._power_map) is not None:
            off_diagonal = (powers.hi != 0) & ~np.eye(len(powers), dtype=bool)
            changed = np.flatnonzero(off_diagonal.any(axis=0) | (powers.hi.diagonal() != 1))
            for k in TopologicalSorter({k: np.flatnonzero(off_diagonal[k]) for k in changed}).static_order():
                weights[k] = weights[k] / powers[k, k]
                lower = np.flatnonzero(off_diagonal[:, k])
                weights[lower] = weights[lower] - powers[lower, k][:, None] * weights[k]
        return weights

    @cached_property
    def reported_to_working(self) -> Array:
        """The matrix that inverts `convert_to_reported`: each reported column as a combination of the working ones."""
        matrix = self._undo_power_map(DoubleDouble(np.eye(self.layout.column_count))).hi
        if self.equations.has_intercept_column:
            matrix[0] += self.equations.column_shifts @ matrix
        return matrix

    @cached_property
    def coefficients(self) -> Array:
        """The reported coefficients, zero where aliased. They are converted in double-double, as they cancel."""
        if self.fixed_coefficients is not None:
            return self.fixed_coefficients
        weights = self.working_coefficients.copy()
        if self.equations.has_intercept_column:
            library.unshift_intercept(weights.hi, weights.lo, self.equations.column_shifts)
        if self._power_map is None:
            return weights.hi
        converted = (self._power_map * weights).sum(1).hi
        return converted - self.dependencies @ converted[~self.kept]

    def list_fixed_effects(self) -> dict:
        """Return the term, level and effect of each absorbed level."""
        # Reporting unshifted, raw columns moves a constant into the levels.
        constant_parts = compute_constant_parts(self.design, self.layout) - self.equations.column_shifts
        constant = float((self.working_coefficients * constant_parts).sum(0).hi)
        coefficients = np.where(self.kept, self.coefficients, np.nan)
        return self.equations.fixed_effects.list_effects(self.design, self.residual_weights, constant, coefficients)

    @cached_property
    def root(self) -> Array:
        """R such that R R' is the inverse of X'X for the reported columns. Aliased rows are zero."""
        if self._power_map is not None:
            return self.convert_to_reported(self.whitener)
        root, is_cancelled = self._undo_shifts(self.whitener)
        if is_cancelled and self.solver.has_capability(Capability.PROJECTION):
            root[0] = self._compute_intercept_root()
        return root

    def _compute_intercept_root(self) -> Array:
        """Return the intercept's row of `root`. Its terms cancel, so it is whitened again in double-double."""
        whitener, gram = self.whitener, self.equations.build_system(self.response_column)[0][:-1, :-1]
        row = (DoubleDouble(whitener) * -self.equations.column_shifts[:, None]).sum(0) + whitener[0]
        return np.linalg.solve(np.linalg.cholesky(compute_bilinear_form(whitener, gram, whitener)), row.hi)

    @cached_property
    def reported_norms(self) -> Array:
        """The norms of the reported columns."""
        if self._power_map is None:
            return self.equations.column_norms
        return np.sqrt(self.reported_gram.diagonal())

    @cached_property
    def reported_gram(self) -> Array:
        """X'X of the reported columns, within any absorbed levels."""
        return (
            self.reported_to_working.T
            @ self.equations.build_system(self.response_column)[0].hi[:-1, :-1]
            @ self.reported_to_working
        )

    @cached_property
    def orthonormal_basis(self) -> Array:
        """The weights on the working indicator columns that give the solver's whitened regressors."""
        return self.layout.map_to_indicators(self.whitener)

    @property
    def refit_basis(self) -> RefitBasis:
        return RefitBasis.from_regressors(self.orthonormal_basis)

    @cached_property
    def residual_weights(self) -> Array:
        """The weights on the working indicator columns that give the residual, as one column."""
        weights = -self.layout.map_to_indicators(self.working_coefficients.hi[:, None])
        weights[self.response_column] = 1
        return weights

    def convert_to_working(self, coefficients: Array) -> DoubleDouble:
        """Return the working coefficients that are equivalent to the reported `coefficients`."""
        weights = self._undo_power_map(DoubleDouble(np.array(coefficients, dtype=np.float64)[:, None]))[:, 0]
        if self.equations.has_intercept_column:
            weights[0] = weights[0] + (weights * self.equations.column_shifts).sum(0)
        return weights
