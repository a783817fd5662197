"""Assemble sufficient statistics into the cross-products of the model's columns."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from math import prod

import numpy as np

from betahat._native import library
from betahat.accumulation.group_tables import GroupTables
from betahat.encoding.layout import ColumnIndexes, Layout
from betahat.encoding.structure import Grouping, iter_block_pairs, join_groupings
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.factorize import is_identity_map
from betahat.linalg.group_sums import compute_flat_index
from betahat.linalg.sign_matrix import SignMatrix
from betahat.linalg.types import Array

_NO_INDEXES = np.empty(0, np.int64)


@lru_cache(maxsize=1024)
def _get_first_columns(indexes: ColumnIndexes, grouping: Grouping) -> Array:
    """Return, as a column, the first group's indicator column for each of a grouping's dense columns."""
    dense_count = len(indexes.structure.dense_by_grouping[grouping])
    return indexes.starts[grouping] + prod(indexes.get_shape(grouping)) * np.arange(dense_count)[:, None]


@lru_cache(maxsize=64)
def _list_blocks(
    indexes: ColumnIndexes, explicit_groupings: tuple[Grouping, ...]
) -> list[tuple[Grouping, Grouping, Grouping, Array]]:
    """Return each block's two groupings, the grouping of its table, and its entries for `scatter_group_sums`."""
    structure, blocks = indexes.structure, []
    for (first, left), (second, right) in iter_block_pairs(structure.dense_by_grouping.items(), explicit_groupings):
        if grouping := join_groupings(first, second, structure.by):
            entries = np.empty((len(left), len(right), 3), np.int64)
            entries[..., 0] = structure.compute_pair_keys(left[:, None], right)
            entries[..., 1], entries[..., 2] = _get_first_columns(indexes, first), _get_first_columns(indexes, second).T
            entries = entries[np.triu_indices(len(left))] if first == second else entries.reshape(-1, 3)
            blocks.append((first, second, grouping, entries))
    return blocks


def _compute_offsets(layout: Layout, grouping: Grouping, codes: Mapping[int, Array]) -> Array:
    """Return the group of `grouping` that contains each group of a finer table. The empty grouping gives no indexes."""
    if len(grouping) > 1:
        return compute_flat_index([codes[factor] for factor in grouping], layout.get_shape(grouping)).astype(np.int64)
    return np.ascontiguousarray(codes[grouping[0]], np.int64) if grouping else _NO_INDEXES


def _find_indicator_columns(layout: Layout, grouping: Grouping, codes: Mapping[int, Array]) -> Array:
    """Return the indicator column of each of a grouping's dense columns (rows) in each group of a finer table."""
    first = _get_first_columns(layout.indexes, grouping)
    return first + _compute_offsets(layout, grouping, codes) if grouping else first


def _get_group_sums(tables: GroupTables, grouping: Grouping, keys: Array) -> DoubleDouble:
    """Return the sums of the pairs with these keys, with the groups along a new last axis."""
    sums, pairs = tables.sums[grouping].sums, tables.pair_keys[grouping].searchsorted(keys)
    if is_identity_map(pairs):
        return sums.T[: len(pairs)]
    return DoubleDouble(sums.hi.T[pairs], sums.lo.T[pairs])


def _write_blocks(
    layout: Layout, tables: GroupTables, grams: DoubleDouble, find_grams: Callable[[Array], Array] | None = None
) -> None:
    """Copy `tables` into `grams`. `find_grams` maps groups of `by` to indexes along its last axis, or to -1."""
    for first, second, grouping, entries in _list_blocks(layout.indexes, tables.explicit_groupings):
        table = tables.sums[grouping]
        codes = dict(zip(grouping, table.get_codes(), strict=True))
        library.scatter_group_sums(
            np.ascontiguousarray(table.sums.hi.T),
            np.ascontiguousarray(table.sums.lo.T),
            np.ascontiguousarray(tables.pair_keys[grouping], np.int64),
            entries,
            _compute_offsets(layout, first, codes),
            _compute_offsets(layout, second, codes),
            find_grams(_compute_offsets(layout, layout.structure.by, codes)) if find_grams else _NO_INDEXES,
            grams.hi,
            grams.lo,
        )


def assemble_indicator_gram(layout: Layout, dense: DoubleDouble, tables: GroupTables | None) -> DoubleDouble:
    if tables is None or len(layout.structure.dense_by_grouping) == 1:
        return dense
    gram = DoubleDouble.zeros(layout.indicator_count, layout.indicator_count)
    gram[: len(dense), : len(dense)] = dense
    if tables.explicit:
        explicit_columns = np.concatenate(
            [layout.starts[each] + np.arange(prod(layout.get_shape(each))) for each in tables.explicit.groupings]
        )
        gram[np.ix_(explicit_columns, explicit_columns)] = tables.explicit.sums
    _write_blocks(layout, tables, gram[..., None])
    return gram


def assemble_grouped_grams(layout: Layout, tables: GroupTables, groups: Array) -> DoubleDouble:
    """Return the indicator columns' cross-products within each of these sorted groups of `by`, along a last axis."""

    def find_grams(by_groups: Array) -> Array:
        if np.array_equal(by_groups, groups):
            return np.arange(len(groups))
        nearest = np.searchsorted(groups, by_groups).clip(max=len(groups) - 1)
        return np.where(groups[nearest] == by_groups, nearest, -1)

    grams = DoubleDouble.zeros(layout.indicator_count, layout.indicator_count, len(groups))
    _write_blocks(layout, tables, grams, find_grams)
    return grams


def iter_level_sums(
    layout: Layout, tables: GroupTables, factor: int, column: int = 0
) -> Iterator[tuple[Array, Array, DoubleDouble]]:
    """Yield the sums of a dense `column` times each indicator column by `factor`, as levels, columns and values."""
    structure = layout.structure
    for term_grouping, dense in structure.dense_by_grouping.items():
        grouping = join_groupings(term_grouping, [factor])
        codes = dict(zip(grouping, tables.sums[grouping].get_codes(), strict=True))
        values = _get_group_sums(tables, grouping, structure.compute_pair_keys(np.array([column]), dense))
        yield codes[factor], _find_indicator_columns(layout, term_grouping, codes), values


def assemble_model_gram(layout: Layout, gram: DoubleDouble, *targets: int) -> DoubleDouble:
    """Return the cross-products of X and some dense columns, from the indicator columns'. Further axes are kept."""
    if not layout.structure.factors and layout.column_count + 1 == len(gram) and targets == (layout.column_count,):
        return gram
    if len(layout.addends[0]) == 1:
        indexes = np.concatenate((layout.addends[0][0], np.array(targets, np.int64)))
        return gram.take(indexes, 0).take(indexes, 1)
    first = np.eye(len(layout.addends[0]), 1, dtype=int)
    indexes = np.hstack([layout.addends[0], first * targets])
    signs = np.hstack([layout.addends[1], first.repeat(len(targets), axis=1)])
    return SignMatrix.from_addends(indexes, signs).transform_gram(gram)
