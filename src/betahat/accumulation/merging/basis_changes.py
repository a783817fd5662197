"""Exact changes between two bases of one space. Column j makes the new function j; function 0 is the constant."""

import numpy as np

from betahat._native.double_double import two_sum
from betahat.encoding.transforms import TransformState
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.types import Array


def compute_polynomial_change(old: TransformState, new: TransformState) -> DoubleDouble:
    """Run the new recurrence on coefficients in the old basis. Converting through monomials would cancel."""
    column_count = len(old["shift"]) + 1
    shift, carry, scale = (np.append(old[name], 1.0) for name in ("shift", "carry", "scale"))
    change = DoubleDouble.zeros(column_count, column_count)
    change[0, 0] = DoubleDouble(new["first"]) / DoubleDouble(old["first"])
    for k, (new_shift, new_carry, new_scale) in enumerate(zip(new["shift"], new["carry"], new["scale"], strict=True)):
        # In the old basis, x * q[i] = q[i + 1] / scale[i] + shift[i] * q[i] + carry[i] * q[i - 1].
        previous = change[:, k]
        column = previous * DoubleDouble(*two_sum(shift, -new_shift))
        column[1:] = column[1:] + (previous / DoubleDouble(scale))[:-1]
        column[:-1] = column[:-1] + (previous * carry)[1:]
        change[:, k + 1] = (column - change[:, k - 1] * new_carry if k else column) * new_scale
    change[0] = change[0] * old["first"]
    change[0, 0] = 1.0
    return change


def compute_spline_change(old: Array, new: Array, degree: int) -> DoubleDouble:
    """Write B-splines in terms of those with the same inner knots and a boundary that is no wider."""
    coefficients = _move_left_boundary(DoubleDouble(np.eye(len(old) + degree - 1)), new, old[0], degree)
    mirrored = -np.append(old[0], new[1:])[::-1]
    coefficients = _move_left_boundary(coefficients[::-1], mirrored, -old[-1], degree)[::-1]
    # The model has the constant in place of the first B-spline, and the B-splines sum to 1.
    coefficients[1:] = coefficients[1:] - coefficients[0]
    coefficients[:, 0] = np.eye(len(coefficients))[0]
    return coefficients


def _move_left_boundary(coefficients: DoubleDouble, knots: Array, boundary: float, degree: int) -> DoubleDouble:
    """De Boor's algorithm at the new boundary leaves the new coefficients along one side of its triangle."""
    coefficients, following = coefficients.copy(), np.pad(knots[1:], (0, degree), mode="edge")
    fractions = DoubleDouble(*two_sum(boundary, -knots[0])) / DoubleDouble(
        *two_sum(following[:degree, None], -knots[0])
    )
    for count in range(degree, 0, -1):
        steps = coefficients[1 : count + 1] - coefficients[:count]
        coefficients[:count] = coefficients[:count] + steps * fractions[:count]
    return coefficients
