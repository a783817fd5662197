"""A regression for each group, from grouped sums."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from betahat.accumulation.group_tables import GroupTables
from betahat.encoding.design import Design
from betahat.encoding.layout import Layout
from betahat.encoding.noise import compute_noise_factors
from betahat.encoding.powers import compute_power_map
from betahat.encoding.structure import Grouping
from betahat.estimation.assembly import assemble_grouped_grams, assemble_model_gram
from betahat.estimation.baselines import GroupBaselines
from betahat.linalg.batched import solve_batch
from betahat.linalg.distributions import compute_t_p_value
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.group_sums import GroupSums
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.types import Array

REASONS = (
    None,
    "too few rows for the coefficients",
    "collinear columns",
    "no residual degrees of freedom",
    "perfect fit",
    "no rows at this level",
    "no usable rows",
    "the group's own baseline",
    "undefined under this covariance",
)


class Reason(IntEnum):
    """An index in REASONS."""

    VALID, TOO_FEW, COLLINEAR, SATURATED, PERFECT, ABSENT, UNUSABLE, BASELINE, UNDEFINED_SE = range(len(REASONS))


class GroupFits(NamedTuple):
    """Arrays of groups by terms. `r2` has one value for each group."""

    estimate: Array
    se: Array
    t: Array
    p: Array
    reason: Array  # an index in REASONS
    r2: Array
    baselines: Array  # as in GroupBaselines


@dataclass(frozen=True)
class GroupedEquations:
    design: Design
    layout: Layout
    tables: GroupTables
    response: int  # its index among the dense columns
    products: Array  # of the dense columns, over all groups

    @cached_property
    def baselines(self) -> GroupBaselines:
        return GroupBaselines(self.layout)

    @cached_property
    def _power_map(self) -> DoubleDouble | None:
        return compute_power_map(self.design, self.layout)

    @cached_property
    def _noise_factors(self) -> Array:
        return compute_noise_factors(self.layout, self.design, self.products, 0)[:-1]

    @cached_property
    def _is_indicator(self) -> Array:
        return np.array([bool(term.grouping) for term, span in self.layout.spans.items() for _ in span], dtype=bool)

    @cached_property
    def _sorted_tables(self) -> dict[Grouping, GroupSums]:
        """The tables that are grouped by `by`, sorted by group. `by` comes first among their axes."""
        by = self.layout.structure.by
        tables = {grouping: table for grouping, table in self.tables.sums.items() if grouping[: len(by)] == by}
        return {
            grouping: table if (np.diff(table.groups) > 0).all() else table.select_groups(np.argsort(table.groups))
            for grouping, table in tables.items()
        }

    def _select_tables(self, groups: Array) -> GroupTables:
        def select_range(table: GroupSums) -> GroupSums:
            subgroup_count = prod(table.shape[len(self.layout.structure.by) :])
            return table.select_groups(
                slice(*np.searchsorted(table.groups, [groups[0] * subgroup_count, (groups[-1] + 1) * subgroup_count]))
            )

        return replace(
            self.tables, sums={grouping: select_range(table) for grouping, table in self._sorted_tables.items()}
        )

    def solve_groups(self, groups: Array, row_counts: Array) -> GroupFits:
        """Solve `groups`, which are ascending flat indexes of `by` with these `row_counts`."""
        sums = assemble_grouped_grams(self.layout, self._select_tables(groups), groups)
        y, column_count = self.response, self.layout.column_count
        squares = sums.hi[y, y].copy()
        centered_squares = (sums[y, y] - sums[0, y] * (sums[0, y] / sums[0, 0])).hi
        # Without an intercept, the constant is a second target, to test whether the columns span it.
        intercept = self.design.structure.intercept
        baselines = self.baselines.find_baselines(np.einsum("iij->ij", sums.hi))
        is_baseline = self.baselines.find_baseline_columns(baselines).T
        grams = assemble_model_gram(self.layout, sums, *([y] if intercept else [y, 0]))
        removed_columns, removing_groups = is_baseline.nonzero()
        for part in (grams.hi, grams.lo):
            part[removed_columns, :, removing_groups] = part[:, removed_columns, removing_groups] = 0
        absent = (np.einsum("iij->ij", grams.hi)[:column_count] == 0) & self._is_indicator[:, None]
        norms = np.sqrt(np.einsum("iij->ij", grams.hi)[:column_count].clip(0))
        coefficients, kept, root, (rss, *constant_rss) = solve_batch(grams, column_count)
        if (self._noise_factors > 1).any():
            # Each column of `root` defines a unit vector, so its column is aliased if its noise reaches 1.
            kept = kept & (np.einsum("i,ik,ijk->jk", VALUE_NOISE * self._noise_factors, norms, np.abs(root)) < 1)
        if self._power_map is not None:
            coefficients = (self._power_map[:, :, None] * coefficients).sum(1)
            root = np.tensordot(self._power_map.hi, root, 1)

        df = row_counts - column_count + absent.sum(axis=0)
        causes = [df < 0, ~(kept | absent).all(axis=0), df == 0, rss == 0]
        choices = [Reason.TOO_FEW, Reason.COLLINEAR, Reason.SATURATED, Reason.PERFECT]
        reason = np.select(causes, choices, Reason.VALID).astype(np.uint8)
        failed = causes[0] | causes[1]
        estimate = np.where(failed | absent, np.nan, coefficients.hi)
        variance = rss / np.where(df > 0, df, np.nan)
        se = np.where(failed | absent, np.nan, np.sqrt(variance) * np.sqrt(np.einsum("ijk,ijk->ik", root, root)))
        t = estimate / np.where(se > 0, se, np.nan)
        centered_squares = np.where(centered_squares > VALUE_NOISE**2 * squares, centered_squares, 0)
        tss = centered_squares if intercept else np.where(constant_rss[0] == 0, centered_squares, squares)
        r2 = (1 - rss / np.where(failed | (tss == 0), np.nan, tss)).clip(0)
        reason = np.where(absent & ~failed, np.where(is_baseline, Reason.BASELINE, Reason.ABSENT), reason)
        baselines[failed] = 0
        return GroupFits(estimate.T, se.T, t.T, compute_t_p_value(t, df).T, reason.T.astype(np.uint8), r2, baselines)
