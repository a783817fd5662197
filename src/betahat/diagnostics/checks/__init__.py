"""Six checks of a model's assumptions, from one pass over the rows."""

from dataclasses import replace
from typing import Any

from betahat.diagnostics.checks import findings
from betahat.diagnostics.checks.residual_statistics import accumulate_residual_statistics
from betahat.estimation.estimate import Capability
from betahat.estimation.solvers.ols import refit_least_squares
from betahat.inference.result import FitResult
from betahat.inference.training import TrainingRows

_CHECKS = {
    "curvature": findings.check_curvature,
    "unequal variance": findings.check_unequal_variance,
    "heavy tails": findings.check_heavy_tails,
    "serial correlation": findings.check_serial_correlation,
    "collinearity": findings.check_collinearity,
    "influential rows": findings.check_influential_rows,
}
_MIN_RESIDUAL_DF = 3


def run_checks(result: FitResult, training: TrainingRows) -> dict[str, Any]:
    """The checks concern the model's specification, so they use least squares, whatever the solver."""
    result.estimate.solver.require_capability(Capability.LEVERAGE)
    estimate = refit_least_squares(result.estimate)
    inputs = findings.CheckInputs(
        result, estimate, accumulate_residual_statistics(replace(training, estimate=estimate))
    )
    is_checkable = estimate.rss and estimate.df_resid >= _MIN_RESIDUAL_DF
    skipped = findings.build_unchecked_finding("the fit is perfect, or has too few rows to spare")
    results = [
        check(inputs) if is_checkable or check is findings.check_collinearity else skipped for check in _CHECKS.values()
    ]
    return {
        "check": list(_CHECKS),
        "found": [bool(finding.is_detected) for finding in results],
        "size": [float(finding.magnitude) for finding in results],
        "finding": [finding.text for finding in results],
        "advice": [finding.advice if finding.is_detected else "" for finding in results],
    }
