"""The column whose levels colour a plot of the fit, and the rows of each level."""

from functools import partial
from operator import add, or_
from typing import Any

import numpy as np

from betahat.errors import BetahatError
from betahat.execution.scan import add_optional
from betahat.inference.training import FittedRows, TrainingRows
from betahat.presentation.plots.data.binned_scatter import BinnedScatter
from betahat.presentation.plots.data.columns import PlotAxis, get_inputs, is_categorical
from betahat.presentation.plots.data.curve import ModelSection
from betahat.sources.categorical import build_level_array

MAX_GROUPS = 8


def resolve_color(section: ModelSection, training: TrainingRows, color: Any, at: Any) -> PlotAxis | None:
    """With `color=None`, return the first categorical that interacts with the axis and that `at` does not fix."""
    if color is False:
        return None
    if color is None:
        name = next((name for name in _list_interacting_columns(section) if name not in (at or {})), None)
        return None if name is None else PlotAxis.from_column(training, name)
    axis = PlotAxis.from_column(training, color, "color")
    if axis.name == section.axis.name or axis.name in (at or {}):
        raise BetahatError(f"color={color!r} is also the horizontal axis, or fixed by at=. Choose another column.")
    if (levels := axis.levels) is None:
        values = training.map_reduce(partial(_list_distinct_values, axis.name), or_, [axis.name])
        levels = build_level_array(sorted(values))
    if not 0 < len(levels) <= MAX_GROUPS:
        raise BetahatError(f"color={color!r} must have 1 to {MAX_GROUPS} distinct values. Choose another column.")
    return PlotAxis(axis.name, levels, column_type=axis.column_type)


def _list_interacting_columns(section: ModelSection) -> list[str]:
    estimate = section.result.estimate
    return [
        name
        for term in estimate.design.structure.terms
        if not term.absorbed and any(section.axis.name in v.node.list_columns() for v in term.variables)
        for variable in term.variables
        if (name := variable.column) and name in section.fixed_values and is_categorical(estimate.design, name)
        if not variable.categorical or len(estimate.layout.get_coding(variable).levels) <= MAX_GROUPS
    ]


def _list_distinct_values(name: str, rows: FittedRows) -> set[float]:
    """One value beyond MAX_GROUPS is enough to reject the column."""
    values = get_inputs(rows, name).get_numbers(name)
    return set(np.unique(values[np.isfinite(values)])[: MAX_GROUPS + 1].tolist())


def compute_level_offset(index: int, group_count: int) -> float:
    """Return the shift that puts the groups side by side at each level of a categorical axis."""
    return 0.8 * ((index + 0.5) / group_count - 0.5)


def compute_group_scatters(
    sections: list[ModelSection], color: PlotAxis, training: TrainingRows, adjusted: bool
) -> list[BinnedScatter | None]:
    """`sections` has an entry for each level of `color`. Levels without rows give None."""
    bin_chunk = partial(_bin_groups, sections, color, adjusted)
    scatters, has_positions = training.map_reduce_with_order_check(bin_chunk, _add_groups, [color.name], 8)
    return [scatter if has_positions or scatter is None else scatter.drop_positions() for scatter in scatters]


def _bin_groups(sections: list[ModelSection], color: PlotAxis, adjusted: bool, rows: FittedRows) -> list:
    axis, codes, scatters = sections[0].axis, np.rint(color.get_coordinates(rows)), []
    x = axis.get_coordinates(rows)
    for index, section in enumerate(sections):
        y = np.where(codes == index, section.compute_heights(rows, x, adjusted), np.nan)
        shifted_x = np.rint(x) + (x - np.rint(x)) / len(sections) + compute_level_offset(index, len(sections))
        scatters.append(BinnedScatter.from_points(rows, x if axis.levels is None else shifted_x, y))
    return scatters


def _add_groups(first: list, second: list) -> list:
    return list(map(partial(add_optional, add), first, second, strict=True))
