"""Analysis of variance, from the sufficient statistics alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.errors import BetahatError, check_choice
from betahat.estimation.estimate import Capability, Estimate
from betahat.inference.covariance import Covariance, FTest
from betahat.inference.result import FitResult
from betahat.inference.terms import Components, TermView, list_reported_terms
from betahat.linalg.matmul import compute_bilinear_form
from betahat.linalg.types import Array

# What a term adds, and what the terms that contain it add after that.
type _Steps = Iterator[tuple[Components, Components | None]]


def compute_anova_table(result: FitResult, kind: int) -> dict[str, Any]:
    """Sums of squares never depend on the covariance. The tests are Wald tests under it."""
    check_choice("kind", kind, [1, 2, 3])
    estimate, covariance = result.estimate, result.covariance
    estimate.solver.require_capability(Capability.ANOVA)
    steps = {1: _iter_sequential_steps, 2: _iter_hierarchical_steps, 3: _iter_marginal_steps}[kind](estimate)
    rows = []
    for term, (added, later) in zip(list_reported_terms(estimate), steps, strict=True):
        test = _test_term(covariance, added, later)
        if np.isnan(test.f) and len(added.values):
            basis = added.basis if later is None else np.vstack([later.basis, added.basis])
            covariance.warn_undefined(f"The test of {term.label}", basis)
        rows.append((len(added.values), added.values @ added.values, test.f, test.p))
    df, ss, f, p = np.array([*rows, (estimate.df_resid, estimate.rss, np.nan, np.nan)]).T
    return {
        "term": [*(term.label for term in list_reported_terms(estimate)), "Residual"],
        "df": df.astype(np.int64),
        "ss": ss,
        "f": f,
        "p": p,
    }


def _test_term(covariance: Covariance, added: Components, later: Components | None) -> FTest:
    """As R's car does, test what is uncorrelated with the later terms. Under classical errors all of it is."""
    if later is None or covariance.middle is None:
        return covariance.compute_f_test(*added)
    later_count, matrix = len(later.values), covariance.compute_matrix(np.vstack([later.basis, added.basis]))
    if not np.isfinite(matrix).all():
        return FTest(np.nan, len(added.values), covariance.df)
    coefficients = np.linalg.lstsq(matrix[:later_count, :later_count], matrix[:later_count, later_count:])[0].T
    return covariance.compute_f_test(
        added.basis - coefficients @ later.basis, added.values - coefficients @ later.values
    )


def _iter_sequential_steps(estimate: Estimate) -> _Steps:
    terms = list_reported_terms(estimate)
    if np.tril(estimate.reported_to_working, -1).any():
        # With no intercept, a raw polynomial can depend on a later term, so the working order is not the formula's.
        view = TermView.from_estimate(estimate)
        yield from (
            (view.compute_added_components([term], terms[index + 1 :]), None) for index, term in enumerate(terms)
        )
        return
    kept, axes = np.flatnonzero(estimate.kept), np.eye(estimate.explicit_rank)
    values = np.linalg.solve(estimate.whitener[kept], estimate.working_coefficients.hi[kept])
    for span in (estimate.layout.spans[term] for term in terms):
        is_in_term = (kept >= span.start) & (kept < span.stop)
        yield Components(axes[is_in_term], values[is_in_term]), None


def _iter_hierarchical_steps(estimate: Estimate) -> _Steps:
    """Type II: each term is added after all terms that do not contain it."""
    view, terms = TermView.from_estimate(estimate), list_reported_terms(estimate)
    members = {term: set(term.variables) for term in terms}
    for term in terms:
        later = [other for other in terms if members[term] < members[other]]
        yield view.compute_added_components([term], later), view.compute_added_components(later, []) if later else None


def _iter_marginal_steps(estimate: Estimate) -> _Steps:
    """Type III: each term is added last, in the model with sum contrasts."""
    terms, layout = list_reported_terms(estimate), estimate.layout
    for term in terms:
        if term.grouping and len(term.variables) > 1 and not estimate.kept[layout.spans[term]].all():
            raise BetahatError(
                f"Sums of squares of kind 3 are not defined, because {term.label} has aliased columns, as an empty "
                "cell gives. Use kind=2."
            )
    balanced = estimate.solver.solve(
        replace(estimate.equations, layout=replace(layout, balanced=True)), estimate.target
    )
    view, rotation = TermView.from_estimate(balanced), _compute_rotation(balanced, estimate)
    for term in terms:
        basis, values = view.compute_added_components([term], [])
        yield Components(basis @ rotation, values), None


def _compute_rotation(source: Estimate, target: Estimate) -> Array:
    """Return the matrix from one coding's whitened coordinates to another's."""
    left, right = (estimate.layout.map_to_indicators(estimate.whitener) for estimate in (source, target))
    rotation = compute_bilinear_form(left, target.equations.gram, right)
    if not source.rank == target.rank or abs((rotation**2).sum() - len(rotation)) > 1e-3:
        raise BetahatError(
            "Sums of squares of kind 3 are not defined, because this model changes with its contrasts. "
            "Add the terms that its interactions contain, or use kind=2."
        )
    return rotation
