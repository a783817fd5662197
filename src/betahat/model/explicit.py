"""The explicit matrices of a model, and a comparison of solvers on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

lazy from polars import DataFrame

from betahat.accumulation.panel.source import add_shifted_columns
from betahat.errors import BetahatError
from betahat.estimation.notes import issue_warnings, iter_data_notes
from betahat.execution.scan import Scan
from betahat.formula.terms import parse_formula
from betahat.inference.training import TrainingRows
from betahat.model.options import open_with_options
from betahat.model.types import FloatArray, TableLike
from betahat.options import MissingPolicy
from betahat.pipeline import run_fit
from betahat.prediction.design_matrix import build_explicit_matrices
lazy from betahat.presentation.geometry.solver_comparison import run_solver_comparison


@dataclass(frozen=True, eq=False)
class Matrices:
    """The explicit matrices of a formula, as `design` returns them.

    Attributes
    ----------
    X : ndarray of shape (n, p)
        The design matrix of the rows used, including the intercept's column.
    y : ndarray of shape (n,), or (n, k) for several responses
        The response, minus any offset.
    names : tuple of str
        The names of the columns of X.

    Examples
    --------
    >>> bh.design("petal_length ~ petal_width", bh.datasets.iris()).X[:1]
    array([[1. , 0.2]])
    """

    X: FloatArray
    y: FloatArray
    names: tuple[str, ...]


def design(
    formula: str, data: TableLike, *, levels: Mapping[str, Sequence[Any]] | None = None, missing: MissingPolicy = "drop"
) -> Matrices:
    """Build the design matrix and the response of a formula.

    Parameters
    ----------
    formula, data, levels, missing
        As in `fit`. `data` is read twice, so it cannot be a single-pass stream.

    Returns
    -------
    Matrices
        Has `X`, `y` and `names`.

    Examples
    --------
    >>> bh.design("petal_length ~ species", bh.datasets.iris()).names
    ('Intercept', 'species[versicolor]', 'species[virginica]')
    """
    training = _fit_training_rows(formula, data, levels, missing)
    X, y = build_explicit_matrices(training)
    return Matrices(X, y[:, 0] if y.shape[1] == 1 else y, training.estimate.names)


def compare_solvers(
    formula: str, data: TableLike, *, levels: Mapping[str, Sequence[Any]] | None = None, missing: MissingPolicy = "drop"
) -> DataFrame:
    """Solve one problem with four textbook algorithms and with betahat.

    The textbook solvers are timed from a ready matrix, and betahat from the table.

    Parameters
    ----------
    formula, data, levels, missing
        As in `fit`. `data` is read twice, so it cannot be a single-pass stream.

    Returns
    -------
    DataFrame
        The columns solver, rss, digits, seconds and note. `digits` counts the correct digits of the coefficients,
        against a solution from exact sums.

    Examples
    --------
    >>> bh.compare_solvers("petal_length ~ petal_width", bh.datasets.iris())["rss"].round(2).to_list()
    [33.84, 33.84, 33.84, 33.84, 33.84]
    """
    training = _fit_training_rows(formula, data, levels, missing)
    return DataFrame(run_solver_comparison(formula, training))


def _fit_training_rows(formula: str, data: TableLike, levels: Any, missing: str) -> TrainingRows:
    source, options = open_with_options(data, levels=levels, missing=missing)
    if source.single_pass:
        raise BetahatError(
            "The explicit matrices need two passes, but `data` is a single-pass stream. Pass a file or a frame."
        )
    scan = add_shifted_columns(Scan(source), [parse_formula(formula)], options)
    estimate = run_fit(formula, scan, options)[0].estimate
    issue_warnings(list(iter_data_notes(estimate.design, estimate.layout, estimate.equations.sums.dropped)))
    return TrainingRows(estimate, scan)
