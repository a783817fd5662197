"""A training set and a test fold as cross-products, from which a solver can cross-validate without the rows."""

from dataclasses import dataclass

import numpy as np

from betahat.estimation.equations import NormalEquations
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.types import Array


@dataclass(frozen=True, eq=False)
class Split:
    training: NormalEquations
    test_gram: DoubleDouble  # of the unshifted indicator columns
    combined: NormalEquations | None  # of the training and test rows, if the design absorbs levels


@dataclass(frozen=True, eq=False)
class ValidationCurve:
    """The test errors of a sequence of models, from the simplest to the most complex."""

    fold_errors: Array  # (folds, models): mean squared errors
    fold_weights: Array

    @property
    def errors(self) -> Array:
        return np.average(self.fold_errors, axis=0, weights=self.fold_weights)

    @property
    def standard_errors(self) -> Array:
        """The standard errors of `errors`, from their spread across folds. NaN if there is one test fold."""
        variances = np.average((self.fold_errors - self.errors) ** 2, axis=0, weights=self.fold_weights)
        return np.sqrt(variances / (len(self.fold_weights) - 1 or np.nan))

    @property
    def best_index(self) -> int:
        return int(self.errors.argmin())

    @property
    def best_1se_index(self) -> int:
        """The first model whose error is within one standard error of the lowest."""
        limit = (self.errors + np.nan_to_num(self.standard_errors))[self.best_index]
        return int((self.errors <= limit).argmax())
