"""Any number of factors of any size, with any slopes, eliminated together by an iterative solver."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Lock

import numpy as np

from betahat import limits
from betahat.accumulation.group_tables import GroupTables
from betahat.accumulation.sparse_group_table import SparseGroupTable, is_nested
from betahat.encoding.coding import compute_level_order
from betahat.encoding.design import Design
from betahat.encoding.layout import Layout
from betahat.errors import BetahatError, Option, format_count
from betahat.estimation.fixed_effects.base import (
    CONNECTIVITY_TOLERANCE,
    AbsorbedTerm,
    FixedEffects,
    GroupedRows,
    Lookup,
)
from betahat.estimation.fixed_effects.hat_matrix import HatMatrix
from betahat.estimation.fixed_effects.level_system import LevelSystem
from betahat.estimation.fixed_effects.null_space import (
    compute_rank,
    draw_null_vectors,
    find_components,
    subtract_references,
)
from betahat.estimation.fixed_effects.sample_size import SampleSize, compute_absorbed_sample_size, count_rows
from betahat.linalg.double_double import DoubleDouble, round_to_float
from betahat.linalg.rounding import EXACT_ERROR
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical

# Threads that process chunks wait for one inverse, instead of each computing its own.
_inverse_lock = Lock()


@dataclass(frozen=True, eq=False)
class IterativeFixedEffects(FixedEffects):
    """D'WD is sparse, with an entry for each pair of levels that share a row."""

    layout: Layout
    shifts: Array  # of the dense columns
    terms: tuple[AbsorbedTerm, ...]  # in the order of `system`
    system: LevelSystem
    column_errors: Array  # the norm of the error of each projected indicator column
    max_rank: int
    is_rank_exact: bool

    spans_constant = True
    keeps_sparsity = False

    @staticmethod
    def from_gram(
        layout: Layout, tables: GroupTables, gram: DoubleDouble, shifts: Array
    ) -> tuple[DoubleDouble, FixedEffects]:
        system = LevelSystem.from_tables(layout, tables)
        projected, coefficients, errors = system.project_gram(layout, tables, gram, shifts)
        terms = tuple(
            AbsorbedTerm((basis.factor,), column, squares.hi, coefficients[term])
            for basis in system.bases
            for term, column, squares in zip(basis.terms, basis.columns, basis.squares, strict=True)
        )
        return projected, IterativeFixedEffects(layout, shifts, terms, system, errors, *compute_rank(system))

    @property
    def rank(self) -> int:
        return self.max_rank

    def iter_warnings(self) -> Iterator[str]:
        if not self.is_rank_exact:
            yield (
                "The absorbed effects have more redundant levels than can be counted, so df_resid is a lower bound "
                "and classical standard errors are conservative. Leave out effects that the others nearly determine."
            )

    def compute_effect_norms(self) -> Array:
        # A slope on a large number, such as the year, cancels against its level's constant.
        terms = [term for term in self.terms if not term.column]
        squares = [np.einsum("i,ij,ij->j", term.level_weights, *[term.coefficients] * 2) for term in terms]
        return np.sqrt(np.max(squares, axis=0))

    def inflate_norms(self, norms: Array) -> Array:
        return np.hypot(norms, self.column_errors / np.sqrt(EXACT_ERROR))

    def select_levels(self, is_present: Array) -> FixedEffects:
        raise AssertionError("The equations of folds eliminate one factor exactly.")

    @cached_property
    def _null_vectors(self) -> list[Array]:
        return draw_null_vectors(self.system)

    def find_inestimable_rows(self, rows: GroupedRows) -> Array:
        total = sum(
            vectors[rows.get_group_indices(term.grouping)] * round_to_float(rows.encoded.dense[term.column])[:, None]
            for term, vectors in zip(self.terms, self._null_vectors, strict=True)
        )
        return (np.abs(total) > CONNECTIVITY_TOLERANCE).any(axis=1)

    def list_null_lookups(self) -> list[Lookup]:
        pairs = list(zip(self.terms, self._null_vectors, strict=True))
        is_constant = sum(np.ptp(vectors, axis=0).max() for _, vectors in pairs) < CONNECTIVITY_TOLERANCE
        if is_constant and not any(term.column and vectors.any() for term, vectors in pairs):
            return []
        # One random vector misses an inestimable row with a probability near the tolerance, so two suffice.
        return [(term.grouping, term.column, vectors[:, :2]) for term, vectors in pairs]

    @cached_property
    def _hat_matrix(self) -> HatMatrix:
        if (size := self.system.matrix.reduced_count) > limits.MAX_COLUMNS:
            raise BetahatError(
                f"This needs each row's leverage, which is exact for up to {limits.MAX_COLUMNS:,} absorbed levels "
                f"beyond the largest effect's, and the model has {size:,}.",
                t"For robust errors, use {Option('vcov', 'HC1')} or clusters. For diagnostics, use residuals(); for "
                t"predictions, leave out the interval.",
            )
        return HatMatrix.from_system(self.system)

    def _compute_hat_entries(self, rows: GroupedRows, lag: int) -> Array:
        with _inverse_lock:
            hat_matrix = self._hat_matrix
        return hat_matrix.compute_entries(rows, lag)

    def compute_leverage(self, rows: GroupedRows) -> Array:
        return self._compute_hat_entries(rows, 0)

    def factorize_hat_matrix(self, rows: GroupedRows) -> tuple[Array, Array]:
        levels = rows.get_group_indices(self.terms[0].grouping)
        return levels, self.terms[0].level_weights[levels] ** -0.5

    def compute_adjacent_remainders(self, rows: GroupedRows) -> Array:
        levels, factors = self.factorize_hat_matrix(rows)
        return self._compute_hat_entries(rows, 1) - (levels[1:] == levels[:-1]) * factors[1:] * factors[:-1]

    def _compute_quadratic_form(self, sums: Array) -> Array:
        """Return B'(D'WD)⁻B, where B is `sums`."""
        sums = self.system.orthogonalize_sums(DoubleDouble(sums)).hi
        return sums.T @ self.system.matrix.solve(sums)[0]

    def whiten_level_sums(self, level_sums: Sequence[tuple[Array, Array]]) -> list[Array]:
        sums = np.zeros((self.level_count, level_sums[0][1].shape[1]))
        for start, (levels, values) in zip(self.system.matrix.bounds, level_sums, strict=False):
            sums[start + levels] = values
        eigenvalues, vectors = np.linalg.eigh(self._compute_quadratic_form(sums))
        return [(vectors * np.sqrt(eigenvalues.clip(0))).T]

    def find_singleton_rows(self, rows: GroupedRows, weights: Array | float) -> Array:
        level_weights = [t.level_weights[rows.get_group_indices(t.grouping)] for t in self.terms if not t.column]
        return np.minimum.reduce(level_weights) <= (1 + 1e-9) * weights

    def average_levels(self) -> tuple[Array, float]:
        null_mean = sum(vectors.mean(axis=0) for vectors in self._null_vectors)
        if any(term.column for term in self.terms) or np.abs(null_mean).max() > CONNECTIVITY_TOLERANCE:
            raise BetahatError(
                "The absorbed effects have slopes or are not connected, so they have no average level.",
                "Estimate contrasts or slopes instead of means.",
            )
        fractions = np.concatenate([np.full(len(t.level_weights), 1 / len(t.level_weights)) for t in self.terms])
        variance = self._compute_quadratic_form(fractions[:, None]).item()
        return np.sum([term.coefficients.mean(axis=0) for term in self.terms], axis=0), variance

    def count_groups(
        self, rows: GroupedRows, counts: Array | None, clusters: Sequence[Categorical]
    ) -> SparseGroupTable:
        return count_rows([*rows.get_categoricals(self.layout.structure.absorbed), *clusters], rows.row_count, counts)

    def compute_sample_size(self, groups: SparseGroupTable, reported_rank: int, df_resid: float) -> SampleSize:
        slope_counts = list(map(len, self.layout.structure.slopes.values()))
        return compute_absorbed_sample_size(groups, slope_counts, reported_rank, df_resid)

    def crosses_clusters(self, groups: SparseGroupTable, clusters: Categorical) -> bool:
        return not all(is_nested(factor, clusters) for factor in groups.keys[: len(self.system.bases)])

    def extend_basis(self, weights: Array) -> Array:
        return np.hstack([weights, np.eye(len(weights), 1) / np.sqrt(self.terms[0].level_weights.sum())])

    def reweight_gram(self, gram: DoubleDouble, tables: GroupTables | None, is_extended: bool) -> DoubleDouble:
        assert tables is not None
        if is_extended:
            return gram
        return LevelSystem.from_tables(self.layout, tables).project_gram(self.layout, tables, gram, self.shifts)[0]

    def list_effects(self, design: Design, residual_weights: Array, constant: float, coefficients: Array) -> dict:
        """The first factor's effects include the constant. Each further factor's are zero once in each component."""
        structure, matrix, codings = design.structure, self.system.matrix, self.layout.codings
        bases = sorted(self.system.bases, key=lambda basis: basis.factor)
        orders = {
            basis.first_term: compute_level_order(structure.factors[basis.factor], design, codings[basis.factor].levels)
            for basis in bases
        }
        effects = np.vstack([table for _, _, table in self.project_columns(residual_weights)])
        subtract_references(matrix, find_components(matrix, list(orders), orders), effects)
        effects[matrix.get_span(bases[0].first_term)] += constant
        effects[matrix.diagonal.hi == 0] = np.nan
        labels, names, rows = list[str](), list[str](), []
        for basis, order in zip(bases, orders.values(), strict=True):
            for term, column in zip(basis.terms, basis.columns, strict=True):
                suffix = f"[{structure.get_dense_label(column)}]" if column else ""
                labels += [structure.factors[basis.factor].label + suffix] * len(order)
                names += map(codings[basis.factor].names.__getitem__, order)
                rows.append(matrix.bounds[term] + order)
        return {"term": labels, "level": names, "effect": effects[np.concatenate(rows), 0]}

    def describe_levels(self) -> list[str]:
        return [f"{format_count(self.rank, 'level')} absorbed"]
