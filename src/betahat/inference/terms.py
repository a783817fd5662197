"""An estimate's coefficients by term, and the estimability of their linear combinations."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.encoding.structure import Term
from betahat.estimation.estimate import Estimate
from betahat.linalg.types import Array

# A column's loading in a dependency is rounding noise below this.
_MIN_LOADING = 1e-9


def list_reported_terms(estimate: Estimate) -> list[Term]:
    """Return the terms other than the intercept and absorbed ones."""
    return [term for term in estimate.layout.spans if term.variables and not term.absorbed]


def _normalize_dependencies(null_space: Array, norms: Array) -> tuple[Array, Array]:
    """Return dependencies of unit length among the columns scaled to unit length, and the scales."""
    norms = np.where(norms > 0, norms, 1)
    loadings = null_space * norms[:, None]
    loadings /= np.linalg.norm(loadings, axis=0)
    return np.where(np.abs(loadings) > _MIN_LOADING, loadings, 0), norms


def find_estimable_rows(combinations: Array, null_space: Array, norms: Array) -> Array:
    """Return, for each row of weights on the coefficients, whether it is orthogonal to `null_space`."""
    loadings, norms = _normalize_dependencies(null_space, norms)
    scaled = combinations / norms
    return (np.abs(scaled @ loadings) <= 1e-7 * (np.abs(scaled) @ np.abs(loadings))).all(axis=1)


class Components(NamedTuple):
    """Orthonormal rows in the whitened coordinates, and the response's component along each."""

    basis: Array
    values: Array


@dataclass(frozen=True, eq=False)
class TermView:
    """Coefficients in a basis where each term spans what its reported columns span, but stays well conditioned."""

    estimate: Estimate
    coefficients: Array
    root: Array  # as Estimate.root
    loadings: Array  # of each column in each dependency
    norms: Array

    @staticmethod
    def from_estimate(estimate: Estimate) -> TermView:
        stacked = np.column_stack([estimate.working_coefficients.hi, estimate.whitener, estimate.null_space])
        # Raw powers are converted only as far as they contribute to other terms.
        change = estimate.reported_to_working.copy()
        for span in estimate.layout.spans.values():
            columns = slice(span.start, span.stop)
            change[:, columns] = change[:, columns] @ np.linalg.inv(change[columns, columns])
            change[columns, columns] = np.eye(len(span))
        values, root, null_space = np.split(np.linalg.solve(change, stacked), [1, 1 + estimate.explicit_rank], axis=1)
        return TermView(
            estimate, values[:, 0], root, *_normalize_dependencies(null_space, estimate.equations.column_norms)
        )

    def get_columns(self, terms: Iterable[Term]) -> Array:
        return np.array([column for term in terms for column in self.estimate.layout.spans[term]], dtype=np.int64)

    def _build_constraints(self, terms: Iterable[Term]) -> Array:
        """Return independent contrasts that are zero if `terms` have no effect: rows of `root`, then values."""
        columns = self.get_columns(terms)
        rows, loadings = np.column_stack([self.root[columns], self.coefficients[columns]]), self.loadings[columns]
        if not loadings.any():
            return rows
        directions, singular_values, _ = np.linalg.svd(loadings)
        return (directions.T[np.count_nonzero(singular_values > _MIN_LOADING) :] * self.norms[columns]) @ rows

    def compute_added_components(self, terms: list[Term], excluded_terms: list[Term]) -> Components:
        """Return what `terms` add to the model that has neither them nor `excluded_terms`."""
        outer, outer_values = _orthonormalize_constraints(self._build_constraints([*excluded_terms, *terms]))
        inner, _ = _orthonormalize_constraints(self._build_constraints(excluded_terms))
        complement = np.linalg.qr(outer @ inner.T, mode="complete").Q.T[len(inner) :]
        return Components(complement @ outer, complement @ outer_values)


def _orthonormalize_constraints(rows: Array) -> tuple[Array, Array]:
    """The values are solved for, not projected, so that a large mean of the response costs them no digits."""
    basis, triangle = np.linalg.qr(rows[:, :-1].T)
    return basis.T, np.linalg.solve(triangle.T, rows[:, -1])
