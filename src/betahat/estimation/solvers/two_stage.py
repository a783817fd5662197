"""Two-stage least squares, from the cross-products of [X Z y].

X̂, the projection of X on all instruments, is a combination of indicator columns, so it needs no pass of its own.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.errors import BetahatError, format_count, format_list
from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Capability, Estimate, RefitBasis, Solver
from betahat.estimation.solvers.ols import LeastSquaresSolver
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.matmul import compute_bilinear_form, compute_inner_products, scale_to_unit
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.solver import Solution, compute_rss, solve_normal_equations
from betahat.linalg.types import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class TwoStageEstimate(Estimate):
    """`whitener` inverts X̂'X̂, and `rss` is that of the structural residuals, y - Xb."""

    reduced_form: Estimate  # y on the exogenous columns, then the excluded instruments
    endogenous: Array  # the indexes of the endogenous columns that are not aliased

    @property
    def instrument_count(self) -> int:
        """The rank of the excluded instruments. They are the last columns of the reduced form's basis."""
        return self.reduced_form.explicit_rank - self.explicit_rank + len(self.endogenous)

    @cached_property
    def _first_stage_residuals(self) -> Array:
        columns = self.layout.map_to_indicators(np.eye(len(self.kept))[:, self.endogenous])
        return compute_residual_weights(self.reduced_form, columns)

    @cached_property
    def orthonormal_basis(self) -> Array:
        basis = self.layout.map_to_indicators(self.whitener)
        return basis - self._first_stage_residuals @ self.whitener[self.endogenous]

    @property
    def refit_basis(self) -> RefitBasis:
        if not len(self.endogenous):
            return super().refit_basis
        instruments, regressors = self.reduced_form.orthonormal_basis, self.orthonormal_basis
        coordinates = compute_bilinear_form(instruments, self.equations.gram, regressors)
        others = instruments @ np.linalg.qr(coordinates, mode="complete").Q[:, self.explicit_rank :]
        axes, triangle = np.linalg.qr(self.whitener[self.endogenous].T)
        return RefitBasis(np.hstack([regressors, others, self._first_stage_residuals @ triangle.T]), axes.T)


@dataclass(frozen=True)
class TwoStageSolver(Solver):
    name = "two-stage least squares"
    capabilities = frozenset({Capability.STANDARD_ERRORS, Capability.TESTS, Capability.INTERVALS})
    limitation = "Two-stage least squares is not an orthogonal projection"
    remedy = "Use test() and diagnose_instruments()."

    def solve(self, equations: NormalEquations, target: int = 0) -> Estimate:
        layout, response_column = equations.layout, equations.get_response_column(target)
        gram, norms = equations.build_system(response_column)
        is_endogenous = np.repeat([term.endogenous for term in layout.spans], [*map(len, layout.spans.values())])
        kept, null_space = _find_aliases(gram, norms, is_endogenous)
        reduced_form, endogenous = _solve_reduced_form(equations, target), np.flatnonzero(is_endogenous & kept)

        # Projection changes only the products among the endogenous columns and the response.
        columns = layout.map_to_indicators(np.eye(len(kept), len(gram))[:, [*endogenous, -1]])
        columns[response_column, -1] = 1
        projected, block = gram.copy(), np.ix_([*endogenous, -1], [*endogenous, -1])
        projected[block] -= transform_gram(equations.gram, compute_residual_weights(reduced_form, columns))
        used = np.flatnonzero(np.append(kept, True))
        second_stage = solve_normal_equations(projected.take_submatrix(used), norms[used])

        coefficients, whitener = DoubleDouble.zeros(len(kept)), np.zeros((len(kept), second_stage.rank))
        coefficients[kept], whitener[kept] = second_stage.coefficients, second_stage.whitener
        instrument_count = reduced_form.explicit_rank - int((kept & ~is_endogenous).sum())
        if instrument_count < len(endogenous) or not second_stage.kept.all():
            raise _build_identification_error(equations, endogenous, instrument_count)
        rss = compute_rss(gram, coefficients)[0]
        rss *= np.sqrt(rss) > VALUE_NOISE * (norms @ np.abs(np.append(coefficients.hi, 1)))
        solution = Solution(coefficients, kept, whitener, null_space, float(rss))
        fields = vars(Estimate.from_solution(equations, target, self, solution))
        return TwoStageEstimate(**fields, reduced_form=reduced_form, endogenous=endogenous)

    def describe_estimate(self, estimate: Estimate, format_number: Callable[[float], str]) -> str:
        return self.name

    def iter_notes(self, estimate: Estimate) -> Iterator[str]:
        assert isinstance(estimate, TwoStageEstimate)
        layout, kept = estimate.reduced_form.layout, estimate.reduced_form.kept
        columns = (column for term in estimate.design.structure.instruments for column in layout.spans[term])
        if aliased := [layout.names[column] for column in columns if not kept[column]]:
            yield f"Dropped {format_count(len(aliased), 'aliased instrument')}: {format_list(aliased)}."


def transform_gram(gram: DoubleDouble, weights: Array) -> DoubleDouble:
    """Return weights.T @ gram @ weights, unrounded."""
    gram, scale = scale_to_unit(gram)
    return compute_inner_products(weights.T / scale, compute_inner_products(weights.T / scale, gram))


def compute_residual_weights(estimate: Estimate, columns: Array) -> Array:
    """Return combinations of indicator columns less their projection on the columns of `estimate`."""
    basis = estimate.orthonormal_basis
    for _ in range(2):  # the second step removes the rounding error of the basis
        columns = columns - basis @ compute_bilinear_form(basis, estimate.equations.gram, columns)
    return columns


def _find_aliases(gram: DoubleDouble, norms: Array, is_endogenous: Array) -> tuple[Array, Array]:
    """Return `kept` and `null_space` of X. Of collinear columns, an endogenous one is dropped first."""
    order = np.argsort(np.append(is_endogenous, True), kind="stable")
    solution = solve_normal_equations(gram.take_submatrix(order), norms[order])
    inverse, aliased = np.argsort(order[:-1]), order[:-1][~solution.kept]
    return solution.kept[inverse], solution.null_space[inverse][:, np.argsort(aliased)]


def _solve_reduced_form(equations: NormalEquations, target: int) -> Estimate:
    structure = equations.design.structure.reduced_form
    design, layout = replace(equations.design, structure=structure), replace(equations.layout, structure=structure)
    return LeastSquaresSolver().solve(replace(equations, design=design, layout=layout), target)


def _build_identification_error(equations: NormalEquations, endogenous: Array, instrument_count: int) -> BetahatError:
    names = format_list(equations.layout.names[column] for column in endogenous)
    instruments = format_list(term.label for term in equations.design.structure.instruments)
    cause = (
        f"it has {format_count(len(endogenous), 'endogenous column')} ({names}), but the instruments ({instruments}) "
        f"add {format_count(instrument_count, 'column')} to the exogenous terms and absorbed effects"
        if instrument_count < len(endogenous)
        else f"the instruments ({instruments}) are uncorrelated with some combination of {names}, given the other terms"
    )
    return BetahatError(f"The model is under-identified: {cause}.", "Add instruments, or use fewer endogenous terms.")
