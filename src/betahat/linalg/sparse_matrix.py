"""A matrix in compressed rows. Unlike SciPy's, it adds exactly, and stores no values if they all are 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat._native import library
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.types import Array

_EMPTY = np.empty(0)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A row's entries are in any order."""

    column_count: int
    starts: Array  # of each row, and then the entry count
    indices: Array  # int32
    parts: tuple[Array, ...]  # of the values: none if all are 1, the floats, or the high and the low parts

    def __reduce__(self) -> tuple:
        """Leave out `arrays`, whose broadcast values would be written in full."""
        return SparseMatrix, (self.column_count, self.starts, self.indices, self.parts)

    @staticmethod
    def from_entries(rows: Array, columns: Array, shape: Sequence[int], parts: Sequence[Array]) -> SparseMatrix:
        """Entries with the same row and column stay separate until `add_matrices`."""
        starts, indices = np.full(shape[0] + 1, 0), np.empty(len(rows), np.int32)
        keys = [np.ascontiguousarray(codes, np.int32) for codes in (rows, columns)]
        old, new = [np.ascontiguousarray(part, np.float64) for part in parts], [np.empty(len(rows)) for _ in parts]
        library.sort_entries(*keys, *_pad_parts(old), starts, indices, *_pad_parts(new))
        return SparseMatrix(shape[1], starts, indices, tuple(new))

    @staticmethod
    def from_nonzero(rows: Array, columns: Array, shape: Sequence[int], values: DoubleDouble) -> SparseMatrix:
        used = np.flatnonzero(values.hi)
        parts = [values.hi[used], values.lo[used]] if values.lo.any() else [values.hi[used]]
        return SparseMatrix.from_entries(rows[used], columns[used], shape, parts)

    @staticmethod
    def from_dense(matrix: Array) -> SparseMatrix:
        rows, columns = np.nonzero(matrix)
        return SparseMatrix.from_entries(rows, columns, matrix.shape, [matrix[rows, columns]])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.column_count

    @property
    def values(self) -> DoubleDouble:
        parts: tuple[Array | float, ...] = (*self.parts, *(1.0, 0.0)[len(self.parts) :])
        return DoubleDouble(*(np.broadcast_to(part, len(self.indices)) for part in parts))

    @cached_property
    def arrays(self) -> list[Array]:
        """The form in which the kernels read the matrix."""
        return [self.starts, self.indices, (values := self.values).hi, values.lo]

    def list_rows(self) -> Array:
        """Return the row of each entry."""
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(self.starts))

    def transpose(self) -> SparseMatrix:
        return SparseMatrix.from_entries(self.indices, self.list_rows(), self.shape[::-1], self.parts)

    def select(self, row_mask: Array, column_mask: Array, skips_diagonal: bool = False) -> SparseMatrix:
        """Return a submatrix in float64."""
        rows, columns = np.flatnonzero(row_mask), np.where(column_mask, column_mask.cumsum() - 1, -1).astype(np.int32)
        starts, size = np.empty(len(rows) + 1, np.int64), np.diff(self.starts)[rows].sum()
        outputs = np.empty(size, np.int32), np.empty(size)
        count = library.select_entries(self.arrays, rows, columns, skips_diagonal, starts, *outputs)
        return SparseMatrix(int(column_mask.sum()), starts, *_shrink_outputs(count, *outputs))

    def split_diagonal(self) -> tuple[SparseMatrix, Array]:
        """Return the entries off the diagonal of a square matrix, and its diagonal, in float64."""
        entries, diagonal = np.flatnonzero(self.list_rows() == self.indices), np.zeros(self.column_count)
        diagonal[self.indices[entries]] = self.values.hi[entries]
        mask = np.ones(self.column_count, bool)
        return self.select(mask, mask, skips_diagonal=True), diagonal

    def recode_axes(self, row_map: Array | None, column_map: Array | None, shape: Sequence[int]) -> SparseMatrix:
        """Move rows and columns to new indices, or drop them at -1. None leaves an axis unchanged."""
        indices = self.indices if column_map is None else column_map.astype(np.int32)[self.indices]
        if row_map is None and (column_map is None or indices.min(initial=0) >= 0) and shape[0] >= self.shape[0]:
            starts = np.pad(self.starts, (0, shape[0] - self.shape[0]), "edge")
            return SparseMatrix(shape[1], starts, indices, self.parts)
        lengths = np.diff(self.starts)
        used = np.flatnonzero(lengths)
        rows, lengths = used if row_map is None else row_map[used], lengths[used]
        has_all_entries = min(rows.min(initial=0), indices.min(initial=0)) >= 0
        if has_all_entries and (np.diff(rows) > 0).all():
            starts = np.full(shape[0] + 1, 0)
            starts[rows + 1] = lengths
            return SparseMatrix(shape[1], starts.cumsum(out=starts), indices, self.parts)
        rows = np.repeat(rows.astype(np.int32), lengths)
        kept = slice(None) if has_all_entries else (rows >= 0) & (indices >= 0)
        return SparseMatrix.from_entries(rows[kept], indices[kept], shape, [part[kept] for part in self.parts])

    def multiply(self, factors: Array, other: SparseMatrix, is_upper: bool, capacity: int) -> SparseMatrix | None:
        """Return self @ diag(factors) @ other or its upper triangle, or None if that has over `capacity` entries."""
        positions, starts = np.full(other.column_count, -1), np.empty(len(self.starts), np.int64)
        size = min(capacity, self.shape[0] * other.column_count) + other.column_count
        outputs = np.empty(size, np.int32), np.empty(size)
        count = library.multiply_sparse_matrices(
            self.arrays + other.arrays, factors, is_upper, positions, starts, *outputs
        )
        return None if count < 0 else SparseMatrix(other.column_count, starts, *_shrink_outputs(count, *outputs))

    def label_components(self) -> tuple[Array, Array]:
        """Return a label for each row and column, equal within the connected components. No row may be empty."""
        labels = np.arange(self.column_count)
        library.label_components(self.arrays, labels)
        return labels[self.indices[self.starts[:-1]]], labels


def add_matrices(*matrices: SparseMatrix, is_exact: bool = True) -> SparseMatrix:
    """Return the sum of matrices of one shape, with a single entry for each row and column."""
    (row_count, column_count), capacity = matrices[0].shape, sum(len(matrix.indices) for matrix in matrices)
    starts, indices = np.empty(row_count + 1, np.int64), np.empty(capacity, np.int32)
    arrays = [array for matrix in matrices for array in matrix.arrays]
    parts = [np.empty(capacity) for _ in range(max(len(matrix.parts) for matrix in matrices))]
    while True:
        outputs = starts, indices, *_pad_parts(parts)
        if (count := library.add_sparse_matrices(arrays, is_exact, np.full(column_count, -1), *outputs)) >= 0:
            return SparseMatrix(column_count, starts, *_shrink_outputs(count, indices, *parts))
        parts.append(np.empty(capacity))


def _pad_parts(parts: Sequence[Array]) -> list[Array]:
    return [*parts, _EMPTY, _EMPTY][:2]


def _shrink_outputs(count: int, indices: Array, *parts: Array) -> tuple[Array, tuple[Array, ...]]:
    for array in indices, *parts:
        array.resize(count, refcheck=False)  # a slice would keep the whole allocation
    return indices, parts
