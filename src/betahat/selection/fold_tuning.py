"""Tuning of the solvers that cross-validate on per-fold cross-products."""

from collections.abc import Callable, Sequence

from betahat.encoding.design import Design
from betahat.errors import BetahatError, Option
from betahat.estimation.estimate import Estimate
from betahat.execution.scan import Scan
from betahat.selection.comparison import align_designs
from betahat.selection.fast_fold_sums import accumulate_fast_fold_sums
from betahat.selection.fold_plan import FoldPlan
from betahat.selection.fold_sums import FoldCountError, FoldSums
from betahat.selection.tuning import tune_on_folds


def run_on_fold_sums[T](design: Design, scan: Scan, plan: FoldPlan, evaluate: Callable[[FoldSums], T]) -> T:
    """Return `evaluate` of the sums of a fitted design, by the folds of `plan` or its defaults."""
    plan = plan.apply_defaults([design])
    (design,) = align_designs([design], plan, scan.source)
    return plan.run_on_folds(design, scan, lambda folds: evaluate(accumulate_fast_fold_sums(design, scan, folds)))


def tune_by_cross_validation(design: Design, estimates: Sequence[Estimate], scan: Scan) -> list[Estimate]:
    """Tune the estimates of a design's responses on the default folds."""
    plan = FoldPlan(time=design.options.time, function_name="fit_path")
    try:
        return run_on_fold_sums(design, scan, plan, lambda sums: [tune_on_folds(each, sums) for each in estimates])
    except FoldCountError as error:
        raise BetahatError(
            t"{Option('lasso', 'auto')} uses {plan.count} folds. {str(error)}",
            t"fit_path() takes their number. Alternatively, give {Option('lasso')} a number.",
        ) from None
