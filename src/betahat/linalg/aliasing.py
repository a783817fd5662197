"""A test for aliased columns whose cost is proportional to their number, not to its square."""

import numpy as np

from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.matmul import compute_inner_products
from betahat.linalg.types import Array

# The usable columns are orthonormal only to about this relative error.
_PROJECTION_ERROR = 1e-6


def find_aliased_columns(gram: DoubleDouble, basis: Array, usable: Array, candidates: Array, noise: Array) -> Array:
    """Return the mask of the `candidates` whose residual on the earlier `usable` columns is within the noise.

    `basis` is the result of a first sweep: it combines each column with the usable columns before it, and no others.
    """
    kept, columns = np.flatnonzero(usable), np.flatnonzero(candidates)
    weights, own_weights = basis[np.ix_(kept, columns)].T, basis[columns, columns]
    cross_products = gram[np.ix_(columns, kept)]
    gradients = compute_inner_products(weights, gram.take_submatrix(kept)) + cross_products * own_weights[:, None]
    own_gradients = (cross_products * weights).sum(1) + gram[columns, columns] * own_weights
    squares = ((gradients * weights).sum(1) + own_gradients * own_weights).hi
    projections = (gradients.hi @ basis[np.ix_(kept, kept)]) * (kept < columns[:, None])
    squares -= (1 - _PROJECTION_ERROR) * np.vecdot(projections, projections)
    is_aliased = np.zeros(len(usable), dtype=bool)
    is_aliased[columns] = squares <= (np.abs(weights) @ noise[kept] + np.abs(own_weights) * noise[columns]) ** 2
    return is_aliased
