"""fit_by for models that grouped sums do not determine: each group's rows go through the stages of an ordinary fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.accumulation.grouped import find_grouped_rows
from betahat.accumulation.statistics import accumulate_statistics, raise_no_usable_rows
from betahat.accumulation.windows import compute_group_indexes
from betahat.encoding.coding import LevelCoding
from betahat.encoding.design import Design
from betahat.encoding.inputs import Inputs
from betahat.encoding.layout import Layout
from betahat.encoding.screening import select_usable_rows
from betahat.encoding.transforms.bins import Bins
from betahat.errors import BetahatError, format_count, issue_warning
from betahat.estimation.baselines import GroupBaselines
from betahat.estimation.coefficient_tables import build_by_column, build_table, warn_undefined
from betahat.estimation.equations import check_magnitudes
from betahat.estimation.estimate import Estimate
from betahat.estimation.grouped import REASONS, GroupFits, Reason
from betahat.estimation.levels import choose_eliminated_factors, find_observed_levels, resolve_levels
from betahat.estimation.notes import issue_warnings
from betahat.estimation.reading_notes import collect_input_notes
from betahat.execution.collecting import CollectedSource
from betahat.execution.scan import Scan
from betahat.inference.covariance import Covariance
from betahat.inference.result import FitResult
from betahat.inference.training import TrainingRows
from betahat.linalg.types import Array
from betahat.pipeline import accumulate_equations, build_result, fit_design, solve_with_retry


def fit_separately(grouped_design: Design, scan: Scan) -> dict[str, pl.DataFrame]:
    """Return, by response, the coefficient table of the groups of a planned design."""
    structure, by = grouped_design.structure, grouped_design.options.by
    options = replace(grouped_design.options, by=(), required=(*grouped_design.options.required, *by))
    design = Design.from_types(structure.formula.text, structure.dot, grouped_design.types, options)
    table = CollectedSource.from_scan(scan, design.types)
    table_scan = Scan(table, scan.threads, progress=False)
    design = fit_design(design, table_scan)
    design, layout = _resolve_layout(design, table_scan)
    keys, row_counts, groups = _split_groups(grouped_design, design, design.read_inputs(table.get_chunk()))

    design = replace(design, options=replace(design.options, requires_baseline=False))
    targets = dict.fromkeys(range(len(structure.formula.responses)), design.options)
    builders = [_TableBuilder(GroupBaselines(layout), len(row_counts)) for _ in targets]
    for group, rows in enumerate(groups):
        group_scan = replace(table_scan, source=table.take_rows(rows))
        try:
            equations = accumulate_equations(design, group_scan, exact=False)
            estimates = solve_with_retry(equations, targets, lambda: group_scan)  # noqa: B023  (called in this iteration)
        except BetahatError as error:
            for builder in builders:
                builder.add_error(group, error)
        else:
            for builder, estimate in zip(builders, estimates, strict=True):
                builder.add_estimate(group, estimate, group_scan)
    return {
        response.label: builder.build_frame(keys, row_counts, len(groups), by)
        for response, builder in zip(structure.formula.responses, builders, strict=True)
    }


def _resolve_layout(design: Design, scan: Scan) -> tuple[Design, Layout]:
    """Validate all the rows. Return the design with their bins frozen, and the columns that any group can have."""
    statistics = accumulate_statistics(design, scan, exact=False)
    if not statistics.n:
        raise_no_usable_rows(statistics.dropped)
    check_magnitudes(design, statistics)
    tables, states = statistics.tables, dict(design.transform_state)
    layout = resolve_levels(choose_eliminated_factors(design, tables), tables)[0]
    issue_warnings(collect_input_notes(design, layout, statistics, scan))
    for factor, variable in enumerate(design.structure.factors):
        if tables and isinstance(variable.basis, Bins):
            codes = tables.levels[factor][find_observed_levels(tables, factor)]
            states[variable.node] = {**states[variable.node], "shared_codes": codes}
    return replace(design, transform_state=states), layout


class _Groups(NamedTuple):
    keys: list[pl.Series]  # the `by` columns
    row_counts: Array
    rows: list[Array]  # of each group that has a usable row. Those groups come first.


def _split_groups(grouped_design: Design, design: Design, inputs: Inputs) -> _Groups:
    by, variables = grouped_design.options.by, grouped_design.structure.factors
    used_rows, counts = select_usable_rows(design, inputs)[0], np.zeros(inputs.row_count)
    used_counts = design.get_counts(used_rows)
    counts[used_rows.get_row_indices()] = 1 if used_counts is None else used_counts
    is_grouped, labels = find_grouped_rows(design, inputs, by), [inputs.get_categorical(name) for name in by]
    codings = [
        LevelCoding.from_levels(variable, grouped_design, each.levels[each[is_grouped].find_used_levels()])
        for variable, each in zip(variables, labels, strict=False)
    ]
    # A group keeps its unusable rows, whose periods are gaps under a panel covariance.
    codes = np.array([coding.encode_levels(each) for coding, each in zip(codings, labels, strict=True)])
    rows = np.flatnonzero((codes >= 0).all(0))
    indexes = compute_group_indexes(list(codes[:, rows]))
    sorter = np.argsort(indexes, kind="stable")
    rows, starts = rows[sorter], np.flatnonzero(np.diff(indexes[sorter], prepend=-1))
    row_counts, group_rows = np.add.reduceat(counts[rows], starts), np.split(rows, starts[1:])
    fitted = np.flatnonzero(row_counts)
    order = np.append(fitted, np.flatnonzero(np.logical_or.reduceat(is_grouped[rows], starts) & (row_counts == 0)))
    keys = [
        build_by_column(design, name, coding.levels, each[rows[starts[order]]])
        for name, coding, each in zip(by, codings, codes, strict=True)
    ]
    return _Groups(keys, row_counts[order], [group_rows[group] for group in fitted])


@dataclass
class _TableBuilder:
    """Collects one response's fits in the columns of the layout of all rows."""

    baselines: GroupBaselines
    group_count: int
    reasons: dict[str | None, int] = field(default_factory=lambda: {text: i for i, text in enumerate(REASONS)})
    errors: list[BetahatError] = field(default_factory=list)
    warnings: dict[int, str] = field(default_factory=dict)  # by group

    def __post_init__(self) -> None:
        layout = self.baselines.layout
        self.reported = slice(layout.absorbed_column_count, None)
        self.columns = {name: column for column, name in enumerate(layout.names[self.reported])}
        shape = self.group_count, len(self.columns)
        estimate, se, t, p = np.full((4, *shape), np.nan)
        baselines = np.zeros((self.group_count, len(self.baselines.variables)), int)
        self.fits = GroupFits(estimate, se, t, p, np.full(shape, Reason.UNUSABLE), np.full(shape[0], np.nan), baselines)

    def add_error(self, group: int, error: BetahatError, columns: Sequence[int] | slice = slice(None)) -> None:
        self.errors.append(error)
        self.fits.reason[group, columns] = self.reasons.setdefault(str(error).partition("\n")[0], len(self.reasons))

    def add_estimate(self, group: int, estimate: Estimate, scan: Scan) -> None:
        fits, layout = self.fits, self.baselines.layout
        if reason := self._find_failure(estimate):
            fits.reason[group] = reason
            return
        for index, variable in enumerate(self.baselines.variables):
            coding = layout.get_coding(variable)
            fits.baselines[group, index] = coding.names.index(estimate.layout.get_coding(variable).names[0])
        is_baseline = self.baselines.find_baseline_columns(fits.baselines[[group]])[0, self.reported]
        fits.reason[group] = np.where(is_baseline, Reason.BASELINE, Reason.ABSENT)
        columns = np.array([self.columns[name] for name in estimate.names], int)
        try:
            result = build_result(estimate, partial(TrainingRows, scan=scan))
        except BetahatError as error:
            result = FitResult(estimate, Covariance.from_residual_variance(estimate))
            self.add_error(group, error, columns.tolist())
        else:
            fits.se[group, columns], fits.t[group, columns], fits.p[group, columns] = result.se, result.t, result.p
            reason = (
                Reason.SATURATED if estimate.df_resid <= 0 else Reason.UNDEFINED_SE if estimate.rss else Reason.PERFECT
            )
            fits.reason[group, columns] = np.where(np.isnan(result.p), reason, Reason.VALID)
            if warning := next((note.text for note in result.covariance.notes if note.is_warning), None):
                self.warnings[group] = warning
        fits.estimate[group, columns], fits.r2[group] = result.coef, result.statistics.r2
        fits.reason[group, columns[np.isnan(result.coef)]] = Reason.COLLINEAR

    def _find_failure(self, estimate: Estimate) -> Reason | None:
        """Return why the group's coefficients do not compare with other groups', by the rules of grouped sums."""
        layout, structure = self.baselines.layout, estimate.design.structure
        for variable in structure.factors:
            if variable.contrast == "sum" and len(estimate.layout.get_coding(variable)) < len(
                layout.get_coding(variable)
            ):
                return Reason.COLLINEAR
        is_aliased = ~estimate.kept & (estimate.reported_norms > 0)
        if not is_aliased[estimate.reported_slice].any():
            return None
        if estimate.n < estimate.rank + is_aliased[estimate.reported_slice].sum():
            return Reason.TOO_FEW
        return None if structure.absorbed else Reason.COLLINEAR

    def build_frame(
        self, keys: list[pl.Series], row_counts: Array, fitted_count: int, by: tuple[str, ...]
    ) -> pl.DataFrame:
        if len(self.errors) == fitted_count:  # the fault is in the model or the options
            raise self.errors[0]
        frame = build_table(self.baselines, keys, row_counts, self.fits, list(self.reasons))
        warn_undefined(frame, by, len(self.columns))
        if self.warnings:
            group, text = next(iter(self.warnings.items()))
            key = ", ".join(f"{column.name} {column[group]}" for column in keys)
            issue_warning(
                f"The covariance has a warning in {format_count(len(self.warnings), 'group')}. For {key}: {text}"
            )
        return frame
