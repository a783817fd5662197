"""Cross-validated paths of the lasso and the elastic net."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
lazy from plotly.graph_objects import Figure
lazy from polars import DataFrame

from betahat.accumulation.panel.source import add_shifted_columns
from betahat.accumulation.statistics import should_sum_exactly
from betahat.errors import BetahatError, Option
from betahat.estimation.equations import NormalEquations
from betahat.estimation.notes import Note, issue_warnings
from betahat.estimation.reading_notes import collect_input_notes, collect_reading_notes
from betahat.estimation.solvers.lasso_path import PENALTY_COUNT, build_problem, cross_validate_path, list_penalties
from betahat.estimation.solvers.penalty import count_free_columns
from betahat.estimation.splits import ValidationCurve
from betahat.execution.scan import Scan
from betahat.formula.terms import parse_formula
from betahat.linalg.elastic_net import ElasticNetProblem
from betahat.linalg.types import Array
from betahat.model.data import DataReference
from betahat.model.fit import Fit
from betahat.model.options import open_with_options
from betahat.model.types import TableLike
from betahat.options import MissingPolicy
from betahat.pipeline import accumulate_equations, build_result, fit_design, plan_design, solve_target
from betahat.selection.fold_plan import FoldPlan
from betahat.selection.fold_tuning import run_on_fold_sums
from betahat.selection.tuning import iter_splits
lazy from betahat.presentation.plots.path import plot_path


class LassoPath:
    """The lasso fits of one formula over descending penalties, with their cross-validated errors. See `fit_path`.

    Examples
    --------
    >>> bh.fit_path("petal_length ~ .", bh.datasets.iris(), penalties=[0.5, 0.1]).best.lasso
    0.1
    """

    __module__ = "betahat"

    def __init__(
        self, equations: NormalEquations, penalties: Array, curve: ValidationCurve, notes: Sequence[Note], scan: Scan
    ) -> None:
        self._equations, self._penalties, self._curve = equations.recode_categoricals(all_levels=True), penalties, curve
        self._notes, self._data = notes, DataReference.from_scan(scan)
        self._names = self._equations.layout.names[count_free_columns(equations) :]

    @cached_property
    def best(self) -> Fit:
        """The fit with the lowest cross-validated error."""
        return self._build_fit(self._curve.best_index, "has the lowest cross-validated error")

    @cached_property
    def best_1se(self) -> Fit:
        """The fit with the largest penalty whose error is within one standard error of the lowest."""
        return self._build_fit(self._curve.best_1se_index, "is the largest within one standard error of the best")

    def table(self, coefficients: bool = False) -> DataFrame:
        """Return a row for each penalty, from the largest.

        Parameters
        ----------
        coefficients : bool
            Whether to return instead a row for each penalty and penalized column: penalty, term and estimate.

        Returns
        -------
        DataFrame
            The columns penalty, nonzero (the number of such coefficients), and the cross-validated rmse, mse and
            mse_se, on the scale of the formula's left side.

        Examples
        --------
        >>> bh.fit_path("petal_length ~ .", bh.datasets.iris(), penalties=[2, 0.5]).table()["nonzero"].to_list()
        [0, 2]
        """
        if coefficients:
            terms = DataFrame({"term": self._names}, schema={"term": str})
            table = DataFrame({"penalty": self._penalties}).join(terms, how="cross", maintain_order="left_right")
            return table.with_columns(estimate=self._coefficients.ravel())
        errors = self._curve.errors
        columns = {"penalty": self._penalties, "nonzero": np.count_nonzero(self._coefficients, axis=1)}
        return DataFrame(columns | {"rmse": np.sqrt(errors), "mse": errors, "mse_se": self._curve.standard_errors})

    def plot(self) -> Figure:
        """Plot the standardized coefficients and the cross-validated error against the penalty.

        Returns
        -------
        plotly.graph_objects.Figure

        Examples
        --------
        >>> bh.fit_path("petal_length ~ .", bh.datasets.iris()).plot().layout.xaxis.title.text
        'penalty'
        """
        # Indicators are scaled too, or the coefficients of rare levels would dwarf the others.
        standardized = self._coefficients * np.sqrt(self._problem.moments.diagonal()[:-1])
        return plot_path(self._penalties, self._names, standardized, self._curve)

    def __repr__(self) -> str:
        best, best_1se = self._penalties[[self._curve.best_index, self._curve.best_1se_index]]
        return (
            f"<LassoPath {self._equations.design.structure.formula.text!r}, length {len(self._penalties)}: "
            f"best penalty {best:.4g}, best_1se {best_1se:.4g}>"
        )

    def __reduce__(self) -> Any:
        raise BetahatError("A path cannot be pickled.", "Save its best or best_1se, and its table().")

    @cached_property
    def _problem(self) -> ElasticNetProblem:
        return build_problem(self._equations, 0)

    @cached_property
    def _coefficients(self) -> Array:
        return self._problem.solve_path(self._penalties)

    def _build_fit(self, index: int, reason: str) -> Fit:
        options = replace(self._equations.design.options, lasso=float(self._penalties[index]))
        notes = [*self._notes, Note(f"On the path that fit_path() scored, this penalty {reason}.")]
        estimate = solve_target(self._equations, 0, options)
        return Fit(build_result(estimate, self._data.open_training_rows, notes), self._data)


def fit_path(
    formula: str,
    data: TableLike,
    l1_ratio: float = 1.0,
    penalties: int | Sequence[float] | Array | None = None,
    folds: int = 10,
    seed: int = 0,
    *,
    time: str | None = None,
    groups: str | None = None,
    shuffle: bool = False,
    weights: Any = None,
    freq: Any = None,
    entity: str | None = None,
    subset: str | None = None,
    levels: Mapping[str, Sequence[Any]] | None = None,
    missing: MissingPolicy = "drop",
    threads: int | None = None,
    progress: bool | None = None,
) -> LassoPath:
    """Fit the lasso or the elastic net over a range of penalties, and cross-validate each.

    Parameters
    ----------
    formula : str
        A model with one response.
    data : TableLike
        Any table that can be read twice: once for the fit, and once for the sums of all folds.
    l1_ratio : float
        As in `fit`.
    penalties : int or sequence of float, optional
        Positive values of `lasso`, or their number. The default is 100, down from the smallest that leaves no
        coefficient to 1e-4 times that, or 0.01 times if there are no more rows than columns.
    folds, seed, time, groups, shuffle
        As in `compare`.
    weights, freq, entity, subset, levels, missing, threads, progress
        As in `fit`.

    Returns
    -------
    LassoPath

    Examples
    --------
    >>> path = bh.fit_path("petal_length ~ .", bh.datasets.iris())
    >>> path.best.lasso < path.best_1se.lasso
    True
    """
    plan, penalties = FoldPlan(folds, seed, time, groups, shuffle), _normalize_penalties(penalties)
    row_options = {"entity": entity, "time": time, "subset": subset, "levels": levels, "missing": missing}
    source, options = open_with_options(data, weights, freq, lasso="auto", l1_ratio=l1_ratio, **row_options)
    if source.single_pass:
        raise BetahatError("fit_path() needs two passes, but `data` can be read only once. Pass a file or a frame.")
    parsed = parse_formula(formula)
    scan = add_shifted_columns(Scan(source, threads, progress), [parsed], options).with_cache()
    if not parsed.shifts:
        options = replace(options, time=None)  # the column that only defines folds stays in the formula's dot
    # Like a cluster column, the column of groups= is not part of a formula's dot.
    design = plan_design(formula, scan.source, replace(options, required=() if groups is None else (groups,)))
    if len(design.structure.formula.responses) > 1:
        raise BetahatError("fit_path() takes a formula with one response. Call it for each.")
    design = fit_design(design, scan)
    equations = accumulate_equations(design, scan, should_sum_exactly(design, scan.source))
    if isinstance(penalties, int):
        penalties = list_penalties(build_problem(equations, 0), equations.sums.n, penalties)
    curve = run_on_fold_sums(
        design, scan, plan, lambda sums: cross_validate_path(iter_splits(sums), 0, penalties, threads)
    )
    issue_warnings(collect_input_notes(design, equations.layout, equations.sums, scan))
    notes = collect_reading_notes(design, equations.sums, scan)
    return LassoPath(equations, penalties, curve, notes, replace(scan, cache=None))


def _normalize_penalties(penalties: Any) -> int | Array:
    """Return a count, or distinct values in descending order."""
    if penalties is None:
        return PENALTY_COUNT
    if isinstance(penalties, Integral) and not isinstance(penalties, bool) and int(penalties) > 0:
        return int(penalties)
    values = np.array(list(penalties) if np.iterable(penalties) else [], dtype=object)
    if (
        values.ndim == 1
        and values.size
        and all(isinstance(value, Real) and 0 < float(value) < np.inf for value in values)
    ):
        return np.unique(values.astype(np.float64))[::-1]
    raise BetahatError(t"{Option('penalties')} must be a count or a list of positive numbers, not {penalties!r:.60}.")
