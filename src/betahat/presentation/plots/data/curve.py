"""A model along one predictor, with the others fixed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from operator import add
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import BetahatError, format_list, suggest_match
from betahat.estimation.estimate import Estimate
from betahat.execution.scan import add_optional
from betahat.inference.result import FitResult
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.distributions import compute_t_critical
from betahat.linalg.types import Array
from betahat.prediction.design_matrix import build_explicit_columns
from betahat.prediction.predictor import Predictor
from betahat.presentation.plots.data.binned_scatter import BinnedScatter
from betahat.presentation.plots.data.columns import PlotAxis, compute_typical_values, is_categorical
from betahat.sources.categorical import Categorical, build_level_array
from betahat.sources.source import Chunk, Values

_GRID_POINT_COUNT = 401
_MAX_BASIS_FUNCTIONS = 50


class Curve(NamedTuple):
    x: Array
    y: Array  # NaN where the model has no prediction
    band: Array | None  # lower and upper confidence limits


def list_predictors(estimate: Estimate) -> list[str]:
    """Return the columns that the model depends on, in plotting order: basis inputs, numeric, then others."""
    design = estimate.design
    reported = [v for term in design.structure.terms if not term.absorbed for v in term.variables]
    in_terms = {name for variable in reported for name in variable.node.list_columns()}
    in_bases = {name for variable in reported if variable.basis for name in variable.node.list_columns()}
    return sorted(
        design.predictor_types, key=lambda n: (n not in in_terms, n not in in_bases, is_categorical(design, n))
    )


@dataclass(frozen=True, eq=False)
class ModelSection:
    result: FitResult
    axis: PlotAxis
    fixed_values: Mapping[str, Any]

    @staticmethod
    def from_result(result: FitResult, training: TrainingRows, by: str | None = None, at: Any = None) -> ModelSection:
        """`at` gives values for some other predictors, in place of their typical ones."""
        names = list_predictors(result.estimate)
        if not names:
            raise BetahatError("This model has no predictor to plot against. Try plot('residuals', by=...).")
        axis = PlotAxis.from_column(training, names[0] if by is None else by)
        if axis.name not in names:
            raise BetahatError(f"The model does not use {by!r}, the value of by=. {suggest_match(axis.name, names)}")
        other_names = [name for name in result.estimate.design.predictor_types if name != axis.name]
        requested_values = _validate_fixed_values(result.estimate, {} if at is None else at, other_names)
        default_names = [name for name in other_names if name not in requested_values]
        fixed_values = compute_typical_values(training, default_names) | requested_values
        return ModelSection(result, axis, {name: fixed_values[name] for name in other_names})

    def fix_value(self, name: str, value: Any) -> ModelSection:
        """Return the section at another value of `name`, if the model uses it."""
        return replace(self, fixed_values={**self.fixed_values, name: value}) if name in self.fixed_values else self

    def _build_chunk(self, coordinates: Array) -> Chunk:
        def read_column(name: str) -> Values:
            if name == self.axis.name:
                return self.axis.get_values(coordinates)
            if is_categorical(self.result.estimate.design, name):
                levels = build_level_array([self.fixed_values[name]])
                return Categorical(np.zeros(len(coordinates), dtype=np.intp), levels)
            return np.full(len(coordinates), float(self.fixed_values[name]))

        return Chunk(0, len(coordinates), read_column)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.result)

    def predict_at(self, coordinates: Array) -> Array:
        return self._predictor(self._build_chunk(coordinates)).values[0]

    def build_grid(self, low: float, high: float) -> Array:
        """Return x coordinates. They include both sides of each bin edge, so that steps are vertical."""
        if self.axis.levels is not None:
            return np.arange(len(self.axis.levels), dtype=np.float64)
        states = self.result.estimate.design.transform_state
        edges = [s["edges"] for call, s in states.items() if "edges" in s and call.children[0].value == self.axis.name]
        left_limits = [np.nextafter(values, -np.inf) for values in edges]
        coordinates = np.concatenate([np.linspace(low, high, _GRID_POINT_COUNT), *edges, *left_limits])
        return np.unique(coordinates[(coordinates >= low) & (coordinates <= high)])

    def compute_curve(self, low: float, high: float, level: float | None = None) -> Curve:
        """The band is left out where the fit has no intervals."""
        x = self.build_grid(low, high)
        if np.isnan(y := self.predict_at(x)).all():
            conditions = format_list(f"{name} = {value}" for name, value in self.fixed_values.items())
            raise BetahatError(f"The model has no prediction where {conditions}. Pass other values in at={{...}}.")
        if level is None:
            return Curve(x, y, None)
        compute_t_critical(level, 1)  # a bad level is an error, unlike a fit without intervals
        try:
            predictor = Predictor(self.result, "confidence", level)
        except BetahatError:
            return Curve(x, y, None)
        band = predictor(self._build_chunk(x)).values[1:]
        return Curve(x, y, band if np.isfinite(band).any() else None)

    def compute_scatter(self, training: TrainingRows, adjusted: bool = False) -> BinnedScatter:
        """If `adjusted`, y is the partial residual: the curve at `fixed_values` plus the residual."""
        bin_chunk = partial(self._bin_chunk, adjusted)
        scatter, has_positions = training.map_reduce_with_order_check(bin_chunk, partial(add_optional, add), (), 6)
        if scatter is None:
            raise BetahatError(
                "The model has no prediction at the fixed values of the other predictors. Pass others in at={...}."
            )
        return scatter if has_positions else scatter.drop_positions()

    def _bin_chunk(self, adjusted: bool, rows: FittedRows) -> BinnedScatter | None:
        x = self.axis.get_coordinates(rows)
        return BinnedScatter.from_points(rows, x, self.compute_heights(rows, x, adjusted))

    def compute_heights(self, rows: FittedRows, x: Array, adjusted: bool) -> Array:
        return self.predict_at(x) + rows.residuals if adjusted else rows.observed

    def compute_basis_functions(self, x: Array) -> dict[str, Array]:
        """Return the columns of X that depend on the axis, leaving out interactions if there are others."""
        equations = self.result.estimate.equations
        terms = [t for t in equations.layout.spans if any(self.axis.name in v.node.list_columns() for v in t.variables)]
        terms = [term for term in terms if len(term.variables) == 1] or terms
        columns = [column for term in terms for column in equations.layout.spans[term]]
        if not 0 < len(columns) <= _MAX_BASIS_FUNCTIONS:
            raise BetahatError(
                f"{self.axis.name!r} makes {len(columns):,} columns, and a plot can show 1 to {_MAX_BASIS_FUNCTIONS}."
            )
        inputs = equations.design.read_inputs(self._build_chunk(x), responses=False)
        values = build_explicit_columns(equations, inputs, columns)
        return {equations.layout.names[column]: values[:, index] for index, column in enumerate(columns)}


def _validate_fixed_values(estimate: Estimate, at: Any, other_names: list[str]) -> dict[str, Any]:
    if not isinstance(at, Mapping):
        raise BetahatError(f"at must map columns to values, as in at={{'depth': 60}}, not {at!r}.")
    for name, value in at.items():
        if name not in other_names:
            hint = suggest_match(str(name), other_names) if other_names else "The model has none."
            raise BetahatError(f"at= names {name!r}, which is not one of the other predictors. {hint}")
        if not isinstance(value, Real) and not (isinstance(value, str) and is_categorical(estimate.design, name)):
            raise BetahatError(f"at= must give one number or level for {name!r}, not {value!r}.")
    return dict(at)
