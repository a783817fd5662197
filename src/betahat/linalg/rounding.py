"""Bounds on the rounding error of a matrix of cross-products."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from betahat.linalg.types import Array

EPSILON = 2.0**-52
# The error of one cross-product, relative to the product of its columns' norms.
FAST_ERROR = 4 * EPSILON
EXACT_ERROR = 8 * EPSILON**2
# The relative error of an input value, from the arithmetic that produced it, or from being printed to 15 digits.
VALUE_NOISE = 16 * EPSILON


@dataclass(frozen=True)
class RoundingBound:
    """A row for each chunk that was summed in float64: its columns' shifts and shifted sums of squares."""

    shifts: Array
    squares: Array

    @staticmethod
    @lru_cache(maxsize=64)
    def create_exact(column_count: int) -> RoundingBound:
        return RoundingBound(np.empty((0, column_count)), np.empty((0, column_count)))

    def __bool__(self) -> bool:
        return len(self.shifts) > 0

    def __add__(self, other: RoundingBound) -> RoundingBound:
        return RoundingBound(np.vstack([self.shifts, other.shifts]), np.vstack([self.squares, other.squares]))
