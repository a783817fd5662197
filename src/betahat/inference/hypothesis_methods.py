"""The registry of the methods of `Fit.test`."""

from collections.abc import Callable, Sequence

from betahat.errors import check_choice
from betahat.estimation.estimate import Capability
from betahat.inference.bootstrap.wild import run_wild_test
from betahat.inference.hypotheses import HypothesisOptions, HypothesisTest, Restrictions, run_wald_test
from betahat.inference.instruments.anderson_rubin import run_anderson_rubin_test
from betahat.inference.result import FitResult

METHODS: dict[str, Callable[[FitResult, Restrictions, HypothesisOptions], HypothesisTest]] = {
    "wald": run_wald_test,
    "wild": run_wild_test,
    "anderson-rubin": run_anderson_rubin_test,
}


def test_hypotheses(
    result: FitResult, hypotheses: str | Sequence[str], method: str, options: HypothesisOptions
) -> HypothesisTest:
    check_choice("method", method, list(METHODS))
    result.estimate.solver.require_capability(Capability.TESTS)
    return METHODS[method](result, Restrictions.from_text(result.estimate, hypotheses), options)
