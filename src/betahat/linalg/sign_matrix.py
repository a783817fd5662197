"""A sparse matrix whose entries are 1 or -1."""

from dataclasses import dataclass
from math import prod

import numpy as np

from betahat._native import library
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.types import Array


@dataclass(frozen=True)
class SignMatrix:
    rows: Array
    columns: Array
    signs: Array
    column_count: int

    @staticmethod
    def from_addends(indices: Array, signs: Array) -> SignMatrix:
        """Column j has signs[i, j] in row indices[i, j]. A sign of 0 is padding."""
        columns, addends = map(np.ascontiguousarray, np.nonzero(signs.T))
        return SignMatrix(indices[addends, columns], columns, signs[addends, columns], signs.shape[1])

    def accumulate_product(self, right: Array, output: Array) -> None:
        """Add self @ right to `output`."""
        right = np.ascontiguousarray(right, np.float64)
        library.accumulate_sparse_product(self.rows, self.columns, self.signs, right, output)

    def transform_gram(self, gram: DoubleDouble) -> DoubleDouble:
        """Return self.T @ gram @ self for a symmetric `gram`. Axes after the first two are kept."""
        for _ in range(2):
            other_axes = gram.shape[1:]
            source = (np.ascontiguousarray(part).reshape(len(part), prod(other_axes)) for part in (gram.hi, gram.lo))
            product = DoubleDouble.zeros(self.column_count, prod(other_axes))
            library.accumulate_signed_rows(self.columns, self.rows, self.signs, *source, product.hi, product.lo)
            product = product.reshape(self.column_count, *other_axes)
            gram = DoubleDouble(product.hi.swapaxes(0, 1), product.lo.swapaxes(0, 1))
        return product
