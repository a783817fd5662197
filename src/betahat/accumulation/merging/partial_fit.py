"""The sufficient statistics of a subset of the rows, with the design that defines their columns."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.accumulation.row_order import RowOrder
from betahat.accumulation.statistics import SufficientStatistics
from betahat.encoding.design import Design
from betahat.encoding.expressions import evaluate_floats
from betahat.encoding.screening import DroppedRows
from betahat.encoding.variables import Variable
from betahat.execution.scan import Scan
from betahat.linalg.types import Array
from betahat.sources.source import Chunk


@dataclass(frozen=True)
class PartialFit:
    design: Design
    sums: SufficientStatistics

    @staticmethod
    def from_rows(scan: Scan, design: Design) -> PartialFit:
        """Sum exactly, in one pass. The design's training ranges grow to cover these rows."""
        total = scan.map_reduce(
            design.types, design.structure.dense_count, partial(_sum_chunk, design), _add_chunk_results
        )
        statistics, extents = total or (SufficientStatistics.create_empty(design, DroppedRows()), [])
        states = dict(design.transform_state)
        for variable, extent in zip(_list_ranged_variables(design), extents, strict=False):
            states[variable.node] = states[variable.node] | {"range": extent}
        tables = statistics.tables and statistics.tables.split_shared_tables()
        return PartialFit(replace(design, transform_state=states), replace(statistics, tables=tables))


def widen_ranges(*extents: Array) -> Array:
    """Return the union of extents, each of which has a row of minima and a row of maxima."""
    return np.array([np.min(extents, axis=0)[0], np.max(extents, axis=0)[1]])


def _list_ranged_variables(design: Design) -> list[Variable]:
    """Return the bases whose range comes from the training rows, not from a `boundary` argument."""
    bases = [variable for variable in design.structure.variables if variable.basis]
    return [
        v for v in bases if "range" in design.transform_state[v.node] and getattr(v.basis, "boundary", None) is None
    ]


def _sum_chunk(design: Design, chunk: Chunk) -> tuple[SufficientStatistics, list[Array]]:
    statistics, used_rows = SufficientStatistics.from_inputs(design, True, design.read_inputs(chunk))
    extents = []
    for variable in _list_ranged_variables(design):
        training_range = design.transform_state[variable.node]["range"]
        values = np.array(
            [evaluate_floats(argument, used_rows, design.transform_state) for argument in variable.arguments]
        )
        extents.append(
            widen_ranges(training_range, np.array([values.min(1, initial=np.inf), values.max(1, initial=-np.inf)]))
        )
    return replace(statistics, order=RowOrder.from_inputs(used_rows, design.types)), extents


def _add_chunk_results(
    first: tuple[SufficientStatistics, list[Array]], second: tuple[SufficientStatistics, list[Array]]
) -> tuple[SufficientStatistics, list[Array]]:
    return first[0] + second[0], list(map(widen_ranges, first[1], second[1], strict=False))
