"""poly(x, d, raw=True): fitted as orthogonal polynomials, and reported as the coefficients of x, x², ...

An orthogonal polynomial has a constant part, so in a term such as g:poly(x, 2, raw=True) it contributes to the
term without it, its *margin*. Where the model lacks a margin, polynomials with no constant part are used.
"""

from dataclasses import replace
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from betahat.encoding.design import Design
from betahat.encoding.layout import Layout
from betahat.encoding.structure import Structure, Term
from betahat.encoding.transforms.polynomial import anchor_at_zero, compute_power_coefficients
from betahat.encoding.variables import Variable
from betahat.linalg.double_double import DoubleDouble
from betahat.linalg.matmul import compute_inner_products
from betahat.linalg.types import Array


def _list_raw_polynomials(design: Design) -> list[Variable]:
    """The variables whose columns are orthogonal polynomials, to be reported as raw powers."""
    raw = [variable for variable in design.structure.variables if getattr(variable.basis, "raw", False)]
    return [variable for variable in raw if "range" in design.transform_state[variable.node]]


def _find_margin_terms(structure: Structure, term: Term, variable: Variable) -> list[Term] | None:
    """Return the terms that span this one without the variable, or None if the model does not."""
    other_variables = {other for other in term.variables if other is not variable}
    if not other_variables and structure.absorbed:
        return []
    candidates = [
        other for other in structure.terms if set(other.numbers) == {v for v in other_variables if not v.categorical}
    ]
    subterms = [other for other in candidates if set(other.variables) <= other_variables]
    if _list_effects(term, variable) <= {effect for other in subterms for effect in _list_effects(other)}:
        return subterms
    full_rank_terms = [other for other in candidates if len(other.grouping) == 1 and other.full_rank_factors]
    return full_rank_terms[:1] if full_rank_terms and not term.grouping else None


def _list_effects(term: Term, skipped: Variable | None = None) -> set[frozenset[Variable]]:
    """Return the pure interactions that a term spans: a full-rank categorical is the constant and its contrasts."""
    effects = {frozenset(term.variables) - {skipped}}
    for factor in term.full_rank_factors:
        effects |= {effect - {factor} for effect in effects}
    return effects


def choose_power_bases(design: Design) -> Design:
    structures, states = {design.structure, design.structure.reduced_form}, dict(design.transform_state)
    for structure, variable in product(structures, _list_raw_polynomials(design)):
        terms = [term for term in structure.terms if variable in term.variables]
        if any(_find_margin_terms(structure, term, variable) is None for term in terms):
            states[variable.node] = anchor_at_zero(states[variable.node])
    return replace(design, transform_state=states)


def _evaluate_on_grid(layout: Layout, term: Term, outer: Term, skipped: Variable | None = None) -> Array:
    """Return a term's columns on a grid of the outer term's variables: their levels, or their numeric columns."""
    matrix: Array = np.ones((1, 1))
    for variable in outer.variables:
        level_count = len(layout.get_coding(variable)) if variable.categorical else variable.column_count
        if variable is skipped or (variable not in term.variables and not variable.categorical):
            continue
        columns = np.ones((level_count, 1))
        if variable in term.variables:
            levels, signs = layout.get_contrast(term, variable)
            columns = (np.eye(level_count)[:, levels] * signs).sum(axis=1)
        matrix = np.kron(columns, matrix)
    return matrix


def compute_power_map(design: Design, layout: Layout) -> DoubleDouble | None:
    """Return the matrix that turns the working coefficients into those of raw powers, if the model has any."""
    total = None
    for variable in _list_raw_polynomials(design):
        powers = compute_power_coefficients(design.transform_state[variable.node])
        step = DoubleDouble(np.eye(layout.column_count))
        for term, span in layout.spans.items():
            if variable in term.variables and span:
                _fill_power_map(step, layout, term, variable, powers)
        total = step if total is None else compute_inner_products(step, total.T)
    return total


def compute_constant_parts(design: Design, layout: Layout) -> Array:
    """Return the constant part of each column that is made of raw polynomials alone, and zero for the others."""
    raw, parts = _list_raw_polynomials(design), np.zeros(layout.column_count)
    for term, span in layout.spans.items():
        if term.variables and all(variable in raw for variable in term.variables):
            constants = [
                compute_power_coefficients(design.transform_state[variable.node]).hi[0, 1:]
                for variable in term.variables
            ]
            parts[span] = reduce(np.kron, reversed(constants))
    return parts


def _fill_power_map(step: DoubleDouble, layout: Layout, term: Term, variable: Variable, powers: DoubleDouble) -> None:
    preceding = term.variables[: term.variables.index(variable)]
    stride = prod(layout.get_contrast(term, other)[0].shape[1] for other in preceding)
    # A row for each column of the margin, and an entry for each power.
    columns = (
        np.array(layout.spans[term])
        .reshape(-1, variable.column_count, stride)
        .swapaxes(1, 2)
        .reshape(-1, variable.column_count)
    )
    step[columns[:, :, None], columns[:, None, :]] = powers[1:, 1:]
    if powers.hi[0, 1:].any() and (margins := _find_margin_terms(layout.structure, term, variable)):
        rows = np.concatenate([layout.spans[margin] for margin in margins]).astype(int)
        weights = _compute_margin_weights(layout, margins, term, variable)
        step[rows[:, None, None], columns] = powers[0, 1:] * weights[:, :, None]


def _compute_margin_weights(layout: Layout, margins: list[Term], term: Term, variable: Variable) -> Array:
    """Return the weights on the margin terms' columns that reproduce each column of the term without the variable."""
    if not term.grouping:
        # The margin is one term. If that has a full-rank categorical, its indicators sum to one.
        return _evaluate_on_grid(layout, replace(margins[0], variables=margins[0].numbers), margins[0])
    margin_columns = np.hstack([_evaluate_on_grid(layout, margin, term) for margin in margins])
    return np.linalg.lstsq(margin_columns, _evaluate_on_grid(layout, term, term, variable))[0].round(14)
