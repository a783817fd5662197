"""Fold assignment: the fold of each row, and the folds that train the model for each test fold."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from betahat.accumulation.quantiles import compute_exact_quantiles
from betahat.accumulation.statistics import raise_no_usable_rows
from betahat.encoding.design import Design
from betahat.encoding.inputs import Inputs
from betahat.encoding.screening import DroppedRows, select_usable_rows
from betahat.errors import BetahatError, Option
from betahat.execution.scan import Scan, add_optional
from betahat.linalg.types import Array
from betahat.selection.hashing import compute_value_keys, hash_rows, mix_bits
from betahat.sources.categorical import Categorical
from betahat.sources.source import Chunk

FOLD = "(fold)"
_MAX_FOLDS = 500
_SHUFFLE_BITS = 10
_MAX_DUPLICATE_FRACTION = 0.05


class UnusableFoldsError(BetahatError):
    """The folds leave no row that can be scored."""


class UnstableFoldsError(BetahatError):
    """Two passes assigned a row to different folds."""


def check_fold_options(folds: int, seed: int) -> None:
    if not isinstance(folds, Integral) or not 2 <= folds <= _MAX_FOLDS:
        raise BetahatError(
            t"{Option('folds')} must be a whole number from 2 to {_MAX_FOLDS}, not {folds!r}.",
            "To leave out one row at a time, use a fit's loo_rmse().",
        )
    if not isinstance(seed, Integral) or seed < 0:
        raise BetahatError(t"{Option('seed')} must be a whole number of 0 or more, not {seed!r}.")


@dataclass(frozen=True, eq=False)
class Folds(ABC):
    """An assignment of rows to `count` folds. Indexes passed to methods count only the folds that have rows."""

    count: int
    # Whether folds are random samples of rows. If not, rows in a fold may be dependent, and folds may be empty.
    is_random: ClassVar[bool] = True
    # Folds below this index are used only for training.
    first_test_fold: ClassVar[int] = 0

    @abstractmethod
    def assign_rows(self, inputs: Inputs) -> Array:
        """Return the fold of each row of a whole chunk. A row with a missing value gets any fold."""

    def select_training_folds(self, test_fold: int, fold_count: int) -> Array:
        """Return a mask of the folds that train the model for `test_fold`."""
        return np.arange(fold_count) != test_fold

    def read_chunk(self, chunk: Chunk, names: Iterable[str]) -> Inputs:
        """Return the columns `names` of `chunk`, and its folds as the column FOLD."""
        inputs = Inputs(chunk, {name: chunk.read_column(name) for name in names}, chunk.row_count)
        return replace(
            inputs, values={**inputs.values, FOLD: Categorical(self.assign_rows(inputs), np.arange(self.count))}
        )

    def should_verify(self, scan: Scan) -> bool:
        """Return whether passes must compare `compute_checksum`, as `scan` may reorder or recompute its rows."""
        return self.is_random and not scan.source.has_stable_order


def compute_checksum(inputs: Inputs) -> int:
    """Return a sum over the rows from `read_chunk` that depends on each row's fold, but not on the row order."""
    return int((hash_rows(inputs, inputs.values) >> 24).sum())


@dataclass(frozen=True, eq=False)
class ShuffledFolds(Folds):
    """Each run of `count` consecutive rows is a random permutation of the folds, so no pass has to count the rows."""

    seed: int

    @cached_property
    def _permutations(self) -> Array:
        order = np.tile(np.arange(self.count, dtype=np.int32), (1 << _SHUFFLE_BITS, 1))
        return np.random.default_rng(self.seed).permuted(order, axis=1)

    def assign_range(self, start: int, row_count: int) -> Array:
        """Return the folds of `row_count` consecutive rows from index `start`."""
        first, skipped = divmod(start, int(self.count))
        runs: Array = np.arange(first, first + (skipped + row_count) // self.count + 1, dtype=np.uint64)
        # A hash of the run's index selects its permutation.
        runs = runs * 0x9E3779B97F4A7C15
        runs = (runs ^ (runs >> 30)) * 0xBF58476D1CE4E5B9 >> (64 - _SHUFFLE_BITS)
        return self._permutations.take(runs.view(np.int64), axis=0).ravel()[skipped : skipped + row_count]

    def assign_rows(self, inputs: Inputs) -> Array:
        return self.assign_range(inputs.chunk.start, inputs.row_count)


@dataclass(frozen=True, eq=False)
class HashedFolds(Folds):
    """A row's fold is a hash of its values, for a source whose row order changes between passes."""

    seed: int

    @staticmethod
    def from_rows(design: Design, scan: Scan, count: int, seed: int) -> HashedFolds:
        # Identical rows share a fold. If they are common, training folds lack whole combinations of values.
        distinct_count, row_count = _reduce_used_rows(design, scan, _count_distinct_rows, np.add)
        if row_count - distinct_count > _MAX_DUPLICATE_FRACTION * row_count:
            raise BetahatError(
                "The row order of `data` changes between passes, and too many rows have equal values to assign folds "
                "by value. Sort the query by a unique key, or collect it."
            )
        return HashedFolds(count, seed)

    def assign_rows(self, inputs: Inputs) -> Array:
        hashes = mix_bits(hash_rows(inputs, inputs.values) ^ np.uint64(int(self.seed) % 2**64))
        return (hashes % np.uint64(self.count)).astype(np.int32)


@dataclass(frozen=True, eq=False)
class GroupFolds(Folds):
    """All rows with one value of `column` are in one fold. The folds' numbers of groups differ by at most 1."""

    column: str
    group_keys: Array  # ascending
    group_folds: Array
    is_random = False

    @staticmethod
    def from_rows(design: Design, scan: Scan, column: str, count: int, seed: int) -> GroupFolds:
        keys = _reduce_used_rows(design, scan, partial(_find_group_keys, column), np.union1d)
        if len(keys) < 2:
            raise UnusableFoldsError(
                t"{Option('groups')} needs 2 or more groups, but column {column!r} has 1.", column=column
            )
        group_folds = (np.random.default_rng(seed).permutation(len(keys)) % count).astype(np.int32)
        return GroupFolds(min(count, len(keys)), column, keys, group_folds)

    def assign_rows(self, inputs: Inputs) -> Array:
        indexes = self.group_keys.searchsorted(compute_value_keys(inputs.values[self.column]))
        return self.group_folds.take(indexes, mode="clip")


@dataclass(frozen=True, eq=False)
class TimeFolds(Folds):
    """Expanding windows: consecutive periods of `column`, each predicted from all earlier ones."""

    column: str
    edges: Array  # the inclusive upper bound of each period but the last
    is_random = False
    first_test_fold = 1

    @staticmethod
    def from_rows(design: Design, scan: Scan, column: str, count: int) -> TimeFolds:
        """Cut at quantiles into `count` test periods and one initial period. Rows with equal times stay together."""

        def reduce_times(measure: Callable[..., Any], add: Callable[[Any, Any], Any] = operator.add) -> Any:
            return _reduce_used_rows(design, scan, partial(_measure_times, design, column, measure), add)

        if design.types[column].kind not in ("number", "date", "duration"):
            raise BetahatError(
                t"{Option('time')} needs a column of dates or numbers, but {column!r} is not one.",
                "Convert it.",
                column=column,
            )
        low, high, row_count = reduce_times(_compute_extent, _merge_extents)
        if not np.isfinite([low, high]).all():
            raise BetahatError(
                t"{Option('time')} needs finite values, but column {column!r} has an infinite one.", column=column
            )
        if low == high:
            raise UnusableFoldsError(
                t"{Option('time')} needs 2 or more distinct times, but column {column!r} has 1.", column=column
            )
        edges = compute_exact_quantiles(reduce_times, np.arange(1, count + 1) / (count + 1), low, high, row_count)
        # An edge at the maximum would leave the last period empty.
        edges = np.unique(np.minimum(edges, np.nextafter(high, low)))
        return TimeFolds(len(edges) + 1, column, edges)

    def assign_rows(self, inputs: Inputs) -> Array:
        return self.edges.searchsorted(inputs.get_numbers(self.column)).astype(np.int32)

    def select_training_folds(self, test_fold: int, fold_count: int) -> Array:
        return np.arange(fold_count) < test_fold


def _reduce_used_rows(
    design: Design, scan: Scan, function: Callable[[Inputs], Any], add: Callable[[Any, Any], Any]
) -> Any:
    """Return the sum of `work` over the rows that a fit of `design` uses."""
    total = scan.map_reduce(
        design.types, len(design.types), partial(_apply_to_used_rows, design, function), partial(_add_results, add)
    )
    result, dropped = total or (None, DroppedRows())
    if result is None:
        raise_no_usable_rows(dropped)
    return result


def _apply_to_used_rows(design: Design, function: Callable[[Inputs], Any], chunk: Chunk) -> tuple[Any, DroppedRows]:
    inputs, dropped = select_usable_rows(design, design.read_inputs(chunk))
    return function(inputs) if inputs.row_count else None, dropped


def _add_results(add: Callable[[Any, Any], Any], first: tuple, second: tuple) -> tuple[Any, DroppedRows]:
    return add_optional(add, first[0], second[0]), first[1] + second[1]


def _count_distinct_rows(inputs: Inputs) -> Array:
    return np.array([len(np.unique(hash_rows(inputs, inputs.values))), inputs.row_count])


def _find_group_keys(column: str, inputs: Inputs) -> Array:
    return np.unique(compute_value_keys(inputs.values[column]))


def _measure_times(design: Design, column: str, measure: Callable[..., Any], inputs: Inputs) -> Any:
    return measure([inputs.get_numbers(column).astype(np.float64, copy=False)], design.get_counts(inputs))


def _compute_extent(values: list[Array], counts: Array | None) -> tuple[float, float, int]:
    return values[0].min(), values[0].max(), len(values[0]) if counts is None else int(counts.sum())


def _merge_extents(first: tuple, second: tuple) -> tuple[float, float, int]:
    return min(first[0], second[0]), max(first[1], second[1]), first[2] + second[2]
