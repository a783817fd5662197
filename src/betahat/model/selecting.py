"""Selection of a formula's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from betahat.accumulation.panel.source import add_shifted_columns
from betahat.errors import BetahatError
from betahat.estimation.notes import issue_warnings
from betahat.execution.scan import Scan
from betahat.formula.subset import parse_subset
from betahat.formula.terms import parse_formula
from betahat.model.data import DataReference
from betahat.model.fit import Fit
from betahat.model.options import open_with_options
from betahat.model.types import TableLike
from betahat.options import MissingPolicy
from betahat.pipeline import run_term_selection
from betahat.selection.fold_plan import FoldPlan
from betahat.selection.term_selection import TermSelection


def select_terms(
    formula: str,
    data: TableLike,
    method: Literal["forward", "backward", "best"] = "forward",
    criterion: Literal["cv", "bic", "aic"] = "cv",
    *,
    folds: int = 10,
    seed: int = 0,
    time: str | None = None,
    groups: str | None = None,
    shuffle: bool = False,
    entity: str | None = None,
    subset: str | None = None,
    weights: Any = None,
    freq: Any = None,
    levels: Mapping[str, Sequence[Any]] | None = None,
    missing: MissingPolicy = "drop",
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Select whole terms of a formula, and fit them by least squares.

    An interaction is kept only with the formula's terms that it contains. The intercept, offsets and absorbed effects
    are always kept.

    Parameters
    ----------
    formula : str
        The largest model.
    data : TableLike
        The rows. The search uses those that have all the formula's columns.
    method : {"forward", "backward", "best"}
        Add or remove one term at a time while the criterion improves, or find the best of all subsets. "best" takes
        at most 30 terms, or 20 under "cv".
    criterion : {"cv", "bic", "aic"}
        The cross-validated squared error of the left side, or an information criterion.
    folds, seed, time, groups, shuffle
        As in `compare`, for "cv".
    entity, subset, weights, freq, levels, missing, threads, progress
        As in `fit`.

    Returns
    -------
    Fit
        The fit of the selected terms, which its `formula` lists. It has no standard errors, tests or intervals.

    Examples
    --------
    >>> iris = bh.datasets.iris()
    >>> bh.select_terms("petal_length ~ .", iris, method="best", criterion="bic").formula
    'petal_length ~ sepal_length + sepal_width + petal_width + species'
    """
    selection = TermSelection(method, criterion, FoldPlan(folds, seed, time, groups, shuffle))
    source, options = open_with_options(
        data, weights, freq, entity=entity, time=time, subset=subset, levels=levels, missing=missing
    )
    if source.single_pass:
        raise BetahatError("select_terms() needs two passes, but `data` can be read only once. Pass a file or a frame.")
    scan = add_shifted_columns(Scan(source, threads, progress), [parse_formula(formula)], options)
    if not (parse_formula(formula).shifts or (subset is not None and parse_subset(subset).shifts)):
        options = replace(options, time=None)  # the column that only defines folds stays in a formula's dot
    result = run_term_selection(formula, scan, options, selection)
    issue_warnings(result.notes)
    return Fit(result, DataReference.from_scan(scan))
