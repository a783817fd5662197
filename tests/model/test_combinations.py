"""Each pair of features equals a dense computation or is refused by name, and each method works on each kind of fit."""

import re
from contextlib import suppress
from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.fits import ignore_warnings
from support.scenarios import COVARIANCES, EXCLUSIVE_GROUPS, FEATURES, Scenario

import betahat as bh

pytestmark = ignore_warnings

# Each feature on the left is refused with each one on the right. All other pairs must give a result.
REFUSALS = [
    (["counts"], ["HAC"]),
    (["imputed"], ["instruments", "stream", "update", "merge"]),
    (["lag"], ["stream", "update", "merge"]),
    (["ridge", "lasso", "smooth"], ["ridge", "lasso", "smooth", "instruments", *COVARIANCES]),
    (["stream"], COVARIANCES),
]
REFUSED_PAIRS = {frozenset(pair) for sides in REFUSALS for pair in product(*sides) if pair[0] != pair[1]}
# How a message names each feature, if not by the feature's own name.
MESSAGE_PATTERNS = {name: f"{name}|vcov" for name in COVARIANCES} | {
    "counts": "freq",
    "imputed": "impute",
    "instruments": "instruments|two-stage",
    "smooth": r"s\(\)",
    "stream": "stream|read only once",
}
SCENARIOS = [
    features
    for size in (1, 2)
    for features in combinations(FEATURES, size)
    if all(len(group.intersection(features)) < 2 for group in EXCLUSIVE_GROUPS)
]


@pytest.mark.parametrize("features", SCENARIOS, ids="-".join)
def test_features_equal_the_dense_computation_or_are_refused(features, tmp_path):
    scenario = Scenario(frozenset(features))
    with scenario.limit_explicit_levels():
        if scenario.features in REFUSED_PAIRS:
            with pytest.raises(bh.BetahatError) as error:
                scenario.fit_model(tmp_path)
            for feature in features:
                assert re.search(MESSAGE_PATTERNS.get(feature, feature), str(error.value), re.IGNORECASE), feature
            return
        fit = scenario.fit_model(tmp_path)
    coefficients, errors, fitted = scenario.compute_expected()
    # The dense REML search uses no derivatives, so it finds the strength to about half of the digits.
    tolerance = 1e-5 if "smooth" in features else 1e-9
    assert fit.n == len(fitted)
    assert_allclose([fit.coef[name] for name in coefficients], list(coefficients.values()), atol=tolerance, rtol=0)
    assert_allclose([fit.se[name] for name in errors], list(errors.values()), rtol=tolerance)
    assert_allclose(fit.predict(scenario.table)[scenario.used_rows["index"]], fitted, atol=tolerance, rtol=0)


# Each takes the fit, its table, and the table again if the fit no longer has it.
METHODS = {
    "summary": lambda fit, table, data: (fit.summary(), fit._repr_html_()),
    "table": lambda fit, table, data: fit.table(),
    "absorbed": lambda fit, table, data: fit.absorbed(),
    "test": lambda fit, table, data: fit.test("x = 1"),
    "test term": lambda fit, table, data: fit.test("g"),
    "test nonlinear": lambda fit, table, data: fit.test("x / z = -1"),
    "test wild": lambda fit, table, data: fit.test("x = 1", method="wild", draws=99, data=data),
    "test anderson-rubin": lambda fit, table, data: fit.test("d = 1", method="anderson-rubin", data=data),
    "bootstrap_coefficients": lambda fit, table, data: fit.bootstrap_coefficients(5, data=data),
    "diagnose_instruments": lambda fit, table, data: fit.diagnose_instruments(data),
    "anova": lambda fit, table, data: fit.anova(),
    "anova sequential": lambda fit, table, data: fit.anova(1),
    "vif": lambda fit, table, data: fit.vif(),
    "effects": lambda fit, table, data: fit.effects(data=data),
    "estimate_means": lambda fit, table, data: fit.estimate_means("g", data=data),
    "estimate_contrasts": lambda fit, table, data: fit.estimate_contrasts("g", data=data),
    "estimate_slopes": lambda fit, table, data: fit.estimate_slopes("z", by="g", data=data),
    "check": lambda fit, table, data: fit.check(data),
    "influence": lambda fit, table, data: fit.influence(data),
    "influence dfbetas": lambda fit, table, data: fit.influence(data, dfbetas=True),
    "unusual": lambda fit, table, data: fit.unusual(data=data),
    "loo_rmse": lambda fit, table, data: fit.loo_rmse(data),
    "fitted": lambda fit, table, data: fit.fitted(data),
    "residuals": lambda fit, table, data: fit.residuals(data),
    "interval": lambda fit, table, data: fit.interval(table),
    "compute_metrics": lambda fit, table, data: fit.compute_metrics(table),
    "with_vcov": lambda fit, table, data: fit.with_vcov("HC2", data).table(),
    "with_vcov two-way": lambda fit, table, data: fit.with_vcov(bh.Cluster("firm", "year"), data).table(),
    "with_vcov CR2": lambda fit, table, data: fit.with_vcov("CR2:year", data).table(),
    "with_coef": lambda fit, table, data: (str(guess := fit.with_coef({"x": 2})), guess.predict(table)),
    "to_sql": lambda fit, table, data: fit.to_sql("panel"),
    "to_sql interval": lambda fit, table, data: fit.to_sql("panel", interval="prediction"),
    "tabulate_fits": lambda fit, table, data: str(bh.tabulate_fits({"first": fit, "second": fit})),
}
ALWAYS_AVAILABLE = {"summary", "table", "fitted", "residuals", "compute_metrics", "tabulate_fits"}
# These test the residuals, not the coefficients.
RESIDUAL_TESTS = {"check", "unusual"}
FIT_KINDS = [
    *([feature] for feature in FEATURES),
    *product(["ridge", "lasso", "smooth", "selected"], ["imputed", "iterated", "counts"]),
    *product(["instruments"], ["slopes", "CR1", "lag"]),
    ["selected"],
    ["selected", "saved"],
    ["lasso", "pickled"],
    ["CR2", "iterated", "weights", "saved"],
]


def call_methods(scenario, directory):
    """Return the fit, and the result of each method that raises no BetahatError."""
    fit, results = scenario.fit_model(directory), {}
    data = scenario.table if scenario.has_any("stream", "saved", "pickled") else None
    for name, method in METHODS.items():
        with suppress(*[] if name in ALWAYS_AVAILABLE else [bh.BetahatError]):
            results[name] = method(fit, scenario.table, data)
    for name in dir(bh.Fit):
        if isinstance(getattr(bh.Fit, name), property):
            results[name] = getattr(fit, name)
    return fit, results


def test_every_public_method_is_covered():
    names = {name for name in dir(bh.Fit) if not name.startswith("_") and callable(getattr(bh.Fit, name))}
    assert names - METHODS.keys() == {"plot", "report", "predict", "save", "update"}


@pytest.mark.parametrize("features", FIT_KINDS, ids="-".join)
def test_methods_give_a_result_or_a_clear_error(features, tmp_path):
    scenario = Scenario(frozenset(features))
    with scenario.limit_explicit_levels():
        fit, results = call_methods(scenario, tmp_path)
    if scenario.has_any("ridge", "lasso", "selected"):
        assert np.isnan([*fit.p.values(), fit.f_p]).all()
        assert not [name for name in results if name.startswith("test")]
        assert "*" not in "".join(line for line in results["tabulate_fits"].splitlines() if line.startswith("x"))
        for name, result in results.items():
            if isinstance(result, pl.DataFrame) and "p" in result.columns and name not in RESIDUAL_TESTS:
                assert result["p"].fill_nan(None).is_null().all(), name
    elif scenario.has_any("smooth"):
        assert all(np.isnan(p) for name, p in fit.p.items() if name.startswith("s("))
    else:
        assert results["test"].se == pytest.approx(fit.se["x"])
        slopes = results["estimate_slopes"].select("estimate", "se").to_numpy()
        assert_allclose(slopes, [[fit.coef["z"], fit.se["z"]]] * len(slopes), rtol=1e-6)


def test_more_rows_do_not_give_a_selected_fit_p_values(tmp_path):
    scenario = Scenario(frozenset({"selected"}))
    selected = scenario.fit_model(tmp_path)
    assert np.isnan(list(selected.update(scenario.table).p.values())).all()
    with pytest.raises(bh.BetahatError, match="only one comes from select_terms"):
        bh.merge([bh.fit(selected.formula, scenario.table), selected])
