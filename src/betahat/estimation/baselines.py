"""A group that lacks the baseline of a categorical has its own first level as the baseline."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from betahat.encoding.layout import Layout
from betahat.encoding.structure import Term
from betahat.encoding.variables import Variable
from betahat.linalg.types import Array


@dataclass(frozen=True)
class GroupBaselines:
    """Arrays of `baselines` have a row for each group, with the index of its first level of each of `variables`."""

    layout: Layout

    @cached_property
    def variables(self) -> list[Variable]:
        """The categoricals that have treatment contrasts. The reference of i() is part of the model, and is fixed."""
        return [
            variable
            for variable in self.layout.structure.factors
            if variable.contrast == "treatment" and not variable.omits_baseline and self._list_contrast_terms(variable)
        ]

    def _list_contrast_terms(self, variable: Variable) -> list[Term]:
        terms = (term for term in self.layout.spans if variable in term.variables and not term.absorbed)
        return [term for term in terms if self.layout.has_baseline(term, variable)]

    def find_baselines(self, squares: Array) -> Array:
        """`squares` has the sum of squares of each indicator column (rows) in each group (columns)."""
        layout, group_count = self.layout, squares.shape[1]
        baselines = np.zeros((group_count, len(self.variables)), int)
        for index, variable in enumerate(self.variables):
            factor = layout.structure.factors.index(variable)
            is_present = np.zeros((len(layout.codings[factor]), group_count), bool)
            for grouping, dense in layout.structure.dense_by_grouping.items():
                if factor in grouping:
                    shape, start = (len(dense), *layout.get_shape(grouping)), layout.starts[grouping]
                    block = squares[start : start + prod(shape)].reshape(*shape, group_count)
                    is_present |= block.any(tuple(set(range(len(shape))) - {1 + grouping.index(factor)}))
            baselines[:, index] = is_present.argmax(0)
        return baselines

    @cached_property
    def _column_levels(self) -> Array:
        """For each variable and column, the level that the column contrasts with the baseline, or -1."""
        levels = np.full((len(self.variables), self.layout.column_count), -1)
        for index, variable in enumerate(self.variables):
            for term in self._list_contrast_terms(variable):
                shape = [self.layout.get_contrast(term, other)[0].shape[1] for other in term.variables]
                levels[index, self.layout.spans[term]] = (
                    np.indices(shape)[term.variables.index(variable)].ravel("F") + 1
                )
        return levels

    def find_baseline_columns(self, baselines: Array) -> Array:
        """Return the mask, of groups by columns, of the columns that a group's own baselines remove."""
        return (baselines[:, :, None] == self._column_levels).any(1)

    def _depends_on_baseline(self, term: Term, variable: Variable) -> bool:
        """A term's coefficients do if it has the variable's contrasts, or is a margin of a term that has them."""
        contrasts = {other for other in term.variables if self.layout.has_baseline(term, other)}
        return any(
            set(term.numbers) == set(other.numbers) and contrasts <= set(other.variables)
            for other in self._list_contrast_terms(variable)
        )

    def list_names(self, baselines: Array) -> list[str]:
        """Return the column names for one group. A column whose meaning its `baselines` change has them as a suffix."""
        layout, names = self.layout, []
        changed = [(variable, level) for variable, level in zip(self.variables, baselines, strict=True) if level]
        for term, span in layout.spans.items():
            levels = ", ".join(
                f"{variable.label}[{layout.get_coding(variable).names[level]}]"
                for variable, level in changed
                if self._depends_on_baseline(term, variable)
            )
            names += [
                f"{layout.names[column]} (baseline {levels})" if levels else layout.names[column] for column in span
            ]
        return names
