"""Ordinary and weighted least squares."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Capability, Estimate, Solver
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.solver import Solution, solve_normal_equations
from betahat.linalg.types import Array


@dataclass(frozen=True)
class LeastSquaresSolver(Solver):
    name = "least squares"
    capabilities = frozenset(Capability)

    def solve(self, equations: NormalEquations, target: int = 0) -> Estimate:
        solution = _regress_column(equations, equations.get_response_column(target))
        return Estimate.from_solution(equations, target, self, solution)


def refit_least_squares(estimate: Estimate) -> Estimate:
    """Return the least-squares estimate of the same formula, with categoricals coded by their contrasts."""
    if estimate.solver.has_capability(Capability.PROJECTION):
        return estimate
    return LeastSquaresSolver().solve(estimate.equations.recode_categoricals(all_levels=False), estimate.target)


def regress_constant(equations: NormalEquations) -> tuple[Array, float]:
    """Return the coefficients and the RSS of the constant column regressed on the working columns."""
    solution = solve_normal_equations(*equations.build_system(0))
    return solution.coefficients.hi, solution.rss


def _regress_column(equations: NormalEquations, column: int) -> Solution:
    """Regress a dense column on the working columns."""
    gram, norms = equations.build_system(column)
    solution = solve_normal_equations(gram, norms)
    if equations.design.float32_columns and not solution.rss:
        # float32 values may be exact, as small integers are, so their precision does not make a fit perfect.
        used = np.flatnonzero(np.append(solution.kept, True))
        float64_norms = equations.compute_noise_norms(column, count_float32=False)
        solution = replace(solution, rss=solve_normal_equations(gram.take_submatrix(used), float64_norms[used]).rss)
    if solution.null_space.size and (norms[:-1] > equations.column_norms).any():
        solution = replace(solution, null_space=_remove_noise(solution, norms[:-1]))
    return solution


def _remove_noise(solution: Solution, norms: Array) -> Array:
    """Fit each dependency again without the columns whose weights in it are noise, so that they stay estimable."""
    null_space, whitener = solution.null_space.copy(), solution.whitener
    sensitivities = np.linalg.norm(whitener, axis=1)
    for weights in null_space.T:
        noise = VALUE_NOISE * (np.abs(weights) @ norms)
        unrelated = solution.kept & (np.abs(weights) < noise * sensitivities)
        if weights[unrelated].any():
            basis, triangle = np.linalg.qr((whitener[unrelated] / sensitivities[unrelated, None]).T)
            step = np.linalg.solve(triangle.T, weights[unrelated] / sensitivities[unrelated])
            if np.linalg.norm(step) < noise:
                weights -= whitener @ (basis @ step)
                weights[unrelated] = 0
    return null_space
