"""The arguments and the result table that adjusted means, contrasts and slopes share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.encoding.coding import LevelCoding
from betahat.encoding.variables import Variable
from betahat.errors import BetahatError, suggest_match
from betahat.estimation.estimate import Estimate
from betahat.linalg.distributions import compute_t_critical, compute_t_p_value
from betahat.linalg.types import Array
from betahat.sources.temporal import is_temporal

_STATISTICS = ("estimate", "se", "t", "p", "lower", "upper")


def parse_names(parameter: str, value: Any) -> list[str]:
    names = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise BetahatError(f"{parameter} must be a column name or a list of distinct names, not {value!r}.")
    return names


def check_predictor(estimate: Estimate, parameter: str, name: Any) -> None:
    if not isinstance(name, str) or name not in estimate.design.predictor_types:
        names = list(estimate.design.predictor_types)
        hint = suggest_match(str(name), names) if names else "The model has none."
        raise BetahatError(f"{parameter}= names {name!r}, which is not a predictor of the model. {hint}")


def find_factor(estimate: Estimate, name: str) -> Variable | None:
    """Return the categorical with this label or input column, if any."""
    factors = estimate.design.structure.factors
    return next((factor for factor in factors if name in (factor.label, factor.column)), None)


def get_level_keys(coding: LevelCoding) -> list[Any]:
    """Return the levels as a key column holds them: in their own type, except that dates and durations are text."""
    return coding.names if is_temporal(coding.column_type) else coding.levels.tolist()


def build_table(
    names: Sequence[str], keys: Sequence[Sequence[Any]], values: Array, se: Array, df: Any, level: float
) -> dict[str, Any]:
    """`keys` has a value for each of `names` in each row. A name that is taken gets the suffix "_key"."""
    table: dict[str, Any] = {}
    for index, name in enumerate(names):
        column = np.array([key[index] for key in keys]).tolist()  # Polars needs one type, as at= may mix them
        table[f"{name}_key" if name in (*_STATISTICS, *table) else name] = column
    t, margin = values / np.where(se > 0, se, np.nan), compute_t_critical(level, df) * se
    columns = values, se, t, compute_t_p_value(t, df), values - margin, values + margin
    return table | dict(zip(_STATISTICS, columns, strict=True))
