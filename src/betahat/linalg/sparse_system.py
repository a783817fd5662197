"""The solution of AX = B, where A = D'WD is the cross-products of several sets of indicator columns.

The leading diagonal block is eliminated exactly. Conjugate gradients solve the remaining, *reduced* system S.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
lazy from scipy.linalg import lapack

from betahat._native import library
from betahat.errors import BetahatError
from betahat.linalg.block_matrix import BlockMatrix
from betahat.linalg.conjugate_gradients import iterate_conjugate_gradients
from betahat.linalg.preconditioners import Preconditioners, Stage
from betahat.linalg.types import Array
from betahat.linalg.vector_blocks import BLOCK_WIDTH, copy_block, join_blocks, scale_rows, sum_products

# The error of a solution in the norm of A, relative to the solution.
TOLERANCE = 1e-11
MAX_ITERATIONS = 20_000
# A squared error within this multiple of its tolerance is accepted once so many steps have not lowered it.
_MAX_FLOOR, _MAX_STALLED_STEPS = 1e6, 20
# Relative to A's diagonal, a smaller pivot of S is rounding error.
_MIN_PIVOT = 1e-10


class SparseSystem(BlockMatrix):
    def solve(
        self, right_sides: Array, tolerance: float = TOLERANCE, negligible_errors: Array | float = 0
    ) -> tuple[Array, Array]:
        """Return a solution for each column, which must be in the range of A, and its squared error in A's norm.

        A column has converged within the relative `tolerance`, or within its squared error in `negligible_errors`.
        """
        floors, count = np.broadcast_to(negligible_errors, (1, right_sides.shape[1])), self.eliminated_count
        solutions, errors = [], []
        for start in range(0, right_sides.shape[1], BLOCK_WIDTH):
            block = copy_block(right_sides, start)
            scaled = scale_rows(-self.inverses, block)
            tolerances = copy_block(floors, start)[0] - tolerance**2 * sum_products(block, scaled)
            for matrix, rows, columns in self.iter_eliminated_blocks():
                library.scatter_rows(matrix.arrays, scaled[rows], block[count:][columns])
            del scaled
            block[count:], block_errors = self.solve_reduced(block[count:], tolerances)
            self.substitute_back(block)
            solutions.append(block)
            errors += block_errors.tolist()
        return join_blocks(solutions, right_sides.shape), np.array(errors[: right_sides.shape[1]])

    def substitute_back(self, block: Array) -> None:
        """Replace the eliminated rows' right sides by their solution, given that of S in the other rows."""
        count = self.eliminated_count
        for matrix, rows, columns in self.iter_eliminated_blocks():
            library.gather_rows(matrix.arrays, -block[count:][columns], block[rows])
        library.scale_vector_rows(self.inverses, block[:count], block[:count])

    def solve_reduced(self, block: Array, tolerances: Array) -> tuple[Array, Array]:
        """Solve SX = block to about these squared errors. Raise BetahatError after MAX_ITERATIONS steps."""
        stages = self._preconditioners.iter_stages()
        return _iterate_stage(next(stages), stages, block, tolerances)

    @cached_property
    def _preconditioners(self) -> Preconditioners:
        return Preconditioners(BlockMatrix(self.bounds, self.eliminated_terms, self.diagonal, self.blocks))

    def factorize_dense(self) -> tuple[Array, Array]:
        """Return the rows of a largest nonsingular submatrix of S, and a matrix with its upper Cholesky factor."""
        size, scale = self.reduced_count, np.sqrt(self.inverses[self.eliminated_count :])
        if not size:
            return np.arange(0), np.zeros((0, 0))
        reduced, matrix = self.form_reduced(size * size), np.zeros((size, size))
        assert reduced is not None
        for (first, second), block in reduced.blocks.items():
            submatrix = matrix[reduced.get_span(first), reduced.get_span(second)]
            submatrix[block.list_rows(), block.indices] = block.values.hi
        matrix += matrix.T + np.diag(reduced.diagonal.hi)
        matrix *= scale * scale[:, None]
        if matrix.max(initial=0) <= _MIN_PIVOT:
            return np.arange(0), np.zeros((0, 0))
        factor, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=_MIN_PIVOT, overwrite_a=True)
        return pivots[:rank] - 1, factor[:rank, :rank] / scale[pivots[:rank] - 1]

    def invert_reduced(self) -> Array:
        """Return a dense generalised inverse of S."""
        (kept, factor), inverse = self.factorize_dense(), np.zeros((self.reduced_count,) * 2)
        if len(kept):
            upper = np.triu(lapack.dpotri(factor, overwrite_c=True)[0])
            inverse[np.ix_(kept, kept)] = upper + np.triu(upper, 1).T
        return inverse


def _iterate_stage(stage: Stage, later_stages: Iterator[Stage], block: Array, tolerances: Array) -> tuple[Array, Array]:
    solution, best = np.zeros(block.shape), np.zeros(block.shape)
    iteration = iterate_conjugate_gradients(stage.multiply, stage.precondition, solution, block.copy(), tolerances)
    max_errors, best_errors, best_steps = np.full((3, BLOCK_WIDTH), np.inf)
    for step in range(MAX_ITERATIONS):
        errors = next(iteration)
        is_best = errors < best_errors
        np.copyto(best, solution, where=is_best if (errors > best_errors).any() else True)  # a mask is slow
        best_errors[is_best], best_steps[is_best] = errors[is_best], step
        # Rounding puts the right sides slightly outside the range of S, which sets a floor on the error.
        is_at_floor = (best_errors <= _MAX_FLOOR * tolerances) & (step - best_steps >= _MAX_STALLED_STEPS)
        if ((best_errors <= tolerances) | is_at_floor).all():
            return best, best_errors
        if (errors > np.maximum(max_errors, tolerances)).any() and (next_stage := next(later_stages, None)):
            # A poor preconditioner can leave a large null vector in the solution, so the next one starts from zero.
            return _iterate_stage(next_stage, later_stages, block, tolerances)
        max_errors = (max_errors if step else errors * stage.slack) / stage.min_rate
    raise BetahatError(
        f"The absorbed effects did not converge in {MAX_ITERATIONS:,} iterations.",
        "Their levels are too weakly connected, or the weights too unequal. Absorb fewer or coarser effects.",
    )
