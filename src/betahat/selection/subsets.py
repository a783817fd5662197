"""The errors of subsets of a model's terms, from cross-products alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from betahat._native import library
from betahat.estimation.assembly import assemble_model_gram
from betahat.estimation.equations import NormalEquations
from betahat.estimation.solvers.penalty import count_free_columns
from betahat.linalg.double_double import DoubleDouble, shift_gram
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.types import Array

# Sweeps are in float64, so a column is aliased if its residuals have less than this fraction of its sum of squares.
_MIN_PIVOT_FRACTION = 1e-11


@dataclass(frozen=True, eq=False)
class SweptModels:
    """A batch of models. Each has the cross-products of its residuals of the remaining columns, the response last."""

    training: Array  # (models, splits, columns, columns)
    test: Array  # of each split's test rows, with the coefficients of its training rows
    min_pivots: Array  # (columns,)
    ranks: Array  # (models, splits)

    @classmethod
    def from_splits(
        cls, equations: NormalEquations, splits: Sequence[tuple[DoubleDouble, DoubleDouble]], columns: Array
    ) -> Self:
        """Return the model that has only the intercept and absorbed levels, with `columns` remaining.

        `equations` are of all rows. Each split has the training and the test cross-products of the indicator columns.
        """
        first_gram, response = splits[0][0], equations.get_response_column(0)
        means = np.zeros(len(equations.shifts))
        if equations.has_intercept_column:
            means[1:] = first_gram.hi[0, 1 : len(means)] / first_gram.hi[0, 0]
        free_count = count_free_columns(equations)
        order = np.concatenate([np.arange(free_count), columns, [equations.layout.column_count]])

        def assemble_gram(gram: DoubleDouble) -> Array:
            return assemble_model_gram(equations.layout, shift_gram(gram, -means), response).hi[np.ix_(order, order)]

        training, test = (np.array([[*map(assemble_gram, grams)]]) for grams in zip(*splits, strict=True))
        noise = (VALUE_NOISE * equations.compute_noise_norms(response)[order]) ** 2
        min_pivots = np.maximum(_MIN_PIVOT_FRACTION * training[0].diagonal(0, 1, 2).max(axis=0), noise)
        models = cls(training, test, min_pivots, np.full((1, len(splits)), float(equations.fixed_effects.rank)))
        return models.add_columns(free_count)

    @property
    def errors(self) -> Array:
        """The sum of each model's squared test errors."""
        return self.test[:, :, -1, -1].sum(axis=1)

    def take_columns(self, columns: Array | slice) -> Self:
        """Return the models with only these columns remaining, in this order. They must end with the response."""
        training, test = (grams[:, :, columns][..., columns] for grams in (self.training, self.test))
        return replace(self, training=training, test=test, min_pivots=self.min_pivots[columns])

    def take_models(self, indexes: Array | slice) -> Self:
        return replace(self, training=self.training[indexes], test=self.test[indexes], ranks=self.ranks[indexes])

    def concatenate_models(self, other: Self) -> Self:
        training, test = np.concatenate([self.training, other.training]), np.concatenate([self.test, other.test])
        return replace(self, training=training, test=test, ranks=np.concatenate([self.ranks, other.ranks]))

    def add_columns(self, count: int) -> Self:
        """Return the models with the first `count` remaining columns as predictors."""
        training, test, ranks = self.training.copy(), self.test.copy(), self.ranks.copy()
        shape = (-1, *training.shape[2:])
        library.sweep_leading_columns(
            training.reshape(shape), test.reshape(shape), self.min_pivots[:count].copy(), 1, ranks.reshape(-1)
        )
        return replace(self, training=training, test=test, ranks=ranks).take_columns(slice(count, None))

    def compute_error_bounds(self) -> Array:
        """Return a lower bound of `errors` under any further predictors: the RSS of all of them in the test rows."""
        grams = self.test.copy().reshape(-1, *self.test.shape[2:])
        # A test fold is a fraction of the rows, so its pivots are smaller.
        library.sweep_leading_columns(grams, grams, self.min_pivots[:-1] / 1000, 0, np.zeros(len(grams)))
        return grams[:, -1, -1].reshape(self.ranks.shape).clip(0).sum(axis=1)
