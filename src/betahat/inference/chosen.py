"""Results with coefficients that the user chooses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.errors import BetahatError, format_list, suggest_match
from betahat.estimation.estimate import Estimate
from betahat.estimation.solvers.manual import ManualSolver
from betahat.inference.covariance import Covariance
from betahat.inference.result import FitResult
from betahat.linalg.types import Array


def choose_coefficients(result: FitResult, theta: Any) -> tuple[FitResult, Array]:
    """Return the result with the coefficients `theta`, and the gradient of its RSS."""
    result.estimate.equations.fixed_effects.check_explicit("coefficients to pick")
    with np.errstate(all="ignore"):
        estimate, gradient = ManualSolver(_parse_coefficients(result.estimate, theta)).replace_coefficients(
            result.estimate
        )
    if not np.isfinite([estimate.rss, *gradient]).all():
        raise BetahatError("These coefficients are so large that their RSS does not fit in a float.")
    covariance = Covariance("classical", np.nan, np.nan)
    return replace(result, estimate=estimate, covariance=covariance, stored_notes=()), gradient


def _parse_coefficients(estimate: Estimate, theta: Any) -> Array:
    """Return a vector. A mapping replaces only the coefficients that it names; NaN for an aliased one means zero."""
    names = estimate.names
    if isinstance(theta, Mapping):
        for name in theta:
            if name not in names:
                raise BetahatError(f"There is no coefficient {name!r}. {suggest_match(str(name), names)}")
        theta = [theta.get(name, default) for name, default in zip(names, estimate.coefficients, strict=True)]
    try:
        values = np.array(theta, dtype=np.float64, ndmin=1)
    except TypeError, ValueError:
        raise BetahatError(f"The coefficients must be numbers, one for each of {format_list(names)}.") from None
    if values.shape not in ((len(names),), (len(names), 1)):
        raise BetahatError(
            f"This model has {len(names)} coefficients ({format_list(names)}), but theta has the shape {values.shape}."
        )
    values = np.where(np.isnan(values.ravel()) & ~estimate.kept, 0.0, values.ravel())
    if (invalid := ~np.isfinite(values)).any():
        raise BetahatError(
            f"The coefficient of {names[invalid.argmax()]} is {values[invalid][0]}. Give a finite number."
        )
    return values
