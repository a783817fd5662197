"""The model's columns, in order, as combinations of indicator columns.

Sums are kept for *indicator columns*: each dense column, then each one again within every group of each
grouping that uses it. A column of the model is one of those, or a signed sum of several: under sum contrasts, or
where its term uses a finer grouping.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import product
from math import prod

import numpy as np

from betahat import limits
from betahat.encoding.coding import LevelCoding
from betahat.encoding.structure import Grouping, Structure, Term
from betahat.encoding.variables import Variable
from betahat.errors import BetahatError
from betahat.formula.syntax import quote_name
from betahat.linalg.sign_matrix import SignMatrix
from betahat.linalg.types import Array

# A variable's contrast, by whether it has a baseline.
type _ContrastCache = dict[tuple[Variable, bool], tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class ColumnIndexes:
    """The part of a layout that depends only on the number of levels. Fits share it, so its arrays must not change."""

    structure: Structure
    level_counts: tuple[int, ...]
    balanced: bool
    all_levels: bool

    def get_shape(self, grouping: Grouping) -> tuple[int, ...]:
        return tuple(map(self.level_counts.__getitem__, grouping))

    @cached_property
    def starts(self) -> dict[Grouping, int]:
        """The index of each grouping's first indicator column. Groups vary fastest, then dense columns."""
        starts, stop = {}, 0
        for grouping, dense in self.structure.dense_by_grouping.items():
            starts[grouping], stop = stop, stop + len(dense) * prod(self.get_shape(grouping))
        return starts

    @cached_property
    def indicator_count(self) -> int:
        return sum(
            len(dense) * prod(self.get_shape(grouping)) for grouping, dense in self.structure.dense_by_grouping.items()
        )

    def has_baseline(self, term: Term, variable: Variable) -> bool:
        """Return whether `variable` is a categorical with one column fewer than its levels in `term`."""
        return variable.omits_baseline or (
            variable.categorical and variable not in term.full_rank_factors and (term.absorbed or not self.all_levels)
        )

    def _count_columns(self, term: Term, variable: Variable) -> int:
        if variable.categorical:
            return self.level_counts[self.structure.factors.index(variable)] - self.has_baseline(term, variable)
        return variable.column_count

    @cached_property
    def spans(self) -> dict[Term, range]:
        """The columns of each term."""
        spans, stop = {}, 0
        for term in self.structure.terms:
            counts = (self._count_columns(term, variable) for variable in term.variables)
            column_count = prod(counts) if term.grouping else len(term.dense)
            spans[term], stop = range(stop, stop + column_count), stop + column_count
        if stop > limits.MAX_COLUMNS + 1:
            widest = max(spans, key=lambda term: spans[term].stop - spans[term].start)
            raise_too_many_columns(widest, spans[widest].stop - spans[widest].start)
        return spans

    @cached_property
    def column_count(self) -> int:
        return sum(map(len, self.spans.values()))

    @cached_property
    def absorbed_column_count(self) -> int:
        """The number of leading columns that belong to absorbed categoricals."""
        return sum(len(span) for term, span in self.spans.items() if term.absorbed)

    def get_contrast(self, term: Term, variable: Variable) -> tuple[Array, Array]:
        """Return, for each column of a variable in a term, the levels that it adds up and their signs."""
        levels = np.array(self.list_named_levels(term, variable), np.int64)
        if self.has_baseline(term, variable) and self._uses_sum_contrasts(term, variable):
            return np.array([levels, np.full_like(levels, len(levels))]), np.outer([1, -1], np.ones(len(levels)))
        return levels[None], np.ones((1, len(levels)))

    def list_named_levels(self, term: Term, variable: Variable) -> range:
        """Return the level that each column of a variable in a term is named after."""
        start = int(self.has_baseline(term, variable) and not self._uses_sum_contrasts(term, variable))
        return range(start, start + self._count_columns(term, variable))

    def _uses_sum_contrasts(self, term: Term, variable: Variable) -> bool:
        return variable.contrast == "sum" or (self.balanced and not term.absorbed and not variable.omits_baseline)

    @cached_property
    def addends(self) -> tuple[Array, Array]:
        """Column j is the sum over i of signs[i, j] times the indicator column indices[i, j]."""
        if not self.structure.factors:
            dense_columns = [column for term in self.spans for column in term.dense]
            return np.array([dense_columns], int), np.ones((1, self.column_count))
        contrasts: _ContrastCache = {}
        term_addends = [self._compute_term_addends(term, contrasts) for term in self.spans]
        addend_count = max((len(indices) for indices, _ in term_addends), default=1)
        indices, signs = (
            np.zeros((addend_count, self.column_count), dtype=np.int64),
            np.zeros((addend_count, self.column_count)),
        )
        for span, (term_indices, term_signs) in zip(self.spans.values(), term_addends, strict=True):
            block = np.s_[: len(term_indices), span.start : span.stop]
            indices[block], signs[block] = term_indices, term_signs
        return indices, signs

    def _compute_term_addends(self, term: Term, contrasts: _ContrastCache) -> tuple[Array, Array]:
        grouping = self.structure.get_indicator_grouping(term)
        shape = self.get_shape(grouping)
        dense_stride = prod(shape)
        dense_offset = int(self.structure.dense_by_grouping[grouping].searchsorted(term.dense.start))
        indices, signs = np.array([[self.starts[grouping] + dense_offset * dense_stride]]), np.ones((1, 1))
        if grouping != term.grouping:
            # Each column adds up all the levels of the factors that the term lacks.
            margin = tuple(0 if factor in term.grouping else slice(None) for factor in grouping)
            indices = indices + np.arange(dense_stride).reshape(shape)[margin].reshape(-1, 1)
            signs = np.ones(indices.shape)
        for variable in term.variables:
            if (key := (variable, self.has_baseline(term, variable))) not in contrasts:
                contrasts[key] = self.get_contrast(term, variable)
            levels, weights = contrasts[key]
            if variable.categorical:
                stride = prod(shape[grouping.index(self.structure.factors.index(variable)) + 1 :])
            else:
                stride, dense_stride = dense_stride, dense_stride * variable.column_count
            result_shape = len(levels) * len(indices), levels.shape[1] * indices.shape[1]
            indices = (stride * levels[:, None, :, None] + indices[:, None]).reshape(result_shape)
            signs = (weights[:, None, :, None] * signs[:, None]).reshape(result_shape)
        return indices, signs

    @cached_property
    def sign_matrix(self) -> SignMatrix:
        """`addends` without its padding."""
        return SignMatrix.from_addends(*self.addends)

    @cached_property
    def dense_columns(self) -> Array:
        """The dense column that each column equals, or 0, the ones, for a column within a group."""
        indices = self.addends[0][0]
        return np.where(indices < self.structure.dense_count, indices, 0)


_get_column_indexes = lru_cache(maxsize=256)(ColumnIndexes)


@dataclass(frozen=True, eq=False)
class Layout:
    structure: Structure
    codings: Sequence[LevelCoding]
    # Use sum contrasts throughout, whatever the formula says.
    balanced: bool = False
    # Give every level of a categorical a column, as a penalised fit does.
    all_levels: bool = False
    indexes: ColumnIndexes = field(init=False)

    def __post_init__(self) -> None:
        level_counts = tuple(map(len, self.codings))
        indexes = _get_column_indexes(self.structure, level_counts, self.balanced, self.all_levels)
        object.__setattr__(self, "indexes", indexes)

    def get_shape(self, grouping: Grouping) -> tuple[int, ...]:
        return self.indexes.get_shape(grouping)

    def get_coding(self, variable: Variable) -> LevelCoding:
        return self.codings[self.structure.factors.index(variable)]

    @property
    def starts(self) -> dict[Grouping, int]:
        return self.indexes.starts

    @property
    def indicator_count(self) -> int:
        return self.indexes.indicator_count

    @property
    def spans(self) -> dict[Term, range]:
        return self.indexes.spans

    @property
    def column_count(self) -> int:
        return self.indexes.column_count

    @property
    def absorbed_column_count(self) -> int:
        return self.indexes.absorbed_column_count

    @property
    def addends(self) -> tuple[Array, Array]:
        return self.indexes.addends

    def has_baseline(self, term: Term, variable: Variable) -> bool:
        return self.indexes.has_baseline(term, variable)

    def get_contrast(self, term: Term, variable: Variable) -> tuple[Array, Array]:
        return self.indexes.get_contrast(term, variable)

    def map_to_indicators(self, weights: Array) -> Array:
        """Convert rows of weights on the model's columns into weights on the indicator columns."""
        result = np.zeros((self.indicator_count, weights.shape[1]))
        indices = self.addends[0]
        if len(indices) == 1 and not self.structure.finer_groupings:
            result[indices[0]] = weights
        else:
            self.indexes.sign_matrix.accumulate_product(weights, result)
        return result

    def _list_column_names(self, term: Term, variable: Variable) -> list[str]:
        if variable.categorical:
            names, label = self.get_coding(variable).names, variable.label
            return [f"{label}[{names[level]}]" for level in self.indexes.list_named_levels(term, variable)]
        if variable.basis is None:
            return [variable.label + variable.suffix]
        return [f"{variable.label}[{column + 1}]" for column in range(variable.column_count)]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each column. As in R, the first variable of a term varies fastest."""
        names: list[str] = []
        for term in self.spans:
            if len(term.variables) == 1:
                names += self._list_column_names(term, term.variables[0])
                continue
            name_lists = [self._list_column_names(term, variable) for variable in reversed(term.variables)]
            names += [":".join(reversed(parts)) for parts in product(*name_lists)] if name_lists else ["Intercept"]
        if len(set(names[self.absorbed_column_count :])) < len(names) - self.absorbed_column_count:
            name = Counter(names[self.absorbed_column_count :]).most_common(1)[0][0]
            raise BetahatError(f"Two coefficients would both be named {name!r}.", "Rename the column of that name.")
        return tuple(names)


def raise_too_many_columns(term: Term, column_count: int) -> None:
    remedy = "Leave it out, or merge its levels."
    if len(term.variables) == 1 and term.variables[0].column:
        name = quote_name(str(term.variables[0].column))
        remedy = f"If it identifies rows, leave it out. To allow for its levels, absorb it: 'y ~ x | {name}'."
    if term.absorbed:
        remedy = "In cross-validation, only the first categorical after the bar can be that large: put it first."
    raise BetahatError(
        f"{term.label} needs {column_count:,} columns or more, and a model can have {limits.MAX_COLUMNS:,} in all.",
        remedy,
    )
