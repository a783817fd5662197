"""Ranges, levels and typical values of input columns, and plot axes over them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from betahat.encoding.design import Design
from betahat.encoding.inputs import Inputs
from betahat.errors import BetahatError
from betahat.execution.scan import add_tuples
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, LevelIndex, argsort_levels, build_level_array
from betahat.sources.source import ColumnType

_MAX_LEVELS = 60
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class ColumnRange:
    """The minimum, maximum, weighted sum and total weight of a numeric column."""

    low: float
    high: float
    total: float
    weight: float

    def __add__(self, other: ColumnRange) -> ColumnRange:
        sums = self.total + other.total, self.weight + other.weight
        return ColumnRange(min(self.low, other.low), max(self.high, other.high), *sums)


def is_categorical(design: Design, name: str) -> bool:
    """Return whether the model takes a column's values as levels."""
    return design.types[name].kind in ("text", "boolean") or any(f.column == name for f in design.structure.factors)


def get_inputs(rows: FittedRows, name: str) -> Inputs:
    return rows.inputs if name in rows.inputs.values else rows.read_column(name)


def _profile_columns(categorical_flags: dict[str, bool], rows: FittedRows) -> tuple[ColumnRange | Counter, ...]:
    profiles: list[ColumnRange | Counter] = []
    for name, as_categorical in categorical_flags.items():
        if as_categorical:
            categorical = get_inputs(rows, name).get_categorical(name)
            counts = np.bincount(categorical.codes.astype(np.intp) + 1, rows.weights, len(categorical.levels) + 1)[1:]
            used = counts > 0
            profiles.append(Counter(dict(zip(categorical.levels[used].tolist(), counts[used], strict=True))))
        else:
            values, weights = get_inputs(rows, name).get_numbers(name), rows.weights
            if (is_missing := get_inputs(rows, name).find_missing(name)) is not None:  # as in ifelse(is.na(x), 0, x)
                values, weights = values[~is_missing], None if weights is None else weights[~is_missing]
            sums = (values.sum(dtype=float), len(values)) if weights is None else (values @ weights, weights.sum())
            limits = (values.min(), values.max()) if len(values) else (np.inf, -np.inf)
            profiles.append(ColumnRange(*map(float, (*limits, *sums))))
    return tuple(profiles)


def compute_typical_values(training: TrainingRows, names: Sequence[str]) -> dict[str, Any]:
    """Return the weighted mean of each numeric column, and the most frequent level of each categorical."""
    estimate, typical_values = training.estimate, {}
    for term in estimate.equations.fixed_effects.terms:
        # The fit has counted these levels, which may be millions.
        if not term.column and (name := estimate.design.structure.factors[term.grouping[0]].column) in names:
            levels = estimate.layout.codings[term.grouping[0]].levels
            typical_values[name] = levels.item(int(term.level_weights.argmax()))
    categorical_flags = {name: is_categorical(estimate.design, name) for name in names if name not in typical_values}
    profile_chunk = partial(_profile_columns, categorical_flags)
    profiles = training.map_reduce(profile_chunk, add_tuples) if categorical_flags else ()
    for name, profile in zip(categorical_flags, profiles, strict=True):
        if isinstance(profile, ColumnRange):
            typical_values[name] = profile.total / profile.weight if profile.weight else np.nan
        else:
            typical_values[name] = min((-count, level) for level, count in profile.items())[1]
    return {name: typical_values[name] for name in names}


@dataclass(frozen=True, eq=False)
class PlotAxis:
    """A column to plot against. Levels have the coordinates 0, 1, 2, and so on."""

    name: str
    levels: Array | None = None
    is_date: bool = False
    column_type: ColumnType | None = None

    @staticmethod
    def from_column(training: TrainingRows, name: str, option: str = "by") -> PlotAxis:
        """`name` is any column of the table, whether or not the model uses it. Errors name it as `option`."""
        if not isinstance(name, str):
            raise BetahatError(f"{option} must be the name of a column, not {name!r}.")
        estimate, source = training.estimate, training.select_table([name]).scan.source
        design, resolved_name = estimate.design, source.resolve_name(name)
        name = next((used for used in design.types if source.resolve_name(used) == resolved_name), resolved_name)
        column_type = design.types.get(name) or source.get_column_type(name)
        if factor := next((factor for factor in design.structure.factors if factor.column == name), None):
            levels = estimate.layout.get_coding(factor).levels
        elif column_type.kind in ("text", "boolean"):
            levels = build_level_array(
                list(training.map_reduce(partial(_profile_columns, {name: True}), add_tuples, [name])[0])
            )
            levels = levels[argsort_levels(levels)]
            if column_type.order is not None:
                levels = levels[np.argsort(LevelIndex(column_type.order).find_levels(levels), kind="stable")]
        else:
            return PlotAxis(name, is_date=column_type.kind == "date")
        if len(levels) > _MAX_LEVELS:
            raise BetahatError(
                f"{option}={name!r} has {len(levels):,} levels, too many for a plot. Choose another column."
            )
        return PlotAxis(name, levels, column_type=column_type)

    def get_coordinates(self, rows: FittedRows) -> Array:
        """Return each row's coordinate. Rows of a level are jittered, so that they do not overlap."""
        inputs = get_inputs(rows, self.name)
        if self.levels is None:
            return inputs.get_numbers(self.name)
        categorical, phases = inputs.get_categorical(self.name), rows.inputs.get_row_indices() * _GOLDEN_RATIO_CONJUGATE
        coordinates = np.append(LevelIndex(self.levels).find_levels(categorical.levels), np.nan)[categorical.codes]
        return coordinates + (phases - np.floor(phases) - 0.5) / 2

    def get_values(self, coordinates: Array) -> Array | Categorical:
        """Invert `get_coordinates`."""
        return coordinates if self.levels is None else Categorical(np.rint(coordinates).astype(np.intp), self.levels)

    def get_extent(self, training: TrainingRows) -> ColumnRange:
        return training.map_reduce(partial(_profile_columns, {self.name: False}), add_tuples)[0]
