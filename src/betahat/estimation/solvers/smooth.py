"""Penalised splines: add strength * (the integral of f''²) to the RSS for each curve f, with strengths from REML.

The whitener inverts X'X plus the penalty, so the classical covariance is the Bayesian one that mgcv reports.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from betahat.encoding.transforms.smooth import Smooth
from betahat.errors import BetahatError, Option
from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Capability, Estimate, FittedSmooth, Solver
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.matmul import compute_bilinear_form
from betahat.linalg.reml import maximize_reml
from betahat.linalg.solver import compute_rss, solve_normal_equations
from betahat.linalg.types import Array

# Above this fraction of its columns, the effective degrees of freedom of a curve are limited by k.
_SATURATED_FRACTION = 0.9


class _Curve(NamedTuple):
    name: str
    columns: Array  # the first is the straight line
    penalty: Array  # of the other columns


@dataclass(frozen=True)
class SmoothSolver(Solver):
    name = "smooth"
    capabilities = frozenset(Capability) - {
        Capability.TESTS,
        Capability.ANOVA,
        Capability.DFBETAS,
        Capability.PROJECTION,
    }
    limitation = "s() is penalised by an amount chosen from the same rows"
    remedy = "Use compare(), or replace s(x) by a spline without a penalty, such as ns(x, df=5)."
    collinearity_advice = "Drop or combine some."

    def solve(self, equations: NormalEquations, target: int = 0) -> Estimate:
        gram, norms = equations.build_system(equations.get_response_column(target))
        curves = list(_iter_curves(equations))
        penalty = _select_penalty(gram, norms, curves, equations.sums.n - equations.fixed_effects.rank)
        solution = solve_normal_equations(gram + penalty, norms)
        solution = replace(solution, rss=solution.rss and compute_rss(gram, solution.coefficients)[0])
        shrinkage = np.vecdot(penalty[:-1, :-1] @ solution.whitener, solution.whitener)
        edf = solution.kept - shrinkage
        smooths = tuple(FittedSmooth(name, columns, max(float(edf[columns].sum()), 0.0)) for name, columns, _ in curves)
        estimate = Estimate.from_solution(equations, target, self, solution, float(shrinkage.sum()))
        return replace(estimate, smooths=smooths)

    def compute_score_weights(self, estimate: Estimate) -> Array:
        raise BetahatError(
            t"A formula with s() cannot be fitted with {Option('vcov')}, as robust errors omit the bias of smoothing.",
            "Replace s(x) by a spline without a penalty, such as ns(x, df=5).",
        )

    def iter_notes(self, estimate: Estimate) -> Iterator[str]:
        for name, columns, edf in estimate.smooths:
            if edf > _SATURATED_FRACTION * len(columns):
                yield (
                    f"{name} uses {edf:.1f} of its {len(columns)} degrees of freedom, so it may need more knots. "
                    f"Try k={2 * len(columns) + 2}."
                )


def _iter_curves(equations: NormalEquations) -> Iterator[_Curve]:
    """A term has a curve for each combination of the columns of its other variables."""
    layout = equations.layout
    for term, span in layout.spans.items():
        smooths = [(v, v.basis) for v in term.variables if isinstance(v.basis, Smooth)]
        if len(smooths) > 1:
            raise BetahatError(f"{term.label} multiplies two smooths.", "Add them, or use ns() for one of them.")
        for variable, basis in smooths if span else ():
            earlier = term.variables[: term.variables.index(variable)]
            stride = prod(len(layout.indexes.list_named_levels(term, other)) for other in earlier)
            columns = np.array(span).reshape(-1, variable.column_count, stride).swapaxes(1, 2)
            penalty = basis.compute_penalty(equations.design.transform_state[variable.node])
            for curve_columns in columns.reshape(-1, variable.column_count):
                name = layout.names[curve_columns[0]].replace(f"{variable.label}[1]", variable.label, 1)
                yield _Curve(name, curve_columns, penalty)


def _select_penalty(gram: DoubleDouble, norms: Array, curves: list[_Curve], df: int) -> Array:
    """Return the matrix to add to `gram`, the cross-products of [X y]."""
    penalty, blocks = np.zeros(gram.shape), np.full(len(norms), -1)
    if not curves:
        return penalty
    for index, curve in enumerate(curves):
        penalty[np.ix_(curve.columns[1:], curve.columns[1:])], blocks[curve.columns[1:]] = curve.penalty, index
    # The response is the last of both the free and the partialled columns.
    free, penalized = np.flatnonzero(blocks < 0), np.flatnonzero(blocks >= 0)
    partialled = np.append(penalized, free[-1])
    unpenalized = solve_normal_equations(gram.take_submatrix(free), norms[free])
    weights, whitener = np.eye(len(norms))[:, partialled], unpenalized.whitener
    weights[free[:-1]] = -whitener @ (whitener.T @ gram.hi[np.ix_(free[:-1], partialled)])
    partial_gram = compute_bilinear_form(weights, gram, weights)
    partial_gram[-1, -1] *= unpenalized.rss > 0
    block_penalty = penalty[np.ix_(penalized, penalized)]
    return penalty * maximize_reml(partial_gram, block_penalty, blocks[penalized], df - unpenalized.rank)[blocks]
