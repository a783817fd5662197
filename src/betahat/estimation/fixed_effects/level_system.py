"""The normal equations of the absorbed levels alone, assembled from the tables of sums by level and by pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from betahat import limits
from betahat.accumulation.group_tables import GroupTables
from betahat.encoding.layout import Layout
from betahat.errors import BetahatError
from betahat.estimation.assembly import iter_level_sums
from betahat.linalg.columns import Columns
from betahat.linalg.double_double import DoubleDouble, shift_gram
from betahat.linalg.factorize import is_identity_map
from betahat.linalg.pair_weights import convert_to_matrix
from betahat.linalg.rounding import EPSILON, VALUE_NOISE
from betahat.linalg.slices import split_evenly
from betahat.linalg.sparse_matrix import SparseMatrix
from betahat.linalg.sparse_system import SparseSystem
from betahat.linalg.types import Array

# A solution is refined if some combination of unit columns keeps less than this sum of squares after projection.
_MIN_UNREFINED_SQUARES = 1e-7
_MAX_UNREFINED_ERROR, _REFINEMENT_TOLERANCE = 1e-10, 1e-7
_BATCH_ELEMENTS = 1 << 17


@dataclass(frozen=True, eq=False)
class LevelBasis:
    """One factor's terms, its constant and then its slopes, made orthogonal within each level by Gram-Schmidt."""

    factor: int
    columns: tuple[int, ...]  # dense
    first_term: int
    squares: list[DoubleDouble]  # of each orthogonal term in each level; zero where it depends on the earlier ones
    steps: list[tuple[int, int, DoubleDouble]]  # term j loses `multiplier` times term i, for each (i, j, multiplier)

    @staticmethod
    def from_tables(layout: Layout, tables: GroupTables, factor: int, first_term: int) -> LevelBasis:
        columns, table = (0, *layout.structure.slopes[factor]), tables.sums[factor,]
        gram = {}
        for (i, left), (j, right) in product(enumerate(columns), repeat=2):
            gram[i, j] = DoubleDouble.zeros(len(layout.codings[factor]))
            gram[i, j][table.groups] = _get_pair_sums(layout, tables, (factor,), left, right)
        noise, squares, steps = [4 * VALUE_NOISE * np.sqrt(gram[i, i].hi) for i in range(len(columns))], [], []
        for i in range(len(columns)):
            is_kept = gram[i, i].hi > noise[i] ** 2
            squares.append(gram[i, i].scale_exactly(is_kept))
            for j in range(i + 1, len(columns)):
                steps.append((i, j, multiplier := gram[i, j].scale_exactly(is_kept) / (squares[i] + 1.0 * ~is_kept)))
                noise[j] = noise[j] + np.abs(multiplier.hi) * noise[i]
                for k in range(j, len(columns)):
                    gram[j, k] = gram[j, k] - multiplier * gram[i, k]
        return LevelBasis(factor, columns, first_term, squares, steps)

    @property
    def terms(self) -> range:
        return range(self.first_term, self.first_term + len(self.columns))

    def orthogonalize_terms(self, sums: Sequence[DoubleDouble], levels: Array | slice) -> list[DoubleDouble]:
        """Convert products with each term, whose last axis follows `levels`, to those with the orthogonal terms."""
        result = list(sums)
        for i, j, multiplier in self.steps:
            result[j] = result[j] - result[i] * multiplier[levels]
        slopes = zip(result[1:], self.squares[1:], strict=True)
        return [result[0], *(values.scale_exactly(squares.hi[levels] > 0) for values, squares in slopes)]


@dataclass(frozen=True, eq=False)
class LevelSystem:
    bases: list[LevelBasis]  # the first is eliminated exactly
    matrix: SparseSystem  # of the orthogonal terms

    @staticmethod
    def from_tables(layout: Layout, tables: GroupTables) -> LevelSystem:
        bases = list[LevelBasis]()
        for factor in _order_factors(layout, tables):
            bases.append(LevelBasis.from_tables(layout, tables, factor, bases[-1].terms.stop if bases else 0))
        pairs = combinations(sorted(bases, key=lambda basis: basis.factor), 2)
        blocks = dict(block for first, second in pairs for block in _iter_blocks(layout, tables, first, second))
        diagonals = [squares for basis in bases for squares in basis.squares]
        return LevelSystem(bases, SparseSystem.from_blocks(diagonals, len(bases[0].columns), blocks))

    def orthogonalize_sums(self, sums: DoubleDouble) -> DoubleDouble:
        """Convert D'WZ, in place, to the products of Z with the orthogonal terms."""
        for basis in (basis for basis in self.bases if basis.steps):
            spans = list(map(self.matrix.get_span, basis.terms))
            converted = basis.orthogonalize_terms([sums[span].T for span in spans], slice(None))
            for span, values in zip(spans, converted, strict=True):
                sums[span] = values.T
        return sums

    def split_solution(self, solution: Array) -> list[Array]:
        """Convert, in place, coefficients of the orthogonal terms to those of D. Return the rows of each term."""
        rows = np.split(solution, self.matrix.bounds[1:-1])
        for basis in self.bases:
            for i, j, multiplier in reversed(basis.steps):
                rows[basis.first_term + i] -= multiplier.hi[:, None] * rows[basis.first_term + j]
        return rows

    def project_gram(
        self, layout: Layout, tables: GroupTables, gram: DoubleDouble, shifts: Array
    ) -> tuple[DoubleDouble, list[Array], Array]:
        """Project D out of the shifted indicator columns.

        Return their cross-products, each term's coefficients, and the norm of each projected column's error.
        """
        # D spans the constant, so centring the responses too changes only the first term's coefficients.
        means = np.where(shifts == 0, gram.hi[0, : len(shifts)] / gram.hi[0, 0], 0)
        means[0] = 0
        gram, matrix = shift_gram(gram, -means)[1:, 1:], self.matrix
        sums, squares = self._assemble_sums(layout, tables, shifts + means), gram.hi.diagonal().clip(1e-300)
        solution, errors = matrix.solve(sums.hi)
        residuals = matrix.compute_residuals(sums, solution)
        estimate = (gram.hi - solution.T @ sums.hi - solution.T @ residuals) / np.outer(*[np.sqrt(squares)] * 2)
        errors = np.maximum(errors, matrix.inverses @ residuals**2)
        is_inaccurate = errors > _MAX_UNREFINED_ERROR**2 * squares
        # Only an error below the values' own noise shows whether a column is aliased.
        if is_inaccurate.any() or np.linalg.eigvalsh(estimate)[0] < _MIN_UNREFINED_SQUARES:
            correction, errors = matrix.solve(residuals, _REFINEMENT_TOLERANCE, (EPSILON / 100) ** 2 * squares)
            solution += correction
            residuals = matrix.compute_residuals(sums, solution)
            errors = np.maximum(errors, matrix.inverses @ residuals**2)
        errors += EPSILON**2 * squares
        # G - B'X - X'B + X'AX is G - X'(B + R), and its error is quadratic in that of X.
        scales, count = np.ldexp(1.0, np.frexp(matrix.diagonal.hi)[1] // 2), len(gram)
        between = DoubleDouble(solution.T @ sums.lo) + solution.T @ residuals
        for rows in split_evenly(len(solution), solution.size // _BATCH_ELEMENTS + 1):
            columns = [*np.multiply(solution[rows].T, scales[rows], order="C"), *(sums.hi[rows].T / scales[rows])]
            between += Columns(columns).compute_exact_gram()[:count, count:]
        del sums, residuals
        projected = DoubleDouble.zeros(len(gram) + 1, len(gram) + 1)
        projected[1:, 1:] = gram - (between + between.T).scale_exactly(0.5)
        coefficients = self.split_solution(np.pad(solution, [(0, 0), (1, 0)]))
        coefficients[0][:, : len(means)] += np.append(1, means[1:])
        return projected, coefficients, np.sqrt(np.append(0, errors))

    def _assemble_sums(self, layout: Layout, tables: GroupTables, shifts: Array) -> DoubleDouble:
        """Return the products of the orthogonal terms with the shifted indicator columns, except the constant."""
        shape = len(self.matrix.diagonal), layout.indicator_count
        if shape[0] * shape[1] > limits.MAX_MATRIX_ENTRIES:
            raise BetahatError(
                f"{shape[0]:,} absorbed levels by {layout.column_count:,} columns would not fit in memory.",
                "Move the categorical with the most levels after the bar too.",
            )
        sums = DoubleDouble.zeros(*shape[::-1])
        for basis in self.bases:
            for term, column in zip(basis.terms, basis.columns, strict=True):
                (levels, _, dense), *others = iter_level_sums(layout, tables, basis.factor, column)
                start = self.matrix.bounds[term]
                span = slice(start, start + len(levels)) if is_identity_map(levels) else start + levels
                for index, shift in enumerate(shifts):  # a column at a time, to bound the temporary arrays
                    sums[index, span] = dense[index] + dense[0] * -shift
                for rows, indicators, values in others:
                    sums[indicators, start + rows] = values
        return self.orthogonalize_sums(sums[1:].T)


def _order_factors(layout: Layout, tables: GroupTables) -> list[int]:
    """Return the largest factor first or, of two large ones, the one whose elimination leaves the sparser system."""
    sizes = {
        factor: len(layout.codings[factor]) * (1 + len(slopes)) for factor, slopes in layout.structure.slopes.items()
    }
    order = sorted(layout.structure.absorbed, key=lambda factor: -sizes[factor])
    # Below MAX_COLUMNS, the order decides whether leverage is available.
    if len(order) > 1 and sizes[order[1]] > max(sizes[order[0]] // 4, limits.MAX_COLUMNS):
        order[:2] = sorted(order[:2], key=lambda factor: np.linalg.norm(tables.sums[factor,].sums.hi[:, 0]))
    return order


def _get_pair_sums(
    layout: Layout, tables: GroupTables, grouping: tuple[int, ...], left: int, right: int
) -> DoubleDouble:
    key = layout.structure.compute_pair_keys(np.array(left), np.array(right))
    return tables.sums[grouping].sums[:, int(tables.pair_keys[grouping].searchsorted(key))]


def _iter_blocks(
    layout: Layout, tables: GroupTables, first: LevelBasis, second: LevelBasis
) -> Iterator[tuple[tuple[int, int], SparseMatrix]]:
    """Yield each orthogonal term of one factor and each of another, with their products."""
    table = tables.sums[grouping := (first.factor, second.factor)]
    if table.sums.shape[1] == 1:
        yield (first.first_term, second.first_term), convert_to_matrix(table)
        return
    sums = [[_get_pair_sums(layout, tables, grouping, i, j) for i in first.columns] for j in second.columns]
    first_levels, second_levels = table.get_codes()
    rows = zip(*(first.orthogonalize_terms(column, first_levels) for column in sums), strict=True)
    for i, row in zip(first.terms, rows, strict=True):
        for j, values in zip(second.terms, second.orthogonalize_terms(row, second_levels), strict=True):
            yield (i, j), SparseMatrix.from_nonzero(first_levels, second_levels, table.shape, values)
