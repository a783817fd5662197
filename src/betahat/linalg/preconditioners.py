"""The preconditioners of a reduced system S. Each is built only once the previous one has proved slow."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from betahat.linalg.block_matrix import BlockMatrix
from betahat.linalg.conjugate_gradients import Operator
from betahat.linalg.sparse_factor import SparseFactor
from betahat.linalg.sparse_matrix import add_matrices
from betahat.linalg.types import Array
from betahat.linalg.vector_blocks import scale_rows

# S and its factors may have this multiple of A's entry count, and forming S may take so much work for each entry.
_MAX_FILL, _MAX_FORMING_WORK = 4, 64
# Relative to A's diagonal, this is far above the rounding error of S, and below nearly all its positive eigenvalues.
_SHIFT = 1e-9


class Stage(NamedTuple):
    multiply: Operator  # by S
    precondition: Operator
    # The stage is slow once a squared error exceeds `slack` times its first value, divided by `min_rate` for each step.
    min_rate: float = 1
    slack: float = 1


@dataclass(eq=False)
class Preconditioners:
    """A later solve starts with the stage that the earlier ones needed."""

    matrix: BlockMatrix
    _stage_index: int = field(default=0, init=False)

    def iter_stages(self) -> Iterator[Stage]:
        if self._stage_index == 0:
            inverses = self.matrix.inverses[self.matrix.eliminated_count :]
            yield Stage(self.matrix.multiply_reduced, partial(scale_rows, inverses), 8, 64)
        if self._formed is None:
            return
        multiply = min(self._formed, self.matrix, key=lambda matrix: matrix.entry_count).multiply_reduced
        if self._stage_index <= 1:
            self._stage_index = 1
            yield Stage(multiply, self._laplacian_factor.solve, 1.5, 1e4)
        self._stage_index = 2
        yield Stage(multiply, self._solve_shifted)

    @property
    def _diagonal(self) -> Array:
        """A's diagonal in the rows of S, with 1 for 0."""
        diagonal = self.matrix.diagonal.hi[self.matrix.eliminated_count :]
        return np.where(diagonal, diagonal, 1)

    @property
    def _capacity(self) -> int:
        return _MAX_FILL * (self.matrix.entry_count + 10**6)

    @cached_property
    def _formed(self) -> BlockMatrix | None:
        """S, or None if it is too dense. It is sparse if the graph is poorly connected."""
        is_costly = sum(self.matrix.forming_costs.values()) > _MAX_FORMING_WORK * self._capacity
        return None if is_costly else self.matrix.form_reduced(self._capacity)

    @cached_property
    def _laplacian_factor(self) -> SparseFactor:
        """An approximate factor of each term's own block of S, which is a Laplacian unless there are slopes."""
        assert self._formed is not None
        ends, weights = [], []
        for term in self._formed.reduced_terms:
            block = self._formed.blocks[term, term]
            is_edge = block.values.hi < 0
            ends.append(np.column_stack([block.list_rows(), block.indices])[is_edge] + int(self._formed.bounds[term]))
            weights.append(-block.values.hi[is_edge])
        return SparseFactor.from_edges(np.vstack(ends), np.concatenate(weights), self._diagonal)

    @cached_property
    def _shifted_factor(self) -> SparseFactor:
        """A factor of all of S plus a small diagonal. It is exact where the fill-in is low."""
        assert self._formed is not None
        upper = self._formed.join_rows(self._formed.reduced_terms)
        matrix = add_matrices(upper, upper.transpose())
        return SparseFactor.from_matrix(matrix, self._formed.diagonal.hi, _SHIFT * self._diagonal, self._capacity)

    def _solve_shifted(self, block: Array) -> Array:
        """One solve would amplify the rounding error along null vectors by 1 / _SHIFT. The second removes that part."""
        solution = self._shifted_factor.solve(block)
        return solution - self._shifted_factor.solve(scale_rows(_SHIFT * self._diagonal, solution))
