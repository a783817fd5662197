"""center, scale, mean and sd."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.encoding.transforms.base import OptionError, TrainingSample, Transform, TransformState
from betahat.linalg.types import Array


@dataclass(frozen=True)
class Mean(Transform):
    scalar = True
    explicit = "write the numbers out, as in I((x - 50) / 10)"

    def learn(self, sample: TrainingSample, argument_count: int) -> TransformState:
        sums = sample.moments().products
        return {"mean": np.array((sums[0, 1] / sums[0, 0]).hi)}

    def columns(self, state: TransformState, x: Sequence[Array], precise: bool) -> list[Array]:
        return [state["mean"] + 0 * x[0]]


@dataclass(frozen=True)
class Center(Mean):
    def columns(self, state: TransformState, x: Sequence[Array], precise: bool) -> list[Array]:
        return [x[0] - state["mean"]]


@dataclass(frozen=True)
class StandardDeviation(Mean):
    def learn(self, sample: TrainingSample, argument_count: int) -> TransformState:
        moments = sample.moments()
        sums = moments.products
        squares = (sums[1, 1] - sums[0, 1] * sums[0, 1] / sums[0, 0]).hi
        varies = moments.minimum[1] < moments.maximum[1]
        sd = np.sqrt(max(squares, 0) / (sums.hi[0, 0] - 1)) if varies else 0.0
        return super().learn(sample, argument_count) | {"sd": np.array(sd)}

    def columns(self, state: TransformState, x: Sequence[Array], precise: bool) -> list[Array]:
        return [state["sd"] + 0 * x[0]]


@dataclass(frozen=True)
class Scale(StandardDeviation):
    def learn(self, sample: TrainingSample, argument_count: int) -> TransformState:
        state = super().learn(sample, argument_count)
        if not state["sd"]:
            raise OptionError("every row has the same value, so there is no spread to divide by.")
        return state

    def columns(self, state: TransformState, x: Sequence[Array], precise: bool) -> list[Array]:
        return [(x[0] - state["mean"]) / state["sd"]]
