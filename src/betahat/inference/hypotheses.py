"""Hypotheses about the coefficients, and their Wald test. `hypothesis_methods` registers every method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import qr

from betahat.errors import BetahatError
from betahat.estimation.estimate import Estimate
from betahat.inference.equations import parse_equations
from betahat.inference.result import FitResult
from betahat.inference.terms import find_estimable_rows, list_reported_terms
from betahat.inference.training import TrainingRows
from betahat.linalg.distributions import compute_t_critical
from betahat.linalg.types import Array


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """A test, as `Fit.test` returns it.

    Attributes
    ----------
    hypotheses : tuple of str
        The equations.
    f, p : float
        The F statistic and its p-value.
    df, df_resid : int or float
        The degrees of freedom of the numerator and the denominator. `df_resid` is fractional under CR2.
    estimate, se, t : float or None
        For one equation, its left side minus its right, the standard error and their ratio. Otherwise None.
    lower, upper : float or None
        For one equation, the confidence interval of `estimate`. Otherwise None.
    method : str
        The method's description, which is empty for a Wald test.

    Examples
    --------
    >>> round(bh.fit("petal_length ~ petal_width", bh.datasets.iris()).test("petal_width = 2").t, 2)
    4.47
    """

    hypotheses: tuple[str, ...]
    f: float
    p: float
    df: int
    df_resid: float
    estimate: float | None = None
    se: float | None = None
    t: float | None = None
    lower: float | None = None
    upper: float | None = None
    method: str = ""

    def __repr__(self) -> str:
        lines = [f"Hypothes{'is' if len(self.hypotheses) == 1 else 'es'}: {', '.join(self.hypotheses)}"]
        if self.estimate is not None:
            wald = "" if self.se is None else f", standard error {self.se:.4g}, t = {self.t:.4g}"
            lines.append(f"Left less right: {self.estimate:.6g}{wald}")
        if self.lower is not None:
            lines.append(f"Confidence interval: {self.lower:.6g} to {self.upper:.6g}")
        p = "p < 1e-16" if self.p < 1e-16 else f"p = {self.p:.3g}"
        method = f" ({self.method})" if self.method else ""
        return "\n".join([*lines, f"F({self.df}, {round(self.df_resid, 2)}) = {self.f:.4g}, {p}{method}"])


@dataclass(frozen=True)
class HypothesisOptions:
    """The arguments of `Fit.test`. Each method reads those that it needs."""

    level: float
    draws: int
    seed: int
    open_training: Callable[[], TrainingRows]


@dataclass(frozen=True, eq=False)
class Restrictions:
    """Independent, estimable equations. A nonlinear one is replaced by its tangent, which is the delta method."""

    texts: tuple[str, ...]
    equations: Array  # rows of a weight for each of the layout's columns, then a constant
    whitened: Array  # the weights in whitened coordinates
    values: Array  # each left side minus its right side, at the estimate
    is_linear: bool

    @staticmethod
    def from_text(estimate: Estimate, hypotheses: str | Sequence[str]) -> Restrictions:
        requested = [hypotheses] if isinstance(hypotheses, str) else hypotheses
        if not isinstance(requested, Sequence) or not requested or not all(isinstance(text, str) for text in requested):
            raise BetahatError(
                f"A hypothesis is text such as 'a = 2 * b', not {hypotheses!r}. Pass one, or a list of them."
            )
        context = estimate.names, estimate.coefficients[estimate.reported_slice], _index_terms(estimate)
        texts, rows, is_linear = zip(
            *(equation for text in requested for equation in parse_equations(text, *context)), strict=True
        )
        equations = np.pad(rows, [(0, 0), (estimate.layout.absorbed_column_count, 0)])
        is_estimable = find_estimable_rows(equations[:, :-1], estimate.dependencies, estimate.reported_norms)
        if not is_estimable.all():
            raise BetahatError(
                f"{texts[is_estimable.argmin()]!r} is not estimable: the data cannot tell its coefficients from "
                "aliased ones. See the fit's notes, and leave the aliased columns out of the formula."
            )
        equations = _select_independent(equations)
        whitened, values = equations[:, :-1] @ estimate.root, equations @ np.append(estimate.coefficients, 1)
        return Restrictions(texts, equations, whitened, values, all(is_linear))


def run_wald_test(result: FitResult, restrictions: Restrictions, options: HypothesisOptions) -> HypothesisTest:
    covariance, whitened, values = result.covariance, restrictions.whitened, restrictions.values
    f, _, df_resid = f_test = covariance.compute_f_test(whitened, values)
    critical = compute_t_critical(options.level, df_resid)
    if np.isnan(f):
        covariance.warn_undefined(f"The test of {', '.join(restrictions.texts)}", whitened)
    method = "" if restrictions.is_linear else "delta method"
    test = HypothesisTest(restrictions.texts, f, f_test.p, len(values), df_resid, method=method)
    if len(restrictions.texts) > 1:
        return test
    value, se = float(values[0]), float(covariance.compute_standard_errors(whitened)[0])
    t, margin = value / se if se else np.nan, float(critical) * se
    return replace(test, estimate=value, se=se, t=t, lower=value - margin, upper=value + margin)


def _index_terms(estimate: Estimate) -> dict[str, list[int]]:
    """Return the indexes of each term's unaliased coefficients, under its label with and without C()."""
    layout, indexes = estimate.layout, {}
    for term in list_reported_terms(estimate):
        columns = [column - layout.absorbed_column_count for column in layout.spans[term] if estimate.kept[column]]
        indexes[term.label] = columns
        node = term.variables[0].node
        if term.grouping and len(term.variables) == 1 and (node.kind == "name" or node.is_call_to("C")):
            label = (node.children[0] if node.children else node).label
            indexes = {label: columns, f"C({label})": columns} | indexes
    return indexes


def _select_independent(equations: Array) -> Array:
    """Drop the linearly dependent equations. Each row's last entry is its constant."""
    scaled = equations / np.abs(equations[:, :-1]).max(axis=1, keepdims=True)
    triangle, order = qr(scaled[:, :-1].T, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > 1e-12)
    multipliers, constants = np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank:]), scaled[order, -1]
    if (np.abs(constants[:rank] @ multipliers - constants[rank:]) > 1e-9 * np.abs(constants).max()).any():
        raise BetahatError("These hypotheses contradict one another. Test them one at a time.")
    return equations[order[:rank]]
