"""The stages of a fit, in order: plan, fit transforms, accumulate, solve, retry with exact sums, covariance.

`run_fit` runs them all. The entry points below it replace the accumulation stage and reuse the others.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

lazy from polars import DataFrame

from betahat.accumulation.statistics import accumulate_statistics, should_sum_exactly
from betahat.accumulation.transform_state import fit_transforms
from betahat.encoding.design import Design
from betahat.encoding.design_cache import get_design
from betahat.errors import BetahatError
from betahat.estimation.equations import NormalEquations, check_magnitudes
from betahat.estimation.estimate import Estimate
from betahat.estimation.notes import Note, issue_warnings
from betahat.estimation.precision import needs_exact_sums
from betahat.estimation.reading_notes import collect_input_notes, collect_reading_notes
from betahat.estimation.solvers import select_solver
from betahat.execution.scan import Scan
from betahat.formula.terms import parse_formula
from betahat.inference.covariance import Covariance, Vcov
from betahat.inference.covariances import compute_covariance, get_required_columns, parse_vcov
from betahat.inference.result import FitResult
from betahat.options import FitOptions
from betahat.sources.source import Source
lazy from betahat.accumulation.grouped import accumulate_by_group
lazy from betahat.accumulation.merging.agreement import check_new_rows, find_common_design
lazy from betahat.accumulation.merging.bases import merge_in_common_basis
lazy from betahat.accumulation.merging.partial_fit import PartialFit
lazy from betahat.accumulation.merging.rewriting import reorder_columns
lazy from betahat.estimation.coefficient_tables import solve_groups
lazy from betahat.estimation.levels import resolve_levels
lazy from betahat.inference.instruments.diagnostics import describe_weak_instruments
lazy from betahat.inference.training import TrainingRows
lazy from betahat.selection.comparison import align_designs, describe_models, find_common_response, score_models
lazy from betahat.selection.fold_fits import fit_folds
lazy from betahat.selection.fold_plan import FoldPlan
lazy from betahat.selection.fold_sums import FoldSums
lazy from betahat.selection.fold_tuning import tune_by_cross_validation
lazy from betahat.selection.folds import Folds
lazy from betahat.selection.term_selection import TermSelection
lazy from betahat.selection.tuning import tune_estimate

# Returns a scan of all the training rows, or None if they cannot be read again.
type ScanGetter = Callable[[], Scan | None]
type RowOpener = Callable[[Estimate], TrainingRows]


def run_fit(formula: str, scan: Scan, options: FitOptions) -> list[FitResult]:
    """Return a result for each response. The caller decides which of their notes to issue as warnings."""
    design = plan_design(formula, scan.source, options)
    is_tuned = "auto" in (options.ridge, options.lasso)
    if design.structure.transform_calls or design.imputes or design.options.vcov != "classical" or is_tuned:
        scan = scan.with_cache()
    design = fit_design(design, scan)
    statistics = accumulate_statistics(design, scan, exact=should_sum_exactly(design, scan.source))
    notes = collect_reading_notes(design, statistics, scan)
    target_options = dict.fromkeys(range(len(design.structure.formula.responses)), design.options)
    estimates = solve_with_retry(NormalEquations.from_statistics(design, statistics), target_options, lambda: scan)
    if not scan.source.single_pass:
        if estimates[0].solver.needs_folds:
            estimates = tune_by_cross_validation(design, estimates, scan)
        estimates = [
            tune_estimate(estimate, search, scan) if (search := estimate.solver.start_search(estimate)) else estimate
            for estimate in estimates
        ]
    return [build_result(estimate, partial(_open_training_rows, scan), notes) for estimate in estimates]


def _open_training_rows(scan: Scan, estimate: Estimate) -> TrainingRows:
    """A partial of the class itself would import it for every fit."""
    return TrainingRows(estimate, scan)


def plan_design(formula: str, source: Source, options: FitOptions) -> Design:
    """Bind the formula and the options to the source's columns, without a pass over its rows."""
    if (vcov := parse_vcov(options.vcov)) != "classical":
        if source.single_pass:
            raise BetahatError(
                "Robust errors need a second pass, but this stream can be read only once. Use a file or a list of "
                "frames, or fit first and then call with_vcov(vcov, data=...) with a new stream."
            )
        options = replace(options, vcov=vcov, required=get_required_columns(vcov, options.panel_columns))
    design = get_design(formula, source, options)
    if not design.structure.formula.responses:
        raise design.structure.formula.right.build_error("A formula needs a response before the tilde, as in 'y ~ x'.")
    return design


def fit_design(design: Design, scan: Scan) -> Design:
    """Fit the transforms. A penalty applies to the columns as written, so its solver rules out a change of basis."""
    return fit_transforms(design, scan, keep_raw_powers=not select_solver(design).is_basis_invariant)


def accumulate_equations(design: Design, scan: Scan, exact: bool) -> NormalEquations:
    return NormalEquations.from_statistics(design, accumulate_statistics(design, scan, exact))


def solve_with_retry(
    equations: NormalEquations, target_options: Mapping[int, FitOptions], get_scan: ScanGetter
) -> list[Estimate]:
    """Solve for the responses with these indexes, and again from exact sums if rounding left too few digits."""
    estimates = [solve_target(equations, *item) for item in target_options.items()]
    if any(map(needs_exact_sums, estimates)) and (scan := get_scan()):
        equations = accumulate_equations(equations.design, scan, exact=True)
        estimates = [solve_target(equations, *item) for item in target_options.items()]
    return estimates


def solve_target(equations: NormalEquations, target: int, options: FitOptions) -> Estimate:
    """`options` may differ from the design's in the solver's fields, as when each response has its own penalty."""
    if options is not equations.design.options:
        equations = replace(equations, design=replace(equations.design, options=options))
    return select_solver(equations.design).solve(equations, target)


def build_result(estimate: Estimate, open_rows: RowOpener, notes: Iterable[Note] = ()) -> FitResult:
    """Add the covariance that the options request. Only a robust covariance calls `open_rows`."""
    covariance = build_covariance(estimate, estimate.design.options.vcov, partial(open_rows, estimate))
    return FitResult(estimate, covariance, tuple(dict.fromkeys(notes)))


def build_covariance(estimate: Estimate, vcov: Vcov, open_training: Callable[[], TrainingRows]) -> Covariance:
    """Return the covariance, with the notes on the strength of any instruments under it."""
    covariance = compute_covariance(estimate, vcov, open_training)
    if not estimate.design.structure.instruments:
        return covariance
    notes = describe_weak_instruments(estimate, covariance.kind, open_training)
    return replace(covariance, notes=(*covariance.notes, *notes))


def restore_result(
    equations: NormalEquations,
    target: int,
    solver_state: Mapping[str, Any],
    decode_covariance: Callable[[Estimate], Covariance],
    notes: tuple[Note, ...],
) -> FitResult:
    """Solve saved equations. What needed the rows is restored: a tuned solver's state and a robust covariance."""
    estimate = select_solver(equations.design).restore_state(solver_state).solve(equations, target)
    return FitResult(estimate, decode_covariance(estimate), notes)


def fit_features(formula: str, scan: Scan, options: FitOptions) -> NormalEquations:
    """Fit the transforms, levels and ranges of a one-sided formula. There is no response, so nothing is solved."""
    if shift := next(iter(parse_formula(formula).shifts.values()), None):
        raise shift.call.build_error("Basis encodes each row by itself, so it has no lags.", "Store it as a column.")
    design = Design.from_source(formula, scan.source, options)
    if design.structure.instruments:
        raise BetahatError("Basis has no use for instruments. List the endogenous terms as ordinary terms.")
    if design.structure.absorbed or design.structure.offsets:
        raise BetahatError("An offset or an absorbed categorical has no columns. Leave it out of Basis.")
    return accumulate_equations(fit_transforms(design, scan, keep_raw_powers=True), scan, exact=False)


def accumulate_update(result: FitResult, new_scan: Scan) -> tuple[PartialFit, list[Note]]:
    """Return the statistics of a result's rows and those of `new_scan`, and their notes, for `solve_merged`."""
    design = check_new_rows(_get_current_design(result), new_scan.source)
    new = PartialFit.from_rows(new_scan, design)
    old = PartialFit(replace(new.design, transform_state=design.transform_state), result.estimate.equations.sums)
    merged, messages = merge_in_common_basis([old, new], updating=True)
    return merged, [*result.stored_notes, *map(Note, (*new_scan.source.get_notes(), *messages))]


def accumulate_merge(results: Sequence[FitResult]) -> tuple[PartialFit, list[Note]]:
    """Return the statistics of the rows of several results of one model, and their notes, for `solve_merged`."""
    estimates = [result.estimate for result in results]
    design = find_common_design([*map(_get_current_design, results)], [estimate.response for estimate in estimates])
    partial_fits = [reorder_columns(PartialFit(each.design, each.equations.sums), design) for each in estimates]
    merged, messages = merge_in_common_basis(partial_fits, updating=False)
    return merged, [*(note for result in results for note in result.stored_notes), *map(Note, messages)]


def _get_current_design(result: FitResult) -> Design:
    """`with_vcov` and `load` set the covariance without changing the design's options."""
    design = result.estimate.design
    if design.has_shifts:
        raise BetahatError(
            "A fit with lag(), lead() or diff() cannot be updated or merged, as these read across tables.",
            "Fit all the rows at once.",
        )
    return replace(design, options=replace(design.options, vcov=result.covariance.kind))


def solve_merged(
    merged: PartialFit, notes: list[Note], target: int, get_scan: ScanGetter, open_rows: RowOpener
) -> FitResult:
    equations = NormalEquations.from_statistics(merged.design, merged.sums)
    (estimate,) = solve_with_retry(equations, {target: merged.design.options}, get_scan)
    return build_result(estimate, open_rows, notes)


def run_grouped_fit(design: Design, scan: Scan) -> dict[str, DataFrame]:
    """Return, by response, the coefficient table of the groups of a planned design, from their sums alone."""
    design = fit_design(design, scan)
    grouped = accumulate_by_group(design, scan)
    check_magnitudes(design, grouped.sums)
    layout, tables = resolve_levels(design, grouped.sums.tables)
    assert tables is not None
    issue_warnings(collect_input_notes(design, layout, grouped.sums, scan))
    return solve_groups(design, layout, tables, grouped, scan.threads)


def run_term_selection(formula: str, scan: Scan, options: FitOptions, selection: TermSelection) -> FitResult:
    """Select terms from the sums of all of them, and fit the selected ones to the rows that they can use."""
    # Like a cluster column, the column of groups= is not part of a formula's dot.
    groups, scan = selection.plan.groups, scan.with_cache()
    design = plan_design(formula, scan.source, replace(options, required=() if groups is None else (groups,)))
    selection.check_design(design)
    if selection.criterion == "cv":
        selection = replace(selection, plan=selection.plan.apply_defaults([design]))
        (design,) = align_designs([design], selection.plan, scan.source)
    design = fit_transforms(design, scan, keep_raw_powers=True)
    formula, notes = selection.select_formula(design, scan)
    factors = {factor.column for factor in Design.from_types(formula, (), design.types, options).structure.factors}
    levels = {name: order for name, order in options.levels.items() if name in factors}
    (result,) = run_fit(formula, scan, replace(options, levels=levels, selected=True))
    return replace(result, stored_notes=(*result.stored_notes, *notes))


def run_cross_validation(
    designs: Sequence[Design], scan: Scan, plan: FoldPlan, original_scale: bool | str
) -> dict[str, Any]:
    """Return the columns of the comparison of planned designs, which are scored on the same rows and folds."""
    response, scan = find_common_response(designs, bool(original_scale)), scan.with_cache()
    designs = [fit_design(design, scan) for design in align_designs(designs, plan, scan.source)]

    def evaluate_folds(folds: Folds) -> tuple[list[Estimate], dict[str, Any]]:
        fits = [fit_folds(FoldSums.from_rows(design, scan, folds), scan) for design in designs]
        return [estimate for estimate, _ in fits], score_models(fits, response, original_scale, scan, folds)

    estimates, columns = plan.run_on_folds(designs[0], scan, evaluate_folds)
    notes = [collect_input_notes(each.design, each.layout, each.equations.sums, scan) for each in estimates]
    issue_warnings([*chain.from_iterable(notes)])
    return describe_models(designs) | columns
