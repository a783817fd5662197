"""Flags on new rows that cannot be encoded, or that lie outside the training range."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.encoding.design import Design
from betahat.encoding.expressions import evaluate_floats
from betahat.encoding.masking import find_missing_inputs, list_maskable_columns
from betahat.encoding.screening import iter_non_finite
from betahat.estimation.equations import NormalEquations
from betahat.estimation.row_maps import CodedRows
from betahat.formula.syntax import Node
from betahat.linalg.double_double import round_to_float
from betahat.linalg.types import Array
from betahat.sources.temporal import format_quantity

# A reason, the mask of the rows to which it applies, and optionally a function that formats one row's value.
type Failure = tuple[str, Array, Callable[[int], str] | None]


class RowFlag(NamedTuple):
    """Rows of a chunk that have no prediction or, if `predicted`, an extrapolated one."""

    reason: str
    rows: Array
    predicted: bool = False
    example: str = ""


def flag_rows(
    equations: NormalEquations,
    rows: CodedRows,
    values: Array,
    failures: Iterable[Failure] = (),
    caveats: Iterable[Failure] = (),
) -> list[RowFlag]:
    """Return the flags of a chunk, and set the failed rows of `values`, a vector or matrix, to NaN.

    A row gets only the first failure that applies. Those of its encoding precede `failures`. The rows of `caveats`
    keep their values.
    """
    is_undefined = ~np.isfinite(values) if values.ndim == 1 else ~np.isfinite(values).all(axis=1)
    flags, has_failed = [], np.zeros(rows.row_count, dtype=bool)
    for reason, mask, format_value in (*_iter_encoding_failures(equations, rows, is_undefined), *failures):
        if len(row_indices := np.flatnonzero(mask & ~has_failed)):
            flags.append(RowFlag(reason, row_indices, False, format_value(int(row_indices[0])) if format_value else ""))
            has_failed[row_indices], values[row_indices] = True, np.nan
    if equations.design.imputes:
        caveats = (*_iter_unseen_levels(equations, rows, " (averaged)"), *caveats)
    for reason, mask, format_value in (*caveats, *((*each, None) for each in _iter_extrapolations(equations, rows))):
        if len(row_indices := np.flatnonzero(mask & ~has_failed)):
            flags.append(RowFlag(reason, row_indices, True, format_value(int(row_indices[0])) if format_value else ""))
    return flags


def _iter_encoding_failures(equations: NormalEquations, rows: CodedRows, is_undefined: Array) -> Iterator[Failure]:
    design, inputs, factors = equations.design, rows.encoded.inputs, rows.encoded.factors
    structure = design.structure
    if is_undefined.any() or any(labels.has_missing() for labels in factors) or list_maskable_columns(structure):
        predictors = structure.predictor_expressions
        for name, is_missing in () if design.imputes else find_missing_inputs(design, inputs, predictors).items():
            yield f"{name} is missing", is_missing, None
        is_invalid = np.logical_or.reduce([is_undefined, *(labels.codes < 0 for labels in factors)])
        for node, mask in iter_non_finite(design, inputs, predictors):
            yield f"{node.label} is not a finite number", mask & is_invalid, None
    if not design.imputes:
        yield from _iter_unseen_levels(equations, rows)
    if is_undefined.any():
        yield "the prediction is too large for a float", is_undefined, None


def _iter_unseen_levels(equations: NormalEquations, rows: CodedRows, suffix: str = "") -> Iterator[Failure]:
    structure = equations.design.structure
    for variable, labels, codes in zip(structure.factors, rows.encoded.factors, rows.codes, strict=True):
        if codes.min() < 0:
            if variable.basis:
                yield f"{variable.label} has no training rows in this bin{suffix}", codes < 0, None
            else:
                coding = equations.layout.get_coding(variable)
                yield f"{variable.label} has an unseen level{suffix}", codes < 0, partial(coding.format_value, labels)


def _iter_extrapolations(equations: NormalEquations, rows: CodedRows) -> Iterator[tuple[str, Array]]:
    design, gram, inputs = equations.design, equations.sums.gram, rows.encoded.inputs
    predictors = [v for v in design.structure.variables if v not in design.structure.instrument_variables]
    ranged_variables = [v for v in predictors if v.basis and "range" in design.transform_state[v.node]]
    for variable in ranged_variables:
        assert variable.basis is not None
        for argument, (low, high) in zip(
            variable.arguments, design.transform_state[variable.node]["range"].T, strict=True
        ):
            values = evaluate_floats(argument, inputs, design.transform_state)
            margin = variable.basis.extrapolation_margin * (high - low)
            if not low - margin <= values.min() <= values.max() <= high + margin:
                yield (
                    _describe_extrapolation(design, argument, low, high, margin),
                    (values < low - margin) | (values > high + margin),
                )
    lows, highs = rows.dense.bounds
    low, high = gram.minimum[: len(lows)], gram.maximum[: len(lows)]
    margin = (high - low) / 2
    may_extrapolate = ~((lows >= low - margin) & (highs <= high + margin))
    for variables, columns in design.structure.products.items() if may_extrapolate.any() else ():
        # The first column of a basis that has no range of its own approximates the range of its argument.
        j = columns.start
        if (
            len(variables) == 1
            and variables[0] in predictors
            and variables[0] not in ranged_variables
            and may_extrapolate[j]
            and not getattr(variables[0].basis, "knots", None)
        ):
            values = round_to_float(rows.encoded.dense[j])
            is_outside = (values < low[j] - margin[j]) | (values > high[j] + margin[j])
            yield _describe_extrapolation(design, variables[0].node, low[j], high[j], margin[j]), is_outside


def _describe_extrapolation(design: Design, node: Node, low: float, high: float, margin: float) -> str:
    limits = " to ".join(format_quantity(limit, design.get_expression_type(node)) for limit in (low, high))
    return f"{node.label} is {'far ' if margin else ''}outside the training range of {limits}"
