"""Solvers: normal equations in, an `Estimate` out. A new solver is one module here and one entry in `_SOLVERS`."""

from betahat.encoding.design import Design
from betahat.errors import BetahatError, Option
from betahat.estimation.estimate import Solver
from betahat.estimation.solvers.lasso import LassoSolver
from betahat.estimation.solvers.ols import LeastSquaresSolver
from betahat.estimation.solvers.ridge import RidgeSolver
from betahat.estimation.solvers.selected import SelectedTermsSolver
lazy from betahat.estimation.solvers.smooth import SmoothSolver
lazy from betahat.estimation.solvers.two_stage import TwoStageSolver

# The first solver that accepts the options is used, and least squares if none does.
_SOLVERS: tuple[type[Solver], ...] = (RidgeSolver, LassoSolver, SelectedTermsSolver)
_LEAST_SQUARES = LeastSquaresSolver()


def select_solver(design: Design) -> Solver:
    requested = None
    for solver in _SOLVERS:
        requested = requested or solver.from_options(design.options)
    if design.structure.has_smooths:
        if requested or design.structure.instruments:
            other = Option(requested.name) if requested else "instruments"
            raise BetahatError(
                t"A formula with s() cannot be fitted with {other}.", "Use a spline without a penalty: ns(x, df=5)."
            )
        return SmoothSolver()
    if not design.structure.instruments:
        return requested or _LEAST_SQUARES
    if requested:
        raise BetahatError(
            t"A formula with instruments cannot be fitted with {Option(requested.name)}.", "Leave one out."
        )
    return TwoStageSolver()
