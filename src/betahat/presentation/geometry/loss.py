"""The RSS around its minimum, as one or two coefficients vary and the others are profiled out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.errors import BetahatError, suggest_match
from betahat.estimation.estimate import Estimate
from betahat.estimation.solvers.ols import LeastSquaresSolver
from betahat.linalg.types import Array
from betahat.presentation.geometry.scene import compute_coordinates


@dataclass(frozen=True, eq=False)
class LossSurface:
    best: Estimate
    columns: list[int]

    @staticmethod
    def from_estimate(estimate: Estimate, terms: Sequence[str] | None = None) -> LossSurface:
        """The minimum is that of least squares, whatever coefficients the estimate has."""
        best = LeastSquaresSolver().solve(estimate.equations, estimate.target)
        columns = enumerate(best.names, start=best.layout.absorbed_column_count)
        column_indices = {name: index for index, name in columns if best.kept[index]}
        if not column_indices:
            raise BetahatError("This model has no coefficient to vary.")
        if terms is None:
            terms = list(column_indices)[:2]
        terms = [terms] if isinstance(terms, str) else terms
        if not isinstance(terms, Sequence) or not 1 <= len(set(map(str, terms))) == len(terms) <= 2:
            raise BetahatError(f"terms must name one or two different coefficients, not {terms!r}.")
        for name in map(str, terms):
            if name not in column_indices:
                hint = suggest_match(name, list(column_indices))
                raise BetahatError(f"terms names {name!r}, which is not an estimated coefficient. {hint}")
        return LossSurface(best, [column_indices[name] for name in terms])

    @property
    def names(self) -> list[str]:
        return [self.best.layout.names[column] for column in self.columns]

    @property
    def centre(self) -> Array:
        return self.best.coefficients[self.columns]

    @cached_property
    def _r_factor(self) -> Array:
        return np.linalg.qr(compute_coordinates(self.best)[0][:, self.columns]).R

    def compute_rss(self, *values: Array) -> Array:
        """Return the RSS on the grid of these values, with an axis for each coefficient."""
        offsets = np.stack(np.meshgrid(*values, indexing="ij"), axis=-1) - self.centre
        return self.best.rss + ((offsets @ self._r_factor.T) ** 2).sum(axis=-1)

    def compute_extent(self) -> Array:
        """Return each coefficient's largest offset on the contour where the RSS is twice its minimum."""
        rss_increase = self.best.rss or float(self.best.equations.norms[self.best.response_column]) ** 2 or 1.0
        return np.sqrt(rss_increase) * np.linalg.norm(np.linalg.inv(self._r_factor), axis=1)
