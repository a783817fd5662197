"""The total weight in each pair of levels of two large categoricals. Pairs can be nearly as many as rows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from betahat.linalg.factorize import is_identity_map
from betahat.linalg.group_sums import GroupSums
from betahat.linalg.sparse_matrix import SparseMatrix, add_matrices
from betahat.linalg.types import Array


class PairWeights(GroupSums):
    """Group sums in compressed rows, which are smaller than a list of groups, and are added without hashing."""

    def __init__(self, matrix: SparseMatrix) -> None:
        self.matrix, self.shape, self.sums = matrix, matrix.shape, matrix.values[:, None]

    def __reduce__(self) -> tuple:
        return PairWeights, (self.matrix,)

    @staticmethod
    def from_codes(codes: Sequence[Array], shape: Sequence[int], weights: Array | None) -> PairWeights:
        matrix = SparseMatrix.from_entries(codes[0], codes[1], shape, [] if weights is None else [weights])
        return PairWeights(add_matrices(matrix))

    @cached_property
    def groups(self) -> Array:  # type: ignore[override]
        rows, columns = self.get_codes()
        return rows * self.shape[1] + columns

    def get_codes(self) -> tuple[Array, ...]:
        return self.matrix.list_rows().astype(np.int64), self.matrix.indices.astype(np.int64)

    def recode_levels(self, new_indexes: Sequence[Array | None], shape: tuple[int, ...]) -> GroupSums:
        rows, columns = (None if new is None or is_identity_map(new) else new for new in new_indexes)
        is_unchanged = rows is None and columns is None and shape == self.shape
        return self if is_unchanged else PairWeights(self.matrix.recode_axes(rows, columns, shape))

    def merge_duplicates(self) -> GroupSums:
        return PairWeights(add_matrices(self.matrix))

    def __add__(self, other: GroupSums) -> GroupSums:
        return PairWeights(add_matrices(self.matrix, convert_to_matrix(other)))

    def __radd__(self, other: GroupSums) -> GroupSums:
        return PairWeights(add_matrices(convert_to_matrix(other), self.matrix))


def convert_to_matrix(table: GroupSums) -> SparseMatrix:
    """`table` has two axes and one sum."""
    if isinstance(table, PairWeights):
        return table.matrix
    rows, columns = table.get_codes()
    return SparseMatrix.from_nonzero(rows, columns, table.shape, table.sums[:, 0])
