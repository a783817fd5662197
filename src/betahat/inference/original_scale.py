"""Undo the logarithm or square root of a response."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.errors import BetahatError, Option, check_choice
from betahat.estimation.estimate import Estimate
from betahat.formula.syntax import Node
from betahat.linalg.types import Array

# The natural logarithm of each logarithm's base.
LOGARITHMS = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}


def strip_transform(response: Node) -> Node:
    """Return the response in its original units."""
    return response.children[0] if response.is_call_to(*LOGARITHMS, "sqrt") else response


@dataclass(frozen=True)
class OriginalScale:
    """Undoing the function gives the median. The mean is larger, by an amount that assumes normal errors."""

    function: str
    variance: float | Array  # of the errors if the mean is requested, and otherwise zero

    @staticmethod
    def from_estimate(estimate: Estimate, option: bool | str) -> OriginalScale | None:
        check_choice("original_scale", option, [False, True, "median", "mean"])
        response = estimate.response
        if not option or response.kind == "name":
            return None
        if strip_transform(response) is response:
            raise BetahatError(f"original_scale undoes only log, log2, log10, log1p and sqrt, not {response.label}.")
        if option == "mean" and estimate.design.options.weights is not None:
            raise BetahatError(
                "In a weighted fit the mean depends on each row's weight.",
                t"For the median, pass only {Option('original_scale', True)}.",
            )
        return OriginalScale(response.value, estimate.variance if option == "mean" else 0.0)

    def invert_transform(self, values: Array, of_a_new_row: bool = False) -> Array:
        """Rows after the first are limits. Those for a new row are quantiles, which need no correction."""
        variance = self.variance * np.eye(len(values), 1) if of_a_new_row else self.variance
        if self.function == "sqrt":
            return np.maximum(values, 0) ** 2 + variance
        base = LOGARITHMS[self.function]
        return (np.expm1 if self.function == "log1p" else np.exp)(base * values + base**2 * variance / 2)
