"""HC0 to HC3, as in R's sandwich package. With absorbed effects, HC1 counts rows and parameters as fixest does."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from betahat.errors import format_count
from betahat.estimation.notes import Note
from betahat.estimation.row_maps import RowMap
from betahat.execution.scan import add_tuples
from betahat.inference.covariance import Covariance, CovarianceKind
from betahat.inference.covariances.reweighting import ReweightedSums, needs_precision
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.columns import Columns
from betahat.linalg.types import Array

_MAX_CHUNK_ELEMENTS = 1 << 20


class Heteroskedastic(str, CovarianceKind):
    """A string, because `fit.vcov` is documented to equal the name."""

    names = ("HC0", "HC1", "HC2", "HC3")
    syntax = "HC0 to HC3"

    @classmethod
    def from_text(cls, name: str, options: str) -> Self:
        if options:
            raise ValueError(f"{name} takes no options.")
        return cls(name)

    @classmethod
    def from_record(cls, name: str, record: Mapping[str, Any]) -> Self:
        return cls(name)

    def to_record(self) -> dict[str, Any]:
        return {"kind": str(self)}

    def compute_covariance(self, training: TrainingRows, coordinates: RowMap) -> Covariance:
        estimate = training.estimate
        # Projected rows have no sparse form, so they are whitened individually.
        fixed_effects = estimate.equations.fixed_effects
        by_row = not fixed_effects.keeps_sparsity
        sum_scores = (
            partial(_sum_outer_products, coordinates)
            if by_row
            else partial(ReweightedSums.from_rows, needs_precision(coordinates))
        )
        function = partial(_sum_squared_scores, coordinates, sum_scores, {"HC2": 1, "HC3": 2}.get(self, 0))
        correction = 1.0
        if self == "HC1":
            total, exact_sums, exact_row_count, groups = training.map_reduce(
                partial(_append_group_counts, function), add_tuples
            )
            sample = fixed_effects.compute_sample_size(groups, estimate.reported_rank, estimate.df_resid)
            correction = sample.row_count / sample.df_resid
        else:
            total, exact_sums, exact_row_count = training.map_reduce(function, add_tuples)
        middle = (total if by_row else total.whiten_sums(coordinates)) * estimate.variance * correction
        eigenvalues, directions = np.linalg.eigh(exact_sums) if exact_row_count else (np.zeros(0), np.zeros((0, 0)))
        if not (eigenvalues > 1e-10).any():
            return Covariance(self, estimate.df_resid, middle=middle)
        note = (
            f"{format_count(exact_row_count, 'row')} with leverage 1 must fit exactly, and so cannot show any error. "
            f"The {self} standard errors of the coefficients that rest on such a row are NaN."
        )
        return Covariance(self, estimate.df_resid, 1.0, middle, directions.T[eigenvalues > 1e-10], (Note(note, True),))


def _append_group_counts(function: Callable[[FittedRows], tuple], rows: FittedRows) -> tuple:
    return *function(rows), rows.estimate.equations.fixed_effects.count_groups(rows.coded, rows.counts, ())


def _sum_squared_scores(
    coordinates: RowMap, sum_scores: Callable, power: int, rows: FittedRows
) -> tuple[Any, Any, int]:
    """Return the scores' sums, in units of the variance; those of the rows with leverage 1; and their number."""
    squares = (rows.weighted_residuals / np.sqrt(rows.estimate.variance)) ** 2
    if rows.counts is not None:
        squares /= rows.counts
    exact_sums, is_exact = np.zeros(()), np.zeros(0)
    if power:
        complements = 1 - rows.compute_hat_values()
        if (is_exact := complements == 0).any():
            complements[is_exact] = np.inf
            exact_sums = _sum_outer_products(
                coordinates, rows, is_exact * (1.0 if rows.weights is None else rows.weights)
            )
        squares /= complements**power
    return sum_scores(rows, squares), exact_sums, int(is_exact.sum())


def _sum_outer_products(coordinates: RowMap, rows: FittedRows, weights: Array) -> Array:
    rank = coordinates.weights.shape[1]
    total = np.zeros((rank, rank))
    for span, whitened in coordinates.iter_blocks(rows.coded, _MAX_CHUNK_ELEMENTS) if rank else ():
        total += Columns(list(whitened.T), weights[span]).compute_fast_gram(np.zeros(rank)).hi
    return total
