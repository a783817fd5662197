"""What `missing="impute"` and `C(x, min_count=)` determined from the training rows. Prediction replays it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.formula.syntax import Node, quote_name
from betahat.formula.terms import ExpandedTerms
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical, LevelIndex, unite_levels

MISSING_LEVEL, POOLED_LEVEL = "(missing)", "(other)"


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """Replacements that apply to a column before any expression but `is.na(column)` reads it.

    Wherever a column is used as a number, a missing value is its entry of `means`. Wherever one of `categoricals` is
    used as a label, a missing value is MISSING_LEVEL. Then levels outside `frequent_levels` are POOLED_LEVEL.
    """

    means: Mapping[str, float] = field(default_factory=dict)
    categoricals: tuple[str, ...] = ()
    # The columns that have no value in any training row. The model has none of the terms that use them.
    empty_columns: tuple[str, ...] = ()
    # By column, the number of missing training values, if any.
    missing_counts: Mapping[str, int] = field(default_factory=dict)
    # By the label of each factor that has rare levels: the names of the other levels, and the number of rare ones.
    frequent_levels: Mapping[str, list[str]] = field(default_factory=dict)
    pooled_counts: Mapping[str, int] = field(default_factory=dict)

    @property
    def indicator_columns(self) -> tuple[str, ...]:
        """The columns for which the model has the term `is.na(column)`."""
        return tuple(name for name in self.means if name in self.missing_counts)

    def fill_numbers(self, name: str, values: Array) -> Array:
        if name not in self.means or values.dtype.kind != "f" or not (is_missing := np.isnan(values)).any():
            return values
        return np.where(is_missing, np.float64(self.means[name]), values)

    def fill_levels(self, name: str, values: Categorical) -> Categorical:
        if not (values.has_missing() and name in self.categoricals):
            return values
        used = values.drop_levels(~values.find_used_levels())
        levels, (code,) = unite_levels(used.levels, np.array([MISSING_LEVEL], dtype=object))
        return Categorical(np.where(used.codes < 0, code, used.codes), levels)

    def pool_levels(self, label: str, values: Categorical) -> Categorical:
        if label not in self.frequent_levels:
            return values
        frequent = [name for name in self.frequent_levels[label] if name != POOLED_LEVEL]
        levels = np.array([*frequent, POOLED_LEVEL], dtype=object)
        index = LevelIndex(levels)
        indices = index.find_levels(values.levels)
        if values.levels.dtype.kind in "fiu":
            # Training may have read these codes from text, such as '0.50'.
            indices = np.where(indices < 0, index.find_by_value(values.levels), indices)
        return values.recode_levels(np.where(indices < 0, len(frequent), indices), levels)


def adapt_terms(
    expanded: ExpandedTerms, indicator_columns: tuple[str, ...], empty_columns: tuple[str, ...]
) -> ExpandedTerms:
    """Remove the terms that use `empty_columns`, and add `is.na(column)` after the main effects."""
    empty = set(empty_columns)
    terms = [term for term in expanded.terms if all(empty.isdisjoint(node.list_columns()) for node in term)]
    terms += [(build_indicator_node(name),) for name in indicator_columns]
    return replace(expanded, terms=tuple(sorted(dict.fromkeys(terms), key=len)))


def build_indicator_node(name: str) -> Node:
    text = f"is.na({quote_name(name)})"
    return Node("call", "is.na", (Node("name", name),), text, 0, len(text))


def find_added_levels(levels: Array) -> Array:
    """Return the mask of MISSING_LEVEL and POOLED_LEVEL."""
    if levels.dtype != object:
        return np.zeros(len(levels), dtype=bool)
    return (levels == MISSING_LEVEL) | (levels == POOLED_LEVEL)
