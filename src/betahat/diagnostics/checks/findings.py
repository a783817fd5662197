"""The checks' findings. A violation is reported only if it is both large and statistically significant."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.diagnostics.checks.residual_statistics import (
    TAIL_THRESHOLD,
    ResidualStatistics,
    list_check_axes,
    list_grouping_factors,
)
from betahat.encoding.structure import Term
from betahat.errors import format_count, format_list, format_rounded
from betahat.estimation.estimate import Capability, Estimate
from betahat.inference.collinearity import compute_inflations
from betahat.inference.covariances import HAC, Cluster, DriscollKraay
from betahat.inference.result import FitResult
from betahat.inference.terms import TermView, list_reported_terms
from betahat.linalg.distributions import compute_f_p_value
from betahat.linalg.types import Array

# The false positive rate of one check, divided among its tests (Bonferroni).
_SIGNIFICANCE_LEVEL = 0.001
_MIN_CURVATURE_FRACTION = 0.02
_MIN_SPREAD_RATIO = 1.5
_MIN_KURTOSIS = 1.0
_MIN_CORRELATION = 0.2
_MIN_INFLATION = 10.0


class CheckInputs(NamedTuple):
    result: FitResult
    estimate: Estimate  # by least squares
    statistics: ResidualStatistics


class Finding(NamedTuple):
    is_detected: bool
    magnitude: float
    text: str
    advice: str = ""


def build_unchecked_finding(reason: str) -> Finding:
    return Finding(False, math.nan, f"Not checked: {reason}.")


def _suggest_logarithm(estimate: Estimate) -> str:
    """Return the advice to take logarithms, where that is possible and not yet done."""
    is_positive = estimate.equations.sums.gram.minimum[estimate.response_column] > 0
    return f", or model log({estimate.response.label})" if is_positive and estimate.response.kind == "name" else ""


def check_curvature(inputs: CheckInputs) -> Finding:
    """The magnitude is the fraction of the RSS that the square and cube of one axis would remove."""
    _, estimate, statistics = inputs
    axes, findings = list_check_axes(estimate), []
    level_sums = [(sums.groups, sums.sums.hi) for sums in statistics.power_level_sums]
    explained = np.vstack(
        [statistics.power_columns.T, *estimate.equations.fixed_effects.whiten_level_sums(level_sums)]
    ).T
    for index, axis in enumerate(axes):
        squares, projected = statistics.power_gram[index], explained[2 * index : 2 * index + 2]
        scale = np.sqrt(squares.diagonal()).clip(1e-150)
        eigenvalues, eigenvectors = np.linalg.eigh((squares - projected @ projected.T) / scale / scale[:, None])
        is_independent = eigenvalues > 1e-9
        if not (df := int(is_independent.sum())):
            continue
        rss_reduction = ((statistics.power_residuals[index] / scale) @ eigenvectors[:, is_independent]) ** 2 @ (
            1 / eigenvalues[is_independent]
        )
        fraction, df_resid = min(rss_reduction / estimate.rss, 1 - 1e-15), estimate.df_resid - df
        p = compute_f_p_value(fraction / (1 - fraction) * df_resid / df, df, df_resid)
        if axis.variable is None:
            remedy = "Add an interaction or a curve in a predictor"
        elif axis.variable.basis:
            remedy = f"Give {axis.label} more freedom"
        else:
            remedy = f"Try ns({axis.label}, df=4) or poly({axis.label}, 3)"
        is_detected = fraction >= _MIN_CURVATURE_FRACTION and p < _SIGNIFICANCE_LEVEL / len(axes)
        text = f"A curve in {axis.label} would explain {format_rounded(100 * fraction)}% of the residual variance"
        findings.append(
            Finding(
                is_detected, fraction, _format_verdict(text, is_detected), f"{remedy}{_suggest_logarithm(estimate)}."
            )
        )
    return _select_worst(findings) or build_unchecked_finding("the model has no number that could bend")


def _select_worst(findings: list[Finding]) -> Finding | None:
    """Among findings that tie up to rounding, return the first, which names a predictor, not the fitted value."""
    return max(findings, key=lambda finding: (finding.is_detected, round(finding.magnitude, 6)), default=None)


def _format_verdict(text: str, is_detected: bool) -> str:
    return f"{text}." if is_detected else f"{text}, which is small or could be chance."


def _advise_on_unequal_variance(result: FitResult) -> str:
    estimate, weights = result.estimate, result.estimate.design.options.weights
    remedy = (f"revise the weights in {weights}" if weights else "give the rows weights") + _suggest_logarithm(estimate)
    goal = "prediction intervals" if estimate.solver.has_capability(Capability.INTERVALS) else "better predictions"
    if not _accepts_vcov(result):
        return f"For {goal}, {remedy}."
    if result.covariance.kind == "classical":
        return f"Use vcov='HC3' for the standard errors. For {goal}, {remedy}."
    return f"It does not mislead this fit's table. For better predictions, {remedy}."


def _accepts_vcov(result: FitResult) -> bool:
    """A fit without tests has either no standard errors, or only those of its own model."""
    return result.estimate.solver.has_capability(Capability.TESTS)


def check_unequal_variance(inputs: CheckInputs) -> Finding:
    """The magnitude is the largest ratio of mean |r| between the bins of an axis or the levels of a factor."""
    result, estimate, statistics = inputs
    factors = estimate.design.structure.factors
    labels = [
        *(axis.label for axis in list_check_axes(estimate)),
        *(factors[f].label for f in list_grouping_factors(estimate)),
    ]
    advice = _advise_on_unequal_variance(result)
    findings = []
    for label, sums in zip(labels, statistics.spread_sums, strict=True):
        # A small group's spread is too uncertain to set the ratio.
        sums = sums[:, sums[0] >= max(5, sums[0].sum() / (10 * sums.shape[1]))]
        if sums.shape[1] > 1:
            means = sums[1] / sums[0]
            ratio = means.max() / max(means.min(), 1e-9)
            is_detected = ratio >= _MIN_SPREAD_RATIO and _compute_levene_p_value(*sums) < _SIGNIFICANCE_LEVEL / len(
                labels
            )
            text = f"The residuals' spread varies by a factor of {format_rounded(ratio)} with {label}"
            findings.append(Finding(is_detected, ratio, _format_verdict(text, is_detected), advice))
    return _select_worst(findings) or build_unchecked_finding("there are no two groups of rows large enough to compare")


def _compute_levene_p_value(counts: Array, sums: Array, squares: Array) -> float:
    """Return the p-value for equal means of |r| in all groups."""
    explained, df_groups, df_rows = (sums**2 / counts).sum(), len(counts) - 1, counts.sum() - len(counts)
    between, within = explained - sums.sum() ** 2 / counts.sum(), max(squares.sum() - explained, 1e-12)
    return float(compute_f_p_value(between / df_groups / (within / df_rows), df_groups, df_rows))


def check_heavy_tails(inputs: CheckInputs) -> Finding:
    """The magnitude is the excess kurtosis of the standardized residuals."""
    row_count, squares, fourth_powers, tail_count = inputs.statistics.tail_sums
    kurtosis = row_count * fourth_powers / squares**2 - 3
    # The sample kurtosis is so skewed that significance requires six standard errors.
    is_detected = kurtosis >= max(_MIN_KURTOSIS, 6 * math.sqrt(24 / row_count))
    text = (
        f"{format_rounded(100 * tail_count / row_count)}% of the residuals lie beyond {TAIL_THRESHOLD} standard "
        f"deviations, against 0.27% of normal ones. Their excess kurtosis is {format_rounded(kurtosis)}"
    )
    remedy = f"Look for faulty rows with unusual(){_suggest_logarithm(inputs.estimate)}"
    has_intervals = inputs.result.estimate.solver.has_capability(Capability.INTERVALS)
    advice = f"{'Do not rely on prediction intervals. ' * has_intervals}{remedy}."
    return Finding(is_detected, kurtosis, _format_verdict(text, is_detected) if kurtosis > 0 else f"{text}.", advice)


def check_serial_correlation(inputs: CheckInputs) -> Finding:
    """The magnitude is the correlation of consecutive residuals, corrected for the bias due to the fit."""
    result, estimate, statistics = inputs
    if estimate.design.options.freq is not None:
        return build_unchecked_finding("rows that are counted by freq= have no order in time")
    if not statistics.is_ordered:
        return build_unchecked_finding(
            "the row order differs from the fit's. Sort the data by a unique key and fit again"
        )
    products, hat = statistics.lag_one.sums
    correlation = products / estimate.rss + hat / estimate.df_resid
    is_detected = abs(correlation) >= max(_MIN_CORRELATION, 3.3 / math.sqrt(estimate.df_resid))
    lags = math.ceil(estimate.n ** (1 / 3))
    advice = (
        f"If the rows are in time order, use vcov=HAC(lags={lags}); if they come in groups, vcov=Cluster(...). "
        "If they are only sorted by the response, there is nothing to do."
    )
    if not _accepts_vcov(result):
        advice = "If the rows are in time order, add a trend or a lag, and validate with compare(time=...)."
    elif isinstance(result.covariance.kind, HAC | Cluster | DriscollKraay):
        advice = f"The errors are already {result.covariance.kind}. Make sure that this covers the dependence."
    text = f"Each residual has a correlation of {format_rounded(correlation)} with that of the row before"
    return Finding(is_detected, correlation, _format_verdict(text, is_detected), advice)


def check_collinearity(inputs: CheckInputs) -> Finding:
    """The magnitude is the largest variance inflation among predictors. Powers and interactions are excluded."""
    result, estimate, _ = inputs
    if aliased := replace(result, estimate=estimate).aliased:
        text = f"Other columns determine {format_list(aliased)} exactly."
        return Finding(True, math.inf, text, "Leave out the redundant columns, or merge levels that leave cells empty.")
    groups: dict[tuple[str, ...], list[Term]] = {}
    main_effects = [
        term for term in list_reported_terms(estimate) if len(term.variables) == 1 and estimate.layout.spans[term]
    ]
    for term in (term for term in main_effects if not term.full_rank_factors):
        groups.setdefault(tuple(term.variables[0].node.list_columns()), []).append(term)
    if len(groups) < 2:
        return Finding(False, 1.0, "There are no two predictors that could overlap.")
    intercept_terms = [term for term in main_effects if term.full_rank_factors]
    inflations = [
        factors.max()
        for factors in compute_inflations(TermView.from_estimate(estimate), list(groups.values()), intercept_terms)
    ]
    ranked = [(inflation, terms[0].label) for inflation, terms in zip(inflations, groups.values(), strict=True)]
    ranked.sort(reverse=True)
    inflation, label = ranked[0]
    text = f"The other predictors inflate the variance of {label} by a factor of {format_rounded(inflation)}."
    involved = format_list(label for inflation, label in ranked if inflation >= _MIN_INFLATION)
    remedy = result.estimate.solver.collinearity_advice
    advice = f"Predictions do not suffer, but the separate coefficients of {involved} are loose. {remedy}"
    return Finding(inflation >= _MIN_INFLATION, inflation, text, advice)


def check_influential_rows(inputs: CheckInputs) -> Finding:
    """The magnitude is the largest Cook's distance, which is infinite if one row determines a coefficient."""
    _, estimate, statistics = inputs
    advice = "See unusual(), check those rows, and fit without them to see what changes."
    if statistics.decisive_row_count:
        rows = format_count(statistics.decisive_row_count, "row")
        text = f"Some coefficient rests on one row alone: found {rows} with leverage 1."
        return Finding(True, math.inf, text, advice)
    distance, row = statistics.max_cooks_d
    subject = f"is row {-row}, with" if statistics.is_ordered else "has"
    text = f"The row that moves the coefficients most {subject} a Cook's distance of {format_rounded(distance)}."
    # Among few rows, a distance of a half is ordinary.
    return Finding(distance >= (1.0 if estimate.n < 60 else 0.5), distance, text, advice)
