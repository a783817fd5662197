"""Goodness-of-fit statistics."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.estimation.estimate import Capability, Estimate
from betahat.estimation.solvers.ols import regress_constant
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.solver import solve_normal_equations


@dataclass(frozen=True)
class FitStatistics:
    centred: bool  # whether the columns span a constant
    tss: float
    df_model: float
    r2: float
    adj_r2: float
    f: float
    loglik: float
    aic: float
    bic: float


def compute_tss(estimate: Estimate, centred: bool) -> float:
    sums, y = estimate.equations.sums.gram.products, estimate.response_column
    if not centred:
        return float(sums.hi[y, y])
    centered_squares = float((sums[y, y] - sums[0, y] * (sums[0, y] / sums[0, 0])).hi)
    return centered_squares if centered_squares > VALUE_NOISE**2 * sums.hi[y, y] else 0.0


def compute_within_r2(estimate: Estimate) -> float:
    """Return the fraction that is explained of what the absorbed effects leave, or NaN if there are none."""
    if not estimate.design.structure.absorbed:
        return np.nan
    gram, norms = estimate.equations.build_system(estimate.response_column)
    columns = np.append(np.arange(estimate.layout.absorbed_column_count), len(norms) - 1)
    within_tss = solve_normal_equations(gram.take_submatrix(columns), norms[columns]).rss
    return max(1 - estimate.rss / within_tss, 0.0) if within_tss else np.nan


def compute_fit_statistics(estimate: Estimate) -> FitStatistics:
    centred = estimate.design.structure.intercept or not regress_constant(estimate.equations)[1]
    n, rss, df_resid = estimate.n, estimate.rss, estimate.df_resid
    tss, df_model = compute_tss(estimate, centred), n - df_resid - centred
    has_likelihood = estimate.solver.has_capability(Capability.LIKELIHOOD)
    # An estimate that does not maximise a likelihood, penalised or not, can fit worse than the mean.
    explained = max(tss - rss, 0.0 if has_likelihood else -np.inf) if df_model else 0.0
    r2 = explained / tss if tss else np.nan
    adj_r2 = 1 - (1 - r2) * (n - centred) / df_resid if df_resid > 0 else np.nan
    has_tests = estimate.solver.has_capability(Capability.ANOVA)
    f = explained / df_model / estimate.variance if df_model and rss and has_tests else np.nan
    log_weights = estimate.equations.sums.log_weights
    loglik = (log_weights - n * (math.log(2 * math.pi * rss / n) + 1)) / 2 if rss and has_likelihood else np.nan
    parameter_count = n - df_resid + 1
    criteria = (-2 * loglik + cost * parameter_count for cost in (2, math.log(n)))
    return FitStatistics(centred, tss, df_model, r2, adj_r2, f, loglik, *criteria)
