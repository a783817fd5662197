"""The normal equations of a design, ready to solve for any of its responses."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat import limits
from betahat._native import library
from betahat.accumulation.group_tables import GroupTables
from betahat.accumulation.statistics import SufficientStatistics, raise_no_usable_rows
from betahat.encoding.design import Design
from betahat.encoding.layout import Layout
from betahat.encoding.noise import compute_noise_factors, has_inherited_noise
from betahat.encoding.screening import raise_magnitude_error
from betahat.errors import BetahatError
from betahat.estimation.assembly import assemble_indicator_gram, assemble_model_gram
from betahat.estimation.fixed_effects.base import FixedEffects
from betahat.estimation.fixed_effects.null import NoFixedEffects
from betahat.estimation.levels import choose_eliminated_factors, resolve_levels
from betahat.formula.syntax import quote_name
from betahat.linalg.double_double import DoubleDouble, shift_gram
from betahat.linalg.rounding import EXACT_ERROR, FAST_ERROR
from betahat.linalg.types import Array
lazy from betahat.estimation.fixed_effects.exact import ExactFixedEffects
lazy from betahat.estimation.fixed_effects.iterative import IterativeFixedEffects
lazy from betahat.estimation.level_averages import compute_level_fractions


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The *working* columns are the model's, less their shifts and any absorbed means.

    Given an intercept, each dense predictor is shifted by its mean, which improves the conditioning.
    """

    design: Design
    sums: SufficientStatistics
    layout: Layout
    shifts: Array  # of the dense columns
    gram: DoubleDouble  # of the working indicator columns
    norms: Array  # of the indicator columns before their shifts, or of their absorbed terms if those are larger
    fixed_effects: FixedEffects

    @staticmethod
    def from_statistics(design: Design, statistics: SufficientStatistics) -> NormalEquations:
        if not statistics.n:
            raise_no_usable_rows(statistics.dropped, can_impute=not (design.imputes or design.structure.instruments))
        check_magnitudes(design, statistics)
        return NormalEquations.from_structure(choose_eliminated_factors(design, statistics.tables), statistics)

    @staticmethod
    def from_structure(design: Design, statistics: SufficientStatistics) -> NormalEquations:
        """Eliminate the factors that the design's structure specifies, from statistics that have been checked."""
        layout, tables = resolve_levels(design, statistics.tables)
        _check_identifiers(layout, statistics.n)
        gram = assemble_indicator_gram(layout, statistics.gram.products, tables)
        return NormalEquations.from_gram(design, statistics, layout, gram, tables)

    @staticmethod
    def from_gram(
        design: Design,
        statistics: SufficientStatistics,
        layout: Layout,
        gram: DoubleDouble,
        tables: GroupTables | None = None,
    ) -> NormalEquations:
        """`gram` is that of the unshifted indicator columns, perhaps over a subset of the rows of `statistics`."""
        structure, norms = design.structure, np.empty(len(gram.hi))
        shifts, shift_count = np.zeros(structure.dense_count), structure.intercept * structure.dense_predictor_count
        library.compute_norms_and_means(np.ascontiguousarray(gram.hi), shift_count, norms, shifts)
        if structure.intercept:
            gram = shift_gram(gram, -shifts)
        fixed_effects: FixedEffects = NoFixedEffects()
        if tables and structure.absorbed:
            is_diagonal = len(structure.absorbed) == 1 and not any(structure.slopes.values())
            method = ExactFixedEffects if is_diagonal else IterativeFixedEffects
            gram, fixed_effects = method.from_gram(layout, tables, gram, shifts)
            norms = np.maximum(norms, fixed_effects.compute_effect_norms())
        return NormalEquations(design, statistics, layout, shifts, gram, norms, fixed_effects)

    @property
    def has_intercept_column(self) -> bool:
        return self.design.structure.intercept and not self.fixed_effects.spans_constant

    def recode_categoricals(self, all_levels: bool) -> NormalEquations:
        """Return these equations with a column for every level of a categorical, or for its contrasts."""
        if all_levels == self.layout.all_levels:
            return self
        return replace(self, layout=replace(self.layout, all_levels=all_levels))

    def get_response_column(self, target: int) -> int:
        return self.design.structure.dense_predictor_count + target

    @cached_property
    def level_fractions(self) -> list[Array]:
        """For each factor, the fraction of the training weight in each level."""
        tables, factors = self.sums.tables, range(len(self.layout.codings))
        return [compute_level_fractions(self.layout, tables, factor) for factor in factors] if tables else []

    @cached_property
    def column_shifts(self) -> Array:
        """The shift of each of the model's columns."""
        return self.shifts[self.layout.indexes.dense_columns]

    @cached_property
    def column_norms(self) -> Array:
        """The norm of each of the model's columns before its shift."""
        indexes, signs = self.layout.addends
        return self.norms[indexes[0]] if len(signs) == 1 else np.linalg.norm(self.norms[indexes] * signs, axis=0)

    @cached_property
    def noise_norms(self) -> Array:
        """VALUE_NOISE times each of these is the rounding error that one of the model's columns may carry."""
        return self.compute_noise_norms(0)[:-1]

    def compute_noise_norms(self, column: int, count_float32: bool = True) -> Array:
        """Return `noise_norms`, followed by that of a dense column."""
        norms = np.concatenate((self.column_norms, self.norms[column : column + 1]))
        if not has_inherited_noise(self.design):
            return norms
        factors = compute_noise_factors(self.layout, self.design, self.sums.gram.products.hi, column, count_float32)
        return norms * factors

    def build_system(self, column: int) -> tuple[DoubleDouble, Array]:
        """Return the Gram matrix and the noise norms for regressing dense `column` on the working columns."""
        return assemble_model_gram(self.layout, self.gram, column), self.compute_noise_norms(column)

    def estimate_error(self, weights: Array) -> Array:
        """For each column t of weights on the working indicator columns, return the rounding error of t'Gt."""
        errors = np.empty(weights.shape[1])
        library.estimate_gram_errors(weights.T.copy(), *self.get_error_terms(), errors)
        return errors

    def get_error_terms(self) -> tuple[Array, Array, Array, Array, float, float, bool]:
        """Return the arguments from which a kernel bounds the rounding error of the cross-products."""
        rounding, is_weighted = self.sums.gram.rounding, self.design.options.weights is not None
        chunk_terms = np.ascontiguousarray(rounding.shifts), np.ascontiguousarray(rounding.squares)
        return (
            self.shifts,
            self.fixed_effects.inflate_norms(self.norms),
            *chunk_terms,
            EXACT_ERROR,
            FAST_ERROR,
            is_weighted,
        )


def check_magnitudes(design: Design, statistics: SufficientStatistics) -> None:
    minimum, maximum = np.ascontiguousarray(statistics.gram.minimum), np.ascontiguousarray(statistics.gram.maximum)
    if (column := library.find_extreme_column(minimum, maximum, limits.MAX_MAGNITUDE)) >= 0:
        raise_magnitude_error(design.structure.get_dense_label(column), float(max(maximum[column], -minimum[column])))


def _check_identifiers(layout: Layout, row_count: int) -> None:
    if not layout.codings:
        return
    max_column_count = max(limits.IDENTIFIER_LEVELS, 0.9 * row_count)
    for term, span in layout.spans.items():
        if len(span) > max_column_count and (name := term.variables[0].column) and len(term.variables) == 1:
            raise BetahatError(
                f"Column {name!r} has {len(layout.get_coding(term.variables[0])):,} levels in {row_count:,} rows, "
                "so it identifies rows and cannot explain them.",
                f"Leave it out. To allow for a categorical with many levels, absorb it: 'y ~ x | {quote_name(name)}'.",
                column=name,
            )
