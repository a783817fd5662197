"""The effect on the response of changing each predictor, averaged over the training rows."""

from collections.abc import Iterator
from itertools import combinations, product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from betahat.encoding.structure import Term
from betahat.encoding.variables import Variable
from betahat.errors import BetahatError
from betahat.inference.marginal import wording
from betahat.inference.marginal.changes import Change, PredictorChanges
from betahat.inference.marginal.combinations import (
    Addend,
    average_rows,
    estimate_combinations,
    find_estimable,
    get_operands,
    get_variables,
    subtract_settings,
)
from betahat.inference.marginal.moments import TrainingMoments
from betahat.inference.marginal.operands import Operand, encode_level
from betahat.inference.original_scale import LOGARITHMS
from betahat.inference.result import FitResult
from betahat.inference.terms import list_reported_terms
from betahat.inference.training import TrainingRows
from betahat.linalg.distributions import compute_t_critical
from betahat.linalg.types import Array

# An effect is also listed in each level combination of the factors that it interacts with, up to this many.
_MAX_LISTED_GROUPS = 12
# The search for the groups in which an effect is estimable holds a row of weights for each.
_MAX_SEARCHED_GROUPS = 2000


class _Effect(NamedTuple):
    description: wording.Description
    addends: list[Addend]  # empty if there is no single effect


def compute_effects(result: FitResult, level: float, training: TrainingRows | None) -> dict[str, Any]:
    """Without `training`, only the fit's sufficient statistics are used."""
    estimate = result.estimate

    def get_training() -> TrainingRows:
        assert training is not None, "_require_statistics drops the effects that need rows"
        return training

    moments = TrainingMoments(estimate, get_training, training is None and estimate.design.options.weights is not None)
    effects = list(_iter_effects(PredictorChanges(estimate, training)))
    if training is None:
        effects = [_require_statistics(moments, effect) for effect in effects]
    weights = average_rows(moments, [effect.addends for effect in effects])[:, 0]
    descriptions = []
    for effect, row, is_estimable in zip(effects, weights, find_estimable(estimate, weights), strict=True):
        averaged = list(dict.fromkeys(o for addend in effect.addends for o in get_operands(estimate, addend)))
        qualifiers = [wording.describe_average((o.variable for o in averaged), moments.weighted)] if averaged else []
        if not effect.addends:
            row[:] = np.nan
        elif not is_estimable and (
            subset := _average_estimable_groups(moments, effect, averaged, training is not None)
        ):
            row[:] = subset[0]
            qualifiers.append(wording.describe_subset(subset[1]))
        descriptions.append(effect.description.add_qualifiers(*qualifiers))
    values, standard_errors, df = estimate_combinations(result, weights)
    margin = compute_t_critical(level, df) * standard_errors
    table, unit = np.array([values, values - margin, values + margin]), wording.format_unit(estimate.response)
    if estimate.response.is_call_to(*LOGARITHMS):
        with np.errstate(over="ignore"):
            table = 100 * np.expm1(LOGARITHMS[estimate.response.value] * table)
    texts = [
        wording.format_effect(description, unit, level, *row)
        if effect.addends
        else wording.format_no_effect(description)
        for effect, description, row in zip(effects, descriptions, table.T, strict=True)
    ]
    return {
        "term": np.array([description.term for description in descriptions], dtype=str),
        **dict(zip(("effect", "lower", "upper"), table, strict=True)),
        "unit": np.full(len(effects), unit),
        "text": np.array(texts, dtype=str),
    }


def _require_statistics(moments: TrainingMoments, effect: _Effect) -> _Effect:
    if all(moments.read_statistics(get_operands(moments.estimate, addend)) is not None for addend in effect.addends):
        return effect
    return _Effect(wording.describe_missing_rows(effect.description), [])


def _average_estimable_groups(
    moments: TrainingMoments, effect: _Effect, averaged: list[Operand], has_rows: bool
) -> tuple[Array, float] | None:
    """Return the weights averaged over the groups in which the effect is estimable, and their fraction of the rows."""
    by = tuple(operand for operand in averaged if operand.coding is not None)
    products = [by, *(by + get_operands(moments.estimate, addend) for addend in effect.addends)]
    if not by or prod(operand.column_count for operand in by) > _MAX_SEARCHED_GROUPS:
        return None
    if not has_rows and any(moments.read_statistics(operands) is None for operands in products):
        return None
    weights, counts = average_rows(moments, [effect.addends], by)[0], moments.get_sums(by).ravel()
    fractions = counts[counts > 0] / counts.sum() * find_estimable(moments.estimate, weights)
    return (fractions @ weights / fractions.sum(), fractions.sum()) if fractions.any() else None


def _iter_effects(predictors: PredictorChanges) -> Iterator[_Effect]:
    terms_by_variable: dict[Variable, list[Term]] = {}
    for term in list_reported_terms(predictors.estimate):
        for variable in term.variables:
            terms_by_variable.setdefault(variable, []).append(term)
    contrasts: dict[Variable, list[Change]] = {}
    for group in predictors.groups:
        terms = list(dict.fromkeys(term for variable in group for term in terms_by_variable[variable]))
        try:
            changes = list(predictors.iter_changes(group))
        except BetahatError:
            if predictors.training:
                raise
            name = group[0].node.list_columns()[0]
            changes = [Change(wording.describe_missing_rows(wording.Description(name, name, "")), {}, {})]
        yield from (_Effect(c.description, subtract_settings(terms, c.after, c.before, {})) for c in changes)
        changes = [change for change in changes if change.after]
        yield from _iter_conditional_effects(predictors, group, terms, changes)
        if len(group) == 1 and predictors.get_levels(group[0]):
            contrasts[group[0]] = changes
    crossed = (
        combinations([v for v in contrasts if v in t.variables], 2) for t in list_reported_terms(predictors.estimate)
    )
    for first, second in dict.fromkeys(pair for pairs in crossed for pair in pairs):
        terms = [term for term in terms_by_variable[first] if second in term.variables]
        for inner, outer in product(contrasts[first], contrasts[second]):
            addends = subtract_settings(terms, inner.after, inner.before, outer.after)
            addends += subtract_settings(terms, inner.before, inner.after, outer.before)
            yield _Effect(wording.describe_difference(inner.description, outer.description), addends)


def _iter_conditional_effects(
    predictors: PredictorChanges, group: list[Variable], terms: list[Term], changes: list[Change]
) -> Iterator[_Effect]:
    levels = {v: names for v in get_variables(terms) if v not in group and (names := predictors.get_levels(v))}
    if not levels or prod(map(len, levels.values())) > _MAX_LISTED_GROUPS:
        return
    for codes in product(*(range(len(names)) for names in levels.values())):
        level_codes = dict(zip(levels, codes, strict=True))
        context = {
            variable: encode_level(predictors.estimate, variable, code) for variable, code in level_codes.items()
        }
        for change in changes:
            description = wording.describe_condition(
                change.description, [(v, levels[v][code]) for v, code in level_codes.items()]
            )
            yield _Effect(description, subtract_settings(terms, change.after, change.before, context))
