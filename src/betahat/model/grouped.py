"""fit_by: one regression for each group, as one table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

lazy from polars import DataFrame

from betahat.accumulation.panel.source import add_shifted_columns
from betahat.errors import BetahatError
from betahat.estimation.solvers import select_solver
from betahat.estimation.solvers.ols import LeastSquaresSolver
from betahat.execution.scan import Scan
from betahat.formula.terms import parse_formula
from betahat.inference.covariance import Vcov
from betahat.inference.covariances import parse_vcov
from betahat.model.options import open_with_options, parse_by
from betahat.model.types import TableLike
from betahat.options import MissingPolicy
from betahat.pipeline import plan_design, run_grouped_fit
lazy from betahat.model.separate_fits import fit_separately


def fit_by(
    formula: str,
    data: TableLike,
    by: str | Sequence[str],
    *,
    weights: Any = None,
    freq: Any = None,
    entity: str | None = None,
    time: str | None = None,
    subset: str | None = None,
    vcov: Vcov = "classical",
    levels: Mapping[str, Sequence[Any]] | None = None,
    missing: MissingPolicy = "drop",
    threads: int | None = None,
    progress: bool | None = None,
) -> DataFrame:
    """Fit a formula within each group of rows.

    With absorbed effects, instruments or a robust `vcov`, the columns in use are held in memory.

    Parameters
    ----------
    formula, data
        As in `fit`.
    by : str or sequence of str
        The columns that define the groups.
    weights, freq, entity, time, subset, vcov, levels, missing, threads, progress
        As in `fit`.

    Returns
    -------
    DataFrame
        The `by` columns, then term, estimate, se, t, p, n and r2, and a reason wherever there is a NaN.
        Several responses give a dict of tables; in typed code, cast it to `dict[str, DataFrame]`.

    Examples
    --------
    >>> table = bh.fit_by("petal_length ~ petal_width", bh.datasets.iris(), by="species")
    >>> table.filter(term="petal_width")["estimate"].round(2).to_list()
    [0.55, 1.87, 0.65]
    """
    source, options = open_with_options(
        data, weights, freq, entity=entity, time=time, subset=subset, vcov=vcov, levels=levels, missing=missing
    )
    scan = add_shifted_columns(Scan(source, threads, progress), [parse_formula(formula)], options)
    design = plan_design(formula, scan.source, replace(options, by=parse_by(by)))
    if not design.structure.instruments and type(select_solver(design)) is not LeastSquaresSolver:
        raise BetahatError(
            "fit_by cannot fit a penalised term.", "Use a spline without a penalty, such as ns(x, df=5)."
        )
    needs_rows = design.structure.absorbed or design.structure.instruments or parse_vcov(vcov) != "classical"
    tables = fit_separately(design, scan) if needs_rows else run_grouped_fit(design, scan)
    return cast("DataFrame", tables) if len(tables) > 1 else next(iter(tables.values()))
