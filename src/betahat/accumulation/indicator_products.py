"""The cross-products of explicit indicator columns, which replace a table for each pair of small groupings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np

from betahat.encoding.structure import Grouping, join_groupings
from betahat.linalg.double_double import DoubleDouble, round_to_grid
from betahat.linalg.group_sums import GroupSums, compute_flat_index
from betahat.linalg.slices import split_evenly
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical

# Approximate costs in nanoseconds. A table's cost is that of creating, recoding and assembling it.
_TABLE_COST = 200_000
_FIXED_COST = 10 * _TABLE_COST
_ELEMENT_COST = 1.0  # of writing one element of an indicator column
_PRODUCT_COST = 0.007  # of one row's contribution to one entry of the matrix, in float32
_WEIGHTED_PRODUCT_COST = 8 * _PRODUCT_COST
_ENTRY_COST = 30  # of storing and adding one entry of the matrix
# Counts in a block of this size are exact in float32.
_BLOCK_ELEMENTS = 1 << 22
_EXACT_WEIGHT_SLICES = 3

type Shape = tuple[int, ...]


def choose_explicit_groupings(
    candidates: Sequence[Grouping], level_counts: Sequence[int], row_count: int, is_weighted: bool
) -> tuple[Grouping, ...]:
    """Return the candidates for which indicator columns save the most time over tables, in their given order."""
    group_counts = np.array([prod(level_counts[factor] for factor in grouping) for grouping in candidates], float)
    order = np.argsort(group_counts, kind="stable")
    column_counts, table_counts = np.cumsum(group_counts[order]), np.cumsum(np.arange(len(order)))
    entry_cost = _ENTRY_COST + row_count * (_WEIGHTED_PRODUCT_COST if is_weighted else _PRODUCT_COST)
    savings = table_counts * _TABLE_COST - column_counts * (row_count * _ELEMENT_COST + column_counts * entry_cost)
    if savings.max() < _FIXED_COST:
        return ()
    return tuple(candidates[index] for index in np.sort(order[: savings.argmax() + 1]))


@dataclass(frozen=True)
class IndicatorProducts:
    """`sums` has a row and a column for each group of each grouping in turn, and holds their total weights."""

    groupings: tuple[Grouping, ...]
    level_counts: tuple[int, ...]  # of every factor
    sums: DoubleDouble

    @staticmethod
    def from_factors(
        groupings: tuple[Grouping, ...], factors: Sequence[Categorical], weights: Array | None
    ) -> IndicatorProducts:
        level_counts = tuple(len(factor.levels) for factor in factors)
        shapes = _list_shapes(groupings, level_counts)
        groups = [
            compute_flat_index([factors[factor].codes for factor in grouping], shape)
            for grouping, shape in zip(groupings, shapes, strict=True)
        ]
        return IndicatorProducts(groupings, level_counts, _sum_products(groups, _compute_starts(shapes), weights))

    def recode_levels(self, new_indexes: Sequence[Array | None], level_counts: tuple[int, ...]) -> IndicatorProducts:
        """Move each factor's levels to `new_indexes` (None: unchanged; -1: dropped). No two may coincide."""
        if level_counts == self.level_counts and all(indexes is None for indexes in new_indexes):
            return self
        old_shapes, shapes = (_list_shapes(self.groupings, counts) for counts in (self.level_counts, level_counts))
        old_starts, starts = _compute_starts(old_shapes), _compute_starts(shapes)
        sources = np.full(starts[-1], -1)
        for index, grouping in enumerate(self.groupings):
            old_groups = np.arange(old_starts[index], old_starts[index + 1])
            table = GroupSums(old_shapes[index], old_groups - old_starts[index], DoubleDouble(old_groups[:, None]))
            table = table.recode_levels([new_indexes[factor] for factor in grouping], shapes[index])
            sources[starts[index] + table.groups] = table.sums.hi[:, 0]
        if np.array_equal(sources, np.arange(len(self.sums))):
            return IndicatorProducts(self.groupings, level_counts, self.sums)
        sums = self.sums.take_submatrix(sources)
        sums[sources < 0] = sums[:, sources < 0] = 0.0
        return IndicatorProducts(self.groupings, level_counts, sums)

    def __add__(self, other: IndicatorProducts) -> IndicatorProducts:
        return IndicatorProducts(self.groupings, self.level_counts, self.sums + other.sums)

    def select_groupings(self, kept: frozenset[Grouping]) -> IndicatorProducts:
        group_counts = list(map(prod, _list_shapes(self.groupings, self.level_counts)))
        columns = np.flatnonzero(np.repeat([grouping in kept for grouping in self.groupings], group_counts))
        groupings = tuple(grouping for grouping in self.groupings if grouping in kept)
        return IndicatorProducts(groupings, self.level_counts, self.sums.take_submatrix(columns))

    def iter_tables(self, kept: frozenset[Grouping] = frozenset()) -> Iterator[tuple[Grouping, GroupSums]]:
        """Yield the joint grouping and its table of weights for each pair of groupings that are not both `kept`."""
        shapes = _list_shapes(self.groupings, self.level_counts)
        blocks = zip(self.groupings, shapes, _compute_starts(shapes).tolist(), strict=False)
        for (first, first_shape, top), (second, second_shape, left) in combinations(blocks, 2):
            if first in kept and second in kept:
                continue
            block = self.sums[top : top + prod(first_shape), left : left + prod(second_shape)]
            rows, columns = np.nonzero(block.hi)
            codes = dict(zip(first, np.unravel_index(rows, first_shape), strict=True))
            codes |= zip(second, np.unravel_index(columns, second_shape), strict=True)
            grouping = join_groupings(first, second)
            shape = tuple(self.level_counts[factor] for factor in grouping)
            groups = np.ravel_multi_index([codes[factor] for factor in grouping], shape)
            yield grouping, GroupSums(shape, np.asarray(groups), block[rows, columns][:, None])


def _list_shapes(groupings: Sequence[Grouping], level_counts: Sequence[int]) -> list[Shape]:
    return [tuple(level_counts[factor] for factor in grouping) for grouping in groupings]


def _compute_starts(shapes: Sequence[Shape]) -> Array:
    """Return the first column of each grouping, followed by the column count."""
    return np.cumsum([0, *map(prod, shapes)])


def _sum_products(groups: Sequence[Array], starts: Array, weights: Array | None) -> DoubleDouble:
    row_count, column_count = len(groups[0]), int(starts[-1])
    weight_slices = [] if weights is None else _split_weights(weights)
    totals = np.zeros((len(weight_slices) or 1, column_count, column_count))
    for rows in split_evenly(row_count, -(-row_count * column_count // _BLOCK_ELEMENTS)):
        indicators = np.empty((column_count, rows.stop - rows.start), np.float64 if weight_slices else np.float32)
        for codes, start, stop in zip(groups, starts, starts[1:], strict=False):
            np.equal(codes[rows], np.arange(stop - start, dtype=codes.dtype)[:, None], out=indicators[start:stop])
        for index, total in enumerate(totals):
            total += (indicators * weight_slices[index][rows] if weight_slices else indicators) @ indicators.T
    return sum(totals[1:], DoubleDouble(totals[0]))


def _split_weights(weights: Array) -> list[Array]:
    """Return vectors that add up to `weights`, and whose partial sums are exact but for those of a tiny last one."""
    slices, remainder = [], np.asarray(weights, np.float64)
    for _ in range(_EXACT_WEIGHT_SLICES):
        slices.append(round_to_grid(remainder, 4 * np.abs(remainder).sum()))
        if not (remainder := remainder - slices[-1]).any():
            return slices
    return [*slices, remainder]
