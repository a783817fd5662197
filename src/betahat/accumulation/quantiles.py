"""Exact quantiles of any number of rows, in bounded memory, however the rows are split.

Floats are read as integers in the same order. Each pass counts the rows in narrow ranges of those integers,
within the ranges that the previous pass selected for the requested ranks, until each range is a single value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.encoding.transforms.base import OptionError
from betahat.linalg.types import Array

_BIN_BITS = 16
# A range with at most this many rows has a bin for each distinct value.
_MAX_UNBINNED_ROWS = 1 << 16


class _KeyRange(NamedTuple):
    low: int
    high: int
    row_count: int  # an upper bound

    @property
    def shift(self) -> int:
        return 0 if self.row_count <= _MAX_UNBINNED_ROWS else max((self.high - self.low).bit_length() - _BIN_BITS, 0)


@dataclass(frozen=True)
class _Histograms:
    """For each range, its occupied bins in order, and the rows in each."""

    ranges: list[tuple[Array, Array]]

    def __add__(self, other: _Histograms) -> _Histograms:
        pairs = zip(self.ranges, other.ranges, strict=True)
        return _Histograms(
            [_count_by_bin(np.concatenate([a[0], b[0]]), np.concatenate([a[1], b[1]])) for a, b in pairs]
        )


def compute_exact_quantiles(
    reduce_rows: Callable[[Any], Any], probabilities: Array, low: float, high: float, row_count: int
) -> Array:
    """Return R's type 7 quantiles of the values from low to high. `reduce_rows` sums a measure over all rows."""
    ends = _convert_to_keys(np.array([low, high], dtype=np.float64))
    full_range = _KeyRange(int(ends[0]), int(ends[1]), row_count)
    histograms = {full_range: reduce_rows(partial(_compute_histograms, [full_range])).ranges[0]}
    if not (n := int(histograms[full_range][1].sum())):
        raise OptionError("no value lies inside the boundary.")
    ranks = (n - 1) * probabilities
    lower_ranks = np.floor(ranks + 1e-9)
    targets = [
        (full_range, rank) for rank in np.concatenate([lower_ranks, np.minimum(lower_ranks + 1, n - 1)]).tolist()
    ]
    while True:
        targets = [
            _narrow_range(span, rank, *histograms[span]) if span in histograms else (span, rank)
            for span, rank in targets
        ]
        if not (unresolved := sorted({span for span, _ in targets if span.low < span.high})):
            break
        histograms = dict(zip(unresolved, reduce_rows(partial(_compute_histograms, unresolved)).ranges, strict=True))
    first, second = np.split(_flip_negative(np.array([span.low for span, _ in targets])).view(np.float64), 2)
    return first + np.maximum(ranks - lower_ranks, 0) * (second - first)


def _flip_negative(bits: Array) -> Array:
    return bits ^ ((bits >> 63) & (2**63 - 1))


def _convert_to_keys(values: Array) -> Array:
    return _flip_negative((values + 0.0).view(np.int64))


def _count_by_bin(bins: Array, counts: Array | None) -> tuple[Array, Array]:
    if len(bins) and bins.min() >= 0 and bins.max() <= 1 << _BIN_BITS:
        totals = np.bincount(bins, counts)
        return np.flatnonzero(totals), totals[totals > 0]
    if counts is None:
        return np.unique(bins, return_counts=True)
    distinct, codes = np.unique(bins, return_inverse=True)
    return distinct, np.bincount(codes, counts)


def _compute_histograms(spans: list[_KeyRange], values: list[Array], counts: Array | None) -> _Histograms:
    keys, histograms = _convert_to_keys(values[0]), []
    for span in spans:
        is_inside = (keys >= span.low) & (keys <= span.high)
        rows = slice(None) if is_inside.all() else np.flatnonzero(is_inside)
        bins = (keys[rows] >> span.shift) - _get_first_bin(span)
        histograms.append(_count_by_bin(bins, None if counts is None else counts[rows]))
    return _Histograms(histograms)


def _get_first_bin(span: _KeyRange) -> int:
    return span.low >> span.shift if span.shift else 0


def _narrow_range(span: _KeyRange, rank: float, bins: Array, counts: Array) -> tuple[_KeyRange, float]:
    """Return the bin that contains the value of `rank`, and its rank within that bin."""
    ends = np.cumsum(counts)
    index = int(np.searchsorted(ends, rank, "right"))
    low = (int(bins[index]) + _get_first_bin(span)) << span.shift
    high = low + (1 << span.shift) - 1
    return _KeyRange(max(low, span.low), min(high, span.high), int(counts[index])), rank - (ends[index] - counts[index])
