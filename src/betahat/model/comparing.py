"""Model comparison: F tests of nested fits, and cross-validation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

lazy from polars import DataFrame

from betahat.accumulation.panel.source import add_shifted_columns
from betahat.errors import BetahatError
from betahat.execution.scan import Scan
from betahat.formula.terms import parse_formula
from betahat.inference.covariances import Cluster
from betahat.inference.nested import NestedFit, compute_nested_table
from betahat.inference.training import TrainingRows
from betahat.model.data import open_rows
from betahat.model.fit import Fit
from betahat.model.options import open_with_options
from betahat.model.types import TableLike
from betahat.options import MissingPolicy
from betahat.pipeline import plan_design, run_cross_validation
from betahat.selection.comparison import inherit_panel_options, reset_design
from betahat.selection.fold_plan import FoldPlan
lazy from betahat.model.comparison_frame import ComparisonFrame


def anova(*fits: Fit) -> DataFrame:
    """Test nested fits, each against the next smaller one, under the largest fit's covariance.

    Parameters
    ----------
    *fits : Fit
        Fits of the same rows. A single fit gives `Fit.anova()`.

    Returns
    -------
    DataFrame
        The columns formula, df_resid and rss, and each step's df, ss, f and p.

    Examples
    --------
    >>> iris = bh.datasets.iris()
    >>> smaller = bh.fit("petal_length ~ petal_width", iris)
    >>> larger = bh.fit("petal_length ~ petal_width + species", iris)
    >>> round(bh.anova(smaller, larger)["f"][-1], 1)
    45.6
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise BetahatError("anova takes fits, as in anova(smaller, larger).")
    if len(fits) == 1:
        return fits[0].anova()
    return DataFrame(compute_nested_table([NestedFit(fit._result, fit._open_training) for fit in fits]))


def compare(
    models: Iterable[str | Fit],
    data: TableLike = None,
    folds: int = 10,
    seed: int = 0,
    *,
    time: str | None = None,
    entity: str | None = None,
    subset: str | None = None,
    groups: str | None = None,
    shuffle: bool = False,
    original_scale: bool | str = True,
    weights: Any = None,
    freq: Any = None,
    levels: Mapping[str, Sequence[Any]] | None = None,
    ridge: float | str | None = None,
    lasso: float | str | None = None,
    l1_ratio: float = 1.0,
    missing: MissingPolicy = "drop",
    threads: int | None = None,
    progress: bool | None = None,
) -> DataFrame:
    """Cross-validate models on the same rows and folds.

    Parameters
    ----------
    models : iterable of str or Fit
        Formulas or fits. A fit supplies its formula, weights and penalty.
    data : TableLike, optional
        The default is the training rows of the fits.
    folds : int
        The number of folds.
    seed : int
        The seed of the assignment to folds.
    time : str, optional
        A column of dates or numbers. Each of `folds` consecutive periods is predicted from all earlier rows.
        It also defines the periods of lags, unless a fit has its own.
    groups : str, optional
        A column whose groups each stay in one fold.
    shuffle : bool
        Whether to assign rows to folds at random. Otherwise a date predictor is the default for `time`, and a
        fit's cluster column for `groups`.
    original_scale : bool or {"median", "mean"}
        How a log or square root is inverted, as in `Fit.predict`. False keeps the scale of the left side.
    entity, subset, weights, freq, levels, ridge, lasso, l1_ratio, missing, threads, progress
        As in `fit`, for the formulas.

    Returns
    -------
    DataFrame
        One row for each model, in order: formula, options (if the models differ in any), rmse, difference (from the
        best), difference_se, n (the rows scored), rank (the number of parameters), and aic if the responses are equal.

    Examples
    --------
    >>> formulas = ["petal_length ~ petal_width", "petal_length ~ petal_width + species"]
    >>> bh.compare(formulas, bh.datasets.iris())["rmse"].round(1).to_list()
    [0.5, 0.4]
    """
    candidates = [models] if isinstance(models, str | Fit) or not isinstance(models, Iterable) else list(models)
    if not candidates or not all(isinstance(model, str | Fit) for model in candidates):
        raise BetahatError("compare takes a list of formulas or fits, as in compare(['y ~ x', 'y ~ x + z'], data).")
    fits = [model for model in candidates if isinstance(model, Fit)]
    for fit in fits:
        fit._result.estimate.solver.check_cross_validation()
    plan = FoldPlan(folds, seed, time, groups, shuffle)
    data = _resolve_data(fits, data)
    source, options = open_with_options(
        data,
        weights,
        freq,
        entity=entity,
        time=time,
        subset=subset,
        levels=levels,
        missing=missing,
        ridge=ridge,
        lasso=lasso,
        l1_ratio=l1_ratio,
    )
    if source.single_pass:
        raise BetahatError("compare() needs several passes, but `data` can be read only once. Pass a file or a frame.")
    if fits and not options.weight_columns:
        training_options = fits[0]._result.estimate.design.options
        options = replace(options, weights=training_options.weights, freq=training_options.freq)
    options = inherit_panel_options([fit._result for fit in fits], options)
    formulas = [parse_formula(model if isinstance(model, str) else model.formula) for model in candidates]
    scan = add_shifted_columns(Scan(source, threads, progress), formulas, options)
    if not any(formula.shifts for formula in formulas):
        options = replace(options, time=None)  # the column that only defines folds stays in a formula's dot
    # Like a cluster column, the column of groups= is not part of a formula's dot.
    options = replace(options, required=() if groups is None else (groups,))
    designs = [
        plan_design(model, scan.source, options) if isinstance(model, str) else reset_design(model._result, options)
        for model in candidates
    ]
    plan = plan.apply_defaults(designs, [fit.vcov.required_columns[0] for fit in fits if isinstance(fit.vcov, Cluster)])
    return ComparisonFrame(run_cross_validation(designs, scan, plan, original_scale))


def _resolve_data(fits: list[Fit], data: Any) -> Any:
    if data is not None:
        return open_rows(fits[0]._result.estimate.design, data) if fits else data
    if not fits:
        raise BetahatError("Formulas need a table to be compared on. Give it as data=.")
    scan = fits[0]._open_training().scan
    try:
        for fit in fits[1:]:
            # Every pass checks that the rows are the fit's training rows.
            TrainingRows(fit._result.estimate, scan).map_reduce(attrgetter("row_count"))
    except BetahatError:
        raise BetahatError(
            "These fits were not made from one table. Give the one to compare them on as data=."
        ) from None
    return scan.source
