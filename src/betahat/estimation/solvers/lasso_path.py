"""The elastic-net problem of a design, its default penalties, and their cross-validation."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from betahat.estimation.assembly import assemble_model_gram
from betahat.estimation.equations import NormalEquations
from betahat.estimation.solvers.penalty import compute_weights, count_free_columns, partial_out
from betahat.estimation.splits import Split, ValidationCurve
from betahat.execution.threads import count_usable_cores, map_in_order
from betahat.linalg.double_double import shift_gram
from betahat.linalg.elastic_net import ElasticNetProblem, compute_path_errors
from betahat.linalg.rounding import VALUE_NOISE
from betahat.linalg.types import Array

PENALTY_COUNT = 100


def build_problem(equations: NormalEquations, target: int) -> ElasticNetProblem:
    """Return the problem for the penalised columns, with a column for every level of a categorical."""
    equations = equations.recode_categoricals(all_levels=True)
    gram = _compute_partial_gram(equations, target)
    if equations.design.options.lasso_unscaled:
        l1_weights = l2_weights = np.ones(len(gram) - 1)
    else:
        # The two levels of a boolean have coefficients b / 2 and -b / 2, whose L1 norm is |b|.
        l1_weights = np.sqrt(compute_weights(equations, gram, boolean_weight=1))
        l2_weights = compute_weights(equations, gram) if equations.design.options.l1_ratio < 1 else 0 * l1_weights
    return ElasticNetProblem(gram / equations.norms[0] ** 2, l1_weights, l2_weights, equations.design.options.l1_ratio)


def _compute_partial_gram(equations: NormalEquations, target: int) -> Array:
    """Return the cross-products of the penalised columns and the response, with zeros for those that are constant."""
    gram, norms = equations.build_system(equations.get_response_column(target))
    free_count = count_free_columns(equations)
    partial_gram = partial_out(gram, norms, free_count)
    is_varying = partial_gram.diagonal() > (VALUE_NOISE * norms[free_count:]) ** 2
    return partial_gram if is_varying.all() else partial_gram * is_varying * is_varying[:, None]


def list_penalties(problem: ElasticNetProblem, row_count: int, count: int = PENALTY_COUNT) -> Array:
    """Return glmnet's default sequence: geometric, and over a shorter range if columns outnumber rows."""
    return problem.max_penalty * np.geomspace(1, 1e-4 if row_count > len(problem.l1_weights) else 1e-2, count)


def cross_validate_path(
    splits: Iterable[Split], target: int, penalties: Array, thread_count: int | None = 1
) -> ValidationCurve:
    """Score the descending `penalties`, by threads (None: one per core). Each training set has its own scales."""
    score_split = partial(_score_split, target, penalties)
    with map_in_order(score_split, iter(splits), thread_count or count_usable_cores()) as results:
        errors, weights = zip(*results, strict=True)
    return ValidationCurve(np.array(errors), np.array(weights))


def _score_split(target: int, penalties: Array, split: Split) -> tuple[Array, float]:
    """Return the mean squared errors and the weight of the test fold."""
    problem, weight = build_problem(split.training, target), split.test_gram.hi[0, 0]
    test_moments = _compute_test_gram(split, problem, target) / weight
    return compute_path_errors(test_moments, problem.solve_path(penalties)), weight


def _compute_test_gram(split: Split, problem: ElasticNetProblem, target: int) -> Array:
    """Return the matrix whose quadratic form in (-b, 1) is the test fold's sum of squared errors."""
    training = split.training.recode_categoricals(all_levels=True)
    if split.combined:
        # The increase in the RSS within levels is the sum of the test rows' squared recursive residuals.
        combined_gram = _compute_partial_gram(split.combined.recode_categoricals(all_levels=True), target)
        return combined_gram - problem.moments * training.norms[0] ** 2
    column = training.get_response_column(target)
    gram = assemble_model_gram(training.layout, split.test_gram, column)
    if not training.has_intercept_column:
        return gram.hi
    sums = assemble_model_gram(training.layout, training.gram, column).hi[0]
    means = sums / sums[0] + np.append(training.column_shifts, 0)
    means[0] = 0
    return shift_gram(gram, -means).hi[1:, 1:]


def minimize_aicc(problem: ElasticNetProblem, row_count: int, free_count: int) -> float:
    """Return the default penalty with the lowest corrected AIC, which counts each nonzero coefficient."""
    penalties = list_penalties(problem, row_count)
    path = problem.solve_path(penalties)
    parameter_counts = np.count_nonzero(path, axis=1) + free_count + 1
    with np.errstate(divide="ignore", invalid="ignore"):
        costs = 2 * parameter_counts / (row_count - parameter_counts - 1).clip(0)
        scores = np.log(compute_path_errors(problem.moments, path)) + costs
    return float(penalties[np.nan_to_num(scores, nan=np.inf).argmin()])
