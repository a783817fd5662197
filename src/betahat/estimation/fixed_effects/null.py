"""The fixed effects of a model that absorbs nothing."""

from collections.abc import Sequence

import numpy as np

from betahat.accumulation.group_tables import GroupTables
from betahat.encoding.design import Design
from betahat.errors import BetahatError
from betahat.estimation.fixed_effects.base import FixedEffects, GroupedRows
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical
lazy from betahat.accumulation.sparse_group_table import SparseGroupTable
lazy from betahat.estimation.fixed_effects.sample_size import SampleSize, count_rows, count_used_levels


class NoFixedEffects(FixedEffects):
    """D has no columns. Robust covariances count as R's sandwich package does."""

    terms = ()
    spans_constant = False
    keeps_sparsity = True

    @property
    def rank(self) -> int:
        return 0

    def select_levels(self, is_present: Array) -> FixedEffects:
        return self

    def compute_leverage(self, rows: GroupedRows) -> float:
        return 0.0

    def factorize_hat_matrix(self, rows: GroupedRows) -> tuple[Array, Array]:
        return np.zeros(rows.row_count), np.zeros(rows.row_count)

    def whiten_level_sums(self, level_sums: Sequence[tuple[Array, Array]]) -> list[Array]:
        return []

    def find_singleton_rows(self, rows: GroupedRows, weights: Array | float) -> Array:
        return np.zeros(rows.row_count, dtype=bool)

    def average_levels(self) -> None:
        return None

    def count_groups(
        self, rows: GroupedRows, counts: Array | None, clusters: Sequence[Categorical]
    ) -> SparseGroupTable:
        return count_rows(clusters, rows.row_count, counts)

    def compute_sample_size(self, groups: SparseGroupTable, reported_rank: int, df_resid: float) -> SampleSize:
        return SampleSize(int(groups.sums.sum()), df_resid, count_used_levels(groups.keys), uses_min_clusters=False)

    def crosses_clusters(self, groups: SparseGroupTable, clusters: Categorical) -> bool:
        return False

    def extend_basis(self, weights: Array) -> Array:
        return weights

    def reweight_gram(self, gram: DoubleDouble, tables: GroupTables | None, is_extended: bool) -> DoubleDouble:
        return gram

    def check_explicit(self, feature: str) -> None:
        """Every level has a column."""

    def list_effects(self, design: Design, residual_weights: Array, constant: float, coefficients: Array) -> dict:
        raise BetahatError("This fit absorbs nothing. To absorb a categorical, write 'y ~ x | store'.")

    def describe_levels(self) -> list[str]:
        return []
