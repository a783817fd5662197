"""The lasso and the elastic net. `lasso_path` states the problem, with the penalty weights of ridge."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from betahat.errors import Option
from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Capability, Estimate, Solver
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.solver import compute_rss, solve_normal_equations
from betahat.linalg.types import Array
from betahat.options import FitOptions
lazy from betahat.estimation.solvers.lasso_path import build_problem, cross_validate_path, list_penalties, minimize_aicc
lazy from betahat.estimation.solvers.penalty import count_free_columns
lazy from betahat.estimation.splits import Split


@dataclass(frozen=True)
class LassoSolver(Solver):
    requested: float | str  # a positive penalty, or "auto"
    l1_ratio: float
    is_unscaled: bool = False
    # For "auto", the penalty that cross-validation selected. If None, the corrected AIC selects one.
    cv_penalty: float | None = None

    name = "lasso"
    capabilities = frozenset({Capability.LIKELIHOOD})
    limitation = "A lasso fit selects and shrinks its coefficients"
    remedy = t"Fit without {Option('lasso')}, or use compare()."
    collinearity_advice = "The lasso chooses among them almost arbitrarily; an l1_ratio below 1 spreads the weight."
    is_basis_invariant = False

    @classmethod
    def from_options(cls, options: FitOptions) -> Self | None:
        return cls(options.lasso, options.l1_ratio, options.lasso_unscaled) if options.lasso else None

    def get_state(self) -> dict[str, Any]:
        return {"cv_penalty": self.cv_penalty}

    def restore_state(self, state: Mapping[str, Any]) -> Self:
        return replace(self, cv_penalty=state["cv_penalty"])

    @property
    def needs_folds(self) -> bool:
        return self.requested == "auto"

    def tune_on_folds(self, estimate: Estimate, splits: Iterable[Split]) -> Self:
        penalties = list_penalties(build_problem(estimate.equations, estimate.target), estimate.n)
        curve = cross_validate_path(splits, estimate.target, penalties)
        return replace(self, cv_penalty=float(penalties[curve.best_index]))

    def solve(self, equations: NormalEquations, target: int = 0) -> Estimate:
        equations = equations.recode_categoricals(all_levels=True)
        problem, free_count = build_problem(equations, target), count_free_columns(equations)
        if self.requested == "auto":
            unpenalized_count = free_count + equations.fixed_effects.rank
            penalty = self.cv_penalty or minimize_aicc(problem, equations.sums.n, unpenalized_count)
        else:
            penalty = float(self.requested)
        scale = penalty * equations.norms[0] ** 2
        coefficients, l1, l2 = np.pad(
            [
                problem.solve_path(np.array([penalty]))[0],
                scale * self.l1_ratio * problem.l1_weights,
                scale * (1 - self.l1_ratio) * problem.l2_weights,
            ],
            [(0, 0), (free_count, 0)],
        )
        estimate = self._refine_active_set(equations, target, coefficients, l1, l2)
        return replace(estimate, hyperparameters={"lasso": penalty})

    def _refine_active_set(
        self, equations: NormalEquations, target: int, start: Array, l1: Array, l2: Array
    ) -> Estimate:
        """Solve for the free and the nonzero coefficients of `start`, by Newton steps with double-double gradients."""
        column_count, free_count = len(start), count_free_columns(equations)
        active = np.flatnonzero((start != 0) | (np.arange(column_count) < free_count))
        gram, norms = equations.build_system(equations.get_response_column(target))
        columns = np.append(active, column_count)
        gram, l1, l2 = gram.take_submatrix(columns), (l1 * np.sign(start))[active], l2[active]
        solution = solve_normal_equations(gram + np.diag(np.append(l2, 0)), norms[columns])
        values = DoubleDouble(start[active])
        for _ in range(2):
            gradient = compute_rss(gram, values)[1] - l1 - l2 * values.hi
            values = values + solution.whitener @ (gradient @ solution.whitener)
        coefficients, kept = DoubleDouble.zeros(column_count), np.ones(column_count, dtype=bool)
        # A zero coefficient is an estimate, so only free columns can be aliased.
        coefficients[active], kept[:free_count] = values, solution.kept[:free_count]
        whitener, null_space = np.zeros((column_count, solution.rank)), np.zeros((column_count, (~kept).sum()))
        whitener[active], null_space[active] = solution.whitener, solution.null_space[:, : null_space.shape[1]]
        rss, df_shrinkage = compute_rss(gram, values)[0], float(l2 @ (solution.whitener**2).sum(axis=1))
        return Estimate(equations, target, self, coefficients, kept, whitener, null_space, rss, df_shrinkage)

    def describe_options(self) -> dict[str, str]:
        l1_ratio = "" if self.l1_ratio == 1 else f"{self.l1_ratio:g}"
        return {
            "lasso": str(self.requested).removesuffix(".0") + " (unscaled)" * self.is_unscaled,
            "l1_ratio": l1_ratio,
        }

    def describe_estimate(self, estimate: Estimate, format_number: Callable[[float], str]) -> str:
        penalty = format_number(estimate.hyperparameters["lasso"])
        if self.l1_ratio == 1:
            return f"lasso penalty {penalty}"
        return f"elastic net penalty {penalty} with l1_ratio {self.l1_ratio:g}"

    def iter_notes(self, estimate: Estimate) -> Iterator[str]:
        method = "cross-validation" if self.cv_penalty else "the corrected AIC, as the rows could not be read again"
        origin = f", chosen by {method}" if self.requested == "auto" else ""
        slopes = estimate.coefficients[count_free_columns(estimate.equations) :]
        yield (
            f"The lasso penalty is {estimate.hyperparameters['lasso']:.4g}{origin}. It leaves "
            f"{np.count_nonzero(slopes):,} of {len(slopes):,} coefficients nonzero and shrinks them, so they have no "
            "standard errors or p-values."
        )
