"""Sufficient statistics under a linear change of their columns."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import add

import numpy as np

from betahat.accumulation.group_tables import GroupTables
from betahat.accumulation.merging.partial_fit import PartialFit
from betahat.accumulation.statistics import SufficientStatistics
from betahat.encoding.design import Design
from betahat.encoding.structure import Structure, join_groupings
from betahat.formula.syntax import Node
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.gram import Gram
from betahat.linalg.group_sums import GroupSums, compute_flat_index
from betahat.linalg.rounding import EXACT_ERROR, FAST_ERROR, RoundingBound
from betahat.linalg.types import Array

# Terms that cancel by at most this factor stay within the usual error bound.
_MAX_CANCELLATION = 4


class MissingSumsError(Exception):
    """A new column needs sums that the model did not accumulate."""


@dataclass(frozen=True)
class ColumnMap:
    """New column j is the sum over i of weights[i, j] times the old column indexes[i, j]."""

    indexes: Array
    weights: DoubleDouble

    @staticmethod
    def from_addends(columns: list[dict[int, DoubleDouble]]) -> ColumnMap:
        max_addends = max(map(len, columns))
        indexes, weights = (
            np.zeros((max_addends, len(columns)), dtype=np.int64),
            DoubleDouble.zeros(max_addends, len(columns)),
        )
        for j, addends in enumerate(columns):
            for i, (index, weight) in enumerate(addends.items()):
                indexes[i, j], weights[i, j] = index, weight
        return ColumnMap(indexes, weights)

    def apply_to_last_axis(self, values: DoubleDouble) -> DoubleDouble:
        return reduce(add, (values.take(old, -1) * self.weights[i] for i, old in enumerate(self.indexes)))

    def apply_to_products(self, products: DoubleDouble) -> DoubleDouble:
        return self.apply_to_last_axis(self.apply_to_last_axis(products).T).T


def _index_columns(structure: Structure) -> dict[Hashable, int]:
    """Index the dense columns by a key that is independent of term order: the set of (variable, column) pairs."""
    keys: list[Hashable] = []
    for variables in structure.products:
        columns = [
            [(variable.node, basis_column) for basis_column in range(1, variable.column_count + 1)]
            for variable in reversed(variables)
        ]
        keys += map(frozenset, product(*columns))
    return {key: index for index, key in enumerate([*keys, *structure.formula.responses])}


def reorder_columns(partial_fit: PartialFit, design: Design) -> PartialFit:
    """Return `partial_fit` under a design that has the same terms, perhaps in another order."""
    old, new, statistics = partial_fit.design.structure, design.structure, partial_fit.sums
    if old is not new:
        old_indexes = _index_columns(old)
        column_map = ColumnMap(
            np.array([[old_indexes[key] for key in _index_columns(new)]]), DoubleDouble(np.ones((1, new.dense_count)))
        )
        # Absorbed categoricals come first in both, and a term may use one of them again.
        absorbed_count, nodes = len(old.formula.absorbed), [factor.node for factor in old.factors]
        factors = [
            *range(absorbed_count),
            *(nodes.index(factor.node, absorbed_count) for factor in new.factors[absorbed_count:]),
        ]
        statistics = _map_statistics(statistics, new, column_map, factors)
    return PartialFit(replace(design, transform_state=partial_fit.design.transform_state), statistics)


def change_basis(
    statistics: SufficientStatistics, structure: Structure, node: Node, change: DoubleDouble
) -> SufficientStatistics:
    """Column j of `change` makes the new column j of a basis from the old ones; in both, column 0 is the ones."""
    old_indexes, columns = _index_columns(structure), []
    for key, index in old_indexes.items():
        basis_column = next((column for name, column in key if name == node), 0) if isinstance(key, frozenset) else 0
        addends = {} if basis_column else {index: DoubleDouble(1.0)}
        for old in np.flatnonzero(change.hi[:, basis_column]).tolist() if basis_column else ():
            source = key - {(node, basis_column)} | ({(node, old)} if old else set())  # type: ignore[operator]
            if source not in old_indexes:
                raise MissingSumsError
            addends[old_indexes[source]] = change[old, basis_column]
        columns.append(addends)
    return _map_statistics(statistics, structure, ColumnMap.from_addends(columns), list(range(len(structure.factors))))


def _map_statistics(
    statistics: SufficientStatistics, structure: Structure, column_map: ColumnMap, factors: list[int]
) -> SufficientStatistics:
    """`factors` gives the old index of each of the structure's categoricals."""
    if not statistics.n:
        return statistics
    tables = statistics.tables and _map_tables(statistics.tables, structure, column_map, factors)
    return replace(statistics, gram=_map_gram(statistics.gram, column_map, statistics.n), tables=tables)


def _map_gram(gram: Gram, column_map: ColumnMap, n: int) -> Gram:
    products, weights = column_map.apply_to_products(gram.products), column_map.weights.hi
    bounds = np.array([gram.minimum, gram.maximum])[:, column_map.indexes] * weights
    # Bounds on many addends are loose, and would get looser with each update. The column's norm caps them.
    max_magnitude = np.where(
        (weights != 0).sum(axis=0) > 2, np.sqrt(n * abs(products.hi.diagonal()) / products.hi[0, 0]), np.inf
    )
    low, high = np.clip([bounds.min(axis=0).sum(axis=0), bounds.max(axis=0).sum(axis=0)], -max_magnitude, max_magnitude)
    return Gram(
        products, low, high, _map_rounding(gram.rounding, column_map) + _bound_cancellation(gram, products, column_map)
    )


def _map_rounding(rounding: RoundingBound, column_map: ColumnMap) -> RoundingBound:
    """An old column's error falls on all k new ones that use it, and (a + b + ...)² <= k (a² + b² + ...)."""
    indexes, weights = column_map.indexes, column_map.weights.hi
    use_counts = np.bincount(indexes[weights != 0], minlength=indexes.shape[1])
    # A new column's weight on the constant column only changes its shift.
    shifts = (np.where(indexes == 0, 1.0, rounding.shifts[:, indexes]) * weights).sum(axis=1)
    squares = (rounding.squares[:, indexes] * (indexes > 0) * use_counts[indexes] * weights**2).sum(axis=1)
    shifts[:, 0], squares[:, 0] = 0, rounding.squares[:, 0]
    return RoundingBound(shifts, squares)


def _bound_cancellation(gram: Gram, products: DoubleDouble, column_map: ColumnMap) -> RoundingBound:
    """Even exact sums have an error, whose absolute size is unchanged when their columns cancel."""
    squares = (np.sqrt(abs(gram.products.hi.diagonal()))[column_map.indexes] * abs(column_map.weights.hi)).sum(
        axis=0
    ) ** 2
    is_cancelled = squares > _MAX_CANCELLATION**2 * products.hi.diagonal()
    if not is_cancelled.any():
        return RoundingBound.create_exact(len(squares))
    return RoundingBound(np.zeros((1, len(squares))), (is_cancelled * squares * EXACT_ERROR / FAST_ERROR)[None])


def _map_tables(tables: GroupTables, structure: Structure, column_map: ColumnMap, factors: list[int]) -> GroupTables:
    sums, tables = {}, tables.convert_explicit()
    for grouping, keys in structure.pairs_by_grouping.items():
        old = join_groupings(factors[factor] for factor in grouping)
        table, axes = tables.sums[old], [old.index(factors[factor]) for factor in grouping]
        shape, codes = tuple(table.shape[axis] for axis in axes), table.get_codes()
        groups = compute_flat_index([codes[axis] for axis in axes], shape).astype(np.int64)
        sums[grouping] = GroupSums(
            shape,
            groups,
            _build_pair_map(column_map, structure, tables.pair_keys[old], keys).apply_to_last_axis(table.sums),
        )
    return GroupTables(structure.pairs_by_grouping, tuple(tables.levels[factor] for factor in factors), sums)


def _build_pair_map(column_map: ColumnMap, structure: Structure, old: Array, new: Array) -> ColumnMap:
    """Return the map from the products with the pair keys `old` to those with the pair keys `new`."""
    left, right = np.divmod(new, structure.dense_count)
    keys = structure.compute_pair_keys(column_map.indexes[:, None, left], column_map.indexes[:, right]).reshape(
        -1, len(new)
    )
    weights = (column_map.weights[:, None, left] * column_map.weights[:, right]).reshape(-1, len(new))
    if not np.isin(keys[weights.hi != 0], old).all():
        raise MissingSumsError
    is_nonzero = weights.hi.any(axis=1)
    return ColumnMap(np.searchsorted(old, keys[is_nonzero]).clip(max=len(old) - 1), weights[is_nonzero])
