"""Double-double arrays: each value is the unevaluated sum of two floats, good to about 32 digits."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from betahat._native import double_double, library
from betahat.linalg.types import Array

# Broadcast operands are buffered in runs of this length, which stay in the cache.
_BUFFER_SIZE = 32768
_OPERAND_MODES = [["readonly", "contig", "aligned"]] * 4 + [["writeonly", "allocate", "contig"]] * 2


def round_to_grid(values: Any, anchor: Any) -> Any:
    """Round to the spacing of floats near `anchor`. Sums of the results are exact up to anchor / 2."""
    return (values + anchor) - anchor


class DoubleDouble:
    """An array of values hi + lo, where hi is the nearest float. It broadcasts as NumPy does."""

    __slots__ = ("hi", "lo")
    __array_ufunc__ = None  # so that `array * dd` comes here

    def __init__(self, hi: Any, lo: Any = None) -> None:
        self.hi: Array = hi
        self.lo: Array = np.zeros(np.shape(hi)) if lo is None else lo

    @staticmethod
    def zeros(*shape: int) -> DoubleDouble:
        return DoubleDouble(np.zeros(shape))

    @staticmethod
    def from_sum(large: Any, small: Any) -> DoubleDouble:
        return DoubleDouble(*double_double.normalized(large, small))

    @staticmethod
    def stack(items: Sequence[DoubleDouble | Array]) -> DoubleDouble:
        rows = [item if isinstance(item, DoubleDouble) else DoubleDouble(item) for item in items]
        return DoubleDouble(np.array([row.hi for row in rows], dtype=float), np.array([row.lo for row in rows]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.hi.shape

    @property
    def T(self) -> DoubleDouble:
        """The last two axes swapped."""
        return DoubleDouble(self.hi.swapaxes(-1, -2), self.lo.swapaxes(-1, -2))

    def reshape(self, *shape: int) -> DoubleDouble:
        return DoubleDouble(self.hi.reshape(shape), self.lo.reshape(shape))

    def take(self, indexes: Array, axis: int) -> DoubleDouble:
        return DoubleDouble(self.hi.take(indexes, axis), self.lo.take(indexes, axis))

    def take_submatrix(self, indexes: Array) -> DoubleDouble:
        """Return these rows and the same columns."""
        return self.take(indexes, -2).take(indexes, -1)

    def copy(self) -> DoubleDouble:
        return DoubleDouble(self.hi.copy(), self.lo.copy())

    def scale_exactly(self, power_of_two: Any) -> DoubleDouble:
        return DoubleDouble(self.hi * power_of_two, self.lo * power_of_two)

    def __len__(self) -> int:
        return len(self.hi)

    def __getitem__(self, index: Any) -> DoubleDouble:
        return DoubleDouble(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.hi[index], self.lo[index] = (value.hi, value.lo) if isinstance(value, DoubleDouble) else (value, 0.0)

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.hi, -self.lo)

    def __add__(self, other: Any) -> DoubleDouble:
        return _apply_operation(
            double_double.add if isinstance(other, DoubleDouble) else double_double.add_float, self, other
        )

    def __sub__(self, other: Any) -> DoubleDouble:
        return self + -other

    def __mul__(self, other: Any) -> DoubleDouble:
        return _apply_operation(
            double_double.multiply if isinstance(other, DoubleDouble) else double_double.multiply_float, self, other
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: DoubleDouble) -> DoubleDouble:
        return _apply_operation(double_double.divide, self, other)

    def dot(self, vector: Array) -> float:
        """Return the inner product with floats, rounded once."""
        return math.fsum(np.concatenate([*double_double.two_product(self.hi, vector), self.lo * vector]).tolist())

    def sum(self, axis: int | tuple[int, ...]) -> DoubleDouble:
        anchor = 4 * np.abs(self.hi).sum(axis, keepdims=True)
        top = round_to_grid(self.hi, anchor)
        remainder = self.hi - top
        middle = round_to_grid(remainder, anchor * (2.0**-50 * self.hi.size / max(anchor.size, 1)))
        total, error = double_double.two_sum(top.sum(axis), middle.sum(axis))
        return DoubleDouble.from_sum(total, error + (remainder - middle + self.lo).sum(axis))


def _apply_operation(operation: Callable[..., tuple[Any, Any]], left: DoubleDouble, right: Any) -> DoubleDouble:
    operands = (left.hi, left.lo, right.hi, right.lo) if isinstance(right, DoubleDouble) else (left.hi, left.lo, right)
    if isinstance(left.hi, float) and isinstance(operands[2], float):
        return DoubleDouble(*operation(*operands))
    code = double_double.OPERATIONS.index(operation)
    arrays: Any = [*operands, None, None]
    modes: Any = _OPERAND_MODES[-len(arrays) :]
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    with np.nditer(arrays, flags, modes, np.float64, buffersize=_BUFFER_SIZE) as runs:
        for *parts, high, low in runs:
            library.apply_elementwise(code, *parts[:3], parts[-1], high, low)
        return DoubleDouble(*runs.operands[-2:])


def round_to_float(values: DoubleDouble | Array) -> Array:
    return values.hi if isinstance(values, DoubleDouble) else values


def shift_gram(gram: DoubleDouble, shift: Array) -> DoubleDouble:
    """Given the cross-products of columns z, the first of them ones, return those of z + shift.

    If there are fewer shifts than columns, the last columns stay as they are.
    """
    result = gram.copy()
    library.shift_gram(result.hi, result.lo, np.ascontiguousarray(shift, np.float64))
    return result
