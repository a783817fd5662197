"""poly: polynomials by a three-term recurrence that makes them orthogonal over the training rows.

    q[0] = first,    q[k + 1] = scale[k] * ((x - shift[k]) * q[k] - carry[k] * q[k - 1])

Raw powers are fitted in the same basis, and their coefficients converted at the end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from betahat import limits
from betahat._native.double_double import two_sum
from betahat.encoding.transforms.base import (
    OptionError,
    TrainingSample,
    Transform,
    TransformState,
    check_boolean,
    check_integer,
    compute_training_range,
)
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.types import Array
from betahat.linalg.whitening import compute_whitener

# Below this growth, a recurrence taken from float64 sums is accurate to about 12 digits.
_MAX_CONVERGED_GROWTH = 1e3


@dataclass(frozen=True)
class Polynomial(Transform):
    degree: Any = None
    raw: Any = False

    explicit = "use poly(x, d, raw=True)"

    def check_options(self, argument_count: int) -> None:
        check_integer("the degree", self.degree, 1, limits.MAX_DEGREE)
        check_boolean("raw", self.raw)

    def size(self, argument_count: int) -> int:
        return int(self.degree)

    def learn(self, sample: TrainingSample, argument_count: int) -> TransformState:
        degree = int(self.degree)
        if self.raw and not sample.available:
            return build_power_state(degree)
        extent = compute_training_range(sample)
        state, rank = _fit_recurrence(sample, extent[0, 0], extent[1, 0], degree)
        if not self.raw:
            if rank <= degree:
                raise OptionError(f"degree {degree} needs {degree + 1} distinct values, but there are {rank}.")
            # R's columns have unit length, not unit mean square.
            state["first"] = np.array(sample.moments().products.hi[0, 0] ** -0.5)
        return state | {"range": extent}

    def columns(self, state: TransformState, x: Sequence[Array], precise: bool) -> list[Any]:
        return _evaluate_recurrence(state, x[0], precise)


def build_power_state(degree: int) -> TransformState:
    return {"first": np.array(1.0), "shift": np.zeros(degree), "carry": np.zeros(degree), "scale": np.ones(degree)}


def anchor_at_zero(state: TransformState) -> TransformState:
    """Return the recurrence of x * q[k], which spans x, x², ... without a constant."""
    max_magnitude = np.abs(state["range"]).max() or 1.0
    steps = {"shift": 0.0, "carry": 0.0, "scale": 1 / max_magnitude}
    shifted = {name: np.append(value, state[name][:-1]) for name, value in steps.items()}
    shifted["carry"][1:2] = 0
    return state | shifted


def compute_power_coefficients(state: TransformState) -> DoubleDouble:
    """Return the matrix whose column k holds the coefficients of 1, x, x², ... in q[k]."""
    coefficient_count = len(state["shift"]) + 1
    matrix = DoubleDouble.zeros(coefficient_count, coefficient_count)
    matrix[0, 0] = 1.0
    for k, (shift, carry, scale) in enumerate(zip(state["shift"], state["carry"], state["scale"], strict=True)):
        times_x = matrix[:, k].take(np.arange(-1, coefficient_count - 1), 0)
        matrix[:, k + 1] = (times_x - matrix[:, k] * shift - matrix[:, k - 1] * (carry if k else 0.0)) * scale
    return matrix


def _evaluate_recurrence(state: TransformState, x: Array, precise: bool = False) -> list[Any]:
    columns: list[Any] = [float(state["first"])]
    # One allocation for all columns is much faster than one per column.
    scratch, *buffers = np.empty((len(state["shift"]) + 1, 0 if precise else len(x)))
    for k, (shift, carry, scale) in enumerate(zip(state["shift"], state["carry"], state["scale"], strict=True)):
        column = DoubleDouble(*two_sum(x, -shift)) if precise else np.subtract(x, shift, out=buffers[k])
        column *= columns[k]
        if k and carry:
            column -= columns[k - 1] * carry if precise else np.multiply(columns[k - 1], carry, out=scratch)
        column *= scale
        columns.append(column)
    return columns[1:]


def _fit_recurrence(sample: TrainingSample, low: float, high: float, degree: int) -> tuple[TransformState, int]:
    """Return the orthogonal recurrence, and how many of its polynomials, the constant too, are independent.

    It starts from Chebyshev's on the range. Skewed data takes a further pass or two.
    """
    half_range = (high - low) / 2 or 1.0
    state = build_power_state(degree)
    state["shift"][:], state["carry"][1:], state["scale"][:] = (low + high) / 2, half_range / 2, 2 / half_range
    rank = 0
    for _ in range(degree + 2):
        gram = sample.gram(partial(_evaluate_recurrence, state)).products
        norms = np.sqrt(gram.hi.diagonal())
        units = np.ldexp(1.0, -np.frexp(norms)[1])
        kept, whitener = compute_whitener(gram.scale_exactly(units * units[:, None]), norms * units)
        is_accurate = np.zeros(degree + 2, dtype=bool)
        is_accurate[:-1][kept] = (whitener**2).sum(axis=0) < _MAX_CONVERGED_GROWTH**4
        previous_rank, rank = rank, int(is_accurate.argmin())
        whitener = whitener[:rank, :rank]
        state = _change_basis(state, whitener * units[:rank, None] * norms[0], half_range)
        if (rank > degree or rank == previous_rank) and (whitener**2).sum(axis=0).max() < _MAX_CONVERGED_GROWTH:
            break
    return state, rank


def _change_basis(state: TransformState, change: Array, half_range: float) -> TransformState:
    """Return the recurrence of the orthogonal polynomials q @ change, continued by multiplication by x."""
    fitted_degree = len(change) - 1
    scale, leading = state["scale"][:fitted_degree], change.diagonal()
    # Each polynomial's second coefficient over its first tells where its roots lie on average.
    second = np.append(0.0, change.diagonal(1) / leading[1:] / scale)
    new_state = {name: values.copy() for name, values in state.items()}
    new_state["shift"][:fitted_degree] -= np.diff(second)
    new_state["scale"][:fitted_degree] = scale * leading[1:] / leading[:-1]
    new_state["carry"][1:fitted_degree] = 1 / new_state["scale"][: max(fitted_degree - 1, 0)]
    new_state["carry"][fitted_degree:], new_state["scale"][fitted_degree:] = 0, 1 / half_range
    return new_state
