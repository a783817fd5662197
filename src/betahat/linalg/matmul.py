"""Matrix products to double-double accuracy from float64 BLAS (Ozaki's scheme).

Each row is cut into three slices of so few bits that their products and sums are exact in float64, and a remainder
that is too small for its rounding to matter. The product of slices i and j has the *order* i + j.
"""

from functools import cache, reduce
from operator import add

import numpy as np

from betahat._native import library
from betahat.linalg.double_double import DoubleDouble, round_to_float
from betahat.linalg.types import Array

SLICES = 4
# Longer sums would leave the slices too few bits.
_MAX_SUM_LENGTH = 4096
# Up to this size, one call for all 16 products of slices is faster than separate calls for fewer.
_MAX_PRODUCT_ELEMENTS = 1 << 14
_BY_ORDER = (np.add.outer(range(SLICES), range(SLICES)).clip(max=3).ravel() == np.arange(4)[:, None]).astype(float)


@cache
def _compute_grids(length_bits: int) -> Array:
    return 2.0 ** ((51 - length_bits) // 2 * np.arange(1, SLICES)).reshape(-1, 1, 1)


def split_slices(values: DoubleDouble | Array, peak: Array | None = None, length: int = 0) -> Array:
    """Return a matrix's slices along a new first axis, for sums of `length` products of values up to `peak`."""
    high = np.ascontiguousarray(round_to_float(values))
    if peak is None:
        peak, length = np.abs(high).max(axis=1, keepdims=True, initial=1e-250), high.shape[1]
    scales = np.ldexp(_compute_grids(length.bit_length()), -np.frexp(peak)[1])
    slices = np.empty((SLICES, *high.shape))
    coarse = np.multiply(high, scales, out=slices[:3])
    np.rint(coarse, out=coarse)
    coarse *= 1 / scales
    np.subtract(high, slices[2], out=slices[3])
    slices[2] -= slices[1]
    slices[1] -= slices[0]
    if isinstance(values, DoubleDouble):
        slices[3] += values.lo
    return slices


def sum_orders(orders: Array) -> DoubleDouble:
    """Add up the sums of each order. Each lies on a coarser grid than the next, so the short two-sum is exact."""
    large, medium, small, tail = orders
    upper = large + medium
    total = upper + small
    return DoubleDouble.from_sum(total, (medium - (upper - large)) + (small - (total - upper)) + tail)


def multiply_slices(left: Array, right: Array) -> DoubleDouble:
    """Return left @ right.T from their slices."""
    rows, columns = left.shape[1], right.shape[1]
    if rows * columns > _MAX_PRODUCT_ELEMENTS:
        return sum_orders(_multiply_by_order(left, right))
    products = left.reshape(SLICES * rows, left.shape[2]) @ right.reshape(SLICES * columns, left.shape[2]).T
    by_slices = products.reshape(SLICES, rows, SLICES, columns).swapaxes(1, 2).reshape(SLICES**2, rows * columns)
    return sum_orders((_BY_ORDER @ by_slices).reshape(4, rows, columns))


def _multiply_by_order(left: Array, right: Array) -> Array:
    """Return the sum of each order, in at most 10 products. Those of the last order need not be exact."""
    orders = np.zeros((SLICES, left.shape[1], right.shape[1]))
    # The tail of `right` from slice 3 - i on has the last order in a product with slice i of `left`.
    tail, is_nonzero = np.zeros(right.shape[1:]), right.any(axis=(1, 2))
    for i, left_slice in enumerate(left):
        tail += right[-1 - i]
        if left_slice.any():
            for j in np.flatnonzero(is_nonzero[: -1 - i]):
                orders[i + j] += left_slice @ right[j].T
            if is_nonzero[-1 - i :].any():
                orders[-1] += left_slice @ tail.T
    return orders


def compute_inner_products(left: DoubleDouble | Array, right: DoubleDouble | Array) -> DoubleDouble:
    """Return left @ right.T, to about 32 digits of the product of the rows' norms."""
    if left.shape[1] <= _MAX_SUM_LENGTH:
        slices = split_slices(left)
        return multiply_slices(slices, slices if right is left else split_slices(right))

    def multiply_block(start: int) -> DoubleDouble:
        block = left[:, start : start + _MAX_SUM_LENGTH]
        return compute_inner_products(block, block if right is left else right[:, start : start + _MAX_SUM_LENGTH])

    return reduce(add, map(multiply_block, range(0, left.shape[1], _MAX_SUM_LENGTH)))


def scale_to_unit(gram: DoubleDouble) -> tuple[DoubleDouble, Array]:
    """Return the cross-products of columns scaled to a length near 1, and the scales, which are powers of two."""
    scaled, scale = gram.copy(), np.empty(len(gram.hi))
    library.scale_gram(scaled.hi, scaled.lo, scale)
    return scaled, scale


def compute_bilinear_form(left: Array, gram: DoubleDouble, right: Array) -> Array:
    """Return left.T @ gram @ right, rounded only at the end."""
    # Slices are relative to a row's largest entry, so the columns are scaled to unit length first.
    gram, scale = scale_to_unit(gram)
    return compute_inner_products(left.T / scale, compute_inner_products(right.T / scale, gram)).hi
