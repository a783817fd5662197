"""Sufficient statistics by group, with the row counts that weighted sums do not determine."""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.accumulation.group_tables import GroupTables
from betahat.accumulation.statistics import SufficientStatistics, raise_no_usable_rows
from betahat.encoding.design import Design
from betahat.encoding.inputs import Inputs
from betahat.encoding.screening import DroppedRows
from betahat.encoding.subset import evaluate_condition
from betahat.execution.scan import Scan, add_optional
from betahat.linalg.columns import broadcast_ones
from betahat.linalg.types import Array
from betahat.sources.source import Chunk


@dataclass(frozen=True)
class GroupedStatistics:
    sums: SufficientStatistics
    row_counts: GroupTables | None  # the rows in use by group, for a fit with precision weights
    dropped_counts: GroupTables | None  # the dropped rows by group

    @staticmethod
    def from_chunk(design: Design, chunk: Chunk) -> GroupedStatistics:
        inputs = design.read_inputs(chunk)
        statistics, used = SufficientStatistics.from_inputs(design, False, inputs)
        row_counts = (
            None if design.options.weights is None else _count_rows_by_group(design, used, design.get_counts(used))
        )
        dropped_counts = None
        if used.kept is not None:
            is_dropped = find_grouped_rows(design, inputs, design.options.by)
            is_dropped[used.kept] = False
            dropped_counts = _count_rows_by_group(design, inputs.take_rows(np.flatnonzero(is_dropped)), None)
        return GroupedStatistics(statistics, row_counts, dropped_counts)

    def __add__(self, other: GroupedStatistics) -> GroupedStatistics:
        row_counts = add_optional(operator.add, self.row_counts, other.row_counts)
        return GroupedStatistics(
            self.sums + other.sums, row_counts, add_optional(operator.add, self.dropped_counts, other.dropped_counts)
        )


def find_grouped_rows(design: Design, inputs: Inputs, keys: tuple[str, ...]) -> Array:
    """Return the mask of the rows, complete or not, that are in the subset and have a value in each of `keys`."""
    is_grouped = np.ones(inputs.row_count, dtype=bool)
    is_excluded = None if design.subset is None else evaluate_condition(design.subset, inputs)[0]
    for rows in (is_excluded, *map(inputs.find_missing, keys)):
        is_grouped[slice(0) if rows is None else rows] = False
    return is_grouped


def accumulate_by_group(design: Design, scan: Scan) -> GroupedStatistics:
    grouped = scan.map_reduce(design.types, design.structure.dense_count, partial(GroupedStatistics.from_chunk, design))
    if grouped is None or grouped.sums.tables is None:
        raise_no_usable_rows(DroppedRows() if grouped is None else grouped.sums.dropped)
    return replace(grouped, sums=replace(grouped.sums, tables=grouped.sums.tables.split_shared_tables()))


def _count_rows_by_group(design: Design, inputs: Inputs, counts: Array | None) -> GroupTables | None:
    if not inputs.row_count:
        return None
    groups = [inputs.get_categorical(name) for name in design.options.by]
    return GroupTables.from_columns(
        {design.structure.by: np.zeros(1, dtype=int)}, groups, [broadcast_ones(inputs.row_count)], counts
    )
