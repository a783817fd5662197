"""Ridge: add strength * sum(v[j] * b[j]²) to the RSS, where v[j] is the penalty weight of column j."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from betahat.errors import Option
from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Capability, Estimate, Search, Solver
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.solver import solve_with_diagonal
from betahat.linalg.types import Array
from betahat.options import FitOptions
lazy from betahat.estimation.solvers.leave_one_out import LeaveOneOutSearch
lazy from betahat.estimation.solvers.penalty import (
    Spectrum,
    compute_standardized_weights,
    compute_unit_weights,
    count_free_columns,
)


class PenaltyWeights(NamedTuple):
    compute: Callable[[NormalEquations, DoubleDouble, Array], Array]
    # With a column for every level of a categorical, the fit does not depend on the baseline.
    all_levels: bool
    suffix: str  # distinguishes the option in messages and tables


STANDARDIZED_WEIGHTS = PenaltyWeights(compute_standardized_weights, True, "")
VERSION_1_WEIGHTS = PenaltyWeights(compute_standardized_weights, False, " (as in 0.1.0)")
UNIT_WEIGHTS = PenaltyWeights(compute_unit_weights, False, " (unscaled)")  # scikit-learn's convention


@dataclass(frozen=True)
class RidgeSolver(Solver):
    requested: float | str  # a positive strength, or "auto"
    weights: PenaltyWeights = STANDARDIZED_WEIGHTS
    # For "auto", the strength that a pass over the rows selected. If None, generalised cross-validation selects one.
    loo_strength: float | None = None

    name = "ridge"
    capabilities = frozenset({Capability.STANDARDIZED_RESIDUALS, Capability.LEVERAGE, Capability.LIKELIHOOD})
    limitation = "A ridge fit is biased on purpose"
    remedy = t"Fit without {Option('ridge')}, or use compare()."
    collinearity_advice = "The ridge penalty steadies them."
    is_basis_invariant = False

    @classmethod
    def from_options(cls, options: FitOptions) -> Self | None:
        if not options.ridge:
            return None
        if options.ridge_unscaled:
            return cls(options.ridge, UNIT_WEIGHTS)
        return cls(options.ridge, STANDARDIZED_WEIGHTS if options.ridge_all_levels else VERSION_1_WEIGHTS)

    def get_state(self) -> dict[str, Any]:
        return {"loo_strength": self.loo_strength}

    def restore_state(self, state: Mapping[str, Any]) -> Self:
        return self._with_loo_strength(state["loo_strength"])

    def solve(self, equations: NormalEquations, target: int = 0) -> Estimate:
        equations = equations.recode_categoricals(self.weights.all_levels)
        gram, norms = equations.build_system(equations.get_response_column(target))
        strength = self._select_strength(equations, target)
        penalties = strength * self.weights.compute(equations, gram, norms)
        diagonal = np.concatenate([np.zeros(count_free_columns(equations)), penalties, [0.0]])
        solution = solve_with_diagonal(gram, norms, diagonal)
        df_shrinkage = float(diagonal[:-1] @ (solution.whitener**2).sum(axis=1))
        estimate = Estimate.from_solution(equations, target, self, solution, df_shrinkage)
        return replace(estimate, hyperparameters={"ridge": strength})

    def _select_strength(self, equations: NormalEquations, target: int) -> float:
        if self.requested != "auto":
            return float(self.requested)
        df = equations.sums.n - count_free_columns(equations) - equations.fixed_effects.rank
        return self.loo_strength or Spectrum.from_equations(equations, target).minimize_gcv(df)

    def start_search(self, estimate: Estimate) -> Search | None:
        if self.requested != "auto":
            return None
        return LeaveOneOutSearch.from_estimate(estimate, estimate.hyperparameters["ridge"], self._with_loo_strength)

    def _with_loo_strength(self, strength: float | None) -> Self:
        return replace(self, loo_strength=strength)

    def describe_options(self) -> dict[str, str]:
        return {"ridge": str(self.requested).removesuffix(".0") + self.weights.suffix}

    def describe_estimate(self, estimate: Estimate, format_number: Callable[[float], str]) -> str:
        return f"ridge penalty {format_number(estimate.hyperparameters['ridge'])}"

    def iter_notes(self, estimate: Estimate) -> Iterator[str]:
        method = "leave-one-out" if self.loo_strength else "generalised"
        origin = f", chosen by {method} cross-validation" if self.requested == "auto" else ""
        yield (
            f"The ridge penalty is {estimate.hyperparameters['ridge']:.4g}{origin}. It shrinks the coefficients on "
            "purpose, so they have no standard errors or p-values."
        )
