"""Least squares on terms that a search selected from the same rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from betahat.errors import BetahatError
from betahat.estimation.estimate import Capability, Estimate
from betahat.estimation.solvers.ols import LeastSquaresSolver
from betahat.options import FitOptions


@dataclass(frozen=True)
class SelectedTermsSolver(LeastSquaresSolver):
    name = "selected"
    capabilities = frozenset(Capability) - {
        Capability.STANDARD_ERRORS,
        Capability.TESTS,
        Capability.ANOVA,
        Capability.INTERVALS,
        Capability.DFBETAS,
    }
    limitation = "The terms of this fit were selected on its own rows"
    remedy = "Fit its formula to rows that the selection did not use."

    @classmethod
    def from_options(cls, options: FitOptions) -> Self | None:
        return cls() if options.selected else None

    def check_cross_validation(self) -> None:
        raise BetahatError(
            f"{self.limitation}, so its cross-validated error on them would be too low.",
            "Call compute_metrics(), or compare its formula, on rows that the selection did not use.",
        )

    def iter_notes(self, estimate: Estimate) -> Iterator[str]:
        yield f"{self.limitation}, so standard errors and p-values would be too small, and are omitted. {self.remedy}"
