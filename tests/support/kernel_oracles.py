"""The compiled primitives again in NumPy, as oracles."""

from collections.abc import Sequence

import numpy as np

from betahat.linalg.double_double import DoubleDouble, round_to_float, round_to_grid
from betahat.linalg.linear_map import CACHED_FLOATS, LinearMap
from betahat.linalg.matmul import compute_inner_products
from betahat.linalg.types import Array

Column = Array | DoubleDouble


class NumpyColumns:
    """Columns of equal length, with optional row weights."""

    def __init__(self, columns: Sequence[Column], weights: Array | None = None) -> None:
        self.column_count, self.row_count = len(columns), len(columns[0])
        self._weights = weights
        self._values = np.array([round_to_float(column) for column in columns], dtype=np.float64)
        self._precise: Column = DoubleDouble.stack(columns) if DoubleDouble in map(type, columns) else self._values

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The minimum and maximum of each column."""
        return self._values.min(axis=1), self._values.max(axis=1)

    def sample_rows(self, sample_size: int) -> Array:
        return self._values[:, :: max(self.row_count // sample_size, 1)][:, :sample_size]

    def _apply_weights(self, values: Column) -> Column:
        if self._weights is None:
            return values
        return (values if isinstance(values, DoubleDouble) else DoubleDouble(values, 0.0)) * self._weights

    def compute_fast_gram(self, shifts: Array) -> DoubleDouble:
        """Return the cross-products of the shifted columns, summed in float64 over short blocks of rows."""
        scaled = self._values - shifts[:, None]
        if self._weights is not None:
            scaled *= np.sqrt(self._weights)
        step = max(1024, 2 * self.column_count)
        blocks = (scaled[:, start : start + step] for start in range(0, self.row_count, step))
        return DoubleDouble(sum(block @ block.T for block in blocks))

    def compute_exact_gram(self) -> DoubleDouble:
        return compute_inner_products(self._apply_weights(self._precise), self._precise)

    def compute_group_sums(self, codes: Array, group_count: int, pairs: Array) -> DoubleDouble:
        """Return, for each group, the exact weighted sum of the product of each pair of columns."""
        codes = codes.astype(np.intp)
        sums = DoubleDouble.zeros(len(pairs), group_count)
        step = max(1, 8192 // self.row_count)
        for start in range(0, len(pairs), step):
            left, right = pairs[start : start + step].T
            products = self._precise[right]
            if left.any():  # column 0 is ones
                products = (
                    products if isinstance(products, DoubleDouble) else DoubleDouble(products, 0.0)
                ) * self._precise[left]
            sums[start : start + step] = _sum_groups_exactly(codes, group_count, self._apply_weights(products))
        return sums.T

    def combine_columns(self, linear_map: LinearMap) -> Array:
        """Apply a single column of weights. Unlike BLAS, this rounds each row the same anywhere."""
        total = np.zeros(self.row_count)
        for column, shift, weight in zip(self._values, linear_map.shifts, linear_map.weights[:, 0], strict=True):
            total += (column - shift) * weight
        for codes, table, column in linear_map.lookups:
            total += table[:, 0].take(codes, mode="clip") * self._values[column]
        return total

    def _compute_product(self, linear_map: LinearMap, rows: slice) -> Array:
        values = self._values[:, rows].T
        total = (values - linear_map.shifts) @ linear_map.weights
        for codes, table, column in linear_map.lookups:
            entries = table.take(codes[rows], axis=0, mode="clip")
            total += entries * values[:, column, None] if column else entries
        return total

    def multiply_rows(self, linear_map: LinearMap, rows: slice, out: Array) -> None:
        """Apply the weights to some rows. `out` has a row for each column of weights, with STRIDE values of padding."""
        total = self._compute_product(linear_map, rows)
        out[:, : len(total)] = total.T

    def compute_squared_norms(self, linear_map: LinearMap) -> Array:
        """Return the squared length of each row of the product."""
        step = max(CACHED_FLOATS // max(linear_map.weights.shape[1], 1), 256)
        totals = (
            self._compute_product(linear_map, slice(start, start + step)) for start in range(0, self.row_count, step)
        )
        return np.concatenate([np.einsum("ij,ij->i", total, total) for total in totals])


def _sum_groups_exactly(codes: Array, group_count: int, values: Column) -> DoubleDouble:
    """Sum each row of values by group, splitting off leading parts with exact sums until the remainder is zero."""
    series_count = len(values)
    bins = codes if series_count == 1 else (codes + group_count * np.arange(series_count)[:, None]).ravel()
    total = DoubleDouble.zeros(series_count * group_count)
    if isinstance(values, DoubleDouble):
        total = DoubleDouble(np.bincount(bins, values.lo.ravel(), series_count * group_count))
    remainder = round_to_float(values)
    while (anchor := 4 * np.abs(remainder).sum(axis=1, keepdims=True)).any():
        leading_part = round_to_grid(remainder, anchor)
        total += np.bincount(bins, leading_part.ravel(), series_count * group_count)
        remainder = remainder - leading_part
    return total.reshape(series_count, group_count)


def evaluate_piecewise(piecewise, x):
    interval = np.searchsorted(piecewise.breaks[1:], x, "right")
    t = (x - piecewise.breaks[interval]) / piecewise.widths[interval]
    columns = []
    for function in piecewise.coefficients.T:
        values = function[-1][interval]
        for coefficient in function[-2::-1]:
            values *= t
            values += coefficient[interval]
        columns.append(values)
    return columns
