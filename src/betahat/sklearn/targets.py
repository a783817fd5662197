"""Many targets at a cost linear in their number: no products between targets, and one factorisation for all."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from betahat import limits
from betahat._native import library
from betahat.encoding.design import Design
from betahat.encoding.screening import raise_magnitude_error
from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Estimate
from betahat.execution.scan import choose_chunk_rows
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.types import Array

_MAX_REFINEMENTS = 30


@dataclass(frozen=True)
class TargetSums:
    """Exact sums with a column for each target. They extend the exact statistics of the first target's model."""

    products: DoubleDouble  # with the ones, each column of X, and the target itself
    minimum: Array
    maximum: Array

    @staticmethod
    def from_arrays(X: Any, y: Array, weights: Array | None) -> TargetSums:
        products, step = (
            DoubleDouble.zeros(X.shape[1] + 2, y.shape[1]),
            choose_chunk_rows(None, X.shape[1] + y.shape[1]),
        )
        for start in range(0, len(y), step):
            rows = slice(start, start + step)
            targets = np.ascontiguousarray(y[rows], np.float64)
            row_weights = np.ones(len(targets)) if weights is None else np.ascontiguousarray(weights[rows])
            columns = np.column_stack([np.ones(len(targets)), X[rows].toarray() if issparse(X) else X[rows]])
            _accumulate_product(DoubleDouble(columns) * row_weights[:, None], targets, products[:-1])
            library.accumulate_column_squares(targets, row_weights, products.hi[-1], products.lo[-1])
        used = y if weights is None or weights.all() else y[weights > 0]
        minimum, maximum = used.min(axis=0).astype(np.float64), used.max(axis=0).astype(np.float64)
        magnitudes = np.maximum(maximum, -minimum)
        is_too_small = (magnitudes > 0) & (magnitudes < 1 / limits.MAX_MAGNITUDE)
        for target in np.flatnonzero(is_too_small | (magnitudes > limits.MAX_MAGNITUDE)):
            raise_magnitude_error(f"y{target}", magnitudes[target])
        return TargetSums(products, minimum, maximum)

    @staticmethod
    def from_matrix(matrix: Array) -> TargetSums:
        return TargetSums(DoubleDouble(*np.split(matrix[:-2], 2)), matrix[-2], matrix[-1])

    def to_matrix(self) -> Array:
        """Return the form that pickles store."""
        return np.vstack([self.products.hi, self.products.lo, self.minimum, self.maximum])

    def __add__(self, other: TargetSums) -> TargetSums:
        minimum, maximum = np.minimum(self.minimum, other.minimum), np.maximum(self.maximum, other.maximum)
        return TargetSums(self.products + other.products, minimum, maximum)

    def build_equations(self, first: NormalEquations, target: int) -> NormalEquations:
        """Return the equations of the model that has only this target, given those of target 0."""
        design, gram, name = first.design, first.sums.gram, f"y{target}"
        types = {name if column == "y0" else column: kind for column, kind in design.types.items()}
        formula = design.structure.formula.text.replace("y0", name)
        products = gram.products.copy()
        products[-1] = products[:, -1] = self.products[:, target]
        minimum, maximum = (
            np.append(gram.minimum[:-1], self.minimum[target]),
            np.append(gram.maximum[:-1], self.maximum[target]),
        )
        return NormalEquations.from_statistics(
            Design.from_types(formula, design.structure.dot, types, design.options),
            replace(first.sums, gram=replace(gram, products=products, minimum=minimum, maximum=maximum), order=None),
        )

    def solve_targets(self, first: Estimate, targets: Array | slice) -> Array:
        """Return a column of coefficients for each of `targets`, with the factorisation and the penalty of `first`."""
        equations, whitener, has_intercept = first.equations, first.whitener, first.design.structure.intercept
        penalties = np.full(len(whitener), first.design.options.ridge or 0.0)
        penalties[:has_intercept] = 0
        negated_gram = -(equations.build_system(first.response_column)[0][:-1, :-1] + np.diag(penalties))
        shifts = DoubleDouble(-equations.column_shifts)
        right_sides = self.products[int(not has_intercept) : -1, targets].copy()
        if has_intercept:
            _accumulate_product(shifts[None], right_sides.hi[:1].copy(), right_sides)
            right_sides += shifts.hi[:, None] * self.products.lo[0, targets]
        # Iterative refinement: `gradient` is updated by each step, in double-double.
        gradient, steps, previous_change = right_sides.copy(), [], np.inf
        norms = np.sqrt(-negated_gram.hi.diagonal().clip(max=0))[:, None]
        for _ in range(_MAX_REFINEMENTS):
            steps.append(whitener @ (whitener.T @ gradient.hi))
            change = np.abs(steps[-1] * norms).sum(axis=0)
            if ((change <= 1e-12 * np.abs(steps[0] * norms).sum(axis=0)) | (change > previous_change / 2)).all():
                break
            previous_change = change
            _accumulate_product(negated_gram, steps[-1], gradient)
        coefficients = np.sum(steps[::-1], axis=0)
        if has_intercept:
            # The terms of the intercept cancel, so it is computed from the unrounded steps.
            intercept, shifts[0] = DoubleDouble.zeros(1, coefficients.shape[1]), 1.0
            for step in steps:
                _accumulate_product(shifts[:, None], step, intercept)
            coefficients[0] = intercept.hi[0]
        return coefficients


def _accumulate_product(left: DoubleDouble, right: Array, output: DoubleDouble) -> None:
    """Add left.T @ right to `output`."""
    left = left.copy()  # in C order
    library.accumulate_transposed_product(left.hi, left.lo, right, output.hi, output.lo)
