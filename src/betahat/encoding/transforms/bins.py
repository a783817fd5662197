"""bins: a number cut into intervals, which then act as the levels of a categorical."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from betahat import limits
from betahat.encoding.transforms.base import (
    OptionError,
    TrainingSample,
    Transform,
    TransformState,
    check_boolean,
    check_integer,
    check_numbers,
    compute_training_range,
)
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical
from betahat.sources.temporal import format_date_cuts


@dataclass(frozen=True)
class Bins(Transform):
    """Intervals are closed on the left, and the outer two are open-ended.

    Explicit edges may list only the cuts, or the outer limits too, as a histogram's do. To tell which, values
    equal to the last edge are counted separately, and `assign_bins` decides after all the rows are read.
    """

    k: Any = None
    edges: Any = None
    quantile: Any = False

    explicit = "give explicit edges, as in bins(x, edges=[10, 20, 30])"

    def check_options(self, argument_count: int) -> None:
        check_boolean("quantile", self.quantile)
        if (self.k is None) == (self.edges is None) or (self.quantile and self.k is None):
            raise OptionError("give either the number of bins or edges=[...].")
        if self.edges is None:
            check_integer("the number of bins", self.k, 1, limits.MAX_BASIS_COLUMNS)
        else:
            edges = check_numbers("edges", self.edges, limits.MAX_BASIS_COLUMNS)
            if not len(edges) or (np.diff(edges) <= 0).any():
                raise OptionError("edges must be one or more numbers in rising order.")

    def learn(self, sample: TrainingSample, argument_count: int) -> TransformState:
        if self.edges is not None:
            return {"edges": np.ravel(self.edges)}
        extent, count = compute_training_range(sample), int(self.k)
        if self.quantile and count > 1:
            cuts = sample.quantiles(np.arange(1, count) / count)
        else:
            cuts = np.linspace(extent[0, 0], extent[1, 0], count + 1)[1:-1]
        return {"edges": np.unique(cuts[cuts > extent[0, 0]]), "range": extent}

    def get_cuts(self, state: TransformState) -> Array:
        """A value's code is the number of cuts that are at most that value."""
        return np.append(state["edges"], np.nextafter(state["edges"][-1:], np.inf))

    def columns(self, state: TransformState, x: Sequence[Array], precise: bool) -> list[Categorical]:
        cuts = self.get_cuts(state)
        if len(cuts) < 64:
            codes: Array = np.zeros(len(x[0]), dtype=np.int8)
            for cut in cuts:
                codes += (x[0] >= cut).view(np.int8)
        else:
            codes = np.searchsorted(cuts, x[0], "right")
        codes[~np.isfinite(x[0])] = -1
        return [Categorical(codes, np.arange(len(cuts) + 1))]

    def assign_bins(self, state: TransformState, training_codes: Array, is_date: bool) -> tuple[list[str], Array]:
        """Return the names of the bins, and the bin of each code. No outer bin is empty."""
        edges = state["edges"]
        closes_last_bin = (
            self.edges is not None
            and len(edges) > 2
            and training_codes.min() > 0
            and training_codes.max() == len(edges)
        )
        last = min(training_codes.max(), len(edges) - closes_last_bin)
        first = min(training_codes.min(), last)
        cuts = edges[first:last]
        texts = format_date_cuts(cuts, _get_date_tolerance(state)) if is_date else _format_cuts(cuts)
        return _format_bin_names(texts), np.arange(len(edges) + 2).clip(first, last) - first


def _get_date_tolerance(state: TransformState) -> float:
    """The name of a fitted cut may be off by a twentieth of the narrowest bin. That of a typed cut is exact."""
    if "range" not in state:
        return 0
    return float(np.diff(np.union1d(state["edges"], state["range"])).min(initial=np.inf)) / 20


def _format_cuts(cuts: Array) -> list[str]:
    for digits in range(4, 18):
        texts = [np.format_float_positional(cut, digits, fractional=False, trim="-") for cut in cuts]
        if len(set(texts)) == len(texts):
            break
    return texts


def _format_bin_names(texts: list[str]) -> list[str]:
    if not texts:
        return ["all"]
    return [f"below {texts[0]}", *(f"{low} to {high}" for low, high in pairwise(texts)), f"{texts[-1]} and up"]
