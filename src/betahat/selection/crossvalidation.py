"""Held-out errors of several models on the same rows, paired row by row."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from betahat.encoding.expressions import evaluate_floats
from betahat.encoding.inputs import Inputs
from betahat.encoding.screening import select_usable_rows
from betahat.errors import Option, format_count, issue_warning
from betahat.estimation.row_maps import CodedRows
from betahat.execution.scan import Scan, add_tuples
from betahat.formula.syntax import Node
from betahat.inference.original_scale import OriginalScale
from betahat.linalg.types import Array
from betahat.selection.fold_fits import FoldedFit
from betahat.selection.fold_sums import get_source_columns
from betahat.selection.folds import FOLD, Folds, UnstableFoldsError, UnusableFoldsError, compute_checksum
from betahat.sources.source import Chunk

# The fits without each fold, and the conversion of their predictions to the scale of the comparison.
type FoldedModel = tuple[FoldedFit, OriginalScale | None]


def compute_test_errors(models: Sequence[FoldedModel], response: Node, scan: Scan, folds: Folds) -> dict[str, Array]:
    """Return each model's RMSE, its difference from the lowest, the standard error of that, and the rows scored."""
    designs = [fit.design for fit, _ in models]
    columns = {name: column_type for design in designs for name, column_type in get_source_columns(design).items()}
    floats_per_row = max(design.structure.dense_count for design in designs) + 2 * len(designs) + 4
    score_chunk = partial(_score_chunk, models, response, folds, list(columns), folds.should_verify(scan))
    total = scan.map_reduce(columns, floats_per_row, score_chunk, add_tuples)
    assert total is not None
    checksum, fold_sums, products, scored_count, unscored_count = total
    if any(fit.checksum != checksum for fit, _ in models):
        raise UnstableFoldsError("The values in `data` change between passes. Collect the query or save it to a file.")
    if not scored_count:
        raise UnusableFoldsError(
            "No row can be predicted from the other folds.",
            t"Use more rows, smaller models, or folds that share the levels of each categorical, "
            t"as {Option('shuffle', True)} does.",
        )
    if unscored_count:
        issue_warning(
            f"Left {format_count(unscored_count, 'row')} out of every model's error, because a model cannot "
            "predict them from the other folds, which lack their level or combination of values."
        )
    sums = fold_sums.sum(axis=1)
    if not folds.is_random:
        # Rows of one period or group are dependent, so the standard error is clustered by fold.
        fold_count = np.count_nonzero(fold_sums[0])
        products = fold_sums @ fold_sums.T * (fold_count / (fold_count - 1) if fold_count > 1 else np.nan)
    means = sums[1:] / sums[0]
    rmse, best = np.sqrt(means), int(means.argmin())
    # Weights on [1, each model's squared error] that give a row's excess over the best, less its mean.
    excess = np.column_stack([means[best] - means, np.eye(len(means)) - np.eye(len(means))[best]])
    errors = np.sqrt(np.einsum("ij,jk,ik->i", excess, products, excess).clip(0)) / sums[0]
    return {
        "rmse": rmse,
        "difference": rmse - rmse[best],
        # A difference of roots is the difference of the squares over the sum of the roots.
        "difference_se": errors / (rmse + rmse[best]).clip(1e-300),
        "n": np.full(len(rmse), scored_count),
    }


def _score_chunk(
    models: Sequence[FoldedModel], response: Node, folds: Folds, names: list[str], verify: bool, chunk: Chunk
) -> tuple[int, Array, Array, int, int]:
    """Return the checksum, the weighted sums of [1, each model's squared error], their products, and row counts.

    The sums have a column for each fold, or a single column for random folds. The counts are scored and unscored rows.
    """
    first, inputs = models[0][0], folds.read_chunk(chunk, names)
    design, term_count = first.design, len(models) + 1
    checksum = compute_checksum(inputs) if verify else 0
    if first.has_dropped_rows:
        inputs = select_usable_rows(design, inputs)[0]
    if folds.first_test_fold:
        inputs = inputs.take_rows(np.flatnonzero(inputs.get_categorical(FOLD).codes >= folds.first_test_fold))
    if not inputs.row_count:
        return (
            checksum,
            np.zeros((term_count, 1 if folds.is_random else folds.count)),
            np.zeros((term_count, term_count)),
            0,
            0,
        )
    with np.errstate(all="ignore"):
        observed, terms = (
            evaluate_floats(response, inputs, design.transform_state),
            np.empty((term_count, inputs.row_count)),
        )
        terms[0] = 1
        for squares, model in zip(terms[1:], models, strict=True):
            np.square(np.subtract(observed, _predict_held_out(model, inputs), out=squares), out=squares)
        weights, counts, unscored_count = design.compute_weights(inputs), design.get_counts(inputs), 0
        if np.isnan(terms.sum()):
            missing = np.isnan(terms).any(axis=0)
            terms[:, missing], unscored_count = 0, int(missing.sum() if counts is None else counts[missing].sum())
        if weights is not None:
            terms *= weights
        if folds.is_random:
            sums = terms.sum(axis=1, keepdims=True)
        else:
            sums = np.array([np.bincount(inputs.get_categorical(FOLD).codes, row, folds.count) for row in terms])
        products = np.einsum("ik,jk->ij", terms if counts is None else terms / counts, terms)
    row_count = inputs.row_count if counts is None else int(counts.sum())
    return checksum, sums, products, row_count - unscored_count, unscored_count


def _predict_held_out(model: FoldedModel, inputs: Inputs) -> Array:
    fit, scale = model
    rows = CodedRows(fit.layout, fit.design.encode_inputs(inputs, responses=False))
    if scale is None:
        return fit.predict(rows)
    if scale.variance:
        scale = replace(scale, variance=fit.variances[rows.codes[0]])
    return scale.invert_transform(fit.predict(rows))
