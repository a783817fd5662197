"""Under `missing="impute"`, a level that training lacks gets the weighted average of the training levels."""

from collections.abc import Sequence

import numpy as np

from betahat.accumulation.group_tables import GroupTables
from betahat.encoding.layout import Layout
from betahat.encoding.structure import Grouping
from betahat.linalg.group_sums import compute_flat_index
from betahat.linalg.types import Array


def compute_level_fractions(layout: Layout, tables: GroupTables, factor: int, group_mask: Array | None = None) -> Array:
    """Return the fraction of the training weight in each of the layout's levels of `factor`.

    `group_mask` selects levels of factor 0, by which the sums must be grouped.
    """
    factors = {factor} if group_mask is None else {0, factor}
    grouping = min((grouping for grouping in tables.sums if factors.issubset(grouping)), key=len)
    table, coding = tables.sums[grouping], layout.codings[factor]
    codes, weights = table.get_codes(), table.sums.hi[:, 0]
    is_used = weights > 0 if group_mask is None else (weights > 0) & group_mask[codes[0]]
    levels = coding.find_levels(tables.levels[factor][codes[grouping.index(factor)][is_used]])
    return np.bincount(levels, weights[is_used], len(coding)) / weights[is_used].sum()


def append_averages(
    table: Array, grouping: Grouping, codes: Sequence[Array], fractions: Sequence[Array]
) -> tuple[Array, Array]:
    """Extend `table`, which has a row for each group, with averages for the code -1. Return indices into it, and it."""
    values = table.reshape(*(len(fractions[factor]) for factor in grouping), -1)
    for axis, factor in enumerate(grouping):
        if codes[factor].min(initial=0) < 0:
            values = np.concatenate([values, _average_axis(values, axis, fractions[factor])], axis)
    indices = [np.where(codes[f] < 0, len(fractions[f]), codes[f].astype(np.int64)) for f in grouping]
    return compute_flat_index(indices, values.shape[:-1]), values.reshape(-1, values.shape[-1])


def replace_absent_levels(layout: Layout, weights: Array, fractions: Sequence[Array]) -> None:
    """Overwrite the `weights` on the indicator columns of each level whose fraction is zero with the average."""
    for grouping, dense in list(layout.structure.dense_by_grouping.items())[1:]:
        shape, start = (len(dense), *layout.get_shape(grouping)), layout.starts[grouping]
        values = weights[start : start + np.prod(shape)].reshape(shape)
        for axis, factor in enumerate(grouping, 1):
            values[(slice(None),) * axis + (fractions[factor] == 0,)] = _average_axis(values, axis, fractions[factor])


def _average_axis(values: Array, axis: int, fractions: Array) -> Array:
    return np.expand_dims(np.tensordot(fractions, values, (0, axis)), axis)
