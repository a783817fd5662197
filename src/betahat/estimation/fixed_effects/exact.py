"""One factor eliminated exactly. Further absorbed factors are columns of the model that are not reported."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.linalg import block_diag

from betahat.accumulation.group_tables import GroupTables
from betahat.accumulation.sparse_group_table import SparseGroupTable, is_nested
from betahat.encoding.coding import compute_level_order
from betahat.encoding.design import Design
from betahat.encoding.layout import Layout
from betahat.errors import format_count
from betahat.estimation.fixed_effects.base import AbsorbedTerm, FixedEffects, GroupedRows
from betahat.estimation.fixed_effects.elimination import append_level_columns, eliminate_factor
from betahat.estimation.fixed_effects.sample_size import SampleSize, compute_absorbed_sample_size, count_rows
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical

# An extended basis has a column for each level up to this many levels, and otherwise only the constant.
_MAX_EXPLICIT_LEVELS = 1000


@dataclass(frozen=True, eq=False)
class ExactFixedEffects(FixedEffects):
    """D'WD is diagonal, and the projection on D is the mean within each level."""

    layout: Layout
    shifts: Array  # of the dense columns
    terms: tuple[AbsorbedTerm]

    spans_constant = True
    keeps_sparsity = False

    @staticmethod
    def from_gram(
        layout: Layout, tables: GroupTables, gram: DoubleDouble, shifts: Array
    ) -> tuple[DoubleDouble, FixedEffects]:
        projected, level_weights, means = eliminate_factor(layout, tables, gram, shifts)
        term = AbsorbedTerm(layout.structure.absorbed, 0, level_weights, means)
        return projected, ExactFixedEffects(layout, shifts, (term,))

    @property
    def rank(self) -> int:
        return self.level_count

    @property
    def _level_weights(self) -> Array:
        return self.terms[0].level_weights

    @property
    def _counted_factors(self) -> list[int]:
        """The eliminated factor, followed by the other absorbed ones."""
        return [*self.terms[0].grouping, *(term.grouping[0] for term in self.layout.structure.terms if term.absorbed)]

    def _get_levels(self, rows: GroupedRows) -> Array:
        return rows.get_group_indices(self.terms[0].grouping)

    def select_levels(self, is_present: Array) -> FixedEffects:
        (term,), indices = self.terms, np.cumsum(is_present).clip(1) - 1
        term = term._replace(level_weights=term.level_weights[indices], coefficients=term.coefficients[indices])
        return replace(self, terms=(term,))

    def compute_leverage(self, rows: GroupedRows) -> Array:
        return 1 / self._level_weights[self._get_levels(rows)]

    def factorize_hat_matrix(self, rows: GroupedRows) -> tuple[Array, Array]:
        return self._get_levels(rows), np.sqrt(self.compute_leverage(rows))

    def whiten_level_sums(self, level_sums: Sequence[tuple[Array, Array]]) -> list[Array]:
        return [sums / np.sqrt(self._level_weights[levels, None]) for levels, sums in level_sums]

    def find_singleton_rows(self, rows: GroupedRows, weights: Array | float) -> Array:
        return self._level_weights[self._get_levels(rows)] <= (1 + 1e-9) * weights

    def average_levels(self) -> tuple[Array, float]:
        return np.ravel(self.terms[0].coefficients.mean(axis=0)), (1 / self._level_weights).mean() / self.level_count

    def count_groups(
        self, rows: GroupedRows, counts: Array | None, clusters: Sequence[Categorical]
    ) -> SparseGroupTable:
        return count_rows([*rows.get_categoricals(self._counted_factors), *clusters], rows.row_count, counts)

    def compute_sample_size(self, groups: SparseGroupTable, reported_rank: int, df_resid: float) -> SampleSize:
        return compute_absorbed_sample_size(groups, [0] * len(self._counted_factors), reported_rank, df_resid)

    def crosses_clusters(self, groups: SparseGroupTable, clusters: Categorical) -> bool:
        return not is_nested(groups.keys[0], clusters)

    def extend_basis(self, weights: Array) -> Array:
        if self.level_count > _MAX_EXPLICIT_LEVELS:
            return np.hstack([weights, np.eye(len(weights), 1) / np.sqrt(self._level_weights.sum())])
        basis = block_diag(weights, np.diag(self._level_weights**-0.5))
        basis[len(weights) :, : weights.shape[1]] = -(self.terms[0].coefficients @ weights)
        return basis

    def reweight_gram(self, gram: DoubleDouble, tables: GroupTables | None, is_extended: bool) -> DoubleDouble:
        assert tables is not None
        if not is_extended:
            return eliminate_factor(self.layout, tables, gram, self.shifts)[0]
        if self.level_count > _MAX_EXPLICIT_LEVELS:
            return gram
        return append_level_columns(self.layout, tables, gram, self.shifts)

    def list_effects(self, design: Design, residual_weights: Array, constant: float, coefficients: Array) -> dict:
        """The first factor's effects include the constant. Each further factor's are relative to its first level."""
        layout, ((grouping, _, means),) = self.layout, self.project_columns(residual_weights)
        factor, coding = design.structure.factors[grouping[0]], layout.codings[grouping[0]]
        order = compute_level_order(factor, design, coding.levels)
        blocks = [(factor.label, [coding.names[index] for index in order], means[order, 0] + constant)]
        blocks += [
            (term.label, layout.get_coding(term.variables[0]).names, np.append(0.0, coefficients[span]))
            for term, span in layout.spans.items()
            if term.absorbed
        ]
        return {
            "term": [label for label, names, _ in blocks for _ in names],
            "level": [name for _, names, _ in blocks for name in names],
            "effect": np.concatenate([effects for _, _, effects in blocks]),
        }

    def describe_levels(self) -> list[str]:
        return [f"{format_count(self.level_count + self.layout.absorbed_column_count, 'level')} absorbed"]
