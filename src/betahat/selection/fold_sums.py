"""The cross-products of each fold, from one pass, and the normal equations of any set of folds."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from betahat import limits
from betahat.accumulation.group_tables import GroupTables
from betahat.accumulation.statistics import SufficientStatistics, raise_no_usable_rows
from betahat.encoding.design import Design
from betahat.encoding.layout import Layout
from betahat.errors import BetahatError
from betahat.estimation.assembly import assemble_grouped_grams
from betahat.estimation.equations import NormalEquations, check_magnitudes
from betahat.estimation.levels import resolve_levels
from betahat.execution.scan import Scan, add_tuples
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.group_sums import GroupSums
from betahat.linalg.types import Array
from betahat.selection.folds import FOLD, Folds, compute_checksum
from betahat.sources.source import Chunk, ColumnType


class FoldCountError(BetahatError):
    """There are too many folds for the rows, or for the memory."""


@dataclass(frozen=True, eq=False)
class FoldSums:
    """Cross-products are those of `layout`'s indicator columns, unshifted. Empty folds are omitted."""

    folds: Folds
    design: Design  # its first categorical is FOLD, if there are `tables`
    layout: Layout
    sums: SufficientStatistics  # of all rows
    tables: GroupTables | None
    test_grams: DoubleDouble  # (indicators, indicators, folds)
    row_counts: Array  # by fold
    checksum: int  # of the assignment, or 0 if `folds` needs no verification

    @staticmethod
    def from_rows(design: Design, scan: Scan, folds: Folds) -> FoldSums:
        """Sum in one pass. `design` must have its transforms fitted."""
        if any(design.structure.slopes.values()):
            raise BetahatError("Cross-validation cannot absorb slopes.", "Write them as terms, as in C(state):year.")
        design = _add_fold_factor(design)
        sum_chunk = partial(_sum_chunk, design, folds, folds.should_verify(scan))
        total = scan.map_reduce(get_source_columns(design), design.structure.dense_count, sum_chunk, add_tuples)
        if total is None:
            raise BetahatError("The data has no usable rows: it is empty.")
        statistics, row_counts, checksum = total
        if statistics.tables is None:
            raise_no_usable_rows(statistics.dropped)
        check_magnitudes(design, statistics)
        statistics = replace(statistics, tables=statistics.tables.split_shared_tables())
        layout, tables = resolve_levels(design, statistics.tables)
        assert tables is not None
        count = len(layout.codings[0])
        check_fold_counts(folds, count, layout)
        grams = assemble_grouped_grams(layout, tables, np.arange(count))
        return FoldSums(folds, design, layout, statistics, tables, grams, row_counts[row_counts > 0], checksum)

    @property
    def test_folds(self) -> range:
        return range(self.folds.first_test_fold, len(self.row_counts))

    @cached_property
    def _totals(self) -> tuple[DoubleDouble, Array]:
        """The sum over all folds, and the number of folds in which each element is nonzero."""
        return self.test_grams.sum(2), np.count_nonzero(self.test_grams.hi, axis=2)

    def sum_folds(self, mask: Array) -> DoubleDouble:
        """Return the cross-products of the folds in `mask`."""
        if np.count_nonzero(~mask) > 1:
            return self.test_grams.take(np.flatnonzero(mask), 2).sum(2)
        total, nonzero_counts = self._totals
        if mask.all():
            return total
        excluded = self.test_grams[..., int(mask.argmin())]
        # Exact zeros must remain zero: they identify a level that occurs only in the excluded fold.
        return (total - excluded).scale_exactly(1.0 * (nonzero_counts > (excluded.hi != 0)))

    @property
    def training_masks(self) -> list[Array]:
        """For each of `test_folds`, a mask of the folds that train its model."""
        return [self.folds.select_training_folds(fold, len(self.row_counts)) for fold in self.test_folds]

    def build_equations(self, mask: Array) -> tuple[NormalEquations, Array]:
        """Return the normal equations of the folds in `mask`, and a mask of the absorbed levels that they have."""
        structure = self.design.structure
        gram = self.sum_folds(mask)
        dense = replace(self.sums.gram, products=gram[: structure.dense_count, : structure.dense_count])
        statistics = replace(self.sums, gram=dense, n=int(self.row_counts[mask].sum()))
        tables, observed_levels = None, np.zeros(0, dtype=bool)
        if self.tables and structure.absorbed:
            tables, observed_levels = _pool_absorbed_levels(self.tables, mask, *structure.absorbed)
        return NormalEquations.from_gram(self.design, statistics, self.layout, gram, tables), observed_levels


def check_fold_counts(folds: Folds, count: int, layout: Layout) -> None:
    """`count` is the number of folds that have rows."""
    if count < folds.count and folds.is_random:
        raise FoldCountError(f"The rows in use fill only {count} of the {folds.count} folds. Ask for fewer folds.")
    if count * layout.indicator_count**2 > limits.MAX_MATRIX_ENTRIES / 8:
        raise FoldCountError(
            f"{count} folds of {layout.column_count:,} columns would not fit in memory. Ask for fewer folds."
        )


def get_source_columns(design: Design) -> dict[str, ColumnType]:
    return {name: column_type for name, column_type in design.types.items() if name != FOLD}


def _add_fold_factor(design: Design) -> Design:
    structure, types = design.structure, {**design.types, FOLD: ColumnType("text")}
    options = replace(design.options, by=(FOLD,))
    folded = Design.from_types(structure.formula.text, structure.dot, types, options, design.preprocessing)
    return replace(folded, types={**folded.types, **types}, transform_state=design.transform_state)


def _sum_chunk(design: Design, folds: Folds, verify: bool, chunk: Chunk) -> tuple[SufficientStatistics, Array, int]:
    inputs = folds.read_chunk(chunk, get_source_columns(design))
    statistics, used_rows = SufficientStatistics.from_inputs(design, False, inputs)
    row_counts = np.bincount(used_rows.get_categorical(FOLD).codes, design.get_counts(used_rows), folds.count)
    return statistics, row_counts, compute_checksum(inputs) if verify else 0


def _pool_absorbed_levels(tables: GroupTables, fold_mask: Array, absorbed: int) -> tuple[GroupTables, Array]:
    """Sum the absorbed levels' sums over the folds in use, and leave out the levels that those lack."""
    counts, observed_levels = tables.sums[0, absorbed], np.zeros(len(tables.levels[absorbed]), dtype=bool)
    fold, level = counts.get_codes()
    observed_levels[level[fold_mask[fold] & (counts.sums.hi[:, 0] > 0)]] = True
    new_indexes = {0: fold_mask - 1, absorbed: np.where(observed_levels, np.cumsum(observed_levels) - 1, -1)}
    pair_keys, sums = {}, {}
    for grouping, table in tables.sums.items():
        if grouping[:2] == (0, absorbed):
            shape = (int(observed_levels.sum()), *table.shape[2:])
            pooled = table.recode_levels(
                [new_indexes.get(factor) for factor in grouping], (1, *shape)
            ).merge_duplicates()
            pair_keys[grouping[1:]], sums[grouping[1:]] = (
                tables.pair_keys[grouping],
                GroupSums(shape, pooled.groups, pooled.sums),
            )
    return GroupTables(pair_keys, tables.levels, sums), observed_levels
