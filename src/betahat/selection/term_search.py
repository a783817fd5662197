"""Forward, backward and exhaustive searches for the subset of terms with the lowest criterion."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.linalg.types import Array
from betahat.selection.subsets import SweptModels

# Added to the criterion for each term, so that of two models that are equal but for rounding the smaller wins.
_TERM_COST = 1e-11
_MAX_BATCH_ENTRIES = 1 << 17


@dataclass(frozen=True, eq=False)
class TermSearch:
    """The criterion is log(squared errors) + rank_cost * rank. A subset is a mask of the terms."""

    null_model: SweptModels  # its remaining columns are those of each term in turn
    column_counts: Array  # by term
    requires: Array  # [i, j] is True if term i can be in a model only with term j
    rank_cost: float
    row_count: int

    @cached_property
    def _term_columns(self) -> list[Array]:
        return np.split(np.arange(self.column_counts.sum()), np.cumsum(self.column_counts)[:-1])

    def _list_columns(self, terms: Sequence[int] | Array) -> Array:
        return np.concatenate([*(self._term_columns[term] for term in terms), [-1]])

    def _compute_scores(self, errors: Array, ranks: Array, term_counts: Array | int) -> Array:
        ranks, min_error = ranks.max(axis=1), max(self.null_model.min_pivots[-1], 1e-300)
        scores = np.log(errors.clip(min_error)) + self.rank_cost * ranks + _TERM_COST * term_counts
        return np.where(ranks < self.row_count, scores, np.inf)

    def _score_model(self, model: SweptModels, term_count: int) -> float:
        return self._compute_scores(model.errors, model.ranks, term_count).item()

    def _score_subset(self, subset: Array) -> float:
        columns = self._list_columns(np.flatnonzero(subset))
        return self._score_model(self.null_model.take_columns(columns).add_columns(len(columns) - 1), subset.sum())

    def search_forward(self) -> Array:
        """Add the term that lowers the criterion most, until none does."""
        subset, model = np.zeros(len(self.column_counts), dtype=bool), self.null_model
        while len(candidates := np.flatnonzero(~subset & ~self.requires[:, ~subset].any(axis=1))):
            column_terms = np.repeat(np.flatnonzero(~subset), self.column_counts[~subset])
            columns = [np.flatnonzero(column_terms == term) for term in candidates]
            extended = (model.take_columns(np.append(each, -1)).add_columns(len(each)) for each in columns)
            scores = [self._score_model(each, subset.sum() + 1) for each in extended]
            best = int(np.argmin(scores))
            if scores[best] >= self._score_model(model, subset.sum()):
                break
            order = np.append(np.argsort(column_terms != candidates[best], kind="stable"), -1)
            subset[candidates[best]], model = True, model.take_columns(order).add_columns(len(columns[best]))
        return subset

    def search_backward(self) -> Array:
        """Remove the term whose removal lowers the criterion most, until no removal does."""
        subset = np.ones(len(self.column_counts), dtype=bool)
        score = self._score_subset(subset)
        while len(terms := np.flatnonzero(subset)):
            scores = np.where(self.requires[subset].any(axis=0)[terms], np.inf, self._score_removals(terms))
            if scores.min() >= score:
                break
            subset[terms[scores.argmin()]], score = False, scores.min()
        return subset

    def _score_removals(self, terms: Array) -> Array:
        """Return the score of `terms` without each of them."""
        models = _iter_removals(self.null_model.take_columns(self._list_columns(terms)), self.column_counts[terms])
        return np.array([self._score_model(model, len(terms) - 1) for model in models])

    def search_best(self) -> Array:
        """Return the subset with the lowest criterion, by branch and bound on batches of models."""
        best_subset = self.search_forward()
        best_score, term_count = self._score_subset(best_subset), len(best_subset)
        if not term_count:
            return best_subset
        # Deciding the terms that matter most first prunes the largest branches.
        order = np.argsort(-self._score_removals(np.arange(term_count)), kind="stable")
        stack = [(0, self.null_model.take_columns(self._list_columns(order)), np.zeros((1, term_count), dtype=bool))]
        while stack:
            depth, models, subsets = stack.pop()
            bounds = self._compute_scores(models.compute_error_bounds(), models.ranks, subsets.sum(axis=1))
            if not (is_open := bounds < best_score).any():
                continue
            if depth == term_count:
                best_score, best_subset = bounds.min(), subsets[bounds.argmin()]
                continue
            term, decided = order[depth], order[:depth]
            can_include = is_open & subsets[:, decided[self.requires[term, decided]]].all(axis=1)
            can_exclude = is_open & ~subsets[:, self.requires[:, term]].any(axis=1)
            included = models.take_models(can_include).add_columns(self.column_counts[term])
            excluded = models.take_models(can_exclude).take_columns(slice(self.column_counts[term], None))
            models = included.concatenate_models(excluded)
            subsets = np.concatenate([subsets[can_include] | (np.arange(term_count) == term), subsets[can_exclude]])
            batch_size = max(_MAX_BATCH_ENTRIES // int(np.prod(models.test.shape[1:])), 1)
            batches = [slice(start, start + batch_size) for start in range(0, len(subsets), batch_size)]
            stack += [(depth + 1, models.take_models(batch), subsets[batch]) for batch in reversed(batches)]
        return best_subset


def _iter_removals(model: SweptModels, column_counts: Array) -> Iterator[SweptModels]:
    """Yield `model` with all its remaining terms but one, for each in turn.

    Halving shares most of the sweeps, and unlike a reverse sweep it restores columns that a removed term aliased.
    """
    if len(column_counts) == 1:
        yield model
        return
    first, second = np.array_split(column_counts, 2)
    order = np.append(np.roll(np.arange(column_counts.sum()), -first.sum()), -1)
    yield from _iter_removals(model.take_columns(order).add_columns(second.sum()), first)
    yield from _iter_removals(model.add_columns(first.sum()), second)
