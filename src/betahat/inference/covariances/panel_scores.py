"""Scores summed by entity and period, and their Bartlett-weighted products."""

from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.accumulation.panel.index import PanelIndex
from betahat.accumulation.sparse_group_table import SparseGroupTable, concatenate_labels
from betahat.encoding.inputs import Inputs
from betahat.estimation.row_maps import RowMap
from betahat.execution.scan import Scan
from betahat.inference.covariances.cluster_grams import check_repeatable
from betahat.inference.covariances.labels import read_labels
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical
from betahat.sources.label_types import resolve_label_type
from betahat.sources.source import Chunk


class PanelScores(NamedTuple):
    """A row for each entity and period that occur together, sorted by entity and then by period."""

    entities: Array
    periods: Array  # indexes among the table's sorted distinct times, or else among the rows
    row_counts: Array
    scores: Array

    @staticmethod
    def from_rows(training: TrainingRows, coordinates: RowMap, entity: str | None, time: str | None) -> PanelScores:
        """Without `time`, the rows of each entity are consecutive periods."""
        if time is not None:
            check_repeatable(training, "A covariance that follows the column of periods")
        columns = [name for name in (entity, time) if name is not None]
        function, rank = partial(_sum_scores, coordinates, entity, time), coordinates.weights.shape[1]
        table = training.map_reduce(function, extra_columns=columns, floats_per_row=2 * rank, ordered=time is None)
        table = SparseGroupTable.from_rows(table.keys, table.sums)
        times = table.keys[-1]
        entities = np.zeros(len(times), np.int64) if entity is None else table.keys[0].codes.astype(np.int64)
        periods = times.levels if time is None else _rank_times(training.select_table(columns).scan, time, times.levels)
        periods = periods[times.codes]
        order = np.lexsort((periods, entities))
        periods = np.arange(len(order)) if time is None else periods[order]
        return PanelScores(entities[order], periods, table.sums[0, order], table.sums[1:].T[order])

    def sum_products(self, lags: int) -> Array:
        """Two rows of an entity that are j periods apart have the weight 1 - j / (lags + 1)."""
        earlier = self.scores / 2
        for offset in range(1, min(lags + 1, len(earlier))):
            if not (is_same_entity := self.entities[offset:] == self.entities[:-offset]).any():
                break
            weights = (1 - (self.periods[offset:] - self.periods[:-offset]) / (lags + 1)).clip(0) * is_same_entity
            earlier[offset:] += weights[:, None] * self.scores[:-offset]
        half = self.scores.T @ earlier
        return half + half.T


def _sum_scores(coordinates: RowMap, entity: str | None, time: str | None, rows: FittedRows) -> SparseGroupTable:
    keys = [] if entity is None else [read_labels("entity", entity, rows)]
    if time is None:
        keys.append(Categorical(np.arange(rows.row_count), rows.inputs.get_row_indices()))
    else:
        keys.append(read_labels("time", time, rows))
    scores = coordinates.compute_matrix(rows.coded).T * rows.weighted_residuals
    return SparseGroupTable.from_rows(keys, [np.ones(rows.row_count), *scores])


def _rank_times(scan: Scan, time: str, levels: Array) -> Array:
    """As for `lag`, the periods are those of the whole table, so one whose rows are all dropped stays a gap."""
    column_type = resolve_label_type(scan.source, time)
    times = concatenate_labels(scan.map_reduce({time: column_type}, 1, partial(_list_times, time)) or [])
    times = Categorical(np.unique(times.codes), times.levels)
    inputs = Inputs(Chunk(0, len(times), {time: times}.__getitem__), {time: times}, len(times))
    return PanelIndex.from_inputs(inputs, None, time, column_type).periods.find_levels(levels)


def _list_times(time: str, chunk: Chunk) -> list[Categorical]:
    times = Inputs(chunk, {time: chunk.read_column(time)}, chunk.row_count).get_categorical(time)
    return [Categorical(np.flatnonzero(times.find_used_levels()), times.levels)]
