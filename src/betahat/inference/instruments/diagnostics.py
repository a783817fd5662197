"""The strength and validity of instruments, and the endogeneity of the instrumented terms."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
lazy from scipy.special import chdtrc

from betahat.errors import format_list
from betahat.estimation.estimate import Estimate
from betahat.estimation.notes import Note
from betahat.estimation.solvers.two_stage import TwoStageEstimate, compute_residual_weights, transform_gram
from betahat.inference.covariance import FTest, Vcov
from betahat.inference.instruments.auxiliary import InstrumentSpace, run_f_test
from betahat.inference.result import FitResult
from betahat.inference.training import TrainingRows
from betahat.linalg.matmul import compute_bilinear_form
from betahat.linalg.solver import solve_normal_equations
lazy from betahat.inference.instruments.anderson_rubin import compute_confidence_set, format_set

_MIN_EFFECTIVE_F = 10


def compute_diagnostics_table(result: FitResult, open_training: Callable[[], TrainingRows]) -> dict[str, Any]:
    space = InstrumentSpace.from_estimate(result.estimate, result.covariance.kind, open_training)
    rows = [
        _build_f_row(f"First-stage F ({name})", space.test_instruments(column))
        for name, column in zip(space.endogenous_names, space.endogenous_columns.T, strict=True)
    ]
    if (df := space.estimate.instrument_count - len(rows)) > 0:
        statistic = _compute_overidentification_statistic(space)
        rows.append(("Sargan" if space.vcov == "classical" else "Hansen J", statistic, df, None, chdtrc(df, statistic)))
    rows.append(_build_f_row("Wu-Hausman", _test_endogeneity(space)))
    return dict(zip(("test", "statistic", "df1", "df2", "p"), map(list, zip(*rows, strict=True)), strict=True))


def _build_f_row(name: str, test: FTest) -> tuple[Any, ...]:
    return name, test.f, int(test.df_tested), float(test.df_error), test.p


def _compute_overidentification_statistic(space: InstrumentSpace) -> float:
    """The minimum of the two-step GMM criterion is a Wald test of the moments that no coefficient can change."""
    estimate, residuals = space.estimate, space.structural_residuals
    axes = np.linalg.qr(space.compute_effects(space.endogenous_columns), mode="complete").Q.T[
        len(estimate.endogenous) :
    ]
    moments = axes @ space.compute_effects(residuals[:, None])[:, 0]
    if space.vcov == "classical":
        return float(estimate.n * (moments @ moments) / estimate.rss) if estimate.rss else np.nan
    covariance = space.compute_covariance(estimate.reduced_form.orthonormal_basis, residuals)
    return len(axes) * covariance.compute_wald_statistic(axes @ space.excluded_axes, moments)


def _test_endogeneity(space: InstrumentSpace) -> FTest:
    """Test the first-stage residuals as further predictors in the least-squares fit of y on X."""
    estimate, equations, response = space.estimate, space.estimate.equations, space.structural_residuals
    predictors = estimate.layout.map_to_indicators(np.eye(len(estimate.kept))[:, estimate.kept])
    first_stage_residuals = compute_residual_weights(estimate.reduced_form, space.endogenous_columns)
    columns = np.column_stack([predictors, first_stage_residuals, response])
    solution = solve_normal_equations(transform_gram(equations.gram, columns), equations.norms @ np.abs(columns))
    basis, axes = columns[:, :-1] @ solution.whitener, np.eye(solution.rank)[estimate.explicit_rank :]
    covariance = space.compute_covariance(basis, response - columns[:, :-1] @ solution.coefficients.hi)
    effects = axes @ compute_bilinear_form(basis, equations.gram, response[:, None])[:, 0]
    return run_f_test(covariance, axes, effects) if estimate.rss else FTest(np.nan, len(axes), covariance.df)


def compute_effective_f(space: InstrumentSpace, index: int) -> float:
    """Return Montiel Olea and Pflueger's F for one endogenous column.

    As in Sanderson and Windmeijer, the part of the first stage that other endogenous columns share is removed.
    """
    columns = space.endogenous_columns
    effects, is_other = space.compute_effects(columns), np.arange(columns.shape[1]) != index
    effects, columns = (values / np.linalg.norm(effects, axis=0) for values in (effects, columns))
    weights = np.ones(len(is_other))
    weights[is_other] = -np.linalg.lstsq(effects[:, is_other], effects[:, index])[0]
    variance = space.compute_reduced_covariance(columns @ weights).compute_matrix(space.excluded_axes).trace()
    df_fraction = 1 - is_other.sum() / len(effects)
    return float(((effects @ weights) ** 2).sum() / variance / df_fraction) if variance else np.inf


def describe_weak_instruments(
    estimate: Estimate, vcov: Vcov, open_training: Callable[[], TrainingRows]
) -> tuple[Note, ...]:
    """Return a warning if a first stage is weak. With one endogenous column, it has the Anderson-Rubin interval."""
    if not isinstance(estimate, TwoStageEstimate) or not len(estimate.endogenous) or not estimate.rss:
        return ()
    space, qualifier = InstrumentSpace.from_estimate(estimate, vcov, open_training), ""
    if vcov != "classical" and open_training().scan.source.single_pass:
        space, qualifier = (
            replace(space, vcov="classical"),
            " under classical errors, as the stream allows no more passes",
        )
    names = space.endogenous_names
    statistics = {name: compute_effective_f(space, index) for index, name in enumerate(names)}
    if undefined := [name for name, f in statistics.items() if np.isnan(f)]:
        text = f"The strength of the instruments for {format_list(undefined)} is undefined under this covariance"
        return (Note(f"{text}, as when an instrument varies in only one cluster. Check it with another vcov.", True),)
    if not (weak := [f"{f:.3g} for {name}" for name, f in statistics.items() if f < _MIN_EFFECTIVE_F]):
        return ()
    text = (
        f"The instruments are weak{qualifier}: the effective F is {format_list(weak)}, where {_MIN_EFFECTIVE_F} is "
        "needed, so the standard errors and p-values are unreliable."
    )
    if len(names) > 1:
        return (Note(f"{text} Test all endogenous coefficients jointly with test(method='anderson-rubin').", True),)
    value = estimate.coefficients[estimate.endogenous[0]]
    intervals = [(value + lower, value + upper) for lower, upper in compute_confidence_set(space, 0.95)]
    return (Note(f"{text} The 95% Anderson-Rubin interval for {names[0]} is {format_set(intervals)}.", True),)
