"""Linear combinations of the coefficients that average design rows, and their estimates."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from betahat.encoding.structure import Term
from betahat.encoding.variables import Variable
from betahat.estimation.estimate import Estimate
from betahat.inference.marginal.moments import Product, TrainingMoments
from betahat.inference.marginal.operands import Operand, Setting
from betahat.inference.result import FitResult
from betahat.inference.terms import find_estimable_rows, list_reported_terms
from betahat.linalg.types import Array


class Addend(NamedTuple):
    """A term's columns under a setting, times `sign`."""

    sign: float
    term: Term
    setting: Setting


def get_terms(estimate: Estimate) -> list[Term]:
    """Return the reported terms, and a term outside the layout for each offset."""
    offsets = [Term((Variable.from_node(node, ()),), range(0), ()) for node in estimate.design.structure.offsets]
    return [*list_reported_terms(estimate), *offsets]


def get_variables(terms: Iterable[Term]) -> list[Variable]:
    return list(dict.fromkeys(variable for term in terms for variable in term.variables))


def subtract_settings(terms: Iterable[Term], after: Setting, before: Setting, context: Setting) -> list[Addend]:
    return [
        Addend(sign, term, {**context, **setting})
        for term in terms
        if not after.keys().isdisjoint(term.variables)
        for sign, setting in ((1, after), (-1, before))
    ]


def get_operands(estimate: Estimate, addend: Addend) -> Product:
    """Return the factors of an addend that vary over the rows."""
    values = [
        addend.setting[v] if v in addend.setting else Operand.from_variable(estimate, v) for v in addend.term.variables
    ]
    return tuple(value for value in values if isinstance(value, Operand))


def average_rows(moments: TrainingMoments, combinations: Sequence[Sequence[Addend]], by: Product = ()) -> Array:
    """Return weights with shape (combinations, non-empty groups of `by`, model columns + 1).

    The last column is the offset, whose coefficient is 1.
    """
    estimate, layout = moments.estimate, moments.estimate.layout
    products = [get_operands(estimate, addend) for addends in combinations for addend in addends]
    moments.load_sums([by, *(by + operands for operands in products if operands)])
    counts = moments.get_sums(by).ravel()
    groups = np.flatnonzero(counts)
    weights = np.zeros((len(combinations), len(groups), layout.column_count + 1))
    for row, addends in zip(weights, combinations, strict=True):
        magnitudes = np.zeros_like(row)
        for addend in addends:
            operands = get_operands(estimate, addend)
            means = moments.get_sums(by + operands).reshape(len(counts), -1)[groups] / counts[groups, None]
            columns = _encode_term(estimate, addend, means.reshape(len(groups), *(o.column_count for o in operands)))
            span = layout.spans.get(addend.term, range(layout.column_count, layout.column_count + 1))
            row[:, span.start : span.stop] += addend.sign * columns
            magnitudes[:, span.start : span.stop] += np.abs(columns)
        # Rounding residue on an aliased column would make the combination look non-estimable.
        row[np.abs(row) < 1e-15 * magnitudes] = 0
    return weights


def _encode_term(estimate: Estimate, addend: Addend, means: Array) -> Array:
    """Insert the constants' axes among those of `means`, then apply the term's contrast coding to each axis."""
    for axis, variable in enumerate(addend.term.variables, 1):
        if isinstance(value := addend.setting.get(variable), np.ndarray):
            means = np.moveaxis(np.multiply.outer(means, value), -1, axis)
        levels, signs = estimate.layout.get_contrast(addend.term, variable)
        means = np.moveaxis((np.moveaxis(means, axis, -1)[..., levels] * signs).sum(axis=-2), -1, axis)
    return means.reshape(len(means), prod(means.shape[1:]), order="F")


def find_estimable(estimate: Estimate, weights: Array) -> Array:
    """Return whether the data determines each row of weights."""
    null_space, norms = estimate.null_space, estimate.equations.column_norms
    return np.isfinite(weights).all(axis=1) & find_estimable_rows(np.nan_to_num(weights[:, :-1]), null_space, norms)


def estimate_combinations(result: FitResult, weights: Array) -> tuple[Array, Array, Any]:
    """Return the value, standard error and df of each row of weights on the working columns, NaN if not estimable."""
    estimate, is_estimable = result.estimate, find_estimable(result.estimate, weights)
    weights = np.where(is_estimable[:, None], weights, 0)
    values = weights @ np.append(estimate.working_coefficients.hi, 1)
    whitened = weights[:, :-1] @ estimate.whitener
    standard_errors = result.covariance.compute_standard_errors(whitened)
    result.covariance.warn_undefined("The interval of some estimates", whitened[np.isnan(standard_errors)])
    df = result.covariance.compute_df(whitened)
    return np.where(is_estimable, values, np.nan), np.where(is_estimable, standard_errors, np.nan), df
