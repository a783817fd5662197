"""The ridge penalty with the lowest exact leave-one-out error.

In the eigenbasis of the penalised columns, a row's residual and leverage are rational functions of the strength, so one
pass scores a whole grid of strengths. The columns' scales are those of all rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from betahat.estimation.estimate import Estimate, Search, Solver
from betahat.estimation.row_maps import ResidualRows, RowMap
from betahat.estimation.solvers.penalty import Spectrum
from betahat.linalg.types import Array

# The second pass refines the minimum of the first.
_COARSE_GRID_SIZE, _FINE_GRID_SIZE = 64, 21
_MAX_LEVERAGE = 1 - 1e-10


@dataclass(frozen=True, eq=False)
class LeaveOneOutSearch(Search[ResidualRows]):
    spectrum: Spectrum
    row_map: RowMap
    initial_strength: float  # of the estimate whose residuals the rows have
    build_solver: Callable[[float | None], Solver]
    grid: Array  # of log strengths

    @staticmethod
    def from_estimate(
        estimate: Estimate, strength: float, build_solver: Callable[[float | None], Solver]
    ) -> LeaveOneOutSearch:
        spectrum = Spectrum.from_equations(estimate.equations, estimate.target)
        smallest, largest = spectrum.eigenvalues[[0, -1]] if len(spectrum.eigenvalues) else (1.0, 1.0)
        grid = np.linspace(np.log(max(1e-6 * smallest, 1e-13 * largest)), np.log(1e5 * largest), _COARSE_GRID_SIZE)
        row_map = RowMap.from_weights(estimate.equations, np.hstack([spectrum.basis, spectrum.free_whitener]))
        return LeaveOneOutSearch(spectrum, row_map, strength, build_solver, grid)

    def apply_scores(self, scores: Array) -> LeaveOneOutSearch | Solver:
        best = int(scores.argmin())
        if len(self.grid) == _COARSE_GRID_SIZE:
            neighbors = self.grid[max(best - 1, 0) : best + 2]
            return replace(self, grid=np.linspace(neighbors[0], neighbors[-1], _FINE_GRID_SIZE))
        if not len(self.spectrum.eigenvalues):
            return self.build_solver(None)
        return self.build_solver(float(np.exp(_interpolate_minimum(self.grid, scores, best))))

    def score_rows(self, rows: ResidualRows) -> Array:
        """Return the weighted sum of squared leave-one-out errors for each strength of `grid`."""
        spectrum, strengths = self.spectrum, np.exp(self.grid)
        estimate, rank = rows.estimate, len(spectrum.eigenvalues)
        inverses = 1 / (spectrum.eigenvalues[:, None] + strengths)
        initial_inverses = 1 / (spectrum.eigenvalues[:, None] + self.initial_strength)
        coefficient_changes = spectrum.response_products[:, None] * (inverses - initial_inverses)
        ones = np.ones(rows.row_count)
        precision, weights = (ones if values is None else values for values in (rows.precision, rows.weights))
        absorbed_leverage = precision * estimate.equations.fixed_effects.compute_leverage(rows.coded)
        total = np.zeros(len(strengths))
        for span, coordinates in self.row_map.iter_blocks(rows.coded):
            squares = coordinates**2 * precision[span, None]
            free_leverage = squares[:, rank:].sum(axis=1) + absorbed_leverage[span]
            residuals = rows.residuals[span, None] - coordinates[:, :rank] @ coefficient_changes
            complements = (1 - free_leverage[:, None] - squares[:, :rank] @ inverses).clip(1e-15)
            # The only row of an absorbed level has no leave-one-out prediction at any strength.
            total += (weights[span] * (free_leverage < _MAX_LEVERAGE)) @ (residuals / complements) ** 2
        return total


def _interpolate_minimum(grid: Array, errors: Array, best: int) -> float:
    """Return the vertex of the parabola through index `best` and its neighbours."""
    if not 0 < best < len(grid) - 1:
        return float(grid[best])
    left, right = errors[[best - 1, best + 1]] - errors[best]
    return float(grid[best] + (grid[1] - grid[0]) * (left - right) / (2 * (left + right)))
