"""The sufficient statistics of least squares. Those of disjoint sets of rows are combined by addition."""

import operator
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import prod
from typing import Any, NoReturn

import numpy as np

from betahat import limits
from betahat._native import library
from betahat.accumulation.group_tables import MAX_DENSE_PAIRS, GroupTables
from betahat.accumulation.masked_rows import can_mask_rows, sum_masked_rows
from betahat.accumulation.row_order import RowOrder
from betahat.encoding.design import Design, EncodedChunk
from betahat.encoding.inputs import Inputs
from betahat.encoding.layout import raise_too_many_columns
from betahat.encoding.screening import DroppedRows, may_be_complete, raise_non_finite, select_usable_rows
from betahat.encoding.structure import Term
from betahat.encoding.text_numbers import check_text_numbers
from betahat.errors import BetahatError, Option, format_count, format_list
from betahat.execution.scan import Scan, add_optional, choose_chunk_rows
from betahat.linalg.gram import Gram
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical
from betahat.sources.memory import separate_nulls
from betahat.sources.source import Chunk, Source

_MAX_EXACT_ELEMENTS = 1 << 16
_MAX_FINGERPRINT_ROWS = 1 << 14
# Up to this many dense columns, exact sums cost little beside reading a file, and can save reading it twice.
_MAX_EXACT_COLUMNS = 24
_SAMPLE_ROWS = 1 << 13
_NO_DROPPED_ROWS = DroppedRows()


@dataclass(frozen=True)
class SufficientStatistics:
    gram: Gram  # of the dense columns
    tables: GroupTables | None  # None without categoricals, or without rows
    n: int  # the rows used, each counted `freq` times
    log_weights: float  # the sum of the logarithms of their precision weights
    dropped: DroppedRows
    order: RowOrder | None = None  # of the rows used, if it was recorded

    @staticmethod
    def create_empty(design: Design, dropped: DroppedRows) -> SufficientStatistics:
        return SufficientStatistics(Gram.create_empty(design.structure.dense_count), None, 0, 0.0, dropped)

    @staticmethod
    def from_chunk(design: Design, exact: bool, chunk: Chunk) -> SufficientStatistics:
        is_maskable = not (exact or _is_small_chunk(design, chunk.row_count)) and can_mask_rows(design)
        if is_maskable and (statistics := _sum_in_place(design, chunk)):
            return statistics
        inputs = design.read_inputs(chunk)
        if not is_maskable and (statistics := _sum_if_complete(design, exact, inputs)):
            return statistics
        # Dropping rows copies the others, so an enlarged chunk is split to bound the memory.
        chunks = inputs.split_rows(choose_chunk_rows(None, design.structure.dense_count))
        return reduce(operator.add, (_sum_usable_rows(design, exact, chunk_inputs)[0] for chunk_inputs in chunks))

    @staticmethod
    def from_inputs(design: Design, exact: bool, inputs: Inputs) -> tuple[SufficientStatistics, Inputs]:
        """Return the statistics and the rows that they cover."""
        statistics = _sum_if_complete(design, exact, inputs)
        return (statistics, inputs) if statistics else _sum_usable_rows(design, exact, inputs)

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        tables = add_optional(operator.add, self.tables, other.tables)
        totals = self.n + other.n, self.log_weights + other.log_weights
        orders = [statistics.order for statistics in (self, other) if statistics.n]
        order = reduce(operator.add, filter(None, orders)) if orders and all(orders) else None
        return SufficientStatistics(self.gram + other.gram, tables, *totals, self.dropped + other.dropped, order)


def _sum_if_complete(design: Design, exact: bool, inputs: Inputs) -> SufficientStatistics | None:
    """Most chunks have no missing values, and summing them is the cheapest test for that."""
    return _sum_if_finite(design, exact, inputs) if may_be_complete(design, inputs) else None


def _is_small_chunk(design: Design, row_count: int) -> bool:
    column_count = design.structure.dense_count
    return row_count * column_count * (1 + column_count // 32) <= _MAX_EXACT_ELEMENTS


def _sum_in_place(design: Design, chunk: Chunk) -> SufficientStatistics | None:
    """Take fast sums of a chunk for which `can_mask_rows` holds. Return None if its rows must be screened."""
    unfilled_chunk, bitmaps = separate_nulls(chunk)
    inputs = design.read_inputs(unfilled_chunk)
    if not bitmaps and (statistics := _sum_if_complete(design, False, inputs)):
        return statistics
    if (result := sum_masked_rows(design, inputs, bitmaps)) is None:
        return None
    gram, dropped = result
    return SufficientStatistics(gram, None, inputs.row_count - dropped.incomplete, 0.0, dropped)


def _sum_usable_rows(design: Design, exact: bool, inputs: Inputs) -> tuple[SufficientStatistics, Inputs]:
    used_rows, dropped = select_usable_rows(design, inputs)
    if not used_rows.row_count:
        return SufficientStatistics.create_empty(design, dropped), used_rows
    statistics = _sum_if_finite(design, exact, used_rows) or raise_non_finite(
        design, used_rows, design.structure.expressions
    )
    return replace(statistics, dropped=dropped), used_rows


def _sum_if_finite(design: Design, exact: bool, inputs: Inputs) -> SufficientStatistics | None:
    """Return None if a value is missing or infinite. A small chunk is summed exactly regardless of `exact`."""
    exact = exact or _is_small_chunk(design, inputs.row_count)
    # With fewer rows than columns, some columns are aliased, and only exact sums show which.
    exact = exact or inputs.row_count < design.structure.dense_predictor_count
    encoded, weights = design.encode_inputs(inputs, precise=exact), design.compute_weights(inputs)
    if any(map(Categorical.has_missing, encoded.factors)):
        return None
    gram = Gram.from_columns(encoded.dense, weights, exact)
    if not library.is_finite_matrix(np.ascontiguousarray(gram.products.hi)):
        return None
    return SufficientStatistics(
        gram, _sum_by_group(design, encoded, weights), *_compute_totals(design, inputs), _NO_DROPPED_ROWS
    )


def should_sum_exactly(design: Design, source: Source) -> bool:
    """Return whether to take exact sums in the first pass, because a second pass is costly or impossible."""
    has_polynomial = any(node.is_call_to("poly") for node in design.transform_state)
    is_cheap = design.structure.dense_count <= _MAX_EXACT_COLUMNS and not has_polynomial
    # Only exact sums show reliably whether instruments identify the model.
    return source.single_pass or bool(design.structure.instruments) or (is_cheap and not source.in_memory)


def accumulate_statistics(design: Design, scan: Scan, exact: bool) -> SufficientStatistics:
    structure = design.structure
    names = _select_order_columns(design, scan.source)
    sum_chunk = (
        partial(_sum_with_order, design, exact, names)
        if names
        else partial(SufficientStatistics.from_chunk, design, exact)
    )
    hints = structure.uses_raw_columns, _has_many_level_pairs(design, scan)
    statistics = scan.map_reduce(design.types, structure.dense_count, sum_chunk, operator.add, *hints)
    if statistics is None:
        return SufficientStatistics.create_empty(design, DroppedRows())
    if statistics.tables is None or statistics.tables.shared_groupings is None:
        return statistics
    return replace(statistics, tables=statistics.tables.split_shared_tables())


def _has_many_level_pairs(design: Design, scan: Scan) -> bool:
    """Return whether the first rows of a large table in memory show that its sums can have an entry for every row."""
    source = scan.source
    if len(design.structure.slopes) < 2 or not source.in_memory or (source.row_count or 0) < 64 * _SAMPLE_ROWS:
        return False
    tables = scan.map_head(design.types, _SAMPLE_ROWS, partial(SufficientStatistics.from_chunk, design, False)).tables
    return tables is not None and any(prod(table.shape) > MAX_DENSE_PAIRS for table in tables.sums.values())


def _select_order_columns(design: Design, source: Source) -> list[str]:
    """Return the columns whose order the fit records: all of a query's, and elsewhere only what is cheap."""
    if not (source.has_stable_order or source.single_pass):
        return list(design.types)
    if source.in_memory and (source.row_count or 0) > _MAX_FINGERPRINT_ROWS:
        return []  # a later pass can read the order from the table itself
    return list(design.types)[:1]  # the response


def _sum_with_order(design: Design, exact: bool, names: list[str], chunk: Chunk) -> SufficientStatistics:
    statistics, used_rows = SufficientStatistics.from_inputs(design, exact, design.read_inputs(chunk))
    fields: dict[str, Any] = vars(statistics) | {"order": RowOrder.from_inputs(used_rows, names)}
    return SufficientStatistics(**fields)  # faster than `replace`


def raise_no_usable_rows(dropped: DroppedRows, can_impute: bool = True) -> NoReturn:
    causes = []
    if dropped.incomplete:
        columns = format_list(f"{name}: {count:,}" for name, count in dropped.by_column.most_common())
        causes.append(f"{format_count(dropped.incomplete, 'row')} with missing values ({columns})")
    if dropped.zero_weight:
        causes.append(f"{format_count(dropped.zero_weight, 'row')} with a weight or count of zero")
    if dropped.excluded:
        causes.append(f"{format_count(dropped.excluded, 'row')} outside the subset")
    remedy = "Leave out the columns at fault" if dropped.incomplete or dropped.zero_weight else "Change its condition"
    cause = f"it has only {' and '.join(causes)}. {remedy}" if causes else "it is empty"
    alternative = t"To fill in missing predictors, use {Option('missing', 'impute')}."
    raise BetahatError(
        f"The data has no usable rows: {cause}.", alternative if can_impute and dropped.incomplete else None
    )


def _sum_by_group(design: Design, encoded: EncodedChunk, weights: Array | None) -> GroupTables | None:
    if not encoded.factors:
        return None
    structure, factors = design.structure, list(encoded.factors)
    terms = [term for term in structure.terms if term.grouping and not term.absorbed]
    group_counts = (prod(len(factors[factor].levels) for factor in term.grouping) * len(term.dense) for term in terms)
    if sum(group_counts) > limits.MAX_COLUMNS:
        for factor in {factor for term in terms for factor in term.grouping}:
            factors[factor] = factors[factor].drop_levels(~factors[factor].find_used_levels())
        for term in terms:
            _check_column_count(design, encoded.inputs, term, factors)
        _check_total_column_count(design, terms, factors)
    return GroupTables.from_structure(structure, factors, encoded.dense, weights)


def _check_total_column_count(design: Design, terms: list[Term], factors: list[Categorical]) -> None:
    """Raise before the sums are taken if the levels of one chunk give `terms` more than MAX_COLUMNS columns."""
    # Bins are left out, because their codes may be merged later.
    variables = design.structure.factors
    counts = [0 if each.basis else len(factor.levels) - 1 for each, factor in zip(variables, factors, strict=True)]
    column_count = sum(prod(counts[factor] for factor in term.grouping) * len(term.dense) for term in terms)
    if column_count > limits.MAX_COLUMNS:
        raise BetahatError(
            f"The terms with categoricals need {column_count:,} columns or more, and a model can have "
            f"{limits.MAX_COLUMNS:,} in all.",
            "Use fewer terms, merge levels, or absorb the largest categoricals, as in 'y ~ x | store'.",
        )


def _check_column_count(design: Design, inputs: Inputs, term: Term, factors: list[Categorical]) -> None:
    """Raise in the first chunk whose levels give `term` more than MAX_COLUMNS columns."""
    level_counts = [len(factors[factor].levels) for factor in term.grouping]
    if prod(count - 1 for count in level_counts) > limits.MAX_COLUMNS or prod(level_counts) > 4 * limits.MAX_COLUMNS:
        for factor in term.grouping:
            check_text_numbers(design, design.structure.factors[factor], factors[factor].levels, inputs.locate_level)
        raise_too_many_columns(term, prod(level_counts) - 1)


def _compute_totals(design: Design, used_rows: Inputs) -> tuple[int, float]:
    counts = design.get_counts(used_rows)
    n = used_rows.row_count if counts is None else int(counts.sum())
    if design.options.weights is None:
        return n, 0.0
    logs = np.log(used_rows.get_numbers(design.options.weights), dtype=np.float64)
    return n, float(logs.sum() if counts is None else (logs * counts).sum())
