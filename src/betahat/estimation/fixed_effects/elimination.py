"""Eliminate one categorical from the cross-products exactly, by subtracting its level means from every column."""

from itertools import product
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from betahat.accumulation.group_tables import GroupTables
from betahat.encoding.layout import Layout
from betahat.estimation.assembly import iter_level_sums
from betahat.linalg.columns import Columns
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.matmul import SLICES, split_slices, sum_orders
from betahat.linalg.types import Array

# The matrix of level sums is stored sparse if less than this fraction of it is filled.
_MIN_DENSE_FRACTION = 0.1

# Level indices, indicator column indices, and the sums there.
type _Block = tuple[Array, Array, DoubleDouble]


def eliminate_factor(
    layout: Layout, tables: GroupTables, gram: DoubleDouble, shifts: Array
) -> tuple[DoubleDouble, Array, Any]:
    """Return the cross-products within levels, and each level's weight and means of the shifted indicator columns."""
    (levels, columns, sums), *others = iter_level_sums(layout, tables, layout.structure.absorbed[0])
    shape = len(levels), layout.indicator_count
    if (levels[1:] < levels[:-1]).any():
        order = np.argsort(levels)
        levels, sums = levels[order], sums.take(order, 1)
    weights = sums[0]
    blocks = [(levels, columns, sums + weights * -shifts[:, None]), *others]
    if sum(values.hi.size for _, _, values in blocks) >= _MIN_DENSE_FRACTION * shape[0] * shape[1]:
        between, means = _compute_dense_between(blocks, weights, shape)
    else:
        between, means = _compute_sparse_between(blocks, weights, shape)
    return gram - (between + between.T).scale_exactly(0.5), weights.hi, means


def append_level_columns(layout: Layout, tables: GroupTables, gram: DoubleDouble, shifts: Array) -> DoubleDouble:
    """Return `gram` with a further row and column for the indicator of each level of the factor."""
    (levels, columns, sums), *others = iter_level_sums(layout, tables, layout.structure.absorbed[0])
    start, level_count = len(gram), len(layout.codings[layout.structure.absorbed[0]])
    bordered = DoubleDouble.zeros(start + level_count, start + level_count)
    bordered[:start, :start] = gram
    bordered[start + levels, start + levels] = sums[0]
    for rows, indicators, values in [(levels, columns, sums + sums[0] * -shifts[:, None]), *others]:
        bordered[indicators, start + rows] = values
        bordered[start + rows, indicators] = values
    return bordered


def _compute_dense_between(
    blocks: list[_Block], weights: DoubleDouble, shape: tuple[int, int]
) -> tuple[DoubleDouble, Array]:
    sums = blocks[0][2]
    if len(blocks) > 1:
        sums = DoubleDouble.zeros(*shape[::-1])
        sums[: len(blocks[0][2])] = blocks[0][2]
        for levels, columns, values in blocks[1:]:
            sums[columns, levels] = values
    reciprocals = DoubleDouble(np.ones(len(weights))) / weights
    # The low parts are small, so first-order terms in float64 suffice. The caller makes them symmetric.
    correction = (sums.hi * reciprocals.lo + sums.lo * (2 * reciprocals.hi)) @ sums.hi.T
    return Columns(list(sums.hi), reciprocals.hi).compute_exact_gram() + correction, (sums.hi / weights.hi).T


def _compute_sparse_between(
    blocks: list[_Block], weights: DoubleDouble, shape: tuple[int, int]
) -> tuple[DoubleDouble, Any]:
    entries = [np.broadcast_arrays(levels, columns, values.hi, values.lo) for levels, columns, values in blocks]
    levels, columns, high, low = (
        np.concatenate([array.ravel() for array in arrays]) for arrays in zip(*entries, strict=True)
    )
    sums = DoubleDouble(high, low)
    means = sums / weights[levels]

    def build_sparse(values: Array) -> Any:
        is_nonzero = values != 0
        return csr_array((values[is_nonzero], (columns[is_nonzero], levels[is_nonzero])), shape[::-1])

    def split_sparse(values: DoubleDouble) -> list[Any]:
        peaks = np.full(shape[1], 1e-250)
        np.maximum.at(peaks, columns, np.abs(values.hi))
        return [build_sparse(values_slice[0]) for values_slice in split_slices(values[None], peaks[columns], shape[0])]

    orders = np.zeros((SLICES, shape[1], shape[1]))
    for (i, left), (j, right) in product(enumerate(split_sparse(means)), enumerate(split_sparse(sums))):
        orders[min(i + j, SLICES - 1)] += (left @ right.T).toarray()
    return sum_orders(orders), build_sparse(means.hi).T.tocsr()
