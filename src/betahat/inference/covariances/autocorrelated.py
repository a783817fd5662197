"""The covariances of Newey and West and of Driscoll and Kraay, without prewhitening or a small-sample factor."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np

from betahat.errors import BetahatError, Option
from betahat.estimation.row_maps import RowMap
from betahat.inference.covariance import Covariance, CovarianceKind
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.types import Array
lazy from betahat.inference.covariances.panel_scores import PanelScores


@dataclass(frozen=True)
class _BartlettKind(CovarianceKind):
    lags: int

    reads_panel_columns = True

    def __post_init__(self) -> None:
        if isinstance(self.lags, bool) or not hasattr(self.lags, "__index__") or self.lags < 0:
            raise BetahatError(f"lags must be a whole number of 0 or more, not {self.lags!r}.")
        object.__setattr__(self, "lags", int(self.lags))

    def __str__(self) -> str:
        return f"{self.names[0]} with {self.lags} lag{'s' * (self.lags != 1)}"

    @classmethod
    def from_text(cls, name: str, options: str) -> Self:
        return cls(int(options))

    @classmethod
    def from_record(cls, name: str, record: Mapping[str, Any]) -> Self:
        return cls(record.get("lags", -1))

    def to_record(self) -> dict[str, Any]:
        return {"kind": self.names[0], "lags": self.lags}


@dataclass(frozen=True)
class HAC(_BartlettKind):
    """A `vcov` for autocorrelated errors (Newey and West), in the order of `time=` and within `entity=`.

    Parameters
    ----------
    lags : int
        The largest distance, in periods, at which errors may be correlated. Without `time=`, each row is a period,
        and the rows must be in time order.

    Examples
    --------
    >>> fit = bh.fit("petal_length ~ petal_width", bh.datasets.iris(), vcov=bh.HAC(4))
    >>> round(fit.se["petal_width"], 3)
    0.074
    """

    __module__ = "betahat"  # the stable name, for pickles

    names = ("HAC",)
    syntax = "HAC:LAGS"

    def compute_covariance(self, training: TrainingRows, coordinates: RowMap) -> Covariance:
        estimate, options = training.estimate, training.estimate.design.options
        if options.freq is not None:
            raise BetahatError(
                "HAC errors need each row to be one moment in time.",
                t"Leave out {Option('freq')}, or choose another {Option('vcov')}.",
            )
        if self.lags >= estimate.n:
            raise BetahatError(f"HAC has lags={self.lags:,}, but there are only {estimate.n:,} rows.")
        if options.panel_columns:
            panel = PanelScores.from_rows(training, coordinates, options.entity, options.time)
            if panel.row_counts.max() > 1:
                raise BetahatError(
                    f"HAC errors need one row for each period, but several rows have the same "
                    f"{' and '.join(options.panel_columns)}.",
                    t"Name the units of a panel with {Option('entity')}, or use DriscollKraay.",
                    column=options.time,
                )
            return Covariance(self, estimate.df_resid, middle=panel.sum_products(self.lags))
        sums = training.map_reduce(partial(_LaggedSums.from_rows, coordinates, self.lags), ordered=True)
        return Covariance(self, estimate.df_resid, middle=sums.middle)


@dataclass(frozen=True)
class DriscollKraay(_BartlettKind):
    """A `vcov` for a long panel whose errors are correlated across entities and over time. It needs `time=`.

    Parameters
    ----------
    lags : int
        The largest distance, in periods, at which errors may be correlated.

    Examples
    --------
    >>> iris = bh.datasets.iris().with_row_index("day")
    >>> fit = bh.fit("petal_length ~ petal_width", iris, time="day", vcov=bh.DriscollKraay(4))
    >>> round(fit.se["petal_width"], 3)
    0.074
    """

    __module__ = "betahat"  # the stable name, for pickles

    names = ("Driscoll-Kraay", "DriscollKraay", "DK")
    syntax = "DK:LAGS"
    has_residual_df = False

    def compute_covariance(self, training: TrainingRows, coordinates: RowMap) -> Covariance:
        if (time := training.estimate.design.options.time) is None:
            raise BetahatError("Driscoll-Kraay errors sum over each period.", t"Fit with {Option('time')}.")
        panel = PanelScores.from_rows(training, coordinates, None, time)
        if (period_count := len(panel.periods)) <= max(self.lags, 1):
            raise BetahatError(
                f"DriscollKraay(lags={self.lags:,}) needs more periods than the {period_count:,} of {time!r}.",
                "Use fewer lags, or cluster by entity.",
                column=time,
            )
        return Covariance(self, period_count - 1, middle=panel.sum_products(self.lags))


@dataclass(frozen=True)
class _LaggedSums:
    """The Bartlett-weighted sum of products of scores over consecutive rows, and the first and last `lags` scores."""

    lags: int
    middle: Array
    head: Array
    tail: Array

    @staticmethod
    def from_rows(coordinates: RowMap, lags: int, rows: FittedRows) -> _LaggedSums:
        residuals = rows.weighted_residuals
        score_blocks = (whitened * residuals[span, None] for span, whitened in coordinates.iter_blocks(rows.coded))
        return reduce(
            add,
            (
                _LaggedSums(lags, _sum_bartlett_products(scores, lags), scores[:lags].copy(), _copy_tail(scores, lags))
                for scores in score_blocks
            ),
        )

    def __add__(self, later: _LaggedSums) -> _LaggedSums:
        lags = self.lags
        boundary_products = (
            _sum_bartlett_products(np.vstack([self.tail, later.head]), lags)
            - _sum_bartlett_products(self.tail, lags)
            - _sum_bartlett_products(later.head, lags)
        )
        head, tail = np.vstack([self.head, later.head])[:lags], _copy_tail(np.vstack([self.tail, later.tail]), lags)
        return _LaggedSums(lags, self.middle + later.middle + boundary_products, head, tail)


def _copy_tail(scores: Array, row_count: int) -> Array:
    return scores[max(len(scores) - row_count, 0) :].copy()


def _sum_bartlett_products(scores: Array, lags: int) -> Array:
    """Two rows j apart share lags + 1 - j windows of lags + 1 rows, so sums over windows give Bartlett's weights."""
    max_lag = min(lags, max(len(scores) - 1, 0))
    windows, length = scores, 1
    for bit in f"{max_lag + 1:b}"[1:]:
        windows, length = _add_with_delay(windows, windows, length), 2 * length
        if bit == "1":
            windows, length = _add_with_delay(windows, scores, length), length + 1
    remainder = (lags - max_lag) * np.outer(*[scores.sum(axis=0)] * 2) if lags > max_lag else 0
    return (windows.T @ windows + remainder) / (lags + 1)


def _add_with_delay(first: Array, second: Array, delay: int) -> Array:
    total = np.empty((delay + len(second), first.shape[1]), order="F")
    total[:delay], total[len(first) :] = first[:delay], second[len(first) - delay :]
    np.add(first[delay:], second[: len(first) - delay], out=total[delay : len(first)])
    return total
