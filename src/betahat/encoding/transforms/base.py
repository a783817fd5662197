"""The Transform interface, and the statistics of the training rows that a transform can request."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from betahat.errors import BetahatError
from betahat.linalg.columns import Column
from betahat.linalg.gram import Gram
from betahat.linalg.types import Array

# A transform's fitted state, as arrays of floats, so that it can be saved as plain data.
TransformState = dict[str, Array]


class OptionError(BetahatError):
    """An invalid option, or one that the data cannot satisfy. The caller adds the location in the formula."""


class TrainingSample(Protocol):
    """A function's arguments over the rows that the fit uses, each counted as often as it occurs."""

    @property
    def available(self) -> bool:
        """False if the rows cannot be read ahead of the fit, in which case the methods raise."""

    def moments(self) -> Gram:
        """Return the exact sums of the ones and the arguments, and their ranges."""

    def gram(self, columns: Callable[[Array], Sequence[Column]]) -> Gram:
        """Return the sums of the ones and these functions of the first argument."""

    def quantiles(self, probabilities: Array, within: Array | None = None) -> Array:
        """Return exact quantiles of the first argument (R's type 7), perhaps of those in a closed range."""


class Transform(ABC):
    """Subclasses are frozen dataclasses whose fields are the options that a formula can give."""

    scalar: ClassVar[bool] = False  # it gives one column, and can be used in arithmetic
    multivariate: ClassVar[bool] = False
    # How far past the training range a new value may lie without a warning, as a fraction of that range.
    extrapolation_margin: ClassVar[float] = 0.5
    # The remedy for when the transform cannot be fitted: on a stream, or for fits that are to be merged.
    explicit: ClassVar[str]

    def check_options(self, argument_count: int) -> None:  # noqa: B027
        """Raise an OptionError if the options are invalid."""

    def size(self, argument_count: int) -> int:
        """Return the number of columns."""
        return 1

    @abstractmethod
    def learn(self, sample: TrainingSample, argument_count: int) -> TransformState:
        """Return the state. Its `range`, if any, holds the arguments' minima and then their maxima."""

    @abstractmethod
    def columns(self, state: TransformState, x: Sequence[Array], precise: bool) -> Sequence[Any]:
        """Evaluate the function. If `precise`, the columns may be double-double."""


def compute_training_range(sample: TrainingSample) -> Array:
    moments = sample.moments()
    return np.array([moments.minimum[1:], moments.maximum[1:]])


def check_integer(name: str, value: Any, minimum: int, maximum: int) -> int:
    if type(value) not in (int, float) or not minimum <= value <= maximum or value != int(value):
        description = "is missing" if value is None else f"is {value:g}" if type(value) is float else f"is {value!r}"
        raise OptionError(f"{name} must be a whole number from {minimum} to {maximum:,}, but it {description}.")
    return int(value)


def check_boolean(name: str, value: Any) -> None:
    if type(value) is not bool:
        raise OptionError(f"{name} must be True or False, not {value!r}.")


def check_numbers(name: str, value: Any, max_count: int) -> Array:
    values = value if isinstance(value, tuple) else (value,)
    if not all(type(item) is float and math.isfinite(item) for item in values) or len(values) > max_count:
        raise OptionError(f"{name} must be a list of up to {max_count:,} numbers, such as [1, 2.5].")
    return np.array(values, dtype=np.float64)
