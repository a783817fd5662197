"""What makes several models comparable (one response, the same rows), and the columns of their comparison."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from betahat.encoding.design import Design
from betahat.encoding.preprocessing import Preprocessing
from betahat.errors import BetahatError, Option, format_list
from betahat.estimation.estimate import Estimate
from betahat.estimation.solvers import select_solver
from betahat.estimation.statistics import compute_fit_statistics
from betahat.execution.scan import Scan
from betahat.formula.syntax import Node
from betahat.inference.original_scale import OriginalScale, strip_transform
from betahat.inference.result import FitResult
from betahat.options import FitOptions
from betahat.selection.crossvalidation import compute_test_errors
from betahat.selection.fold_fits import FoldedFit
from betahat.selection.fold_plan import FoldPlan
from betahat.selection.folds import Folds
from betahat.sources.label_types import resolve_label_type
from betahat.sources.source import Source


def inherit_panel_options(results: Sequence[FitResult], options: FitOptions) -> FitOptions:
    """Return `options` with the fits' subset, and the entity and time of their lags. All must agree on these.

    If a fit imputes, all the models do, so that they have the same rows.
    """
    inherited: dict[str, Any] = {} if options.subset is None else {"subset": options.subset}
    for design in (result.estimate.design for result in results):
        if design.imputes and options.missing == "drop":
            inherited["missing"] = "impute"
        for name in ("subset", "entity", "time") if design.has_shifts else ("subset",):
            value = getattr(design.options, name)
            if inherited.setdefault(name, value) != value:
                raise BetahatError(
                    t"These models differ in {Option(name)}, which is {inherited[name]!r} and {value!r}.",
                    "Fit them with the same value, or compare their formulas.",
                )
    return replace(options, **inherited)


def reset_design(result: FitResult, options: FitOptions) -> Design:
    """Return a result's design without its transform state, for a comparison under `options`."""
    design = result.estimate.design
    if (design.options.weights, design.options.freq) != (options.weights, options.freq):
        raise BetahatError("Errors compare only under the same weights and counts, and these models differ in them.")
    options = replace(design.options, missing=options.missing, vcov=result.covariance.kind)
    # The fit has no types for its empty columns, so their terms stay out.
    preprocessing = design.preprocessing and Preprocessing(empty_columns=design.preprocessing.empty_columns)
    return Design.from_types(result.formula, design.structure.dot, design.types, options, preprocessing)


def find_common_response(designs: Sequence[Design], original_scale: bool) -> Node:
    if any(len(design.structure.formula.responses) > 1 for design in designs):
        raise BetahatError("Each formula to compare must have one response.")
    responses = [design.structure.formula.responses[0] for design in designs]
    first, *others = dict.fromkeys(map(strip_transform, responses) if original_scale else responses)
    if others:
        raise BetahatError(
            f"These models predict different things ({format_list(node.label for node in (first, *others))}), so their "
            "errors do not compare. Only log, log2, log10, log1p and sqrt of one response can be undone."
        )
    return first


def align_designs(designs: Sequence[Design], plan: FoldPlan, source: Source) -> list[Design]:
    """Return designs that drop a row if it has a missing value in any design's columns or in those of the folds."""
    fold_types = {}
    if plan.groups is not None:
        fold_types[plan.groups] = resolve_label_type(source, plan.groups)
    if plan.time is not None:
        fold_types[plan.time] = source.get_column_type(source.resolve_name(plan.time))
    entries = [*fold_types.items(), *(entry for design in designs for entry in design.types.items())]
    all_types = dict(entries)
    # One pass scores all models, so a column that a model or `time` uses as a number is a number in all.
    numeric_types = {name: column_type for name, column_type in entries if column_type.kind == "number"}
    subset_only_columns = set.intersection(*(design.subset_only_columns for design in designs)) - fold_types.keys()
    imputed_columns = {
        name
        for name in all_types.keys() - fold_types.keys()
        if all(name in design.imputed_columns for design in designs if name in design.types)
    }
    optional_columns, aligned = subset_only_columns | imputed_columns, []
    for design in designs:
        own_columns = design.types.keys() - design.subset_only_columns - fold_types.keys()
        extra_columns = [name for name in all_types if name not in own_columns and name not in optional_columns]
        options = replace(design.options, required=(*design.options.required, *extra_columns))
        aligned.append(replace(design, types=all_types | dict(design.types) | numeric_types, options=options))
    return aligned


def score_models(
    fits: Sequence[tuple[Estimate, FoldedFit]], response: Node, original_scale: bool | str, scan: Scan, folds: Folds
) -> dict[str, Any]:
    """Return the columns of test errors, `rank`, and `aic` if the responses are equal. Estimates are of all rows."""
    estimates = [estimate for estimate, _ in fits]
    models = [
        (folded, None if estimate.response == response else OriginalScale.from_estimate(estimate, original_scale))
        for estimate, folded in fits
    ]
    columns = {**compute_test_errors(models, response, scan, folds), "rank": [estimate.rank for estimate in estimates]}
    if len({estimate.response for estimate in estimates}) == 1:
        columns["aic"] = [compute_fit_statistics(estimate).aic for estimate in estimates]
    return columns


def describe_models(designs: Sequence[Design]) -> dict[str, list[str]]:
    """Return the column `formula`, and `options` with those in which the designs differ, if there are any."""
    rows = [_format_options(design) for design in designs]
    names = sorted({name for row in rows for name in row} - {"."})
    differing = [name for name in names if len({row.get(name) for row in rows}) > 1]
    if len({row["."] for row in rows} - {""}) > 1:
        differing.append(".")
    columns = {"formula": [design.structure.formula.text for design in designs]}
    if differing:
        columns["options"] = [", ".join(f"{name}={row[name]}" for name in differing if row.get(name)) for row in rows]
    return columns


def _format_options(design: Design) -> dict[str, str]:
    """An option with its default value is an empty string."""
    options = design.options
    return select_solver(design).describe_options() | {
        "vcov": "" if options.vcov == "classical" else str(options.vcov),
        "levels": str({name: order.tolist() for name, order in options.levels.items()} or ""),
        ".": " + ".join(design.structure.dot),
    }
