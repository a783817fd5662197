"""The table that compares the textbook solvers with betahat's."""

import math
from time import perf_counter
from typing import Any

import numpy as np

from betahat.errors import BetahatError
from betahat.inference.training import TrainingRows
from betahat.pipeline import accumulate_equations, run_fit, solve_target
from betahat.prediction.design_matrix import build_explicit_matrices
from betahat.presentation.geometry.solvers import SOLVERS, count_correct_digits


def run_solver_comparison(formula: str, training: TrainingRows) -> dict[str, Any]:
    design, scan = training.estimate.design, training.scan
    if len(design.structure.formula.responses) > 1:
        raise BetahatError("compare_solvers takes one response at a time.")
    if design.structure.instruments:
        raise BetahatError("compare_solvers compares least-squares methods, so its formula cannot have instruments.")
    X, y = build_explicit_matrices(training)
    exact = solve_target(accumulate_equations(design, scan, exact=True), 0, design.options)
    note = "" if exact.kept.all() else "The columns are collinear, so no coefficients are the right ones."
    rows = []
    for name, solver in SOLVERS.items():
        start = perf_counter()
        try:
            with np.errstate(all="ignore"):
                theta = solver(X, y[:, 0])
                seconds, residuals = perf_counter() - start, y[:, 0] - X @ theta
                rows.append((name, float(residuals @ residuals), count_correct_digits(theta, exact), seconds, note))
        except np.linalg.LinAlgError:
            rows.append((name, math.nan, math.nan, perf_counter() - start, "It failed: the matrix is singular."))
    start = perf_counter()
    estimate = run_fit(formula, scan, design.options)[0].estimate
    theta, seconds = estimate.coefficients, perf_counter() - start
    rows.append(("betahat", estimate.rss, count_correct_digits(theta, exact), seconds, note))
    return dict(zip(("solver", "rss", "digits", "seconds", "note"), zip(*rows, strict=True), strict=True))
