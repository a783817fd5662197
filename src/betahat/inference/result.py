"""An estimate with its uncertainty: all that is reported, saved or tested, apart from the rows."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from betahat.errors import format_list
from betahat.estimation.estimate import Capability, Estimate
from betahat.estimation.notes import Note, iter_data_notes, iter_estimate_notes
from betahat.estimation.statistics import FitStatistics, compute_fit_statistics
from betahat.inference.covariance import Covariance, FTest
from betahat.linalg.distributions import compute_t_critical, compute_t_p_value
from betahat.linalg.types import Array


@dataclass(frozen=True, eq=False)
class FitResult:
    """Vectors here have an entry for each of `estimate.names`, NaN where it is aliased."""

    estimate: Estimate
    covariance: Covariance
    # Notes that cannot be derived from the estimate, such as how the file was read.
    stored_notes: tuple[Note, ...] = ()

    @property
    def formula(self) -> str:
        formula = self.estimate.design.structure.formula
        if len(formula.responses) == 1:
            return formula.text
        response = self.estimate.response
        return f"{formula.text[response.start : response.end]} ~ {formula.text[formula.right.start :]}"

    def _select_reported(self, values: Array) -> Array:
        estimate = self.estimate
        if estimate.null_space.size:
            values = np.where(estimate.has_coefficient, values, np.nan)
        return values[estimate.reported_slice]

    @cached_property
    def coef(self) -> Array:
        return self._select_reported(self.estimate.coefficients)

    @cached_property
    def se(self) -> Array:
        return self._select_reported(self.covariance.compute_standard_errors(self.estimate.root))

    @cached_property
    def is_parametric(self) -> Array:
        """False for the columns of smooths."""
        mask = np.ones(len(self.estimate.kept), dtype=bool)
        for smooth in self.estimate.smooths:
            mask[smooth.columns] = False
        return mask[self.estimate.reported_slice]

    @cached_property
    def t(self) -> Array:
        is_tested = (self.se > 0) & self.is_parametric if self.estimate.smooths else self.se > 0
        return self.coef / np.where(is_tested, self.se, np.nan)

    @cached_property
    def df(self) -> Any:
        """The degrees of freedom of the t tests: one number, or under CR2 one for each coefficient."""
        return self.covariance.compute_df(self.estimate.root[self.estimate.reported_slice])

    @cached_property
    def p(self) -> Array:
        return compute_t_p_value(self.t, self.df)

    @cached_property
    def aliased(self) -> tuple[str, ...]:
        kept = self.estimate.kept[self.estimate.reported_slice]
        return tuple(self.estimate.names[column] for column in np.flatnonzero(~kept))

    def compute_covariance_matrix(self) -> Array:
        matrix = self.covariance.compute_matrix(self.estimate.root[self.estimate.reported_slice])
        return np.where(np.isnan(self.coef) | np.isnan(self.coef)[:, None], np.nan, matrix)

    def compute_table_columns(self, level: float = 0.95) -> dict[str, Array]:
        """Return the coefficient table, without its names."""
        margin = compute_t_critical(level, self.df) * self.se
        return {"estimate": self.coef, "se": self.se, "t": self.t, "p": self.p} | {
            "lower": self.coef - margin,
            "upper": self.coef + margin,
        }

    @cached_property
    def statistics(self) -> FitStatistics:
        return compute_fit_statistics(self.estimate)

    @cached_property
    def f_test(self) -> FTest:
        """The test of all terms against a constant. A Wald test leaves out any absorbed levels."""
        covariance, estimate = self.covariance, self.estimate
        solver = estimate.solver
        if covariance.middle is None and (
            solver.has_capability(Capability.ANOVA) or not solver.has_capability(Capability.TESTS)
        ):
            return FTest(self.statistics.f, self.statistics.df_model, covariance.df)
        equations, basis = estimate.equations, estimate.orthonormal_basis
        tested = np.eye(estimate.explicit_rank)[estimate.explicit_rank - estimate.reported_rank :]
        if self.statistics.centred and not equations.fixed_effects.spans_constant:
            constant = equations.gram.hi[0] @ basis
            tested = np.linalg.qr(constant[:, None], mode="complete").Q.T[1:]
        effects = equations.gram.hi[estimate.response_column] @ basis
        return covariance.compute_f_test(tested, tested @ effects)

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        estimate = self.estimate
        notes = [
            *self.stored_notes,
            *iter_data_notes(estimate.design, estimate.layout, estimate.equations.sums.dropped),
        ]
        notes += [*iter_estimate_notes(estimate), *self.covariance.notes]
        if self.covariance.middle is not None:
            notes += self._explain_undefined_errors()
        if estimate.rank <= 1 and not self.statistics.df_model:
            notes.append(Note("The overall F is undefined, because the model has no terms to test."))
        return tuple(notes)

    def _explain_undefined_errors(self) -> list[Note]:
        estimate, names_by_reason = self.estimate, defaultdict(list)
        for index in np.flatnonzero(np.isnan(self.se) & ~np.isnan(self.coef)):
            reason = self.covariance.explain_undefined(estimate.root[estimate.reported_slice][[index]])
            names_by_reason[reason].append(estimate.names[index])
        if not names_by_reason and self.f_test.df_tested and np.isnan(self.f_test.f):
            return [Note("The overall F is undefined, because this covariance cannot test all terms at once.")]
        return [
            Note(
                f"The standard error of {'each of ' * (len(names) > 1)}{format_list(names)} is NaN, because {reason}.",
                True,
            )
            for reason, names in names_by_reason.items()
        ]
