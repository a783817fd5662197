"""The options of a fit, shared by the API, the command line and the saved record."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np

from betahat.errors import BetahatError, Option, check_choice
from betahat.linalg.types import Array
from betahat.sources.categorical import format_level

type MissingPolicy = Literal["drop", "raise", "impute"]
_MISSING_POLICIES = get_args(MissingPolicy.__value__)
_SCALAR_TYPES = frozenset({type(None), bool, int, float, str})


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """Everything but the formula and the rows that determines a fit. Construction validates and normalises the fields.

    The first fields have the names and meanings of the parameters of `fit` and `fit_by`.
    """

    weights: str | None = None
    freq: str | None = None
    by: tuple[str, ...] = ()
    entity: str | None = None
    time: str | None = None
    subset: str | None = None
    # Any iterables of levels, normalised to arrays of their names.
    levels: Mapping[str, Any] = field(default_factory=dict)
    missing: MissingPolicy = "drop"
    # Text or a CovarianceKind, validated by the registry of covariances when the fit is planned.
    vcov: Any = "classical"
    # A positive strength, "auto", or None for no penalty.
    ridge: float | str | None = None
    lasso: float | str | None = None
    l1_ratio: float = 1.0

    # The formula's terms were selected on the training rows, which invalidates standard errors.
    selected: bool = False
    # Penalise the coefficients in their columns' own units, as scikit-learn does.
    ridge_unscaled: bool = False
    lasso_unscaled: bool = False
    # False in models of format version 1, which penalise the contrasts of a categorical and not all its levels.
    ridge_all_levels: bool = True
    # False for one group of `fit_by`, which may lack the level that C(x, ref=) names.
    requires_baseline: bool = True
    # Further columns in which a missing value drops the row, such as clusters.
    required: tuple[str, ...] = ()
    # The predictors are the columns of a matrix, identified by index.
    positional: bool = False
    # The names of those columns, if the matrix was a frame.
    column_names: tuple[str, ...] = ()
    # Read float32 columns as float64, as the models of release 0.1.0 did.
    widen_floats: bool = False

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, _MISSING_POLICIES)
        for option, column in (("entity", self.entity), ("time", self.time)):
            if not isinstance(column, str | None):
                raise BetahatError(t"{Option(option)} must be the name of a column, not {type(column).__name__}.")
        if not isinstance(self.subset, str | None):
            raise BetahatError(
                t"{Option('subset')} must be a condition as text, such as 'year >= 1990', "
                t"not {type(self.subset).__name__}."
            )
        object.__setattr__(self, "levels", _normalize_levels(self.levels))
        object.__setattr__(self, "ridge", _normalize_penalty("ridge", self.ridge))
        if not (self.lasso is None and type(self.l1_ratio) is float and self.l1_ratio == 1):
            self._normalize_lasso()

    def _normalize_lasso(self) -> None:
        if isinstance(self.l1_ratio, bool) or not (isinstance(self.l1_ratio, Real) and 0 <= self.l1_ratio <= 1):
            raise BetahatError(t"{Option('l1_ratio')} must be a number from 0 to 1, not {self.l1_ratio!r}.")
        if self.lasso is None and self.l1_ratio != 1:
            raise BetahatError(t"{Option('l1_ratio')} needs a penalty.", t"Add {Option('lasso', 'auto')}.")
        object.__setattr__(self, "lasso", _normalize_penalty("lasso", self.lasso))
        object.__setattr__(self, "l1_ratio", float(self.l1_ratio) if self.lasso else 1.0)
        if self.lasso and self.ridge:
            raise BetahatError(
                t"{Option('lasso')} and {Option('ridge')} cannot be combined.",
                t"For both penalties, pass {Option('lasso')} with {Option('l1_ratio', 0.5)}.",
            )

    @property
    def panel_columns(self) -> tuple[str, ...]:
        return tuple(name for name in (self.entity, self.time) if name is not None)

    @property
    def weight_columns(self) -> tuple[str, ...]:
        return (() if self.weights is None else (self.weights,)) + (() if self.freq is None else (self.freq,))


_get_shared_options = lru_cache(maxsize=64, typed=True)(FitOptions)


def build_options(**fields: Any) -> FitOptions:
    """Return `FitOptions(**fields)`. Equal scalar fields give one instance, so that its design can be reused."""
    is_shareable = _SCALAR_TYPES.issuperset(map(type, fields.values()))
    return _get_shared_options(**fields) if is_shareable else FitOptions(**fields)


def _normalize_levels(levels: Any) -> dict[str, Array]:
    if levels is None or (type(levels) is dict and not levels):
        return {}
    if not isinstance(levels, Mapping) or any(isinstance(v, str) or not np.iterable(v) for v in levels.values()):
        raise BetahatError("levels must map columns to lists, as in levels={'cut': ['Fair', 'Good']}.")
    orders = {name: [format_level(level) for level in order] for name, order in levels.items()}
    for name, order in orders.items():
        if len(set(order)) < len(order):
            raise BetahatError(t"{Option('levels')} lists a level of {name!r} twice.", "List each once.", column=name)
    return {name: np.array(order, dtype=object) for name, order in orders.items()}


def _normalize_penalty(option: str, value: Any) -> float | str | None:
    """A strength of zero means no penalty."""
    if value is None or (isinstance(value, str) and value == "auto"):
        return value
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf:
        return float(value) or None
    raise BetahatError(t"{Option(option)} must be 'auto' or a number of 0 or more, not {value!r}.")
