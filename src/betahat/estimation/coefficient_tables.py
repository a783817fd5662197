"""The table that `fit_by` returns: a row for each group and term."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.accumulation.group_tables import GroupTables
from betahat.accumulation.grouped import GroupedStatistics
from betahat.encoding.design import Design
from betahat.encoding.layout import Layout
from betahat.errors import format_count, format_list, issue_warning
from betahat.estimation.baselines import GroupBaselines
from betahat.estimation.grouped import REASONS, GroupedEquations, GroupFits, Reason
from betahat.execution.threads import count_usable_cores, map_in_order
from betahat.linalg.group_sums import GroupSums
from betahat.linalg.types import Array
from betahat.sources.source import ColumnType
from betahat.sources.temporal import convert_days
lazy from betahat.sources.time_zones import convert_to_zone

_RESERVED_NAMES = ("term", "estimate", "se", "t", "p", "n", "r2", "reason")
_BATCH_ELEMENTS = 1 << 18


def solve_groups(
    design: Design, layout: Layout, tables: GroupTables, grouped: GroupedStatistics, threads: int | None
) -> dict[str, pl.DataFrame]:
    """Return a table for each response. `tables` holds the sums of `grouped` in the level order of `layout`."""
    structure = design.structure
    row_counts = _sort_row_counts(layout, tables if grouped.row_counts is None else grouped.row_counts)
    empty_groups = _find_empty_groups(design, layout, row_counts, grouped.dropped_counts)
    keys = [
        build_by_column(design, name, coding.levels, codes)
        for name, coding, codes in zip(design.options.by, layout.codings, row_counts.get_codes(), strict=False)
    ]
    frames = {}
    for column, response in enumerate(structure.formula.responses, structure.dense_predictor_count):
        equations = GroupedEquations(design, layout, tables, column, grouped.sums.gram.products.hi)
        fits = _solve_in_batches(equations, row_counts, threads)
        frame = build_table(equations.baselines, keys, row_counts.sums.hi[:, 0], fits, REASONS)
        frames[response.label] = frame = _append_empty_groups(frame, layout, empty_groups)
        warn_undefined(frame, design.options.by, len(layout.names))
    return frames


def _sort_row_counts(layout: Layout, tables: GroupTables) -> GroupSums:
    """Return the first sum of each nonempty group, in the layout's order."""
    by, codings = layout.structure.by, layout.codings
    indexes = [None if tables.levels[f] is codings[f].levels else codings[f].find_levels(tables.levels[f]) for f in by]
    table = tables.sums[by].recode_levels(indexes, layout.get_shape(by))
    nonempty = np.flatnonzero(table.sums.hi[:, 0])
    nonempty = nonempty[np.argsort(table.groups[nonempty])]
    return GroupSums(table.shape, table.groups[nonempty], table.sums[nonempty, :1])


def _find_empty_groups(
    design: Design, layout: Layout, row_counts: GroupSums, dropped_counts: GroupTables | None
) -> list[pl.Series]:
    """Return the `by` columns of the groups whose rows were all dropped."""
    if dropped_counts is None:
        return []
    by, levels = layout.structure.by, dropped_counts.levels
    table = dropped_counts.sums[by]
    codes = table.select_groups(table.sums.hi[:, 0] > 0).get_codes()
    layout_codes = np.array([layout.codings[f].find_levels(levels[f])[codes[f]] for f in by])
    groups = np.ravel_multi_index(tuple(layout_codes), row_counts.shape, "clip")
    is_empty = (layout_codes < 0).any(axis=0) | ~np.isin(groups, row_counts.groups)
    return [build_by_column(design, name, levels[f], codes[f][is_empty]) for f, name in enumerate(design.options.by)]


def _solve_in_batches(equations: GroupedEquations, row_counts: GroupSums, threads: int | None) -> GroupFits:
    step = max(_BATCH_ELEMENTS // equations.layout.indicator_count**2, 1)
    batches = [slice(start, start + step) for start in range(0, len(row_counts.groups), step)]

    def solve_batch(batch: slice) -> GroupFits:
        return equations.solve_groups(row_counts.groups[batch], row_counts.sums.hi[batch, 0])

    with map_in_order(solve_batch, batches, threads or count_usable_cores()) as fits:
        return GroupFits(*map(np.concatenate, zip(*fits, strict=True)))


def build_table(
    baselines: GroupBaselines, keys: list[pl.Series], row_counts: Array, fits: GroupFits, reasons: Sequence[str | None]
) -> pl.DataFrame:
    """`keys` and `row_counts` have an element for each group, and `fits.reason` has indexes in `reasons`."""
    layout, (group_count, term_count) = baselines.layout, fits.estimate.shape
    names = list(layout.names[layout.absorbed_column_count :])
    name_indexes = np.tile(np.arange(term_count, dtype=np.uint32), (group_count, 1))
    if len(changed_groups := np.flatnonzero(fits.baselines.any(1))):
        combinations, indexes = np.unique(fits.baselines[changed_groups], axis=0, return_inverse=True)
        names += [
            name for levels in combinations for name in baselines.list_names(levels)[layout.absorbed_column_count :]
        ]
        name_indexes[changed_groups] += (term_count * (1 + indexes[:, None])).astype(np.uint32)
    groups = np.repeat(np.arange(group_count, dtype=np.uint32), term_count)
    return pl.DataFrame(
        [
            *(key.gather(groups) for key in keys),
            pl.Series("term", names, pl.String).gather(name_indexes.ravel()),
            *(pl.Series(name, getattr(fits, name).ravel()) for name in ("estimate", "se", "t", "p")),
            pl.Series("n", np.repeat(row_counts.astype(np.int64), term_count)),
            pl.Series("r2", np.repeat(fits.r2, term_count)),
            pl.Series("reason", reasons).gather(fits.reason.ravel()),
        ]
    )


def _append_empty_groups(table: pl.DataFrame, layout: Layout, empty_groups: list[pl.Series]) -> pl.DataFrame:
    if not empty_groups or not len(empty_groups[0]):
        return table
    fill_values: dict[str, Any] = dict.fromkeys(("estimate", "se", "t", "p", "r2"), np.nan)
    fill_values |= {"n": 0, "reason": pl.lit(REASONS[Reason.UNUSABLE])}
    terms = pl.Series("term", layout.names, pl.String)
    empty_rows = pl.DataFrame(empty_groups).join(terms.to_frame(), how="cross", maintain_order="left_right")
    return pl.concat([table, empty_rows.with_columns(**fill_values).select(table.columns)], how="vertical_relaxed")


def build_by_column(design: Design, name: str, levels: Array, codes: Array) -> pl.Series:
    return build_key_column(f"{name}_" if name in _RESERVED_NAMES else name, levels, design.types[name]).gather(codes)


def build_key_column(name: str, levels: Array, column_type: ColumnType) -> pl.Series:
    """Return `levels` with the type that they had in the source."""
    series, kind = pl.Series(name, levels.tolist() if levels.dtype == object else levels), column_type.kind
    if kind == "date" and column_type.time_zone:
        series = convert_to_zone(pl.Series(name, np.datetime64(0, "us") + convert_days(levels)), column_type.time_zone)
    elif kind == "date" and (levels % 1 == 0).all():
        series = series.cast(pl.Int32).cast(pl.Date)
    elif kind == "date":
        series = pl.Series(series.name, np.datetime64(0, "us") + convert_days(levels))
    elif kind == "duration":
        series = pl.Series(series.name, convert_days(levels))
    elif levels.dtype.kind == "f" and (levels % 1 == 0).all() and np.abs(levels).max(initial=0) < 2**63:
        series = series.cast(pl.Int64)
    return series


def warn_undefined(table: pl.DataFrame, by: tuple[str, ...], term_count: int) -> None:
    if table["reason"].null_count() < table.height:
        undefined = table.select("reason", group=pl.int_range(pl.len()) // term_count).drop_nulls("reason")
        group_counts = undefined.group_by("reason", maintain_order=True).agg(pl.col("group").n_unique()).rows()
        causes = format_list(f"{reason} in {format_count(count, 'group')}" for reason, count in group_counts)
        issue_warning(
            f"Some groups of {format_list(by)} have NaN in the table: {causes}. The column 'reason' says which."
        )
