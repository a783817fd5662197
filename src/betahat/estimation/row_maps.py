"""Products of encoded rows with fixed weights, without ever forming the rows' dummy columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from operator import itemgetter
from typing import Protocol

import numpy as np

from betahat.encoding.design import EncodedChunk
from betahat.encoding.layout import Layout
from betahat.encoding.structure import Grouping, join_groupings
from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Estimate
from betahat.estimation.fixed_effects.base import Lookup
from betahat.linalg.columns import Columns
from betahat.linalg.double_double import round_to_float
from betahat.linalg.group_sums import compute_flat_index
from betahat.linalg.linear_map import CACHED_FLOATS, STRIDE, LinearMap, pad_weights
from betahat.linalg.slices import split_evenly
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical
lazy from betahat.estimation.level_averages import append_averages

_MAX_MERGED_GROUPS = 1 << 12
_MAX_TABLE_ELEMENTS = 1 << 24


class CodedRows:
    """A chunk whose categoricals are matched to a layout's levels. An unknown level has the code -1."""

    def __init__(self, layout: Layout, chunk: EncodedChunk) -> None:
        self.layout, self.encoded, self.row_count = layout, chunk, chunk.inputs.row_count
        # Without levels, the values are all missing, or are the placeholder of an instrument.
        self.codes = [
            coding.encode_levels(labels) if len(labels.levels) else labels.codes
            for coding, labels in zip(layout.codings, chunk.factors, strict=True)
        ]
        self._group_indices: dict[Grouping, Array] = {}

    @cached_property
    def dense(self) -> Columns:
        return Columns(self.encoded.dense)

    def get_group_indices(self, grouping: Grouping) -> Array:
        if grouping not in self._group_indices:
            self._group_indices[grouping] = compute_flat_index(
                [self.codes[f] for f in grouping], self.layout.get_shape(grouping)
            )
        return self._group_indices[grouping]

    def get_categoricals(self, factors: Sequence[int]) -> list[Categorical]:
        """The levels are the layout's indices, so they are the same in every chunk."""
        return [Categorical(self.codes[factor], np.arange(len(self.layout.codings[factor]))) for factor in factors]


class ResidualRows(Protocol):
    """A chunk of training rows with their residuals under `estimate`."""

    @property
    def estimate(self) -> Estimate: ...
    @property
    def coded(self) -> CodedRows: ...
    @property
    def row_count(self) -> int: ...
    @property
    def residuals(self) -> Array: ...
    @property
    def weights(self) -> Array | None: ...
    @property
    def precision(self) -> Array | None: ...


@dataclass(frozen=True, eq=False)
class RowMap:
    """Multiplies the working indicator columns by a matrix of weights.

    An unknown level gets the training average if the design imputes, and otherwise any value.
    """

    equations: NormalEquations
    weights: Array
    # The combination of columns whose absorbed part is added, if it is not the negative of `weights`.
    absorbed_weights: Array | None = None

    @staticmethod
    def from_weights(equations: NormalEquations, weights: Array) -> RowMap:
        """`weights` has a row for each of the model's working columns."""
        return RowMap(equations, equations.layout.map_to_indicators(weights))

    @staticmethod
    def from_estimate(estimate: Estimate) -> RowMap:
        """The map to fitted values, less any offset."""
        weights = -estimate.residual_weights
        weights[estimate.response_column] += 1
        return RowMap(estimate.equations, weights, estimate.residual_weights)

    @cached_property
    def _vector_weights(self) -> tuple[Array, list[Lookup]]:
        return self._split_weights(self.weights)

    @cached_property
    def _matrix_weights(self) -> tuple[Array, list[Lookup]]:
        return self._split_weights(pad_weights(self.weights))

    def _split_weights(self, weights: Array) -> tuple[Array, list[Lookup]]:
        """Return the weights on the dense columns, and the rest as tables."""
        lookups = _merge_lookups(self.equations.layout, sorted(self.list_lookups(weights), key=itemgetter(1)))
        return weights, lookups if self._too_many_levels else lookups + self.list_absorbed_lookups(weights)

    def list_lookups(self, weights: Array) -> list[Lookup]:
        layout, lookups = self.equations.layout, []
        for grouping, dense in list(layout.structure.dense_by_grouping.items())[1:]:
            shape, start = layout.get_shape(grouping), layout.starts[grouping]
            tables = weights[start : start + prod(shape) * len(dense)]
            for column, table in zip(dense.tolist(), np.split(tables, len(dense)), strict=True):
                lookups.append((grouping, column, table))
        return lookups

    def list_absorbed_lookups(self, weights: Array) -> list[Lookup]:
        absorbed_weights = -weights if self.absorbed_weights is None else self.absorbed_weights
        return self.equations.fixed_effects.project_columns(absorbed_weights)

    @property
    def _too_many_levels(self) -> bool:
        column_count = self.weights.shape[1]
        return column_count > 1 and self.equations.fixed_effects.level_count * column_count > _MAX_TABLE_ELEMENTS

    def _build_linear_map(self, rows: CodedRows, weights: Array, lookups: list[Lookup]) -> LinearMap:
        column_count = rows.dense.column_count
        indexed = [(*self._index_table(rows, grouping, table), column) for grouping, column, table in lookups]
        return LinearMap(self.equations.shifts[:column_count], weights[:column_count], indexed)

    def _index_table(self, rows: CodedRows, grouping: Grouping, table: Array) -> tuple[Array, Array]:
        if self.equations.design.imputes and any(rows.codes[factor].min(initial=0) < 0 for factor in grouping):
            return append_averages(table, grouping, rows.codes, self.equations.level_fractions)
        return rows.get_group_indices(grouping), table

    def compute_vector(self, rows: CodedRows) -> Array:
        """Return the product for one column of weights. A row's value is independent of its chunk."""
        return self.compute_vectors(rows)[0]

    def compute_vectors(self, rows: CodedRows, *others: RowMap) -> Array:
        """Return `compute_vector` of this map and of others of the same equations, from one read of the rows."""
        return rows.dense.combine_columns(*(m._build_linear_map(rows, *m._vector_weights) for m in (self, *others)))

    def iter_blocks(self, rows: CodedRows, max_elements: int = CACHED_FLOATS) -> Iterator[tuple[slice, Array]]:
        """Yield the product, about `max_elements` at a time. Each array is overwritten by the next."""
        linear, column_count = self._build_linear_map(rows, *self._matrix_weights), self.weights.shape[1]
        block_count = max(min(rows.row_count * column_count // max_elements, rows.row_count // 256), 1)
        output = np.empty((linear.weights.shape[1], rows.row_count // block_count + 1 + STRIDE))
        for span in split_evenly(rows.row_count, block_count):
            block_product = output[:column_count, : span.stop - span.start].T
            rows.dense.multiply_rows(linear, span, output)
            for term in self.equations.fixed_effects.terms if self._too_many_levels else ():
                levels = rows.get_group_indices(term.grouping)[span]
                effects = term.coefficients[levels] @ self.weights
                if self.equations.design.imputes and levels.min() < 0:
                    effects[levels < 0] = (
                        self.equations.level_fractions[term.grouping[0]] @ term.coefficients @ self.weights
                    )
                block_product -= effects * round_to_float(rows.encoded.dense[term.column])[span, None]
            yield span, block_product

    def compute_squared_norms(self, rows: CodedRows) -> Array:
        """Return the squared length of each row of the product."""
        if self._too_many_levels:
            return np.concatenate(
                [np.einsum("ij,ij->i", block_product, block_product) for _, block_product in self.iter_blocks(rows)]
            )
        return rows.dense.compute_squared_norms(self._build_linear_map(rows, *self._matrix_weights))

    def compute_matrix(self, rows: CodedRows) -> Array:
        result = np.empty((rows.row_count, self.weights.shape[1]))
        for span, values in self.iter_blocks(rows):
            result[span] = values
        return result


def _merge_lookups(layout: Layout, lookups: list[Lookup]) -> list[Lookup]:
    """Merge consecutive tables of one dense column into a table of their joint grouping, while it stays small."""
    merged = lookups[:1]
    for lookup in lookups[1:]:
        joint, (_, column, table) = join_groupings(merged[-1][0], lookup[0]), lookup
        shape = layout.get_shape(joint)
        if column != merged[-1][1] or prod(shape) > _MAX_MERGED_GROUPS or prod(shape) * table.shape[1] > CACHED_FLOATS:
            merged.append(lookup)
            continue
        first, second = (
            values.reshape(
                *(level_count if f in grouping else 1 for f, level_count in zip(joint, shape, strict=True)),
                table.shape[1],
            )
            for grouping, _, values in (merged[-1], lookup)
        )
        merged[-1] = joint, column, (first + second).reshape(prod(shape), table.shape[1])
    return merged
