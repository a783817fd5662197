"""The primitives on the columns of a chunk. The kernels read the columns in place, in any layout."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from betahat._native import library
from betahat._native.signatures import COLUMN_TYPE_COUNT, ELEMENT_TYPES
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.linear_map import STRIDE, LinearMap
from betahat.linalg.types import Array

Column = Array | DoubleDouble
# Columns of any other type are converted first.
COLUMN_DTYPES = frozenset(map(np.dtype, ELEMENT_TYPES[:COLUMN_TYPE_COUNT]))

_ONE = np.ones(1)
_ONE.flags.writeable = False
_NO_BITMAPS, _NO_COUNTS = np.empty((0, 0), np.int64), np.empty(0, np.int64)


@lru_cache(maxsize=16)
def broadcast_ones(row_count: int) -> Array:
    """Return a read-only column of ones that takes no memory."""
    return np.ndarray((row_count,), np.float64, _ONE, strides=(0,))


def _convert_column(column: Column) -> Array:
    if isinstance(column, DoubleDouble):
        return _convert_column(column.hi)
    if column.dtype in COLUMN_DTYPES:
        return column
    with np.errstate(over="ignore"):  # A long double may become infinite, which the caller reports.
        return column.astype("f4" if column.itemsize < 4 else "f8")


class Columns:
    """Columns of equal length, and optionally a weight for each row.

    The exact sums include the low parts of double-double columns. Every other method reads only the high parts.
    """

    def __init__(self, columns: Sequence[Column], weights: Array | None = None) -> None:
        self.column_count, self.row_count = len(columns), len(columns[0])
        self._arrays = [
            x if type(x) is np.ndarray and x.dtype in COLUMN_DTYPES else _convert_column(x) for x in columns
        ]
        self._low_parts = {
            j: np.broadcast_to(x.lo, self.row_count) for j, x in enumerate(columns) if type(x) is DoubleDouble
        }
        self._weights = [] if weights is None else [_convert_column(weights)]

    @cached_property
    def bounds(self) -> Array:
        """The minimum and maximum of each column, ignoring NaN. The Gram methods and `combine_columns` also set it."""
        self.combine_columns(LinearMap(np.zeros(self.column_count), np.zeros((self.column_count, 1)), []))
        return self.bounds

    def sample_rows(self, sample_size: int) -> Array:
        """Return `sample_size` evenly spaced rows, 256 at most, with a row of the result for each column."""
        output = np.empty((self.column_count, min(sample_size, self.row_count, 256)))
        library.sample_rows(self._arrays, max(self.row_count // sample_size, 1), output)
        return output

    def compute_fast_gram(
        self, shifts: Array, validity: Array = _NO_BITMAPS, missing_counts: Array = _NO_COUNTS
    ) -> DoubleDouble:
        """Return the cross-products of the shifted columns, summed in float64 over short runs of rows.

        With a `validity` bitmap of int64 words for each column, a NaN or a 0 bit is a missing value. Rows that have one
        are skipped, and each column's number of them is added to `missing_counts`.
        """
        shape, self.bounds = (self.column_count, self.column_count), np.empty((2, self.column_count))
        high, low = np.empty(shape), np.empty(shape)
        library.compute_fast_gram(
            self._arrays + self._weights, shifts, high, low, self.bounds, validity, missing_counts
        )
        return DoubleDouble(high, low)

    def compute_exact_gram(self) -> DoubleDouble:
        column_count, extended_count = self.column_count, self.column_count + len(self._low_parts)
        shape, bounds = (extended_count, extended_count), np.empty((2, extended_count))
        gram, self.bounds = DoubleDouble(np.empty(shape), np.empty(shape)), bounds[:, :column_count]
        library.compute_exact_gram([*self._arrays, *self._low_parts.values(), *self._weights], gram.hi, gram.lo, bounds)
        if not self._low_parts:
            return gram
        # The low parts were summed as extra columns. Products of two of them are below the precision of the result.
        correction = np.zeros((column_count, column_count))
        correction[list(self._low_parts)] = gram.hi[column_count:, :column_count]
        with np.errstate(all="ignore"):
            return gram[:column_count, :column_count] + (correction + correction.T)

    def compute_group_sums(self, groups: Array, group_count: int, pairs: Array) -> DoubleDouble:
        """Return, for each group, the exact weighted sum of the product of each pair of columns. Column 0 is ones."""
        corrections = self._list_corrections(pairs) if self._low_parts else []
        all_pairs = np.vstack([pairs, np.array(corrections)[:, 1:]]) if corrections else pairs
        output = np.empty((2, len(all_pairs), group_count))
        library.compute_group_sums(
            [*self._arrays, *self._low_parts.values(), *self._weights],
            len(self._weights),
            np.ascontiguousarray(groups, np.int32),
            np.ascontiguousarray(all_pairs, np.int64),
            output,
        )
        if not corrections:
            return DoubleDouble(output[0].T, output[1].T)
        correction = np.zeros((len(pairs), group_count))
        np.add.at(correction, [index for index, *_ in corrections], output[0, len(pairs) :])
        return (DoubleDouble(output[0, : len(pairs)], output[1, : len(pairs)]) + correction).T

    def add_group_grams(self, shifts: Array, groups: Array, output: Array) -> None:
        """Add the shifted columns' cross-products in each group, in float64, to the upper triangle of output[group]."""
        codes = np.ascontiguousarray(groups, np.int32)
        library.add_group_grams(self._arrays + self._weights, shifts, len(self._weights), codes, output)

    def _list_corrections(self, pairs: Array) -> list[tuple[int, int, int]]:
        """Each low part adds a pair of columns. Return these, each after the index of the pair that it corrects."""
        low_indices = {column: self.column_count + index for index, column in enumerate(self._low_parts)}
        return [
            (index, other, low_indices[column])
            for index, pair in enumerate(pairs.tolist())
            for column, other in (pair, pair[::-1])
            if column in low_indices
        ]

    def combine_columns(self, *linear_maps: LinearMap) -> Array:
        """Return a row for each map. They have one column of weights each, and the same shifts and groups.

        Unlike BLAS, this rounds a row identically at any index.
        """
        output, self.bounds = np.empty((len(linear_maps), self.row_count + STRIDE)), np.empty((2, self.column_count))
        shifts, lookups = np.ascontiguousarray(linear_maps[0].shifts), _flatten_lookups(linear_maps, slice(None))
        weights = np.array([linear.weights.ravel() for linear in linear_maps])
        library.combine_columns(self._arrays, shifts, weights, *lookups, output, self.bounds)
        return output[:, : self.row_count]

    def _run_multiply_kernel(self, linear: LinearMap, rows: slice, sum_squares: bool, output: Array) -> None:
        arrays = [array[rows] for array in self._arrays]
        shifts, weights = np.ascontiguousarray(linear.shifts), np.ascontiguousarray(linear.weights)
        lookups = _flatten_lookups([linear], rows)
        if weights.shape[1]:
            library.multiply_rows(arrays, shifts, weights, *lookups, len(arrays[0]), sum_squares, output)

    def multiply_rows(self, linear: LinearMap, rows: slice, output: Array) -> None:
        """Apply the weights to some rows. `output` has a row for each column of weights, padded by STRIDE values."""
        self._run_multiply_kernel(linear, rows, False, output)

    def compute_squared_norms(self, linear: LinearMap) -> Array:
        """Return the squared length of each row of the product."""
        output = np.full(
            (1, self.row_count + STRIDE), 0.0
        )  # np.zeros would fault on each page twice, to read and to write
        self._run_multiply_kernel(linear, slice(None), True, output)
        return output[0, : self.row_count]


def _flatten_lookups(linear_maps: Sequence[LinearMap], rows: slice) -> tuple[list[Array], list[Array], Array]:
    return (
        [np.ascontiguousarray(groups[rows], np.int32) for groups, _, _ in linear_maps[0].lookups],
        [np.ascontiguousarray(table, np.float64).ravel() for linear in linear_maps for _, table, _ in linear.lookups],
        np.array([column for _, _, column in linear_maps[0].lookups], np.int64),
    )
