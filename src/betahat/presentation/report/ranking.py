"""The order in which the report presents predictors and effects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from betahat.estimation.estimate import Estimate
from betahat.inference.terms import list_reported_terms
from betahat.presentation.plots.data.curve import list_predictors

_MAX_LEADING_EFFECTS = 12
_MAX_LEADING_EFFECTS_PER_PREDICTOR = 2


def rank_predictors(estimate: Estimate) -> list[str]:
    """Sort by the sum of squares that a predictor's terms add to all others, less what noise would add.

    Endogenous predictors come first, since they are the reason for an instrumented fit.
    """
    columns_by_name: dict[str, list[int]] = {}
    for term in list_reported_terms(estimate):
        for name in {name for variable in term.variables for name in variable.node.list_columns()}:
            columns_by_name.setdefault(name, []).extend(estimate.layout.spans[term])
    norms = np.linalg.norm(estimate.root, axis=1)

    def compute_added_squares(name: str) -> float:
        if not (columns := [column for column in columns_by_name.get(name, ()) if norms[column]]):
            return -np.inf
        rows, values = estimate.root[columns] / norms[columns, None], estimate.coefficients[columns] / norms[columns]
        components, _, rank, _ = np.linalg.lstsq(rows, values)
        return float(components @ components - rank * np.nan_to_num(estimate.variance))

    variables = [variable for term in list_reported_terms(estimate) if term.endogenous for variable in term.variables]
    endogenous_names = {name for variable in variables for name in variable.node.list_columns()}
    return sorted(
        list_predictors(estimate), key=lambda name: (name not in endogenous_names, -compute_added_squares(name))
    )


def split_effects(
    estimate: Estimate, effects: Mapping[str, Any], predictors: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the sentences of the largest effects of the first `predictors`, and then those of all others."""
    ranks = {name: rank for rank, name in enumerate(predictors)}
    ranks |= {
        variable.label: min((ranks.get(name, len(ranks)) for name in variable.node.list_columns()), default=len(ranks))
        for variable in estimate.design.structure.variables
    }
    indexes_by_rank: dict[int, list[int]] = {}
    for index, term in enumerate(effects["term"]):
        # The term of an effect starts with the label of its variable, or the name of its column.
        label = max((label for label in ranks if term.startswith(label)), key=len, default="")
        indexes_by_rank.setdefault(ranks.get(label, len(ranks)), []).append(index)
    groups = [indexes for _, indexes in sorted(indexes_by_rank.items())]
    ordered = leading = [index for indexes in groups for index in indexes]
    if len(ordered) > _MAX_LEADING_EFFECTS:
        margins = np.asarray(effects["upper"]) - effects["effect"]
        scores = np.abs(effects["effect"]) / np.where(margins > 0, margins, 1)
        limit = max(_MAX_LEADING_EFFECTS_PER_PREDICTOR, _MAX_LEADING_EFFECTS // len(groups))
        groups = [sorted((i for i in indexes if scores[i] > 0), key=lambda i: -scores[i]) for indexes in groups]
        leading = [index for indexes in groups for index in sorted(indexes[:limit])][:_MAX_LEADING_EFFECTS]
    return [effects["text"][i] for i in leading], [effects["text"][i] for i in ordered if i not in leading]
