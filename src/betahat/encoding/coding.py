"""The ordered levels of a categorical, determined from all the training rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.encoding.design import Design
from betahat.encoding.variables import Variable
from betahat.errors import BetahatError, Option, format_list, suggest_match
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, LevelIndex, argsort_levels, format_level
from betahat.sources.source import ColumnType
from betahat.sources.temporal import format_levels, is_temporal, list_level_spellings, normalize_level
lazy from betahat.encoding.preprocessing import find_added_levels
lazy from betahat.encoding.transforms.bins import Bins


@dataclass(frozen=True, eq=False)
class LevelCoding:
    levels: Array  # the baseline first
    # The distinct training values, and the level of each. Only bins have several values for one level.
    index: LevelIndex
    positions: Array
    empty_bins: tuple[str, ...] = ()
    column_type: ColumnType | None = None

    @staticmethod
    def from_levels(variable: Variable, design: Design, training_levels: Array, ordered: bool = True) -> LevelCoding:
        if variable.basis and isinstance(variable.basis, Bins):
            argument_type = design.get_expression_type(variable.arguments[0])
            is_date = argument_type is not None and argument_type.kind == "date" and is_temporal(argument_type)
            state = design.transform_state[variable.node]
            # One group of `fit_by` has the bins of all the groups.
            names, bins = variable.basis.assign_bins(state, state.get("shared_codes", training_levels), is_date)
            is_nonempty = np.isin(np.arange(len(names)), bins[training_levels])
            positions = np.where(is_nonempty, np.cumsum(is_nonempty) - 1, -1)[bins]
            levels = np.array(names, dtype=object)
            return LevelCoding(
                levels[is_nonempty], LevelIndex(np.arange(len(bins))), positions, tuple(levels[~is_nonempty])
            )
        order = compute_level_order(variable, design, training_levels) if ordered else np.arange(len(training_levels))
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order))
        return LevelCoding(
            training_levels[order],
            LevelIndex(training_levels),
            positions,
            column_type=design.types.get(variable.column or ""),
        )

    def __len__(self) -> int:
        return len(self.levels)

    @cached_property
    def names(self) -> list[str]:
        return format_levels(self.levels, self.column_type)

    def format_value(self, categorical: Categorical, row: int) -> str:
        """Format the value in `row` for a message."""
        return repr(format_levels(categorical.levels[[categorical.codes[row]]], self.column_type)[0])

    def find_levels(self, values: Array) -> Array:
        """Return the level of each distinct value, or -1 for one that was absent in training."""
        indices = self.index.find_levels(values)
        is_label = self.column_type is not None and self.column_type.kind == "label"
        if is_label and self.levels.dtype == object and values.dtype.kind in "fiu":
            # Training read the codes from text, and these rows hold them as numbers.
            indices = np.where(indices < 0, self.index.find_by_value(values), indices)
        return np.where(indices < 0, -1, self.positions[indices])

    def encode_levels(self, categorical: Categorical) -> Array:
        return categorical.recode_levels(self.find_levels(categorical.levels), self.levels).codes


def compute_level_order(variable: Variable, design: Design, training_levels: Array) -> Array:
    name = str(variable.column)
    column_type = design.types.get(name) if variable.column else None
    parse_numbers = variable.min_count > 0 if column_type is None else column_type.kind != "text"
    is_added = find_added_levels(training_levels) if design.preprocessing else np.zeros(len(training_levels), bool)
    if design.preprocessing:
        parts = np.flatnonzero(~is_added), np.flatnonzero(is_added)
        order = np.concatenate([part[argsort_levels(training_levels[part], parse_numbers)] for part in parts])
    else:
        order = argsort_levels(training_levels, parse_numbers)
    requested_order = design.options.levels.get(name)
    declared_order = requested_order if requested_order is not None else column_type.order if column_type else None
    if declared_order is not None:
        if is_temporal(column_type):
            declared_order = np.array([normalize_level(text, column_type) for text in declared_order], dtype=object)
            training_levels = np.array(format_levels(training_levels, column_type), dtype=object)
        ranks = LevelIndex(declared_order).find_levels(training_levels)[order]
        if requested_order is not None and (is_unlisted := (ranks < 0) & ~is_added[order]).any():
            unlisted = format_list(map(repr, format_levels(training_levels[order[is_unlisted]], column_type)))
            raise BetahatError(
                t"{Option('levels')} for {name!r} leaves out {unlisted}, which the data has.",
                "List every level.",
                column=name,
            )
        order = order[np.argsort(np.where(ranks < 0, len(declared_order), ranks), kind="stable")]
    if variable.baseline is None:
        return order
    names, text = format_levels(training_levels, column_type), format_level(variable.baseline)
    spellings = list_level_spellings(text, column_type)
    baseline, *others = [spelling for spelling in spellings if spelling in names] or spellings[:1]
    if others:
        local, utc = (f"{np.datetime64(level, 'us').item().isoformat()}Z" for level in (baseline, *others))
        raise variable.node.build_error(
            f"ref={text!r} is ambiguous: it is one level in the time zone of {name!r}, and another in UTC.",
            f"Use ref={local!r} for the first, or ref={utc!r} for the second.",
        )
    if baseline not in names:
        if not (design.options.requires_baseline or variable.omits_baseline):
            return order
        raise variable.node.build_error(f"The rows in use have no level {baseline!r}.", suggest_match(baseline, names))
    is_baseline = order == names.index(baseline)
    # Sum contrasts leave out the last level, as in R.
    return order[np.argsort(is_baseline if variable.contrast == "sum" else ~is_baseline, kind="stable")]
