"""Variance inflation: a property of the columns, whatever the covariance or penalty."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.encoding.structure import Term
from betahat.estimation.solvers.ols import refit_least_squares
from betahat.inference.result import FitResult
from betahat.inference.terms import TermView, list_reported_terms
from betahat.linalg.types import Array


def compute_vif_table(result: FitResult) -> dict[str, Any]:
    """`vif` is Fox and Monette's GVIF, and `se_factor` its root for one standard error, GVIF^(1 / 2df)."""
    estimate = refit_least_squares(result.estimate)
    terms = [term for term in list_reported_terms(estimate) if estimate.layout.spans[term]]
    log_factors = [
        np.log(factors) for factors in compute_inflations(TermView.from_estimate(estimate), [[term] for term in terms])
    ]
    with np.errstate(over="ignore"):
        return {
            "term": np.array([term.label for term in terms], dtype=str),
            "df": np.array([len(estimate.layout.spans[term]) for term in terms], dtype=np.int64),
            "vif": np.exp([factors.sum() for factors in log_factors]),
            "se_factor": np.exp([factors.mean() / 2 for factors in log_factors]),
        }


def compute_inflations(
    view: TermView, groups: Sequence[Sequence[Term]], background: Sequence[Term] = ()
) -> list[Array]:
    """For each group of terms, return how much the other groups inflate the variance along each principal direction.

    The intercept, absorbed levels and `background` are partialled out first, and any other terms are left out.
    A group that is part of an exact dependency gets infinity.
    """
    kept, reported_terms = view.estimate.kept, set(list_reported_terms(view.estimate))
    partialled_terms = [*(term for term in view.estimate.layout.spans if term not in reported_terms), *background]
    columns = [view.get_columns(terms) for terms in (partialled_terms, *groups)]
    kept_indices = [(np.cumsum(kept) - 1)[group_columns[kept[group_columns]]] for group_columns in columns]
    coordinates = np.linalg.inv(view.root[kept])[:, np.concatenate(kept_indices)]
    triangle = _compute_r_factor(coordinates)[len(kept_indices[0]) :, len(kept_indices[0]) :]
    inverse, stop, inflations = np.linalg.inv(triangle), 0, []
    for group_columns, indices in zip(columns[1:], kept_indices[1:], strict=True):
        span, stop = slice(stop, stop + len(indices)), stop + len(indices)
        if view.loadings[group_columns].any():
            inflations.append(np.array([np.inf]))
        else:
            product = _compute_r_factor(triangle[:, span]) @ _compute_r_factor(inverse[span].T).T
            inflations.append(np.linalg.svd(product, compute_uv=False) ** 2)
    return inflations


def _compute_r_factor(matrix: Array) -> Array:
    return np.asarray(np.linalg.qr(matrix, mode="r"))
