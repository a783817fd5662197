"""Prediction errors on rows that have a response, from sums that add across chunks."""

from contextlib import suppress
from functools import partial
from typing import TypedDict

import numpy as np

from betahat.encoding.expressions import evaluate_floats
from betahat.encoding.inputs import Inputs
from betahat.encoding.screening import find_zero_weights
from betahat.errors import BetahatError, check_choice, format_count, issue_warning
from betahat.execution.scan import Scan, add_tuples
from betahat.formula.syntax import Node
from betahat.inference.original_scale import strip_transform
from betahat.inference.result import FitResult
from betahat.linalg.columns import broadcast_ones
from betahat.linalg.distributions import compute_t_critical
from betahat.linalg.gram import Gram
from betahat.prediction.new_rows import FlagSummary, check_input_types
from betahat.prediction.predictor import Predictor
from betahat.sources.source import Chunk

# The columns whose cross-products are summed.
_ONES, _OBSERVED, _ABSOLUTE_ERROR, _HAS_LIMITS, _IS_COVERED = _COLUMNS = range(5)


class Metrics(TypedDict):
    rmse: float
    mae: float
    r2: float
    coverage: float
    n: int
    n_unscored: int


def compute_test_metrics(result: FitResult, scan: Scan, level: float, original_scale: bool | str) -> Metrics:
    check_choice("original_scale", original_scale, [False, True, "median", "mean"])
    compute_t_critical(level, 1)  # validates `level`
    design, response = result.estimate.design, result.estimate.response
    if original_scale:
        response = strip_transform(response)
    scale = response is not result.estimate.response and original_scale
    predictor = Predictor(result, None, level, scale)
    with suppress(BetahatError):  # a fit without intervals has no coverage
        predictor = Predictor(result, "prediction", level, scale).bind_source(scan.source)
    names = [*response.list_columns(), *(name for name in design.options.weight_columns if name in scan.source.names)]
    types = {name: design.types[name] for name in names if name in design.types}
    columns = predictor.columns | types
    check_input_types(result.estimate.design, columns, scan.source)
    score_chunk = partial(_score_chunk, predictor, response, list(types))
    total = scan.map_reduce(columns, design.structure.dense_count + 10, score_chunk, add_tuples)
    if total is None:
        raise BetahatError("There is no row to score, because the table is empty.")
    gram, scored_count, unscored_count, no_response_count, flags = total
    messages = flags.format_messages(predictor)
    if no_response_count:
        messages.append(f"{response.label} is missing or not finite in {format_count(no_response_count, 'row')}.")
    if not scored_count:
        raise BetahatError(" ".join(["No row can be scored.", *messages]))
    for message in messages:
        issue_warning(message)
    products, sums = gram.products, gram.products.hi
    weight, rss = sums[_ONES, _ONES], sums[_ABSOLUTE_ERROR, _ABSOLUTE_ERROR]
    tss = (
        products[_OBSERVED, _OBSERVED]
        - products[_ONES, _OBSERVED] * (products[_ONES, _OBSERVED] / products[_ONES, _ONES])
    ).hi
    limits_weight = sums[_ONES, _HAS_LIMITS]
    return Metrics(
        rmse=float(np.sqrt(rss / weight)),
        mae=float(sums[_ONES, _ABSOLUTE_ERROR] / weight),
        r2=float(1 - rss / tss) if gram.minimum[_OBSERVED] < gram.maximum[_OBSERVED] else np.nan,
        coverage=float(sums[_ONES, _IS_COVERED] / limits_weight) if limits_weight else np.nan,
        n=scored_count,
        n_unscored=unscored_count,
    )


def _score_chunk(
    predictor: Predictor, response: Node, names: list[str], chunk: Chunk
) -> tuple[Gram, int, int, int, FlagSummary]:
    """Return the cross-products, the row counts (scored, unscored, without a response), and the flags."""
    design = predictor.result.estimate.design
    (predicted, *limits), flags = predictor(chunk)
    inputs = Inputs(chunk, {name: chunk.read_column(name) for name in names}, chunk.row_count)
    find_zero_weights(design, inputs)  # validates the weights and counts
    precisions, counts = (
        inputs.get_numbers(name).astype(np.float64) if name in inputs.values else np.ones(chunk.row_count)
        for name in (design.options.weights or "", design.options.freq or "")
    )
    observed, weights = evaluate_floats(response, inputs, design.transform_state), precisions * counts
    is_scored = np.isfinite(observed) & np.isfinite(predicted) & (weights > 0)
    gram = Gram.create_empty(len(_COLUMNS))
    if is_scored.any():
        lower, upper = limits or np.full((2, chunk.row_count), np.nan)
        with np.errstate(all="ignore"):
            columns = observed, np.abs(observed - predicted), lower <= upper, (lower <= observed) & (observed <= upper)
        scored = [column[is_scored].astype(np.float64) for column in columns]
        gram = Gram.from_columns([broadcast_ones(len(scored[0])), *scored], weights[is_scored], exact=True)
    scored_count, unscored_count, no_response_count = (
        int(np.nan_to_num(counts[mask], nan=1).sum()) for mask in (is_scored, ~is_scored, ~np.isfinite(observed))
    )
    return gram, scored_count, unscored_count, no_response_count, FlagSummary.from_flags(chunk, flags)
