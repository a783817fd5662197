"""The cross-products of a chunk's columns: fast, or exact."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.linalg.columns import Column, Columns
from betahat.linalg.double_double import DoubleDouble, shift_gram
from betahat.linalg.rounding import RoundingBound
from betahat.linalg.types import Array

_SAMPLE_SIZE = 31


@dataclass(frozen=True)
class Gram:
    """Weighted cross-products of columns, the first of them ones; each column's range; and the error bound."""

    products: DoubleDouble
    minimum: Array
    maximum: Array
    rounding: RoundingBound

    @staticmethod
    def create_empty(column_count: int) -> Gram:
        return Gram(
            DoubleDouble.zeros(column_count, column_count),
            np.full(column_count, np.inf),
            np.full(column_count, -np.inf),
            RoundingBound.create_exact(column_count),
        )

    @staticmethod
    def from_columns(columns: Sequence[Column], weights: Array | None, exact: bool) -> Gram:
        """A missing or infinite value in a column makes its products non-finite."""
        chunk_columns = Columns(columns, weights)
        if exact or chunk_columns.row_count < _SAMPLE_SIZE:
            return Gram(
                chunk_columns.compute_exact_gram(),
                chunk_columns.bounds[0],
                chunk_columns.bounds[1],
                RoundingBound.create_exact(chunk_columns.column_count),
            )
        shifts = _choose_shifts(chunk_columns.sample_rows(_SAMPLE_SIZE))
        return Gram._from_shifted(chunk_columns.compute_fast_gram(shifts), shifts, chunk_columns.bounds)

    @staticmethod
    def from_complete_rows(columns: Sequence[Column], validity: Array) -> tuple[Gram, Array] | None:
        """Return the fast sums of the complete rows, and each column's number of missing values.

        `validity` has a bitmap of int64 words for each column, in which 0 marks a missing value, as NaN does.
        Return None if few rows are complete, because copying those is then faster.
        """
        chunk_columns = Columns(columns)
        sample = chunk_columns.sample_rows(4 * _SAMPLE_SIZE)
        rows = np.arange(sample.shape[1]) * max(chunk_columns.row_count // (4 * _SAMPLE_SIZE), 1)
        sample = sample[:, (~np.isnan(sample) & (validity[:, rows // 64] >> rows % 64 & 1 == 1)).all(axis=0)]
        if sample.shape[1] < _SAMPLE_SIZE:
            return None
        shifts, missing_counts = _choose_shifts(sample), np.zeros(len(columns), np.int64)
        products = chunk_columns.compute_fast_gram(shifts, validity, missing_counts)
        return Gram._from_shifted(products, shifts, chunk_columns.bounds), missing_counts

    @staticmethod
    def _from_shifted(products: DoubleDouble, shifts: Array, bounds: Array) -> Gram:
        rounding = RoundingBound(shifts[None], products.hi.diagonal()[None].copy())
        return Gram(shift_gram(products, shifts), bounds[0], bounds[1], rounding)

    def __add__(self, other: Gram) -> Gram:
        low, high = np.minimum(self.minimum, other.minimum), np.maximum(self.maximum, other.maximum)
        return Gram(self.products + other.products, low, high, self.rounding + other.rounding)


def _choose_shifts(sample: Array) -> Array:
    """A median is near the mean, and as a value of the column it shifts integers without rounding."""
    shifts = np.sort(sample, axis=1)[:, sample.shape[1] // 2].copy()
    shifts[0] = 0
    return shifts
