"""rbf: Gaussian radial basis functions, on a grid of centres or on explicit ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from betahat import limits
from betahat.encoding.transforms.base import (
    OptionError,
    TrainingSample,
    Transform,
    TransformState,
    check_integer,
    check_numbers,
    compute_training_range,
)
from betahat.linalg.types import Array


@dataclass(frozen=True)
class Radial(Transform):
    """Of several columns, k centres along each make a grid, and each column has its own width."""

    k: Any = None
    centers: Any = None
    width: Any = None

    multivariate = True
    explicit = "give explicit centres, as in rbf(x, centers=[0, 5, 10])"

    def check_options(self, argument_count: int) -> None:
        if (self.k is None) == (self.centers is None):
            raise OptionError("give either the number of centres or centers=[...].")
        if self.centers is not None:
            self._parse_centers(argument_count)
        elif check_integer("k", self.k, 1, limits.MAX_BASIS_COLUMNS) ** argument_count > limits.MAX_BASIS_COLUMNS:
            raise OptionError(f"the grid would have more than {limits.MAX_BASIS_COLUMNS:,} centres.")
        if self.width is not None:
            widths = check_numbers("width", self.width, argument_count)
            if len(widths) not in (1, argument_count) or widths.min() <= 0:
                raise OptionError("width must be a positive number, or one for each column.")

    def _parse_centers(self, argument_count: int) -> Array:
        raw_points = self.centers if isinstance(self.centers, tuple) else (self.centers,)
        points = [check_numbers("each centre", point, argument_count) for point in raw_points]
        if not 0 < len(points) <= limits.MAX_BASIS_COLUMNS or any(len(point) != argument_count for point in points):
            raise OptionError(
                f"centers must list 1 to {limits.MAX_BASIS_COLUMNS:,} points, with a number for each column."
            )
        return np.array(points)

    def size(self, argument_count: int) -> int:
        return int(self.k) ** argument_count if self.centers is None else len(self._parse_centers(argument_count))

    def learn(self, sample: TrainingSample, argument_count: int) -> TransformState:
        state = {}
        if self.centers is None:
            low, high = state["range"] = compute_training_range(sample)
            axes = np.linspace(low, high, int(self.k)).T if self.k > 1 else ((low + high) / 2)[:, None]
            centers, spacing = np.array(list(product(*axes))), (high - low) / max(self.k - 1, 1)
        else:
            centers = self._parse_centers(argument_count)
            spacing = np.ptp(centers, axis=0) / [max(len(np.unique(axis)) - 1, 1) for axis in centers.T]
        widths = spacing if self.width is None else np.broadcast_to(self.width, argument_count).copy()
        if not widths.all():
            raise OptionError("the centres have no spacing to take a width from. Give width=.")
        return state | {"centers": centers, "widths": widths}

    def columns(self, state: TransformState, x: Sequence[Array], precise: bool) -> list[Array]:
        columns = np.empty((len(state["centers"]), len(x[0])))
        for center, column in zip(state["centers"], columns, strict=True):
            _compute_log_gaussian(x[0], center[0], state["widths"][0], column)
            for values, coordinate, width in zip(x[1:], center[1:], state["widths"][1:], strict=True):
                column += _compute_log_gaussian(values, coordinate, width)
            np.exp(column, out=column)
        return list(columns)


def _compute_log_gaussian(x: Array, center: float, width: float, out: Array | None = None) -> Array:
    distance = np.subtract(x, center, out=out)
    distance *= distance
    distance *= -0.5 / width**2
    return distance
