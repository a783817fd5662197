"""Coefficients that the user supplies, as in `Fit.with_coef`."""

from dataclasses import dataclass

from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Capability, Estimate, Solver
from betahat.estimation.solvers.ols import LeastSquaresSolver
from betahat.linalg.solver import compute_rss
from betahat.linalg.types import Array


@dataclass(frozen=True, eq=False)
class ManualSolver(Solver):
    coefficients: Array  # of the reported columns

    name = "guess"
    capabilities = frozenset({Capability.LEVERAGE, Capability.LIKELIHOOD})
    limitation = "Coefficients from with_coef() are not a least-squares estimate"
    remedy = "Use the fit itself."

    def solve(self, equations: NormalEquations, target: int = 0) -> Estimate:
        return self.replace_coefficients(LeastSquaresSolver().solve(equations, target))[0]

    def replace_coefficients(self, estimate: Estimate) -> tuple[Estimate, Array]:
        """Return `estimate` with these coefficients, and the gradient of its RSS. The factorisation is reused."""
        weights = estimate.convert_to_working(self.coefficients)
        rss, products = compute_rss(estimate.equations.build_system(estimate.response_column)[0], weights)
        factors = estimate.kept, estimate.whitener, estimate.null_space
        replaced = Estimate(
            estimate.equations, estimate.target, self, weights, *factors, rss, fixed_coefficients=self.coefficients
        )
        return replaced, -2 * estimate.reported_to_working.T @ products
