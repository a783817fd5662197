"""The interface of absorbed effects, and the null object for a model that has none.

D is the matrix of the eliminated effects' columns, and W that of the row weights. Neither is ever formed.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from betahat.accumulation.group_tables import GroupTables
from betahat.encoding.design import Design, EncodedChunk
from betahat.encoding.structure import Grouping
from betahat.errors import BetahatError
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.types import Array
lazy from betahat.accumulation.sparse_group_table import SparseGroupTable
lazy from betahat.estimation.fixed_effects.sample_size import SampleSize
lazy from betahat.sources.categorical import Categorical

# A grouping, the index of a dense column, and the weights on that column in each group.
type Lookup = tuple[Grouping, int, Array]

# The product of an estimable row with a null vector is the solver's error, and that of any other row is near 1.
CONNECTIVITY_TOLERANCE = 1e-5


class GroupedRows(Protocol):
    """A chunk of rows whose categoricals are matched to a layout's levels."""

    row_count: int
    encoded: EncodedChunk

    def get_group_indices(self, grouping: Grouping) -> Array: ...

    def get_categoricals(self, factors: Sequence[int]) -> list[Categorical]: ...


class AbsorbedTerm(NamedTuple):
    """The columns of D that multiply one dense column by the indicators of a grouping."""

    grouping: Grouping
    column: int  # 0, the constant, for an intercept in each level
    level_weights: Array  # the diagonal of D'WD
    coefficients: Any  # of each shifted indicator column regressed on D; a row for each level; dense or sparse


class FixedEffects(ABC):
    """The effects that are projected out of the normal equations, and all that depends on how that is done."""

    terms: tuple[AbsorbedTerm, ...]
    spans_constant: bool  # if so, the model has no intercept column of its own
    keeps_sparsity: bool  # whether the projected indicator columns are still indicators

    @property
    def factors(self) -> set[int]:
        """The indices of the eliminated factors."""
        return {factor for term in self.terms for factor in term.grouping}

    @property
    def level_count(self) -> int:
        """The number of columns of D."""
        return sum(len(term.level_weights) for term in self.terms)

    @property
    @abstractmethod
    def rank(self) -> int:
        """The rank of D."""

    def project_columns(self, weights: Array) -> list[Lookup]:
        """Return the absorbed part of each combination of shifted indicator columns, as a table for each term."""
        return [(term.grouping, term.column, term.coefficients @ weights) for term in self.terms]

    def iter_warnings(self) -> Iterator[str]:
        return iter(())

    def compute_effect_norms(self) -> Array | float:
        """Return for each indicator column the norm of its largest absorbed term, if that can exceed its own."""
        return 0.0

    def inflate_norms(self, norms: Array) -> Array:
        """Return norms of the indicator columns such that EXACT_ERROR also covers the error of the projection."""
        return norms

    def find_inestimable_rows(self, rows: GroupedRows) -> Array:
        """Return a mask of the rows of known levels that are outside the row space of D."""
        return np.zeros(rows.row_count, dtype=bool)

    def list_null_lookups(self) -> list[Lookup]:
        """Return the tables of a few null vectors of D, or none if they are orthogonal to every row of known levels."""
        return []

    def compute_adjacent_remainders(self, rows: GroupedRows) -> Array:
        """Return the part of element (i, i + 1) of D (D'WD)⁻ D' that `factorize_hat_matrix` leaves out."""
        return np.zeros(rows.row_count - 1)

    @abstractmethod
    def select_levels(self, is_present: Array) -> FixedEffects:
        """Renumber the levels for a layout with further ones, which get arbitrary values."""

    @abstractmethod
    def compute_leverage(self, rows: GroupedRows) -> Array | float:
        """Return d (D'WD)⁻ d' for each row d of D."""

    @abstractmethod
    def factorize_hat_matrix(self, rows: GroupedRows) -> tuple[Array, Array]:
        """Return g and h such that one factor's hat matrix has h[i] h[j] where g[i] == g[j], and 0 elsewhere."""

    @abstractmethod
    def whiten_level_sums(self, level_sums: Sequence[tuple[Array, Array]]) -> list[Array]:
        """Return blocks of rows of (D'WD)^-½ D'WZ, given for each term some levels and their rows of D'WZ."""

    @abstractmethod
    def find_singleton_rows(self, rows: GroupedRows, weights: Array | float) -> Array:
        """Return a mask of the rows that are alone in an absorbed level."""

    @abstractmethod
    def average_levels(self) -> tuple[Array, float] | None:
        """Return the mean over levels of the terms' coefficients, and its variance in units of the error variance."""

    @abstractmethod
    def count_groups(
        self, rows: GroupedRows, counts: Array | None, clusters: Sequence[Categorical]
    ) -> SparseGroupTable:
        """Return the row counts that `compute_sample_size` needs. The table's last keys are `clusters`."""

    @abstractmethod
    def compute_sample_size(self, groups: SparseGroupTable, reported_rank: int, df_resid: float) -> SampleSize:
        """Return the counts for a robust covariance's small-sample correction."""

    @abstractmethod
    def crosses_clusters(self, groups: SparseGroupTable, clusters: Categorical) -> bool:
        """Return whether an eliminated level has rows in several of `clusters`, which is a key of `groups`."""

    @abstractmethod
    def extend_basis(self, weights: Array) -> Array:
        """Extend a basis on the projected indicator columns to one on the unprojected columns followed by D."""

    @abstractmethod
    def reweight_gram(self, gram: DoubleDouble, tables: GroupTables | None, is_extended: bool) -> DoubleDouble:
        """Adapt sums under other row weights: project D out, or, if `is_extended`, match `extend_basis`."""

    def check_explicit(self, feature: str) -> None:
        """Raise BetahatError if `feature`, which needs a column and a coefficient for every level, is unavailable."""
        raise BetahatError(f"Absorbed levels have no {feature}. Write 'y ~ x + store' in place of 'y ~ x | store'.")

    @abstractmethod
    def list_effects(self, design: Design, residual_weights: Array, constant: float, coefficients: Array) -> dict:
        """Return the columns of `fit.absorbed()`. `coefficients` are those of the layout, NaN where aliased."""

    @abstractmethod
    def describe_levels(self) -> list[str]:
        """Return the phrases for the first line of the summary."""
