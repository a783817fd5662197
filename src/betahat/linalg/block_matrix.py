"""A sparse symmetric matrix A in blocks, and the Schur complement S of its leading, diagonal block."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Self

import numpy as np

from betahat._native import library
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.sparse_matrix import SparseMatrix, add_matrices
from betahat.linalg.types import Array
from betahat.linalg.vector_blocks import BLOCK_WIDTH, copy_block, join_blocks, scale_rows


@dataclass(frozen=True, eq=False)
class BlockMatrix:
    """The rows and columns are split into terms. The eliminated ones come first, and the *reduced* ones make up S."""

    bounds: Array  # the first row of each term, and the row count
    eliminated_terms: int
    diagonal: DoubleDouble  # zero for a column that is zero
    blocks: Mapping[tuple[int, int], SparseMatrix]  # the entries above the diagonal, by their row's and column's term

    @classmethod
    def from_blocks(
        cls, diagonals: Sequence[DoubleDouble], eliminated_terms: int, blocks: Mapping[tuple[int, int], SparseMatrix]
    ) -> Self:
        """A block may be given below the diagonal instead."""
        upper = {(min(key), max(key)): m.transpose() if key[0] > key[1] else m for key, m in blocks.items()}
        diagonal = DoubleDouble(np.concatenate([d.hi for d in diagonals]), np.concatenate([d.lo for d in diagonals]))
        return cls(np.cumsum([0, *map(len, diagonals)]), eliminated_terms, diagonal, upper)

    @cached_property
    def eliminated_count(self) -> int:
        return int(self.bounds[self.eliminated_terms])

    @property
    def reduced_count(self) -> int:
        return len(self.diagonal) - self.eliminated_count

    @property
    def reduced_terms(self) -> range:
        return range(self.eliminated_terms, len(self.bounds) - 1)

    @property
    def entry_count(self) -> int:
        return sum(len(matrix.indices) for matrix in self.blocks.values())

    @cached_property
    def inverses(self) -> Array:
        """The pseudo-inverse of the diagonal."""
        return np.divide(1, self.diagonal.hi, out=np.zeros(len(self.diagonal)), where=self.diagonal.hi > 0)

    def get_span(self, term: int) -> slice:
        return slice(int(self.bounds[term]), int(self.bounds[term + 1]))

    def get_reduced_span(self, term: int) -> slice:
        """Return a term's rows in S."""
        return slice(*(bound - self.eliminated_count for bound in self.bounds[term : term + 2].tolist()))

    def iter_eliminated_blocks(self) -> Iterator[tuple[SparseMatrix, slice, slice]]:
        """Yield each block of the eliminated rows, with its rows in A and its columns in S."""
        for first, second in product(range(self.eliminated_terms), self.reduced_terms):
            yield self.blocks[first, second], self.get_span(first), self.get_reduced_span(second)

    def join_rows(self, terms: range) -> SparseMatrix:
        """Return the stored entries in the rows of consecutive `terms`, with the columns of S."""
        first_row = self.bounds[terms.start]
        shape = self.bounds[terms.stop] - first_row, self.reduced_count
        addends = [SparseMatrix.from_entries(np.arange(0), np.arange(0), shape, [])]
        for (first, second), matrix in self.blocks.items():
            if first in terms:
                rows, columns = np.r_[self.get_span(first)] - first_row, np.r_[self.get_reduced_span(second)]
                addends.append(matrix.recode_axes(rows, columns, shape))
        return add_matrices(*addends)

    def label_components(self, first: int, second: int) -> tuple[Array, Array]:
        """Return a label for each level of two terms, equal within the connected components of their graph."""
        if first > second:
            return self.label_components(second, first)[::-1]
        return self.blocks[first, second].label_components()

    def compute_residuals(self, right_sides: DoubleDouble, solution: Array) -> Array:
        """Return B - AX, rounded only at the end."""
        residuals = []
        for start in range(0, solution.shape[1], BLOCK_WIDTH):
            x = np.ascontiguousarray(solution) if solution.shape[1] == BLOCK_WIDTH else copy_block(solution, start)
            high, low = copy_block(right_sides.hi, start), copy_block(right_sides.lo, start)
            for terms, matrix in self.blocks.items():
                library.subtract_exact_products(matrix.arrays, *self.bounds[[*terms]].tolist(), x, high, low)
            library.subtract_exact_diagonal(self.diagonal.hi, self.diagonal.lo, x, high, low)
            residuals.append(high)
        return join_blocks(residuals, solution.shape)

    def multiply_reduced(self, block: Array) -> Array:
        """Return S times BLOCK_WIDTH vectors, without forming S."""
        result = scale_rows(self.diagonal.hi[self.eliminated_count :], block)
        bounds = self.bounds[self.eliminated_terms :] - self.eliminated_count
        for term in range(self.eliminated_terms):
            arrays = [array for other in self.reduced_terms for array in self.blocks[term, other].arrays]
            library.subtract_normal_product(arrays, bounds, self.inverses[self.get_span(term)], block, result)
        for (first, second), matrix in self.blocks.items():
            if first >= self.eliminated_terms:
                rows, columns = self.get_reduced_span(first), self.get_reduced_span(second)
                library.gather_rows(matrix.arrays, block[columns], result[rows])
                library.scatter_rows(matrix.arrays, block[rows], result[columns])
        return result

    @cached_property
    def forming_costs(self) -> dict[int, float]:
        """For each reduced term, the multiplications in the sparse products that give its columns of S."""
        costs = dict.fromkeys(self.reduced_terms, 0.0)
        for first in range(self.eliminated_terms):
            total: Array | float = 0.0
            for second in costs:
                degrees = np.diff(self.blocks[first, second].starts)
                costs[second] += ((total := total + degrees) * degrees).sum()
        return costs

    def form_reduced(self, capacity: int) -> BlockMatrix | None:
        """Return S, or None if it has more than about `capacity` entries."""
        diagonals, blocks, count = [], {}, self.eliminated_terms
        transpose = cache(lambda first, second: self.blocks[first, second].transpose())

        def form_sparse_block(first: int, second: int) -> SparseMatrix | None:
            addends = [self.blocks[first, second]] if (first, second) in self.blocks else []
            for term in range(count):
                factors, right = -self.inverses[self.get_span(term)], self.blocks[term, second]
                if not (addend := transpose(term, first).multiply(factors, right, first == second, capacity)):
                    return None
                addends.append(addend)
            return add_matrices(*addends, is_exact=False)

        for second in self.reduced_terms:
            columns = self._form_dense_columns(second, capacity)
            for first in range(count, second + 1):
                if columns is not None:
                    block = SparseMatrix.from_dense(columns[self.get_reduced_span(first)])
                elif (sparse_block := form_sparse_block(first, second)) is not None:
                    block = sparse_block
                else:
                    return None
                if first == second:
                    block, diagonal = block.split_diagonal()
                    # Unlike dense columns, a sparse block lacks A's diagonal.
                    diagonals.append(self.diagonal[self.get_span(first)] * (columns is None) + diagonal)
                blocks[first - count, second - count], capacity = block, max(capacity - len(block.indices), 0)
        return BlockMatrix.from_blocks(diagonals, 0, blocks)

    def _form_dense_columns(self, term: int, capacity: int) -> Array | None:
        """Return a term's columns of S, zero below the diagonal, if it has so few that multiplying by S is cheapest."""
        span = self.get_reduced_span(term)
        shape = self.reduced_count, span.stop - span.start
        if shape[1] * self.entry_count > BLOCK_WIDTH * self.forming_costs[term] or shape[0] * shape[1] > capacity:
            return None
        blocks = [self.multiply_reduced(np.eye(shape[0], BLOCK_WIDTH, -k)) for k in np.r_[span][::BLOCK_WIDTH]]
        return np.triu(join_blocks(blocks, shape), -span.start)
