"""Passes over the training rows after the fit."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from betahat.accumulation.row_order import UNSTABLE_ORDER, RowOrder
from betahat.encoding.expressions import evaluate_floats
from betahat.encoding.inputs import Inputs
from betahat.encoding.screening import select_usable_rows
from betahat.errors import BetahatError
from betahat.estimation.estimate import Capability, Estimate
from betahat.estimation.row_maps import CodedRows, RowMap
from betahat.execution.output import RowOutput
from betahat.execution.scan import Scan, add_optional
from betahat.inference.row_checks import Probe, matches_rss
from betahat.linalg.double_double import round_to_float
from betahat.linalg.types import Array
from betahat.sources.label_types import resolve_label_type
from betahat.sources.source import Chunk, ColumnType

CHANGED_DATA_MESSAGE = (
    "These are not the rows that the model was fitted to: the data has changed, or is another table. "
    "Give the original rows as data=, or fit again. For new rows, use predict()."
)
_REORDERED_MESSAGE = (
    "This result depends on the row order, but `data` has the training rows in a different order than the fit read "
    "them. Give them in the original order, or sort them by a unique key and fit again."
)


@dataclass(frozen=True, eq=False)
class RowMaps:
    """The linear maps of an estimate's rows, each prepared on first use."""

    estimate: Estimate

    @cached_property
    def fitted(self) -> RowMap:
        return RowMap.from_estimate(self.estimate)

    @cached_property
    def whitened(self) -> RowMap:
        return RowMap.from_weights(self.estimate.equations, self.estimate.whitener)

    @cached_property
    def orthonormal(self) -> RowMap:
        """This is `whitened`, but with instruments it is projected on them."""
        return RowMap(self.estimate.equations, self.estimate.orthonormal_basis)

    @cached_property
    def probe(self) -> Probe:
        return Probe.from_equations(self.estimate.equations)


class FittedRows:
    """The rows of one chunk that the fit uses. Every array is computed on first use."""

    def __init__(self, maps: RowMaps, inputs: Inputs) -> None:
        self.maps, self.estimate, self.inputs, self.row_count = maps, maps.estimate, inputs, inputs.row_count
        design = self.estimate.design
        self.coded = CodedRows(self.estimate.layout, design.encode_inputs(inputs))
        self.counts = design.get_counts(inputs)  # None if each row occurs once
        self.weights = design.compute_weights(inputs)  # precision times count, or None

    @property
    def precision(self) -> Array | None:
        """The precision weight of a single occurrence of each row, or None."""
        name = self.estimate.design.options.weights
        return None if name is None else self.inputs.get_numbers(name).astype(np.float64, copy=False)

    @cached_property
    def _explained(self) -> Array:
        return self.maps.fitted.compute_vector(self.coded)

    def compute_probe_values(self) -> Array:
        """The same read of the columns gives the fitted values."""
        self._explained, values = self.maps.fitted.compute_vectors(self.coded, self.maps.probe.row_map)
        return values

    @cached_property
    def fitted(self) -> Array:
        offset = self.coded.encoded.offset
        return self._explained if offset is None else self._explained + offset

    @cached_property
    def residuals(self) -> Array:
        return round_to_float(self.coded.encoded.dense[self.estimate.response_column]) - self._explained

    @cached_property
    def weighted_residuals(self) -> Array:
        return self.residuals if self.weights is None else self.residuals * self.weights

    @property
    def scaled_residuals(self) -> Array:
        """The residuals on the scale of a row with a precision of 1."""
        precision = self.precision
        return self.residuals if precision is None else self.residuals * np.sqrt(precision)

    @cached_property
    def observed(self) -> Array:
        """The formula's left side."""
        return evaluate_floats(self.estimate.response, self.inputs, self.estimate.design.transform_state)

    def iter_whitened(self) -> Iterator[tuple[slice, Array]]:
        """Yield the rows of X in a basis that is orthonormal over all the (weighted) rows, in blocks."""
        return self.maps.whitened.iter_blocks(self.coded)

    @cached_property
    def leverage(self) -> Array:
        """The leverage of one occurrence of each row. It is exactly 1 if the row alone determines a coefficient."""
        self.estimate.solver.require_capability(Capability.LEVERAGE)
        return self.compute_hat_values()

    def compute_hat_values(self) -> Array:
        """Return `leverage`, or with instruments that of the second stage."""
        leverage = self.maps.orthonormal.compute_squared_norms(self.coded)
        leverage += self.estimate.equations.fixed_effects.compute_leverage(self.coded)
        if (precision := self.precision) is not None:
            leverage *= precision
        if leverage.max() > 1 - 1e-10:
            leverage[leverage > 1 - 1e-10] = 1
        return leverage

    def read_column(self, name: str) -> Inputs:
        """Return these rows of a column in the pass's `extra_columns`."""
        chunk, kept = self.inputs.chunk, self.inputs.kept
        extra_columns = Inputs(chunk, {name: chunk.read_column(name)}, chunk.row_count)
        return extra_columns if kept is None else extra_columns.take_rows(kept)


class _PassResult(NamedTuple):
    value: Any = None
    row_count: int = 0
    rss: float = 0.0
    probe_squares: float = 0.0
    order: RowOrder | None = None


@dataclass(frozen=True)
class TrainingRows:
    """An estimate and its rows. Each pass verifies all of them against the fit's sums, which hold in any order."""

    estimate: Estimate
    scan: Scan
    # True after the fit has returned, when the caller may have assigned columns to the table.
    may_be_stale: bool = False
    # True if the rows were given as data=. `original` is then the fit's own table, if it can still be read.
    is_substitute: bool = False
    original: Scan | None = None

    def map_reduce[T](
        self,
        function: Callable[[FittedRows], T],
        combine: Callable[[T, T], T] = operator.add,
        extra_columns: Sequence[str] = (),
        floats_per_row: int = 0,
        ordered: bool = False,
    ) -> T:
        """Combine function(rows) over the chunks that have usable rows. Both callables must be picklable.

        `floats_per_row` estimates the memory that `function` needs, which limits the chunk size.
        If `ordered`, raise BetahatError unless the rows come in the order in which the fit read them.
        """
        expected = self._find_fit_order() if ordered else None
        result = self._run_pass(
            partial(_apply_if_nonempty, function),
            partial(add_optional, combine),
            extra_columns,
            floats_per_row,
            expected is not None,
        )
        if not _has_order(result, expected):
            raise BetahatError(_REORDERED_MESSAGE if self.is_substitute else self._describe_reordering())
        return result.value

    def map_reduce_with_order_check[T](
        self,
        function: Callable[[FittedRows], T],
        combine: Callable[[T, T], T],
        extra_columns: Sequence[str] | Mapping[str, ColumnType],
        floats_per_row: int,
        as_fitted: bool = False,
    ) -> tuple[T, bool]:
        """Return `map_reduce`, and whether the row order is reproducible or, if `as_fitted`, that of the fit."""
        expected = self._find_fit_order() if as_fitted else self._find_table_order()
        result = self._run_pass(
            partial(_apply_if_nonempty, function),
            partial(add_optional, combine),
            extra_columns,
            floats_per_row,
            expected is not None,
        )
        return result.value, _has_order(result, expected)

    def map_rows(self, function: Callable[[FittedRows], Array], *shape: int) -> Array:
        """Return function(rows) with the shape (*shape, input rows), and NaN for dropped rows."""
        output, expected = RowOutput(self.scan.source, shape), self._find_table_order()
        result = self._run_pass(
            partial(_write_row_values, function, output), operator.add, (), 2 * prod(shape), expected is not None
        )
        if not _has_order(result, expected):
            raise BetahatError(self._describe_reordering())
        return output.concatenate_chunks(result.value or [])

    def measure_order(self) -> RowOrder | None:
        """Return the order in which one pass reads the rows."""
        return self._run_pass(_skip_rows, _skip_rows, (), 0, True).order

    def select_table(self, names: Iterable[str]) -> TrainingRows:
        """Return the rows to read these columns from: the caller's current table, unless the formula uses them."""
        design = self.estimate.design
        if not self.may_be_stale or set(names) <= design.types.keys() - design.options.required:
            return self
        return replace(self, scan=replace(self.scan, source=self.scan.source.reopen()), may_be_stale=False)

    def _describe_reordering(self) -> str:
        return CHANGED_DATA_MESSAGE if self.scan.source.has_stable_order else UNSTABLE_ORDER

    def _find_table_order(self) -> RowOrder | None:
        """Return the order that a pass must have for its row positions to identify rows, or None if any will do."""
        source, recorded = self.scan.source, self.estimate.equations.sums.order
        recorded = None if self.is_substitute else recorded
        if source.has_stable_order or source.single_pass:
            return recorded
        # A query that is sorted by some columns can still reorder the rows that tie on them.
        covers_all_columns = recorded is not None and len(recorded.columns) == len(self.estimate.design.types)
        return recorded if covers_all_columns else self.measure_order()

    def _find_fit_order(self) -> RowOrder | None:
        if self.is_substitute and self.original is not None and self.original.source.in_memory:
            # All columns of the table itself distinguish more orders than the response that the fit recorded.
            with suppress(BetahatError):  # the table has changed
                return TrainingRows(self.estimate, self.original).measure_order()
        if (recorded := self.estimate.equations.sums.order) is not None:
            return recorded
        return (
            self._find_table_order()
            if self.original is None
            else TrainingRows(self.estimate, self.original).measure_order()
        )

    def _run_pass(
        self,
        function: Callable[..., Any],
        combine: Callable[[Any, Any], Any],
        extra_columns: Sequence[str] | Mapping[str, ColumnType],
        floats_per_row: int,
        with_order: bool,
    ) -> _PassResult:
        estimate, scan, maps = self.estimate, self.scan, RowMaps(self.estimate)
        if not isinstance(extra_columns, Mapping):
            scan = self.select_table(extra_columns).scan
            extra_columns = {name: resolve_label_type(scan.source, name) for name in extra_columns}
        columns = {**extra_columns, **estimate.design.types}
        floats_per_row += estimate.design.structure.dense_count + 5
        probe = maps.probe
        result = (
            scan.map_reduce(
                columns,
                floats_per_row,
                partial(_process_chunk, maps, function, with_order),
                partial(_combine_results, combine),
            )
            or _PassResult()
        )
        if not (
            result.row_count == estimate.n and matches_rss(estimate, result.rss) and probe.matches(result.probe_squares)
        ):
            raise BetahatError(CHANGED_DATA_MESSAGE)
        return result


def _has_order(result: _PassResult, expected: RowOrder | None) -> bool:
    return expected is None or (result.order is not None and expected.matches(result.order))


def _process_chunk(maps: RowMaps, function: Callable[..., Any], with_order: bool, chunk: Chunk) -> _PassResult:
    estimate = maps.estimate
    inputs = estimate.design.read_inputs(chunk)
    if estimate.equations.sums.dropped:
        inputs = select_usable_rows(estimate.design, inputs)[0]
    if not inputs.row_count:
        return _PassResult(function(inputs, None))
    with np.errstate(all="ignore"):
        rows = FittedRows(maps, inputs)
        if any(codes.min() < 0 for codes in rows.coded.codes):
            raise BetahatError(CHANGED_DATA_MESSAGE)
        probe_values = rows.compute_probe_values()
        rss = float(np.einsum("i,i", rows.weighted_residuals, rows.residuals))
        if not np.isfinite(rss):
            raise BetahatError(CHANGED_DATA_MESSAGE)
        squares = float(
            np.einsum("i,i", probe_values, probe_values if rows.weights is None else probe_values * rows.weights)
        )
        order = RowOrder.from_inputs(inputs, estimate.design.types) if with_order else None
        row_count = rows.row_count if rows.counts is None else int(rows.counts.sum())
        return _PassResult(function(inputs, rows), row_count, rss, squares, order)


def _combine_results(combine: Callable[[Any, Any], Any], a: _PassResult, b: _PassResult) -> _PassResult:
    sums = a.row_count + b.row_count, a.rss + b.rss, a.probe_squares + b.probe_squares
    return _PassResult(combine(a.value, b.value), *sums, add_optional(operator.add, a.order, b.order))


def _skip_rows(*_: object) -> None:
    """The function of a pass that only verifies the rows."""


def _apply_if_nonempty[T](function: Callable[[FittedRows], T], inputs: Inputs, rows: FittedRows | None) -> T | None:
    return None if rows is None else function(rows)


def _write_row_values(
    function: Callable[[FittedRows], Array], output: RowOutput, inputs: Inputs, rows: FittedRows | None
) -> list[Array]:
    if rows is not None and inputs.kept is None:
        return output.write_chunk(inputs.chunk, function(rows))
    values = np.full((*output.shape, inputs.chunk.row_count), np.nan)
    if rows is not None:
        values[..., inputs.kept] = function(rows)
    return output.write_chunk(inputs.chunk, values)
