"""The restricted wild cluster bootstrap: the p-value of a CR1 statistic, and the interval that inverts it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.errors import BetahatError, Option
from betahat.inference.bootstrap.sampling import ClusterSigns, check_draws
from betahat.inference.bootstrap.wild_draws import LeastSquaresDraws, TwoStageDraws, WildDraws
from betahat.inference.covariances.cluster_grams import ClusterGrams
from betahat.inference.covariances.clustered import Cluster
from betahat.inference.hypotheses import HypothesisOptions, HypothesisTest, Restrictions, run_wald_test
from betahat.inference.result import FitResult
from betahat.linalg.types import Array

# The draw in which every sign is positive reproduces the statistic, and must count as reaching it despite rounding.
_TIE_FACTOR = 1 - 1e-9
# The limits of an interval are resolved to a relative error of 2 to the minus this.
_BISECTION_STEPS = 20


def run_wild_test(result: FitResult, restrictions: Restrictions, options: HypothesisOptions) -> HypothesisTest:
    """Return the Wald test with the p-value and the interval of the bootstrap."""
    check_draws(options.draws, options.seed)
    if not isinstance(kind := result.covariance.kind, Cluster):
        raise BetahatError(
            t"test(method='wild') resamples clusters, but the fit has {Option('vcov', str(kind))}.",
            "Call with_vcov(bh.Cluster('firm')) first.",
        )
    if not restrictions.is_linear:
        raise BetahatError("test(method='wild') needs linear hypotheses. Rearrange them, or use test(method='wald').")
    sums = ClusterGrams.from_rows(options.open_training(), kind.build_request("test(method='wild')"))
    test = run_wald_test(result, restrictions, options)
    if np.isnan(test.f):
        return test
    basis, triangle = np.linalg.qr(sums.pad_combinations(restrictions.whitened).T)
    scale, signs = np.sqrt(result.estimate.variance), ClusterSigns(len(sums.grams), options.draws, options.seed)
    values = np.linalg.solve(triangle.T, restrictions.values) / scale
    direction, multiple = (values, 1) if len(values) > 1 else (np.ones(1), values[0])
    sums = sums.scale_residuals(1 / scale)
    draws = (TwoStageDraws if len(sums.loadings) else LeastSquaresDraws)(sums, basis, direction, signs)
    scores = sums.scores @ basis
    bootstrap = _Bootstrap(draws, signs, direction, scores.T @ scores)
    test = replace(test, p=bootstrap.compute_p_value(multiple), method=f"wild cluster bootstrap, {signs.count:,} draws")
    if test.estimate is None:
        return test
    step = np.sqrt(bootstrap.covariance.item())
    limits = [
        test.estimate - scale * triangle.item() * bootstrap.find_limit(s, 1 - options.level) for s in (step, -step)
    ]
    return replace(test, lower=float(min(limits)), upper=float(max(limits)))


@dataclass(frozen=True, eq=False)
class _Bootstrap:
    """The tests of the null hypotheses that the estimates miss by a multiple of `direction`."""

    draws: WildDraws
    signs: ClusterSigns
    direction: Array
    covariance: Array  # of the estimates

    @cached_property
    def _unit_statistic(self) -> float:
        return float(self.direction @ np.linalg.solve(self.covariance, self.direction)) * _TIE_FACTOR

    def compute_p_value(self, multiple: float) -> float:
        observed, (estimates, covariances) = multiple**2 * self._unit_statistic, self.draws.compute_estimates(multiple)
        if len(self.covariance) == 1:
            is_extreme = estimates.ravel() ** 2 >= observed * covariances.ravel()
        else:
            is_extreme = (
                np.vecdot(estimates, np.matvec(np.linalg.pinv(covariances, hermitian=True), estimates)) >= observed
            )
        # The observed sample counts as one more random draw, so that p is never 0.
        added = not self.signs.is_enumerated
        return (np.count_nonzero(is_extreme) + added) / (self.signs.count + added)

    def find_limit(self, step: float, alpha: float) -> float:
        """Return a multiple with the sign of `step` at which p falls to `alpha`, or infinity if p ends above it."""
        if self.compute_p_value(step * 2**_BISECTION_STEPS) > alpha:
            return step * np.inf
        accepted, rejected = 0.0, step
        while self.compute_p_value(rejected) > alpha:
            accepted, rejected = rejected, 2 * rejected
        for _ in range(_BISECTION_STEPS):
            middle = (accepted + rejected) / 2
            accepted, rejected = (middle, rejected) if self.compute_p_value(middle) > alpha else (accepted, middle)
        return rejected
