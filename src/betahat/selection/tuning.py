"""The passes over the rows that a solver's hyperparameter search needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from betahat.encoding.screening import select_usable_rows
from betahat.estimation.estimate import Estimate, Search
from betahat.estimation.splits import Split
from betahat.execution.scan import Scan
from betahat.inference.training import FittedRows, RowMaps, TrainingRows
from betahat.linalg.types import Array
from betahat.selection.fold_sums import FoldSums, get_source_columns
from betahat.selection.folds import FOLD, Folds
from betahat.sources.source import Chunk


def tune_estimate(estimate: Estimate, search: Search, scan: Scan) -> Estimate:
    """Run `search`, the result of `estimate.solver.start_search`, and solve with the hyperparameters it selects."""
    training = TrainingRows(estimate, scan)
    while isinstance(step := search.apply_scores(training.map_reduce(search.score_rows)), Search):
        search = step
    return step.solve(estimate.equations, estimate.target)


def iter_splits(sums: FoldSums, mask: Array | None = None) -> Iterator[Split]:
    """Yield the splits that cross-validate within the folds in `mask`, by default all."""
    mask = np.ones(len(sums.row_counts), dtype=bool) if mask is None else mask
    for fold, training_mask in zip(sums.test_folds, sums.training_masks, strict=True):
        if mask[fold] and (training_mask := training_mask & mask).any():
            combined_mask = training_mask | (np.arange(len(mask)) == fold)
            combined = sums.build_equations(combined_mask)[0] if sums.design.structure.absorbed else None
            yield Split(sums.build_equations(training_mask)[0], sums.test_grams[..., fold], combined)


def tune_on_folds(estimate: Estimate, sums: FoldSums, mask: Array | None = None) -> Estimate:
    """Solve again after cross-validating within the folds in `mask`, if the solver needs that and there are several."""
    if not estimate.solver.needs_folds or (mask is not None and mask.sum() < 2):
        return estimate
    return estimate.solver.tune_on_folds(estimate, iter_splits(sums, mask)).solve(estimate.equations, estimate.target)


def tune_fold_estimates(
    sums: FoldSums, scan: Scan, fits: Sequence[tuple[Estimate, Array]], training_masks: Sequence[Array]
) -> list[tuple[Estimate, Array]]:
    """Tune several fits of `sums` in shared passes, each on the folds in its training mask.

    Each of `fits` is an estimate and the mask of its absorbed levels.
    """
    pairs = zip(fits, training_masks, strict=True)
    results = [(tune_on_folds(estimate, sums, mask), level_mask) for (estimate, level_mask), mask in pairs]
    searches = {}
    maps = [RowMaps(_index_by_all_levels(*fit)) for fit in fits]
    for index, row_maps in enumerate(maps):
        if search := row_maps.estimate.solver.start_search(row_maps.estimate):
            searches[index] = search
    while searches:
        tasks = [(search, maps[index], training_masks[index]) for index, search in searches.items()]
        score_chunk = partial(_score_training_folds, sums.folds, tasks)
        scores = scan.map_reduce(
            get_source_columns(sums.design), 2 * sums.design.structure.dense_count + 4, score_chunk
        )
        assert scores is not None
        for index, fold_scores in zip(list(searches), scores, strict=True):
            step = searches.pop(index).apply_scores(fold_scores)
            if isinstance(step, Search):
                searches[index] = step
            else:
                estimate, level_mask = fits[index]
                results[index] = step.solve(estimate.equations, estimate.target), level_mask
    return results


def _index_by_all_levels(estimate: Estimate, level_mask: Array) -> Estimate:
    """Return `estimate` with an entry for each of the layout's absorbed levels. It has only those in `level_mask`."""
    fixed_effects = estimate.equations.fixed_effects.select_levels(level_mask)
    return replace(estimate, equations=replace(estimate.equations, fixed_effects=fixed_effects))


def _score_training_folds(folds: Folds, tasks: list[tuple[Search, RowMaps, Array]], chunk: Chunk) -> Array:
    """Return a 1-D object array with the scores of each task, so that the results of chunks add elementwise."""
    estimate = tasks[0][1].estimate
    inputs = select_usable_rows(estimate.design, folds.read_chunk(chunk, get_source_columns(estimate.design)))[0]
    fold_indexes = estimate.layout.codings[0].encode_levels(inputs.get_categorical(FOLD))
    scores = np.zeros(len(tasks), dtype=object)
    for index, (search, maps, mask) in enumerate(tasks):
        if len(row_indexes := np.flatnonzero(mask[fold_indexes])):
            scores[index] = search.score_rows(FittedRows(maps, inputs.take_rows(row_indexes)))
    return scores
