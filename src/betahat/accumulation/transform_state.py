"""The passes before a fit, which fit transforms such as poly and bs to the rows that the fit will use."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from betahat.accumulation.statistics import raise_no_usable_rows
from betahat.encoding import expressions
from betahat.encoding.design import Design
from betahat.encoding.screening import DroppedRows, raise_non_finite, select_usable_rows
from betahat.encoding.transforms import TRANSFORMS, TransformState, parse_transform_call
from betahat.encoding.transforms.base import OptionError
from betahat.execution.scan import Scan, add_optional
from betahat.formula.syntax import Node
from betahat.linalg.columns import Column, broadcast_ones
from betahat.linalg.gram import Gram
from betahat.linalg.types import Array
from betahat.sources.source import Chunk
lazy from betahat.accumulation.preprocessing import fit_imputation, fit_pooling
lazy from betahat.accumulation.quantiles import compute_exact_quantiles
lazy from betahat.encoding.powers import choose_power_bases

# A function of a chunk's argument values, and of their counts if the fit has any.
type Measure[T] = Callable[[list[Array], Array | None], T]


def fit_transforms(design: Design, scan: Scan, keep_raw_powers: bool) -> Design:
    """Return the design with its preprocessing and the state of every transform.

    Unless `keep_raw_powers`, raw powers are replaced by a better-conditioned basis of the same span.
    """
    if design.imputes:
        design = fit_imputation(design, scan)
    design = _fit_calls(design, scan, keep_raw_powers)
    return fit_pooling(design, scan) if design.structure.pooled_variables else design


def _fit_calls(design: Design, scan: Scan, keep_raw_powers: bool) -> Design:
    """Inner transforms are fitted before outer ones."""
    calls = design.structure.transform_calls
    if not calls:
        return design
    states: dict[Node, TransformState] = {}
    rows = _UsedRows(replace(design, transform_state=states), scan)
    for node in calls:
        transform, arguments = parse_transform_call(node)
        available = not scan.source.single_pass and not (keep_raw_powers and getattr(transform, "raw", False))
        try:
            states[node] = transform.learn(_RowSample(rows, node, arguments, available), len(arguments))
        except OptionError as error:
            raise node.annotate_error(error.extend_message(f"In {node.label}, ")) from None
    return choose_power_bases(rows.design)


@dataclass
class _UsedRows:
    design: Design
    scan: Scan
    # Once a pass has dropped no row, later passes read only their arguments' columns.
    all_used: bool = False

    def map_reduce[T](self, arguments: tuple[Node, ...], floats_per_row: int, measure: Measure[T]) -> T:
        design = self.design
        if self.all_used:
            names = {design.options.freq, *(name for node in arguments for name in node.list_columns())}
            design = replace(
                design, types={name: column_type for name, column_type in design.types.items() if name in names}
            )
        measure_chunk = partial(_measure_chunk, design, arguments, measure, self.all_used)
        result, dropped = self.scan.map_reduce(design.types, floats_per_row, measure_chunk, _add_measurements) or (
            None,
            DroppedRows(),
        )
        if result is None:
            raise_no_usable_rows(dropped, can_impute=not (design.imputes or design.structure.instruments))
        self.all_used = not dropped
        return result


def _measure_chunk[T](
    design: Design, arguments: tuple[Node, ...], measure: Measure[T], all_used: bool, chunk: Chunk
) -> tuple[T | None, DroppedRows]:
    inputs = design.read_inputs(chunk)
    used_rows, dropped = (inputs, DroppedRows()) if all_used else select_usable_rows(design, inputs)
    if not used_rows.row_count:
        return None, dropped
    values = [expressions.evaluate_floats(node, used_rows, design.transform_state) for node in arguments]
    if not all(np.isfinite(column).all() for column in values):
        raise_non_finite(design, used_rows, arguments)
    with np.errstate(all="ignore"):
        result = measure(values, design.get_counts(used_rows))
    if isinstance(result, Gram) and not np.isfinite(result.products.hi).all():
        raise_non_finite(design, used_rows, arguments)
    return result, dropped


def _add_measurements(first: tuple[Any, DroppedRows], second: tuple[Any, DroppedRows]) -> tuple[Any, DroppedRows]:
    return add_optional(operator.add, first[0], second[0]), first[1] + second[1]


@dataclass(frozen=True)
class _RowSample:
    """The `TrainingSample` of a transform, computed by passes over the rows."""

    rows: _UsedRows
    node: Node
    arguments: tuple[Node, ...]
    available: bool

    def _reduce_rows[T](self, floats_per_row: int, measure: Measure[T]) -> T:
        if not self.available:
            raise self.node.build_error(
                f"{self.node.label} learns from all the rows before the fit, but this stream can be read only once. "
                f"Use a file or a list of frames, or {TRANSFORMS[self.node.value].explicit}."
            )
        return self.rows.map_reduce(self.arguments, floats_per_row, measure)

    @cached_property
    def _moments(self) -> Gram:
        return self._reduce_rows(len(self.arguments), _compute_exact_moments)

    def moments(self) -> Gram:
        return self._moments

    def gram(self, columns: Callable[[Array], Sequence[Column]]) -> Gram:
        return self._reduce_rows(len(columns(np.zeros(1))), partial(_compute_gram, columns))

    def quantiles(self, probabilities: Array, within: Array | None = None) -> Array:
        moments = self.moments()
        low, high = (moments.minimum[1], moments.maximum[1]) if within is None else within
        return compute_exact_quantiles(
            partial(self._reduce_rows, 4), probabilities, low, high, int(moments.products.hi[0, 0])
        )


# Exact sums of fewer rows have a negligible cost.
_MIN_FAST_SUM_ROWS = 60_000


def _compute_exact_moments(values: list[Array], counts: Array | None) -> Gram:
    return Gram.from_columns([broadcast_ones(len(values[0])), *values], counts, exact=True)


def _compute_gram(columns: Callable[[Array], Sequence[Column]], values: list[Array], counts: Array | None) -> Gram:
    row_count = len(values[0])
    return Gram.from_columns(
        [broadcast_ones(row_count), *columns(values[0])], counts, exact=row_count < _MIN_FAST_SUM_ROWS
    )
