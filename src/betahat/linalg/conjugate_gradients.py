"""Preconditioned conjugate gradients for several right-hand sides of a positive semidefinite system."""

from collections.abc import Callable, Iterator

import numpy as np

from betahat._native import library
from betahat.linalg.types import Array
from betahat.linalg.vector_blocks import sum_products

type Operator = Callable[[Array], Array]


def iterate_conjugate_gradients(
    multiply: Operator, precondition: Operator, solution: Array, residual: Array, tolerances: Array
) -> Iterator[Array]:
    """Update `solution` and `residual` in place, and before each step yield the squared errors in the matrix's norm.

    A column stops changing once its error is within its tolerance.
    """
    direction = precondition(residual)
    squares, max_steps = sum_products(residual, direction), np.ones(len(tolerances))
    while True:
        # The longest step estimates the reciprocal of the preconditioned matrix's least positive eigenvalue.
        yield (errors := squares * max_steps)
        product = multiply(direction)
        curvatures = sum_products(direction, product)
        is_active = (errors > tolerances) & (curvatures > 0)
        steps = np.divide(squares, curvatures, out=np.zeros(len(squares)), where=is_active)
        library.add_scaled_vectors(solution, steps, direction, solution)
        library.add_scaled_vectors(residual, -steps, product, residual)
        preconditioned, previous = precondition(residual), squares
        squares, max_steps = sum_products(residual, preconditioned), np.maximum(max_steps, steps)
        ratios = np.divide(squares, previous, out=np.zeros(len(squares)), where=is_active)
        library.add_scaled_vectors(preconditioned, ratios, direction, direction)
