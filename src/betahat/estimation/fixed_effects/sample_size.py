"""The counts in small-sample corrections.

They come from a table of row counts whose keys are the absorbed factors, followed by any cluster columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.accumulation.sparse_group_table import SparseGroupTable, is_nested
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical


class SampleSize(NamedTuple):
    row_count: int
    df_resid: float
    cluster_counts: list[int]  # for each cluster column
    uses_min_clusters: bool  # whether every term of a two-way covariance is corrected by the smallest cluster count


def count_rows(keys: Sequence[Categorical], row_count: int, counts: Array | None) -> SparseGroupTable:
    """Count the rows in each combination of `keys`. Without keys, all rows form one group."""
    if keys:
        return SparseGroupTable.from_rows(keys, [np.ones(row_count) if counts is None else counts])
    total = row_count if counts is None else counts.sum()
    return SparseGroupTable.from_rows([Categorical(np.arange(1), np.arange(1))], [np.full(1, float(total))])


def count_used_levels(keys: Sequence[Categorical]) -> list[int]:
    return [int(key.find_used_levels().sum()) for key in keys]


def compute_absorbed_sample_size(
    groups: SparseGroupTable, slope_counts: Sequence[int], reported_rank: int, df_resid: float
) -> SampleSize:
    """Count as R's fixest does: K = coefficients + 1 + Σ(levels - 1) over the factors not nested in clusters.

    Each factor has a number of slopes in `slope_counts`, and each of those counts once for every level.
    """
    factor_count = len(slope_counts)
    groups = _drop_singletons(groups, factor_count)
    factors, clusters = groups.keys[:factor_count], groups.keys[factor_count:]
    crossing = [factor for factor in factors if not any(is_nested(factor, key) for key in clusters)]
    row_count = int(groups.sums.sum())
    slope_count = sum(
        count * count_used_levels([f])[0] for f, count in zip(factors, slope_counts, strict=True) if count
    )
    corrected_df = row_count - (reported_rank + slope_count + 1 + sum(count_used_levels(crossing)) - len(crossing))
    # K counts redundant levels too, so it can reach n in a model that has residual degrees of freedom.
    return SampleSize(row_count, corrected_df if corrected_df > 0 else df_resid, count_used_levels(clusters), True)


def _drop_singletons(groups: SparseGroupTable, factor_count: int) -> SparseGroupTable:
    """Drop the rows that are alone in an absorbed level, repeatedly, because dropping one can isolate another."""
    while True:
        is_singleton = np.zeros(groups.sums.shape[1], dtype=bool)
        for factor in groups.keys[:factor_count]:
            if (has_one_row := np.bincount(factor.codes, groups.sums[0]) == 1).any():
                is_singleton |= has_one_row[factor.codes]
        if not is_singleton.any():
            return groups
        groups = groups.select_groups(~is_singleton)
