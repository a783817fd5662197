"""Sums for the combinations of levels that occur. Unlike in `GroupSums`, the possible ones may overflow int64."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from betahat.linalg.factorize import factorize_keys
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, unite_levels

_SAMPLE_ROWS = 1 << 13
_MAX_SLOTS_PER_ROW = 4
_MAX_UNMERGED_SUMS, _MAX_UNMERGED_CHUNKS = 1 << 23, 32


def is_nested(factor: Categorical, clusters: Categorical) -> bool:
    """Return whether each level of `factor` lies within one cluster."""
    cluster_by_level = np.zeros(len(factor.levels), dtype=clusters.codes.dtype)
    # The first rows usually show that it does not.
    for rows in (slice(_SAMPLE_ROWS), slice(None)):
        cluster_by_level[factor.codes[rows]] = clusters.codes[rows]
        if not np.array_equal(cluster_by_level.take(factor.codes[rows]), clusters.codes[rows]):
            return False
    return True


def number_groups(keys: Sequence[Categorical]) -> tuple[Array, Array]:
    """Return each row's index among the distinct combinations of `keys`, and one row index for each combination."""
    if prod(len(key.levels) for key in keys) > _MAX_SLOTS_PER_ROW * len(keys[0]):
        # A key that the largest one determines, such as its cluster, would only turn an array into a hash table.
        largest, *others = sorted(keys, key=lambda key: -len(key.levels))
        keys = [largest, *(key for key in others if not is_nested(largest, key))]
    index, capacity = keys[0].codes.astype(np.int64), len(keys[0].levels)
    for key in keys[1:]:
        if capacity * len(key.levels) >= 2**63:
            index, representatives = factorize_keys(index)
            index, capacity = index.astype(np.int64), len(representatives)
        index, capacity = index * len(key.levels) + key.codes.astype(np.int64), capacity * len(key.levels)
    if capacity > _MAX_SLOTS_PER_ROW * len(index):
        if (index[1:] > index[:-1]).all():
            return (np.arange(len(index)),) * 2
        return factorize_keys(index)
    representatives = np.full(capacity, -1)
    representatives[index] = np.arange(len(index))
    is_used = representatives >= 0
    return index if is_used.all() else (np.cumsum(is_used) - 1)[index], representatives[is_used]


@dataclass(frozen=True)
class SparseGroupTable:
    """A group may be listed more than once. Its sums are then the total of its entries."""

    chunks: tuple[tuple[Sequence[Categorical], Array], ...]  # keys and sums, which are concatenated when first read

    @staticmethod
    def from_rows(keys: Sequence[Categorical], columns: Sequence[Array] | Array) -> SparseGroupTable:
        index, representatives = number_groups(keys)
        index = index.astype(np.intp, copy=False)
        sums = np.array([np.bincount(index, column, len(representatives)) for column in columns])
        keys = [Categorical(key.codes.take(representatives).astype(np.int32, copy=False), key.levels) for key in keys]
        return SparseGroupTable(((keys, sums),))

    @cached_property
    def keys(self) -> tuple[Categorical, ...]:
        """The levels of each group."""
        return tuple(map(concatenate_labels, zip(*(keys for keys, _ in self.chunks), strict=True)))

    @cached_property
    def sums(self) -> Array:
        """Summed columns by groups."""
        return np.hstack([sums for _, sums in self.chunks])

    def select_groups(self, mask: Array) -> SparseGroupTable:
        return SparseGroupTable((([key[mask] for key in self.keys], self.sums[:, mask]),))

    def __add__(self, other: SparseGroupTable) -> SparseGroupTable:
        total = SparseGroupTable(self.chunks + other.chunks)
        sizes = [sums.size for _, sums in total.chunks]
        # Merging equal groups is the main cost, so it is deferred until it may save much memory.
        if sum(sizes) > max(4 * max(sizes), _MAX_UNMERGED_SUMS) or len(sizes) > _MAX_UNMERGED_CHUNKS:
            return SparseGroupTable.from_rows(total.keys, total.sums)
        return total


def concatenate_labels(chunks: Sequence[Categorical]) -> Categorical:
    levels, codes = chunks[0].levels, [chunks[0].codes]
    for chunk in chunks[1:]:
        levels, positions = unite_levels(levels, chunk.levels)
        codes.append(chunk.recode_levels(positions, levels).codes)
    return Categorical(np.concatenate(codes, dtype=np.int32, casting="unsafe"), levels)
