"""The elastic net by coordinate descent on cross-products, with Newton steps on the active set.

Coordinate descent finds the active set quickly, but converges slowly if its columns are correlated. With their signs
fixed, the objective is quadratic, so a Newton step reaches its minimum or sets a coefficient to zero.

Columns have unit norm. `factor` holds L, where L L' is the penalised Gram matrix of the columns `order[:count]`.
"""

import math
from typing import Any

from betahat._native.kernels.decorators import inline, kernel
from betahat._native.kernels.memory import as_float64_pointer, get_address
from betahat._native.kernels.simd import LANES, extract_lane, load, multiply_add, splat
from betahat._native.signatures import Matrix, OutputInt64Vector, OutputMatrix, Vector

# The largest violation of the optimality conditions, relative to the response's norm plus the coefficients' L1 norm.
_TOLERANCE = 1e-13
# A column with a smaller squared distance from the span of the active columns depends on them.
_MIN_PIVOT = 1e-13
# Columns near that distance can enter and leave indefinitely, so the tolerance doubles with each further Newton step.
_STRICT_STEPS, _MAX_STEPS = 100, 124


@inline
def _set_coefficient(gram: Any, coefficients: Any, gradient: Any, column: int, value: float) -> None:
    change, row = value - coefficients[column], gram[column]
    coefficients[column] = value
    for j in range(len(gradient)):
        gradient[j] -= change * row[j]


@inline
def _sweep_coordinates(gram: Any, state: Any, tolerance: float) -> int:
    """Minimise along each coordinate that violates its optimality condition, and return their number."""
    coefficients, gradient, l1, l2 = state
    update_count = 0
    for j in range(len(coefficients)):
        target = gradient[j] + coefficients[j]
        excess = abs(target) - l1[j]
        value = math.copysign(excess, target) / (1 + l2[j]) if excess > tolerance else 0.0
        if abs(value - coefficients[j]) * (1 + l2[j]) > tolerance:
            _set_coefficient(gram, coefficients, gradient, j, value)
            update_count += 1
    return update_count


@inline
def _compute_slope(state: Any, column: int) -> Any:
    """Return the negative derivative of the objective by a nonzero coefficient."""
    coefficients, gradient, l1, l2 = state
    return gradient[column] - l2[column] * coefficients[column] - math.copysign(l1[column], coefficients[column])


@inline
def _solve_lower(factor: Any, count: int, vector: Any) -> None:
    for i in range(count):
        row, total, sums = factor[i], vector[i], splat(0.0)
        left, right = as_float64_pointer(get_address(row)), as_float64_pointer(get_address(vector))
        for j in range(0, i - i % LANES, LANES):
            sums = multiply_add(load(left, j), load(right, j), sums)
        for lane in range(LANES):
            total -= extract_lane(sums, lane)
        for j in range(i - i % LANES, i):
            total -= row[j] * vector[j]
        vector[i] = total / row[i]


@inline
def _solve_upper(factor: Any, count: int, vector: Any) -> None:
    for i in range(count - 1, -1, -1):
        row = factor[i]
        value = vector[i] = vector[i] / row[i]
        for j in range(i):
            vector[j] -= value * row[j]


@inline
def _remove_zeros(factor: Any, order: Any, count: int, coefficients: Any) -> int:
    """Delete the columns with a zero coefficient from the factor by Givens rotations. Return the new count."""
    for removed in range(count - 1, -1, -1):
        if coefficients[order[removed]] == 0:
            count -= 1
            for i in range(removed, count):
                order[i], order[i + 1] = order[i + 1], order[i]
                for j in range(i + 2):
                    factor[i, j] = factor[i + 1, j]
            for i in range(removed, count):
                norm = math.sqrt(factor[i, i] ** 2 + factor[i, i + 1] ** 2)
                cosine, sine = factor[i, i] / norm, factor[i, i + 1] / norm
                for k in range(i, count):
                    left, right = factor[k, i], factor[k, i + 1]
                    factor[k, i], factor[k, i + 1] = cosine * left + sine * right, cosine * right - sine * left
    return count


@inline
def _find_crossing(coefficients: Any, order: Any, count: int, direction: Any, max_step: float) -> Any:
    """Return the step along `direction` at which a coefficient first reaches zero, and its index in `order` or -1."""
    step, crossing = max_step, -1
    for i in range(count):
        if coefficients[order[i]] * direction[i] < 0 and -coefficients[order[i]] / direction[i] <= step:
            step, crossing = -coefficients[order[i]] / direction[i], i
    return step, crossing


@inline
def _move_coefficients(gram: Any, state: Any, order: Any, count: int, direction: Any, max_step: float) -> Any:
    """Move by `max_step` along `direction`. Stop early and return True if a coefficient reaches zero."""
    coefficients, gradient, _, _ = state
    step, crossing = _find_crossing(coefficients, order, count, direction, max_step)
    for i in range(count):
        value = 0.0 if i == crossing else coefficients[order[i]] + step * direction[i]
        _set_coefficient(gram, coefficients, gradient, order[i], value)
    return crossing >= 0


@inline
def _update_factor(gram: Any, state: Any, factor: Any, order: Any, count: int, direction: Any, tolerance: float) -> int:
    """Make the factor that of the nonzero coefficients, and return their count. Dependent ones are set to zero."""
    coefficients, _, _, l2 = state
    index = count = _remove_zeros(factor, order, count, coefficients)
    while index < len(order):
        column = order[index]
        if coefficients[column] == 0:
            index += 1
            continue
        order[index], order[count] = order[count], column
        row, pivot = factor[count], 1 + l2[column]
        for i in range(count):
            row[i] = gram[column, order[i]]
        _solve_lower(factor, count, row)
        for i in range(count):
            pivot -= row[i] * row[i]
        if pivot > _MIN_PIVOT:
            row[count] = math.sqrt(pivot)
            count, index = count + 1, index + 1
            continue
        # Along this direction the fit is constant, so the objective is linear until a coefficient reaches zero.
        for i in range(count):
            direction[i] = row[i]
        _solve_upper(factor, count, direction)
        direction[count], slope, size = -1, 0.0, 0.0
        for i in range(count + 1):
            direction[i] *= math.copysign(1.0, coefficients[column])
            slope += direction[i] * _compute_slope(state, order[i])
            size += abs(direction[i])
        is_bounded = False
        for i in range(count):
            is_bounded |= coefficients[order[i]] * direction[i] > 0 and abs(direction[i]) > 1e-7 * size
        for i in range(count + 1 if is_bounded and slope < -tolerance else 0):
            direction[i] = -direction[i]
        _move_coefficients(gram, state, order, count + 1, direction, math.inf)
        index = count = _remove_zeros(factor, order, count, coefficients)
    return count


@kernel
def solve_elastic_net_path(
    gram: Matrix,
    products: Vector,
    l1_penalties: Matrix,
    l2_penalties: Matrix,
    path: OutputMatrix,
    factor: OutputMatrix,
    order: OutputInt64Vector,
    workspace: OutputMatrix,
) -> int:
    """For each row of the penalties, write the b that minimises b'Gb / 2 - b'products + l1'|b| + l2'b² / 2 to `path`.

    The response has unit norm. `order` is a permutation of the columns, and `workspace` has 3 zeroed rows. Each
    solution starts from the previous one. Return the number of rows that converged before the first that did not.
    """
    coefficients, gradient, direction = workspace[0], workspace[1], workspace[2]
    count = 0
    for index in range(len(path)):
        state = coefficients, gradient, l1_penalties[index], l2_penalties[index]
        active_count = 0
        magnitude = 1.0
        for j in range(len(products)):
            gradient[j] = products[j]
        for j in range(len(products)):
            value = coefficients[j]
            if value != 0:
                coefficients[j] = 0
                _set_coefficient(gram, coefficients, gradient, j, value)
                active_count += 1
                magnitude += abs(value)
            if index and l2_penalties[index, j] != l2_penalties[index - 1, j]:
                count = 0
        # Without a factor to reuse, Newton steps start after sweeps that cost about as much as a factorisation.
        step_count = 0 if count else -3 - active_count // 4
        tolerance = _TOLERANCE * magnitude
        while _sweep_coordinates(gram, state, tolerance):
            step_count += 1
            if step_count <= 0:
                continue
            if step_count > _MAX_STEPS:
                return index
            if step_count > _STRICT_STEPS:
                tolerance *= 2
            has_crossed = True
            while has_crossed:
                count = _update_factor(gram, state, factor, order, count, direction, tolerance)
                for i in range(count):
                    direction[i] = _compute_slope(state, order[i])
                _solve_lower(factor, count, direction)
                _solve_upper(factor, count, direction)
                has_crossed = _move_coefficients(gram, state, order, count, direction, 1.0)
        for j in range(len(products)):
            path[index, j] = coefficients[j]
    return len(path)
