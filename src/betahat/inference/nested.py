"""F tests between nested fits."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from betahat.encoding.structure import Term
from betahat.errors import BetahatError
from betahat.estimation.estimate import Capability
from betahat.formula.syntax import Node
from betahat.inference.covariance import FTest
from betahat.inference.result import FitResult
from betahat.inference.terms import TermView, list_reported_terms
from betahat.inference.training import FittedRows, TrainingRows
from betahat.linalg.distributions import compute_f_p_value
from betahat.linalg.types import Array


class NestedFit(NamedTuple):
    result: FitResult
    rows: Callable[[], TrainingRows]


def compute_nested_table(fits: Sequence[NestedFit]) -> dict[str, Any]:
    """The fits are sorted by rank. As in R, every test uses the largest one's error."""
    fits = sorted(fits, key=lambda fit: fit.result.estimate.rank)
    results = [fit.result for fit in fits]
    for result in results:
        result.estimate.solver.require_capability(Capability.ANOVA)
    for smaller, larger in pairwise(fits):
        _check_same_rows(smaller.result, larger.result)
        if not _has_terms_of(larger.result, smaller.result):
            _check_nested(smaller, larger)
    largest = results[-1]
    df_resid, rss = np.array([(result.estimate.df_resid, result.estimate.rss) for result in results]).T
    df, ss = -np.diff(df_resid), (-np.diff(rss)).clip(0)
    if largest.covariance.middle is None:
        f = ss / np.where(df > 0, df, np.nan) / (largest.estimate.variance or np.nan)
        df_error: Any = largest.covariance.df
    else:
        tests = [_test_added_terms(smaller, larger, largest) for smaller, larger in pairwise(results)]
        f, _, df_error = np.reshape(tests, (-1, 3)).T
    return {
        "formula": [result.formula for result in results],
        "df_resid": df_resid.astype(np.int64),
        "rss": rss,
        "df": [None, *map(int, df)],
        **{name: [None, *v.tolist()] for name, v in (("ss", ss), ("f", f), ("p", compute_f_p_value(f, df, df_error)))},
    }


def _check_same_rows(smaller: FitResult, larger: FitResult) -> None:
    first, second = smaller.estimate, larger.estimate
    if first.response != second.response:
        raise BetahatError(
            f"These fits have different responses, {first.response.label} and {second.response.label}. Use compare()."
        )
    if first.n != second.n:
        raise BetahatError(
            f"These fits use different rows: {first.n:,} and {second.n:,}. Drop the rows that have a missing value "
            "in any of their columns, and fit again."
        )
    # The sums of the response exclude any offset.
    has_same_offsets = first.design.structure.offsets == second.design.structure.offsets
    columns = [[0, estimate.response_column][: 1 + has_same_offsets] for estimate in (first, second)]
    sums = [e.equations.sums.gram.products.hi[np.ix_(p, p)] for e, p in zip((first, second), columns, strict=True)]
    if (np.abs(sums[0] - sums[1]) > 1e-10 * np.outer(*2 * [np.sqrt(sums[0].diagonal())])).any():
        raise BetahatError("These fits differ in their rows or weights. Fit both to the same table, in the same way.")


def _get_term_key(term: Term) -> frozenset[Node]:
    return frozenset(variable.node for variable in term.variables)


def _has_terms_of(larger: FitResult, smaller: FitResult) -> bool:
    """Return whether the formulas alone show the nesting. The names of a matrix's columns show nothing."""
    outer, inner = larger.estimate.design, smaller.estimate.design
    return (
        not inner.options.positional
        and inner.structure.offsets == outer.structure.offsets
        and inner.structure.intercept <= outer.structure.intercept
        and set(inner.structure.formula.absorbed) <= set(outer.structure.formula.absorbed)
        and set(map(_get_term_key, list_reported_terms(smaller.estimate)))
        <= set(map(_get_term_key, list_reported_terms(larger.estimate)))
    )


def _compute_weighted_residuals(rows: FittedRows) -> Array:
    return rows.scaled_residuals if rows.counts is None else rows.scaled_residuals * np.sqrt(rows.counts)


def _check_nested(smaller: NestedFit, larger: NestedFit) -> None:
    """The difference between nested fits is orthogonal to the larger one's residuals."""
    before, after = (
        values[~np.isnan(values)]
        for values in (fit.rows().map_rows(_compute_weighted_residuals) for fit in (smaller, larger))
    )
    if len(before) == len(after):
        step, residual_norm = before - after, np.linalg.norm(after)
        if not larger.result.estimate.rss or abs(step @ after) <= residual_norm * (
            1e-7 * np.linalg.norm(step) + 1e-11 * residual_norm
        ):
            return
    raise BetahatError(
        f"{smaller.result.formula!r} is not a special case of {larger.result.formula!r} on the same rows, so no "
        "F test applies. Use compare()."
    )


def _test_added_terms(smaller: FitResult, larger: FitResult, largest: FitResult) -> FTest:
    """Test the terms that one step adds, under the largest fit's robust covariance."""
    terms = list_reported_terms(largest.estimate)
    before, after = (set(map(_get_term_key, list_reported_terms(result.estimate))) for result in (smaller, larger))
    added, later = (
        [t for t in terms if _get_term_key(t) in after - before],
        [t for t in terms if _get_term_key(t) not in after],
    )
    basis, values = TermView.from_estimate(largest.estimate).compute_added_components(added, later)
    is_nested_by_terms = _has_terms_of(largest, larger) and _has_terms_of(larger, smaller)
    if not is_nested_by_terms or len(values) != larger.estimate.rank - smaller.estimate.rank:
        raise BetahatError(
            "Under a robust covariance, each fit must be the one before with terms added. Use the largest fit's "
            "test(), or its with_vcov('classical')."
        )
    test = largest.covariance.compute_f_test(basis, values)
    if np.isnan(test.f):
        largest.covariance.warn_undefined(f"The test of {larger.formula!r}", basis)
    return test
