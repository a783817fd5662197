"""Per-fold cross-products in float64, for penalised fits, which need no exact sums to detect aliased columns."""

import operator
from functools import partial, reduce

import numpy as np

from betahat._native import library
from betahat.accumulation.statistics import SufficientStatistics, raise_no_usable_rows
from betahat.encoding.design import Design
from betahat.encoding.inputs import Inputs
from betahat.encoding.screening import DroppedRows, may_be_complete, select_usable_rows
from betahat.estimation.levels import resolve_levels
from betahat.execution.scan import Scan, add_tuples, choose_chunk_rows
from betahat.linalg.columns import COLUMN_DTYPES, broadcast_ones
from betahat.linalg.double_double import DoubleDouble, round_to_float
from betahat.linalg.gram import Gram
from betahat.linalg.types import Array
from betahat.selection.fold_sums import FoldSums, check_fold_counts
from betahat.selection.folds import FOLD, Folds
from betahat.sources.source import Chunk


def accumulate_fast_fold_sums(design: Design, scan: Scan, folds: Folds) -> FoldSums:
    """Sum in one pass over rows that a fit has already validated. Without categoricals, the design has no FOLD."""
    if design.structure.factors:
        return FoldSums.from_rows(design, scan, folds)
    layout, floats_per_row = resolve_levels(design, None)[0], design.structure.dense_count
    check_fold_counts(folds, folds.count, layout)
    # A chunk yields a matrix for each fold, so wide chunks need more rows to amortize them.
    floats_per_row = max(floats_per_row, floats_per_row * folds.count // 2, key=partial(choose_chunk_rows, None))
    total = scan.map_reduce(design.types, floats_per_row, partial(_sum_chunk, design, folds), add_tuples)
    assert total is not None
    row_counts, dropped, *grams = total
    if not (grams := [gram for gram, row_count in zip(grams, row_counts, strict=True) if row_count]):
        raise_no_usable_rows(dropped)
    check_fold_counts(folds, len(grams), layout)
    statistics = SufficientStatistics(reduce(operator.add, grams), None, int(row_counts.sum()), 0.0, dropped)
    # The fold axis is last, but each fold's matrix stays contiguous.
    high, low = np.array([gram.products.hi for gram in grams]), np.array([gram.products.lo for gram in grams])
    test_grams = DoubleDouble(np.moveaxis(high, 0, 2), np.moveaxis(low, 0, 2))
    return FoldSums(folds, design, layout, statistics, None, test_grams, row_counts[row_counts > 0], 0)


def _sum_chunk(design: Design, folds: Folds, chunk: Chunk) -> tuple:
    """Return each fold's row count, the dropped rows, and then each fold's Gram."""
    inputs, dropped = folds.read_chunk(chunk, design.types), DroppedRows()
    grams = _sum_inputs(design, inputs, folds.count) if may_be_complete(design, inputs) else []
    if not (grams and all(np.isfinite(gram.products.hi.diagonal()).all() for gram in grams)):
        inputs, dropped = select_usable_rows(design, inputs)
        grams = _sum_inputs(design, inputs, folds.count)
    return np.bincount(inputs.get_categorical(FOLD).codes, design.get_counts(inputs), folds.count), dropped, *grams


def _sum_inputs(design: Design, inputs: Inputs, fold_count: int) -> list[Gram]:
    if not inputs.row_count:
        return [Gram.create_empty(design.structure.dense_count)] * fold_count
    columns = [round_to_float(column) for column in design.encode_inputs(inputs).dense[1:]]
    return compute_fold_grams(columns, design.compute_weights(inputs), inputs.get_categorical(FOLD).codes, fold_count)


def compute_fold_grams(columns: list[Array], weights: Array | None, row_folds: Array, fold_count: int) -> list[Gram]:
    """Return, for each fold, the cross-products of a column of ones and `columns`."""
    arrays = columns if weights is None else [*columns, weights]
    arrays = [array if array.dtype in COLUMN_DTYPES else array.astype(np.float64) for array in arrays]
    stops = np.bincount(row_folds, minlength=fold_count).cumsum()
    starts, sorted_columns = np.append(0, stops[:-1]), np.empty((len(arrays), len(row_folds)))
    library.sort_rows_by_group(arrays, np.ascontiguousarray(row_folds, np.int32), starts.copy(), sorted_columns)
    grams = []
    for block in np.split(sorted_columns, stops[:-1], axis=1):
        dense = [broadcast_ones(block.shape[1]), *block[: len(columns)]]
        with np.errstate(all="ignore"):
            grams.append(
                Gram.from_columns(dense, None if weights is None else block[-1], exact=False)
                if block.size
                else Gram.create_empty(len(dense))
            )
    return grams
