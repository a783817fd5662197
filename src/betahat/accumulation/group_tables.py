"""Sums by group, for categoricals whose levels are discovered during the pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import isqrt, prod

import numpy as np

from betahat import limits
from betahat.encoding.structure import Grouping, Structure, join_groupings
from betahat.errors import BetahatError
from betahat.linalg.columns import Column
from betahat.linalg.group_sums import GroupSums
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, are_same_levels, unite_levels
lazy from betahat.accumulation.indicator_products import IndicatorProducts, choose_explicit_groupings
lazy from betahat.linalg.pair_weights import PairWeights

# A table of this many groups stays in the cache.
_MAX_CACHED_GROUPS = 1 << 14
# Total weights in more pairs of levels than this are stored in compressed rows.
MAX_DENSE_PAIRS = 1 << 17
# Fewer groupings have too few pairs for explicit indicator columns to save time.
_MIN_EXPLICIT_GROUPINGS = 6


@dataclass(frozen=True)
class GroupTables:
    """For each grouping in `pair_keys`, the sums of the products of some pairs of columns.

    A pair (i, j) of w columns has the key i * w + j. Small groupings share the table of a finer grouping, as
    `shared_groupings` records, because the cost of a pass does not depend on the number of groups.
    Where it is cheaper, `explicit` replaces the tables that pairs of its groupings would need.
    """

    pair_keys: Mapping[Grouping, Array]
    levels: tuple[Array, ...]
    sums: Mapping[Grouping, GroupSums]
    shared_groupings: Mapping[Grouping, Grouping] | None = None
    explicit: IndicatorProducts | None = None

    @staticmethod
    def from_structure(
        structure: Structure, factors: Sequence[Categorical], columns: Sequence[Column], weights: Array | None
    ) -> GroupTables:
        """Compute all the sums that a model needs, each by the cheaper method for these rows."""
        candidates = structure.explicit_candidates
        if len(candidates) >= _MIN_EXPLICIT_GROUPINGS:
            level_counts = [len(factor.levels) for factor in factors]
            if groupings := choose_explicit_groupings(candidates, level_counts, len(columns[0]), weights is not None):
                tables = GroupTables.from_columns(structure.get_pairs_by_grouping(groupings), factors, columns, weights)
                return replace(tables, explicit=IndicatorProducts.from_factors(groupings, factors, weights))
        return GroupTables.from_columns(structure.pairs_by_grouping, factors, columns, weights)

    @staticmethod
    def from_columns(
        pair_keys: Mapping[Grouping, Array],
        factors: Sequence[Categorical],
        columns: Sequence[Column],
        weights: Array | None,
    ) -> GroupTables:
        level_counts = [len(factor.levels) for factor in factors]
        capacity = min(len(columns[0]) // 16, _MAX_CACHED_GROUPS)
        shared_groupings = _choose_shared_groupings(tuple(pair_keys), tuple(level_counts), capacity)
        sums: dict[Grouping, GroupSums] = {}
        for grouping, keys in _unite_pair_keys(pair_keys, shared_groupings).items():
            codes, pairs = [factors[f].codes for f in grouping], _decode_pair_keys(tuple(keys.tolist()), len(columns))
            shape = _compute_shape(grouping, level_counts)
            if len(shape) == 2 and prod(shape) > MAX_DENSE_PAIRS and not keys.any():
                sums[grouping] = PairWeights.from_codes(codes, shape, weights)
            else:
                sums[grouping] = GroupSums.from_columns(codes, shape, columns, weights, pairs)
        return GroupTables(pair_keys, tuple(factor.levels for factor in factors), sums, shared_groupings)

    def split_shared_tables(self) -> GroupTables:
        """Return the same sums with a separate table for each grouping."""
        if self.shared_groupings is None:
            return self
        keys, sums = _unite_pair_keys(self.pair_keys, self.shared_groupings), {}
        for grouping, finer in self.shared_groupings.items():
            table, columns = self.sums[finer], np.searchsorted(keys[finer], self.pair_keys[grouping])
            if finer != grouping or len(columns) < len(keys[finer]):
                table = table.sum_margin([finer.index(factor) for factor in grouping], columns)
            sums[grouping] = table
        return GroupTables(self.pair_keys, self.levels, sums, explicit=self.explicit)

    @property
    def explicit_groupings(self) -> tuple[Grouping, ...]:
        return self.explicit.groupings if self.explicit else ()

    def convert_explicit(self, kept: frozenset[Grouping] = frozenset()) -> GroupTables:
        """Return the same sums with tables in place of `explicit`, except among the `kept` groupings."""
        if self.explicit is None:
            return self
        sums = dict(self.split_shared_tables().sums)
        for grouping, table in self.explicit.iter_tables(kept):
            sums.setdefault(grouping, table)
        pair_keys = dict.fromkeys(sums, np.zeros(1, dtype=np.int64)) | dict(self.pair_keys)
        return GroupTables(pair_keys, self.levels, sums, None, self.explicit.select_groupings(kept) if kept else None)

    def recode_levels(self, indexes: Sequence[Array | None], levels: tuple[Array, ...]) -> GroupTables:
        """Move each factor's levels to new indexes (None: unchanged)."""
        level_counts = list(map(len, levels))
        sums = {
            grouping: table.recode_levels(
                [indexes[factor] for factor in grouping], _compute_shape(grouping, level_counts)
            )
            for grouping, table in self.sums.items()
        }
        explicit = self.explicit and self.explicit.recode_levels(indexes, tuple(level_counts))
        return GroupTables(self.pair_keys, levels, sums, self.shared_groupings, explicit)

    def __add__(self, other: GroupTables) -> GroupTables:
        merged = [
            (a, None) if are_same_levels(a, b) else unite_levels(a, b)
            for a, b in zip(self.levels, other.levels, strict=True)
        ]
        levels = tuple(united for united, _ in merged)
        level_counts = list(map(len, levels))
        if self.explicit or other.explicit:
            self, other = _match_explicit_groupings(self, other, level_counts)
        shared = {finer for grouping, finer in (self.shared_groupings or {}).items() if finer != grouping}
        if self.shared_groupings != other.shared_groupings or any(
            prod(_compute_shape(c, level_counts)) > 4 * _MAX_CACHED_GROUPS for c in shared
        ):
            self, other = self.split_shared_tables(), other.split_shared_tables()
        left = self.recode_levels([None] * len(levels), levels)
        right = other.recode_levels([indexes for _, indexes in merged], levels)
        sums = {grouping: table + right.sums[grouping] for grouping, table in left.sums.items()}
        explicit = left.explicit and right.explicit and left.explicit + right.explicit
        return GroupTables(self.pair_keys, levels, sums, self.shared_groupings, explicit)


def _match_explicit_groupings(
    left: GroupTables, right: GroupTables, level_counts: Sequence[int]
) -> tuple[GroupTables, GroupTables]:
    """Keep explicit the groupings that are so in both, unless the united levels make too many columns."""
    kept = frozenset(left.explicit_groupings).intersection(right.explicit_groupings)
    if sum(prod(_compute_shape(grouping, level_counts)) for grouping in kept) > 2 * limits.MAX_COLUMNS:
        kept = frozenset()
    elif left.explicit_groupings == right.explicit_groupings:
        return left, right
    return left.convert_explicit(kept), right.convert_explicit(kept)


@lru_cache(maxsize=256)
def _decode_pair_keys(keys: tuple[int, ...], column_count: int) -> Array:
    return np.column_stack(np.divmod(np.array(keys, np.int64), column_count))


def _compute_shape(grouping: Grouping, level_counts: Sequence[int]) -> tuple[int, ...]:
    shape = tuple(map(level_counts.__getitem__, grouping))
    if prod(shape) >= 2**63:
        raise BetahatError("These categoricals have too many combinations of levels. Join them into one column.")
    return shape


@lru_cache(maxsize=64)
def _choose_shared_groupings(
    groupings: tuple[Grouping, ...], level_counts: tuple[int, ...], capacity: int
) -> dict[Grouping, Grouping] | None:
    """Map each grouping to a finer one of at most `capacity` groups, or return None if no table would be saved."""
    # Factors are bundled so that the grouping of any two bundles fits in `capacity`.
    limit = capacity if prod(level_counts) <= capacity else isqrt(capacity)
    bundles: list[list[int]] = [[]]
    for factor in sorted(range(len(level_counts)), key=level_counts.__getitem__):
        if prod(level_counts[member] for member in bundles[-1]) * level_counts[factor] > limit:
            bundles.append([])
        bundles[-1].append(factor)
    bundle_by_factor = {factor: bundle for bundle in bundles for factor in bundle}
    candidates = {
        grouping: join_groupings(*(bundle_by_factor[factor] for factor in grouping)) for grouping in groupings
    }
    shared_groupings = {
        grouping: finer if prod(level_counts[f] for f in finer) <= capacity else grouping
        for grouping, finer in candidates.items()
    }
    return shared_groupings if len(set(shared_groupings.values())) < len(groupings) else None


def _unite_pair_keys(
    pair_keys: Mapping[Grouping, Array], shared_groupings: Mapping[Grouping, Grouping] | None
) -> Mapping[Grouping, Array]:
    if shared_groupings is None:
        return pair_keys
    keys: dict[Grouping, set[int]] = {}
    for grouping, finer in shared_groupings.items():
        keys.setdefault(finer, set()).update(pair_keys[grouping].tolist())
    return {finer: np.array(sorted(key_set)) for finer, key_set in keys.items()}
