"""A scatter plot in bounded memory: every point of a small table, otherwise bin counts and the isolated points.

Bin widths are powers of two, so the grids of different chunks nest. Scatters therefore add in a single pass,
with no range known in advance, and the sum does not depend on how the rows were split.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat.inference.training import FittedRows
from betahat.linalg.types import Array

MAX_EXACT_POINTS = 3000
# A point is isolated if the count of its bin is at most this.
_MAX_ISOLATED_COUNT = 2
_MAX_ISOLATED_POINTS = 800


@dataclass(frozen=True)
class BinGrid:
    """At most `max_bin_count` equal bins that cover a range."""

    low: float
    high: float
    max_bin_count: int

    @property
    def exponent(self) -> int:
        # Bins stay far wider than the rounding error of the values.
        min_width = max(abs(self.low), abs(self.high), 1e-200) * 2.0**-40
        return math.ceil(math.log2(max((self.high - self.low) / (self.max_bin_count - 1), min_width)))

    @property
    def width(self) -> float:
        return 2.0**self.exponent

    @property
    def first_index(self) -> int:
        return math.floor(self.low / self.width)

    @property
    def bin_count(self) -> int:
        return math.floor(self.high / self.width) - self.first_index + 1

    @property
    def centres(self) -> Array:
        return (self.first_index + np.arange(self.bin_count) + 0.5) * self.width

    def find_bins(self, values: Array) -> Array:
        scaled = values * (1 / self.width)
        np.floor(scaled, out=scaled)
        scaled -= self.first_index
        return scaled.astype(np.intp)

    def __or__(self, other: BinGrid) -> BinGrid:
        return BinGrid(min(self.low, other.low), max(self.high, other.high), self.max_bin_count)


class Points(NamedTuple):
    x: Array
    y: Array
    row: Array  # the global row index
    frequencies: Array

    def take_points(self, indices: Array) -> Points:
        return Points(*(values[indices] for values in self))


@dataclass(frozen=True)
class BinnedScatter:
    x_grid: BinGrid
    y_grid: BinGrid
    point_count: int  # ignoring frequencies
    counts: Array  # (x bins, y bins)
    sums: Array  # for each x bin: the weight, and the weighted sums of x and of y
    points: Points

    @staticmethod
    def from_points(rows: FittedRows, x: Array, y: Array, shape: tuple[int, int] = (200, 128)) -> BinnedScatter | None:
        """Drop non-finite points, and return None if no point remains."""
        x, y = x.astype(np.float64, copy=False), y.astype(np.float64, copy=False)
        row_indices, frequencies, weights = rows.inputs.get_row_indices(), rows.counts, rows.weights
        if not math.isfinite(x.sum() + y.sum()):
            if not (kept := np.isfinite(x) & np.isfinite(y)).any():
                return None
            x, y, row_indices = x[kept], y[kept], row_indices[kept]
            frequencies, weights = (None if values is None else values[kept] for values in (frequencies, weights))
        extreme_indices = _find_extreme_indices(x, y)
        x_grid = BinGrid(x.item(extreme_indices[0]), x.item(extreme_indices[1]), shape[0])
        y_grid = BinGrid(y.item(extreme_indices[2]), y.item(extreme_indices[3]), shape[1])
        x_bins = x_grid.find_bins(x)
        bin_indices = x_bins * y_grid.bin_count + y_grid.find_bins(y)
        counts = np.bincount(bin_indices, frequencies, x_grid.bin_count * y_grid.bin_count).astype(np.float64)
        summands = (None, x, y) if weights is None else (weights, weights * x, weights * y)
        sums = np.array([np.bincount(x_bins, values, x_grid.bin_count) for values in summands], dtype=np.float64)
        kept = _select_retained_points((counts <= _MAX_ISOLATED_COUNT)[bin_indices], extreme_indices, len(x))
        frequencies = np.ones(len(kept)) if frequencies is None else frequencies[kept]
        points = Points(x[kept], y[kept], row_indices[kept], frequencies)
        return BinnedScatter(x_grid, y_grid, len(x), counts.reshape(x_grid.bin_count, y_grid.bin_count), sums, points)

    def __add__(self, other: BinnedScatter) -> BinnedScatter:
        x_grid, y_grid = self.x_grid | other.x_grid, self.y_grid | other.y_grid
        counts, sums = np.zeros((x_grid.bin_count, y_grid.bin_count)), np.zeros((3, x_grid.bin_count))
        for scatter in (self, other):
            x_bins = x_grid.find_bins(scatter.x_grid.centres)
            np.add.at(counts, np.ix_(x_bins, y_grid.find_bins(scatter.y_grid.centres)), scatter.counts)
            np.add.at(sums.T, x_bins, scatter.sums.T)
        points = Points(*map(np.concatenate, zip(self.points, other.points, strict=True)))
        point_count = self.point_count + other.point_count
        is_isolated = counts[x_grid.find_bins(points.x), y_grid.find_bins(points.y)] <= _MAX_ISOLATED_COUNT
        retained = _select_retained_points(is_isolated, _find_extreme_indices(points.x, points.y), point_count)
        return BinnedScatter(x_grid, y_grid, point_count, counts, sums, points.take_points(retained))

    def drop_positions(self) -> BinnedScatter:
        """Return the scatter with NaN for row indices, which identify nothing in an unordered query."""
        return replace(self, points=self.points._replace(row=np.full(len(self.points.row), np.nan)))

    @property
    def is_complete(self) -> bool:
        """Whether `points` contains every point."""
        return self.point_count <= MAX_EXACT_POINTS

    def split_points(self) -> tuple[Points, Array]:
        """Return the points to draw one by one, outermost first if they are many, and the counts of the rest."""
        points, remaining_counts = self.points, self.counts.copy()
        bin_indices = self.x_grid.find_bins(points.x), self.y_grid.find_bins(points.y)
        if not self.is_complete and len(points.x) > _MAX_ISOLATED_POINTS:
            x_depths, y_depths = (_compute_depths(self.counts.sum(axis=axis)) for axis in (1, 0))
            depth = np.minimum(x_depths[bin_indices[0]], y_depths[bin_indices[1]])
            depth[_find_extreme_indices(points.x, points.y)] = -1
            indices = np.argsort(depth, kind="stable")[:_MAX_ISOLATED_POINTS]
            points, bin_indices = points.take_points(indices), (bin_indices[0][indices], bin_indices[1][indices])
        np.subtract.at(remaining_counts, bin_indices, points.frequencies)
        return points, remaining_counts

    def compute_means(self, by_level: bool = False) -> tuple[Array, Array]:
        """Return the weighted means of x and y in groups of x bins, or for each level if `by_level`."""
        row_counts = self.counts.sum(axis=1)
        if by_level:
            bins = np.rint(self.x_grid.centres).clip(0).astype(np.intp)
        else:
            bins = _group_bins(row_counts, min(max(round(math.sqrt(self.point_count) / 1.5), 2), 30))
        weight, x, y = (np.bincount(bins, values) for values in self.sums)
        is_nonempty = weight > 0
        x_means, y_means = (sums[is_nonempty] / weight[is_nonempty] for sums in (x, y))
        return np.flatnonzero(is_nonempty) if by_level else x_means, y_means


def _find_extreme_indices(x: Array, y: Array) -> list[int]:
    return [int(x.argmin()), int(x.argmax()), int(y.argmin()), int(y.argmax())]


def _select_retained_points(is_isolated: Array, extreme_indices: list[int], point_count: int) -> Array:
    is_isolated[extreme_indices] = True
    return np.flatnonzero(is_isolated) if point_count > MAX_EXACT_POINTS else np.arange(len(is_isolated))


def _compute_depths(counts: Array) -> Array:
    """Return the cumulative count from each bin of a histogram to its nearer end."""
    return np.minimum(np.cumsum(counts), np.cumsum(counts[::-1])[::-1])


def _group_bins(row_counts: Array, group_count: int) -> Array:
    """Return the group of each bin. Equal widths would leave noisy means in the tails, and equal counts none there."""
    roots = np.sqrt(row_counts)
    return ((np.cumsum(roots) - roots / 2) / roots.sum() * group_count).astype(np.intp)
