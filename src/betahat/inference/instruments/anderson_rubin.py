"""The Anderson-Rubin test: if b is true, the instruments have no effect on y - Db, however weak they are."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.linalg import eigvals
from scipy.special import fdtri

from betahat.errors import BetahatError, format_list, issue_warning
from betahat.inference.hypotheses import HypothesisOptions, HypothesisTest, Restrictions, run_wald_test
from betahat.inference.instruments.auxiliary import InstrumentSpace
from betahat.inference.result import FitResult
from betahat.linalg.types import Array

type Intervals = list[tuple[float, float]]


def run_anderson_rubin_test(
    result: FitResult, restrictions: Restrictions, options: HypothesisOptions
) -> HypothesisTest:
    space = InstrumentSpace.from_estimate(result.estimate, result.covariance.kind, options.open_training)
    weights = restrictions.equations[:, result.estimate.reported_slice][:, space.endogenous_indices]
    has_exogenous = np.count_nonzero(weights) < np.count_nonzero(restrictions.equations[:, :-1])
    if has_exogenous or len(weights) != weights.shape[1] or not restrictions.is_linear:
        raise BetahatError(
            "The Anderson-Rubin test needs linear equations that fix every endogenous coefficient "
            f"({format_list(space.endogenous_names)}), and no other.",
            f"Test {[f'{name} = 0' for name in space.endogenous_names]}, with any values.",
        )
    differences = np.linalg.solve(weights, restrictions.values)
    test = space.test_instruments(space.structural_residuals + space.endogenous_columns @ differences)
    if np.isnan(test.f):
        issue_warning("The Anderson-Rubin test is NaN, because this covariance cannot test all instruments at once.")
    wald = run_wald_test(result, restrictions, options)
    joint = HypothesisTest(wald.hypotheses, test.f, test.p, int(test.df_tested), test.df_error, method="Anderson-Rubin")
    if wald.estimate is None:
        return joint
    steps = weights.item() * np.reshape(compute_confidence_set(space, options.level), (-1, 2))
    intervals = sorted(map(tuple, np.sort(wald.estimate + steps).tolist()))
    lower, upper = (intervals[0][0], intervals[-1][1]) if intervals else (np.nan, np.nan)
    method = joint.method if len(intervals) == 1 else f"{joint.method}; the confidence set is {format_set(intervals)}"
    return replace(joint, estimate=wald.estimate, lower=lower, upper=upper, method=method)


def compute_confidence_set(space: InstrumentSpace, level: float) -> Intervals:
    """Return the values that the test accepts for the only endogenous coefficient, less its estimate.

    At a distance t, the effects c are linear in t and their covariance M is quadratic. The statistic equals its
    critical value k where det(kM - cc') = 0, which is a quadratic eigenvalue problem, so no grid is searched.
    """
    estimate, residuals, column = space.estimate, space.structural_residuals, space.endogenous_columns[:, 0]
    # In these units the three covariances have similar sizes, so their differences keep their digits.
    unit = np.sqrt(estimate.rss / (column @ estimate.equations.gram.hi @ column))
    responses = np.column_stack([residuals, -unit * column, residuals - unit * column])
    covariances = [space.compute_reduced_covariance(response) for response in responses.T]
    constant, quadratic, total = (covariance.compute_matrix(space.excluded_axes) for covariance in covariances)
    quadratic = np.nan_to_num(quadratic) if covariances[1].scale == 0 else quadratic
    count, (offset, slope, _) = estimate.instrument_count, space.compute_effects(responses).T
    if not np.isfinite(constant + quadratic + total).all() or np.linalg.matrix_rank(constant, rtol=1e-12) < count:
        return [(np.nan, np.nan)]
    factor, df = covariances[0].compute_f_scaling(space.excluded_axes)
    if np.isnan(critical := count * fdtri(count, df, level) / factor):
        return [(np.nan, np.nan)]
    variances = np.array([constant, total - constant - quadratic, quadratic])
    squares = np.array(
        [np.outer(offset, offset), np.outer(offset, slope) + np.outer(slope, offset), np.outer(slope, slope)]
    )
    roots = _find_real_eigenvalues(*(critical * variances - squares) / np.abs(constant).max())

    def is_accepted(t: float) -> bool:
        effects = offset + t * slope
        return bool(effects @ np.linalg.lstsq(np.tensordot([1, t, t * t], variances, 1), effects)[0] <= critical)

    intervals: Intervals = []
    bound = 2 * np.abs(roots).max(initial=0) + 1
    for lower, upper in pairwise([-np.inf, *roots, np.inf]):
        if is_accepted((max(lower, -bound) + min(upper, bound)) / 2):
            start = intervals.pop()[0] if intervals and intervals[-1][1] == lower * unit else lower * unit
            intervals.append((start, upper * unit))
    return intervals


def _find_real_eigenvalues(constant: Array, linear: Array, quadratic: Array) -> Array:
    """Return, in ascending order, each real t at which constant + t linear + t² quadratic is singular."""
    identity, zero = np.eye(len(constant)), np.zeros(constant.shape)
    roots = eigvals(np.block([[zero, identity], [-constant, -linear]]), np.block([[identity, zero], [zero, quadratic]]))
    return np.unique(roots[np.isfinite(roots) & (roots.imag == 0)].real)


def format_set(intervals: Intervals) -> str:
    if np.isnan(intervals).any():
        return "undefined under this covariance"
    text = " and ".join(f"{lower:.4g} to {upper:.4g}" for lower, upper in intervals)
    return f"{text}, which is unbounded" if np.isinf(intervals).any() else text or "empty, as the instruments disagree"
