"""fourier: the harmonics of a seasonal cycle."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat import limits
from betahat.encoding.transforms.base import OptionError, TrainingSample, Transform, TransformState, check_integer
from betahat.linalg.types import Array


@dataclass(frozen=True)
class Fourier(Transform):
    """The sine and then the cosine of 2πkx / period, for k from 1 to `order`."""

    period: Any = 365.25
    order: Any = 3

    explicit = "use the same period and order"

    def check_options(self, argument_count: int) -> None:
        if type(self.period) is not float or not 0 < self.period < math.inf:
            raise OptionError(f"period must be a positive number, in days for a date, not {self.period!r}.")
        check_integer("order", self.order, 1, limits.MAX_BASIS_COLUMNS // 2)

    def size(self, argument_count: int) -> int:
        return 2 * int(self.order)

    def learn(self, sample: TrainingSample, argument_count: int) -> TransformState:
        return {}

    def columns(self, state: TransformState, x: Sequence[Array], precise: bool) -> list[Array]:
        phase = np.mod(x[0], self.period)  # exact, so a large x loses no digits
        columns = []
        for harmonic in range(1, int(self.order) + 1):
            half_turns = 2 * harmonic * phase / self.period
            columns += [_compute_sinpi(half_turns), _compute_sinpi(half_turns + 0.5)]
        return columns


def _compute_sinpi(x: Array) -> Array:
    """sin(πx), exactly 0 at integers. Rounding noise there would pass for a column at order = period / 2."""
    nearest = np.rint(x)
    return np.sin(np.pi * (x - nearest)) * (1 - 2 * (nearest % 2))
