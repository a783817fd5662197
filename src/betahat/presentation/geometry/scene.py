"""A projection in two or three dimensions, with every length and angle as it is among the n rows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from betahat.errors import BetahatError
from betahat.estimation.estimate import Capability, Estimate
from betahat.linalg.types import Array

_MAX_COLUMNS = 6
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


@dataclass(frozen=True, eq=False)
class ProjectionScene:
    y: Array
    fitted: Array
    columns: dict[str, Array]
    span: Array  # orthonormal columns for the part of the column space that is in view
    rank: int  # of all the columns
    n: int
    # Whether the axes are the rows themselves, and not directions chosen among them.
    observed_axes: bool

    @property
    def angle(self) -> float:
        return compute_angle(float(np.linalg.norm(self.fitted)), float(np.linalg.norm(self.y - self.fitted)))

    def renumber_columns(self) -> ProjectionScene:
        """Rename the positional columns x0, x1, ... to x₁, x₂, ..."""
        columns = {f"x{int(name[1:]) + 1}".translate(_SUBSCRIPTS): vector for name, vector in self.columns.items()}
        return replace(self, columns=columns)


def compute_angle(fitted_norm: float, residual_norm: float) -> float:
    """Return the degrees between y and its projection, from the norms of the fitted values and residuals."""
    return math.degrees(math.atan2(residual_norm, fitted_norm)) if fitted_norm or residual_norm else math.nan


def compute_coordinates(estimate: Estimate) -> tuple[Array, Array]:
    """Return the reported columns and the fitted values in an orthonormal basis of the column space."""
    gram, whitener = estimate.equations.build_system(estimate.response_column)[0].hi, estimate.whitener
    return whitener.T @ gram[:-1, :-1] @ estimate.reported_to_working, gram[-1, :-1] @ whitener


def build_observed_scene(estimate: Estimate, X: Array, y: Array, fitted: Array) -> ProjectionScene:
    """Return the scene of two or three rows, with one axis per row."""
    span = np.linalg.qr(X[:, estimate.kept]).Q
    columns = dict(zip(estimate.names[:_MAX_COLUMNS], X.T, strict=False))
    return ProjectionScene(y, fitted, columns, span, estimate.rank, len(y), True)


def build_reduced_scene(estimate: Estimate) -> ProjectionScene:
    """For any number of rows, from the sufficient statistics alone. The residual is the third axis.

    The first two axes span the column space if its rank is at most 2. Otherwise they span the first column
    and the fitted values, and only the first column is drawn.
    """
    if not estimate.solver.has_capability(Capability.PROJECTION):
        raise BetahatError(
            "plot('geometry') draws the residuals at a right angle to the columns of X, which holds for ordinary "
            f"least squares but not for this {estimate.solver.name} fit.",
            "Use plot('fit') or plot('residuals'), or plot an ordinary least-squares fit of the same terms.",
        )
    columns, fitted = compute_coordinates(estimate)
    columns, rank = columns[:, estimate.reported_slice], len(fitted)
    first_column = np.flatnonzero(estimate.kept[estimate.reported_slice])[:1]
    plane_basis = np.linalg.qr(np.column_stack([columns[:, first_column], fitted])).Q if rank > 2 else np.eye(rank)

    def to_scene_coordinates(vector: Array, height: float = 0.0) -> Array:
        return np.r_[vector @ plane_basis, np.zeros(2 - plane_basis.shape[1]), height]

    visible_columns = first_column if rank > 2 else range(min(columns.shape[1], _MAX_COLUMNS))
    column_vectors = {estimate.names[column]: to_scene_coordinates(columns[:, column]) for column in visible_columns}
    y = to_scene_coordinates(fitted, math.sqrt(estimate.rss))
    span = np.eye(3)[:, : min(rank, 2)]
    return ProjectionScene(y, to_scene_coordinates(fitted), column_vectors, span, rank, estimate.n, False)
