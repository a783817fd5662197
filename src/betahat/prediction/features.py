"""The explicit columns of a formula for new rows."""

from functools import partial

import numpy as np

from betahat.errors import issue_warning
from betahat.estimation.equations import NormalEquations
from betahat.estimation.row_maps import CodedRows
from betahat.execution.scan import Scan, add_tuples
from betahat.linalg.types import Array
from betahat.prediction.design_matrix import build_explicit_columns
from betahat.prediction.new_rows import FlagSummary, check_input_types
from betahat.prediction.row_flags import flag_rows
from betahat.sources.source import Chunk


def encode_features(equations: NormalEquations, scan: Scan) -> Array:
    """Return the columns of `equations.layout` but the intercept. A row that cannot be encoded is NaN."""
    design = equations.design
    columns = range(design.structure.intercept, equations.layout.column_count)
    check_input_types(design, design.predictor_types, scan.source)
    total = scan.map_reduce(
        design.predictor_types, len(columns), partial(_encode_chunk, equations, columns), add_tuples
    )
    matrices, flag_summary = total or ([np.empty((0, len(columns)))], FlagSummary())
    for message in flag_summary.format_messages():
        issue_warning(message)
    return np.concatenate(matrices)


def _encode_chunk(equations: NormalEquations, columns: range, chunk: Chunk) -> tuple[list[Array], FlagSummary]:
    inputs = equations.design.read_inputs(chunk, responses=False)
    with np.errstate(all="ignore"):
        rows = CodedRows(equations.layout, equations.design.encode_inputs(inputs, responses=False))
        matrix = build_explicit_columns(equations, inputs, columns)
        flags = flag_rows(equations, rows, matrix)
    return [matrix], FlagSummary.from_flags(chunk, flags)
