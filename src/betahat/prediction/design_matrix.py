"""Rows of the explicit design matrix X, which a fit never forms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from betahat import limits
from betahat.encoding.design import EncodedChunk
from betahat.encoding.expressions import evaluate_floats
from betahat.encoding.inputs import Inputs
from betahat.encoding.transforms.polynomial import build_power_state
from betahat.errors import BetahatError
from betahat.estimation.equations import NormalEquations
from betahat.estimation.fixed_effects.null import NoFixedEffects
from betahat.estimation.row_maps import CodedRows, RowMap
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.types import Array


def build_explicit_columns(equations: NormalEquations, inputs: Inputs, columns: Sequence[int]) -> Array:
    """Return some of the reported columns: not shifted, not absorbed, and with raw powers as unscaled powers."""
    design = equations.design
    raw_states = {
        v.node: build_power_state(v.column_count) for v in design.structure.variables if getattr(v.basis, "raw", False)
    }
    raw_design = replace(design, transform_state={**design.transform_state, **raw_states})
    return expand_columns(equations, raw_design.encode_inputs(inputs, responses=False), columns)


def expand_columns(equations: NormalEquations, encoded: EncodedChunk, columns: Sequence[int]) -> Array:
    """Return some of the model's columns, as products of the dense columns and the indicators of `encoded`."""
    design, layout = equations.design, equations.layout
    selector = np.zeros((layout.column_count, len(columns)))
    selector[columns, range(len(columns))] = 1
    rows = CodedRows(layout, encoded)
    unprojected = replace(equations, shifts=0 * equations.shifts, fixed_effects=NoFixedEffects())
    matrix = RowMap.from_weights(unprojected, selector).compute_matrix(rows)
    for codes in () if design.imputes else rows.codes:
        matrix[codes < 0] = np.nan
    return matrix


def build_explicit_matrices(training: TrainingRows) -> tuple[Array, Array]:
    """Return X, and a column for each response less any offset, for the rows in use."""
    estimate = training.estimate
    estimate.equations.fixed_effects.check_explicit("columns")
    check_matrix_size("The design matrix", estimate.n, estimate.layout.column_count)
    chunks = training.map_reduce(
        partial(_build_chunk_matrices, estimate.equations), floats_per_row=estimate.layout.column_count
    )
    X, y = map(np.concatenate, zip(*chunks, strict=True))
    return X, y


def check_matrix_size(description: str, row_count: int, column_count: int) -> None:
    if row_count * column_count > limits.MAX_MATRIX_ENTRIES:
        raise BetahatError(
            f"{description} would have {row_count:,} rows and {column_count:,} columns, and take "
            f"{row_count * column_count * 8e-9:,.0f} GB. Use fewer rows. Fitting and projecting never need it."
        )


def _build_chunk_matrices(equations: NormalEquations, rows: FittedRows) -> list[tuple[Array, Array]]:
    design, offset = equations.design, rows.coded.encoded.offset
    y = np.column_stack(
        [evaluate_floats(node, rows.inputs, design.transform_state) for node in design.structure.formula.responses]
    )
    X = build_explicit_columns(equations, rows.inputs, range(equations.layout.column_count))
    return [(X, y if offset is None else y - offset[:, None])]
