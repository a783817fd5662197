"""Least squares from cross-products."""

from dataclasses import dataclass, replace

import numpy as np

from betahat._native import library
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.matmul import compute_inner_products, scale_to_unit
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.types import Array
from betahat.linalg.whitening import compute_whitener


@dataclass(frozen=True)
class Solution:
    """The regression of the last of p + 1 columns on the others."""

    coefficients: DoubleDouble  # (p,), zero where aliased
    kept: Array  # (p,) bool
    whitener: Array  # (p, rank), triangular: X @ whitener is orthonormal
    null_space: Array  # (p, p - rank): for each aliased column, the combination that vanishes
    rss: float  # zero if the residuals are within the noise of the values

    @property
    def rank(self) -> int:
        return self.whitener.shape[1]


def solve_normal_equations(gram: DoubleDouble, norms: Array) -> Solution:
    """Solve from the cross-products of [X y]. `norms` are those of the columns before any centring."""
    gram, scale = scale_to_unit(gram)
    norms = norms * scale
    kept, whitener = compute_whitener(gram[:-1, :-1], norms[:-1])
    column_count, rank = whitener.shape
    null_space, coefficients, rss = (
        np.empty((column_count, column_count - rank)),
        np.empty((2, column_count)),
        np.empty(1),
    )
    library.regress_columns(gram.hi, gram.lo, scale, norms, VALUE_NOISE, kept, whitener, null_space, coefficients, rss)
    return Solution(DoubleDouble(coefficients[0], coefficients[1]), kept, whitener, null_space, rss.item())


def solve_with_diagonal(gram: DoubleDouble, norms: Array, diagonal: Array) -> Solution:
    """Solve with `diagonal` added to the diagonal of the cross-products of [X y]. The RSS excludes the penalty."""
    solution = solve_normal_equations(gram + np.diag(diagonal), norms)
    return replace(solution, rss=compute_rss(gram, solution.coefficients)[0])


def compute_rss(gram: DoubleDouble, coefficients: DoubleDouble) -> tuple[float, Array]:
    """Return the RSS of any coefficients, and X'(y - Xb), from the cross-products of [X y]."""
    weights = DoubleDouble(np.append(-coefficients.hi, 1.0), np.append(-coefficients.lo, 0.0))
    # Slices are relative to a row's largest entry, so the columns are scaled to unit length first.
    gram, scale = scale_to_unit(gram)
    products = compute_inner_products(weights.scale_exactly(1 / scale)[None], gram)[0].scale_exactly(1 / scale)
    return max(float((products * weights).sum(0).hi), 0.0), products.hi[:-1]
