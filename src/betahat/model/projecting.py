"""The projection of a vector onto the span of some columns."""

from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from plotly.graph_objects import Figure

from betahat.errors import BetahatError
from betahat.execution.scan import Scan
from betahat.inference.training import FittedRows, TrainingRows
from betahat.model.types import FloatArray
from betahat.options import FitOptions
from betahat.pipeline import run_fit
from betahat.prediction.design_matrix import check_matrix_size
from betahat.presentation.geometry.scene import build_observed_scene, build_reduced_scene, compute_angle
from betahat.sources.opening import open_arrays
lazy from betahat.presentation.plots.arrows import build_scene_figure


@dataclass(frozen=True, eq=False)
class Projection:
    """The decomposition y = fitted + residual, as `project` returns it.

    Attributes
    ----------
    fitted : ndarray
        The projection, X @ coef.
    coef : ndarray
        The coefficients, zero for a column that earlier ones span.
    rank : int
        The dimension of the span.

    Examples
    --------
    >>> projection = bh.project([3, 4], [1, 0])
    >>> projection.residual, round(projection.angle, 1)
    (array([0., 4.]), 53.1)
    """

    fitted: FloatArray
    coef: FloatArray
    rank: int
    _X: FloatArray = field(repr=False)
    _y: FloatArray = field(repr=False)
    _training: TrainingRows = field(repr=False)

    @cached_property
    def residual(self) -> FloatArray:
        """y - fitted, which is orthogonal to every column."""
        return self._y - self.fitted

    @property
    def angle(self) -> float:
        """The degrees between y and the span: 0 if y lies in it, 90 if orthogonal, NaN if y is zero."""
        return compute_angle(float(np.linalg.norm(self.fitted)), self._training.estimate.rss**0.5)

    def hat_matrix(self) -> FloatArray:
        """Compute the projection matrix.

        Returns
        -------
        ndarray of shape (n, n)
            H, such that fitted = H @ y.

        Examples
        --------
        >>> bh.project([3, 4], [1, 1]).hat_matrix().round(2)
        array([[0.5, 0.5],
               [0.5, 0.5]])
        """
        check_matrix_size("The hat matrix", len(self._y), len(self._y))
        basis = np.concatenate(self._training.map_reduce(_compute_orthonormal_rows))
        return basis @ basis.T

    def plot(self) -> Figure:
        """Plot y, the columns, the projection and the residual as arrows.

        Returns
        -------
        plotly.graph_objects.Figure

        Examples
        --------
        >>> bh.project([1, 2, 4], [[1, 0], [1, 1], [1, 2]]).plot().data[0].type
        'mesh3d'
        """
        estimate = self._training.estimate
        if len(self._y) in (2, 3):
            return build_scene_figure(build_observed_scene(estimate, self._X, self._y, self.fitted).renumber_columns())
        return build_scene_figure(build_reduced_scene(estimate).renumber_columns())


def project(y: ArrayLike, onto: ArrayLike) -> Projection:
    """Project a vector orthogonally onto the span of some columns.

    Parameters
    ----------
    y : array_like of shape (n,) or (n, 1)
        The vector.
    onto : array_like of shape (n,) or (n, k)
        The columns. No intercept is added.

    Returns
    -------
    Projection

    Examples
    --------
    >>> bh.project([1, 2, 6], [1, 1, 1]).fitted.round(6)
    array([3., 3., 3.])
    """
    Y, X = _copy_matrix("y", y), _copy_matrix("onto", onto)
    if Y.shape[1] != 1:
        raise BetahatError(f"y must be one vector, of shape (n,) or (n, 1), not {Y.shape}.")
    if len(X) != len(Y):
        hint = " Its vectors must be columns, so transpose it." if X.shape[1] == len(Y) else ""
        raise BetahatError(f"y has {len(Y):,} entries, but onto has {len(X):,} rows.{hint}")
    scan = Scan(open_arrays(X, y=Y[:, 0]))
    estimate = run_fit("y ~ 0 + .", scan, FitOptions(positional=True))[0].estimate
    training = TrainingRows(estimate, scan)
    return Projection(
        training.map_rows(attrgetter("fitted")), estimate.coefficients, estimate.rank, X, Y[:, 0], training
    )


def _copy_matrix(name: str, values: Any) -> FloatArray:
    """Return a copy, so that later changes to the caller's array do not affect the projection."""
    try:
        matrix = np.ma.filled(np.asanyarray(values).astype(np.float64, casting="same_kind"), np.nan)
    except TypeError, ValueError:
        raise BetahatError(f"{name} must be a rectangular array of real numbers.") from None
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise BetahatError(f"{name} must be a vector or a matrix with some entries, but its shape is {matrix.shape}.")
    matrix = np.asarray(matrix).reshape(len(matrix), -1)
    if not np.isfinite(matrix).all():
        invalid = ~np.isfinite(matrix)
        row = int(invalid.any(axis=1).argmax())
        raise BetahatError(f"{name} is {matrix[invalid][0]} at row {row}. Correct the value, or leave the row out.")
    return matrix


def _compute_orthonormal_rows(rows: FittedRows) -> list[FloatArray]:
    return [rows.maps.whitened.compute_matrix(rows.coded)]
