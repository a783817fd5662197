import json
import pickle
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import stats

import betahat as bh
from betahat.cli import main
from tests.support.random_numbers import draw_uniforms

RECORDED = json.loads(Path(__file__).with_name("subsets_r.json").read_text())
METHODS = ["forward", "backward", "best"]
TERMS = ["a", "b", "g", "poly(c, 2)", "a:g"]


def list_terms(fit):
    return fit.formula.partition(" ~ ")[2].split(" + ")


def simulate_table(seed=0, row_count=120):
    rng = np.random.default_rng(seed)
    a, b, c, noise = rng.normal(size=(4, row_count))
    g, index = rng.integers(3, size=row_count), np.arange(row_count)
    y = 0.2 * (a + b + c**2) + 0.3 * a * (g - 1) + noise
    columns = {"a": a, "b": b, "c": c, "g": np.array(list("pqr"))[g], "t": index, "firm": index % 12}
    return pl.DataFrame(columns | {"w": 1 + index % 3, "y": y})


def list_hierarchical_formulas():
    subsets = (terms for count in range(len(TERMS) + 1) for terms in combinations(TERMS, count))
    return [f"y ~ {' + '.join(terms) or 1}" for terms in subsets if "a:g" not in terms or {"a", "g"} <= set(terms)]


@pytest.mark.parametrize("seed", range(1, 7))
@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_subsets_agree_with_leaps_and_step(seed, criterion):
    z = stats.norm.ppf(draw_uniforms(28, 80, seed))
    x = z[:26] + 1.5 * z[26]
    table = {f"x{index + 1}": column for index, column in enumerate(x)} | {"y": [0.4, -0.4] * 4 @ x[:8] + z[27]}
    for method, indexes in RECORDED[seed - 1][criterion].items():
        assert list_terms(bh.select_terms("y ~ .", table, method, criterion)) == ([f"x{i}" for i in indexes] or ["1"])


@pytest.mark.parametrize(
    ("seed", "options"),
    list(enumerate([{}, {"time": "t", "folds": 3}, {"groups": "firm"}, {"weights": "w"}, {"freq": "w"}])),
)
def test_best_cross_validated_subset_agrees_with_compare(seed, options):
    table, formulas = simulate_table(seed), list_hierarchical_formulas()
    expected = formulas[bh.compare(formulas, table, **options)["rmse"].arg_min()]
    assert bh.select_terms(formulas[-1], table, "best", **options).formula == expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("absorbed", ["", " | firm", " | firm + w"])
def test_best_subset_has_the_lowest_aic_of_separate_fits(seed, absorbed):
    table, formulas = simulate_table(seed), [formula + absorbed for formula in list_hierarchical_formulas()]
    expected = min(formulas, key=lambda formula: bh.fit(formula, table).aic)
    assert bh.select_terms(formulas[-1], table, "best", "aic").formula == expected


@pytest.mark.parametrize("method", METHODS)
def test_interaction_is_kept_only_with_its_margins(method):
    table = simulate_table().with_columns(y=pl.col("y") / 10 + pl.col("a") * pl.col("b"))
    terms = set(list_terms(bh.select_terms("y ~ a * b", table, method, "bic")))
    assert {"a", "b", "a:b"} == terms or (method == "forward" and "a:b" not in terms)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("criterion", ["cv", "bic"])
def test_large_means_and_aliased_columns_do_not_change_the_selection(method, criterion):
    table = simulate_table(row_count=2000)
    shifted = table.with_columns(pl.col("a", "y") + 1e9, copy=pl.col("b") * 3, constant=0.1)
    expected = bh.select_terms("y ~ a + b + t", table, method, criterion).formula
    actual = bh.select_terms("y ~ a + b + t + copy + constant", shifted, method, criterion).formula
    assert sorted(actual.replace("copy", "b").split()) == sorted(expected.split())


def test_selected_formula_keeps_quoted_names_offsets_lags_and_indicators():
    table = simulate_table(row_count=3000).rename({"b": "b 2"})
    table = table.with_columns(y=pl.col("y") + pl.col("w") + pl.col("c").shift(fill_value=0))
    formula = 'y ~ 0 + `b 2` + lag(c) + i(g, a, ref="p") + offset(w)'
    with pytest.warns(bh.BetahatWarning, match="ropped 1 row"):
        assert bh.select_terms(formula, table, criterion="aic", time="t").formula == formula
    assert "`b 2`" in list_terms(bh.select_terms("y ~ .", table))


@pytest.mark.parametrize("method", METHODS)
def test_formula_without_terms_is_returned(method):
    assert bh.select_terms("y ~ 1", simulate_table(), method).formula == "y ~ 1"


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("method", METHODS)
def test_imputed_column_is_selected_with_its_indicator(method):
    is_missing = pl.col("w") == 1
    table = simulate_table().with_columns(
        y=pl.col("y") + 5 * is_missing, t=pl.when(~is_missing).then("t"), empty=np.nan
    )
    fit = bh.select_terms("y ~ t + empty", table, method, missing="impute")
    assert fit.formula == "y ~ t" and fit.n == len(table) and fit.r2 > 0.7


def test_levels_may_name_a_categorical_that_is_not_selected():
    table = simulate_table(row_count=2000)
    assert bh.select_terms("y ~ a + g", table, criterion="bic", levels={"g": ["r", "q", "p"]}).formula == "y ~ a"


def test_selected_fit_has_no_inference_after_saving_updating_or_merging(tmp_path):
    table = simulate_table(row_count=500)
    fit = bh.select_terms("y ~ a + b + t", table)
    assert_allclose(fit.coef, bh.fit(fit.formula, table).coef)
    fit.save(tmp_path / "model.json")
    assert "selected on its own rows" in fit.report(tmp_path / "report.html").read_text()
    with pytest.raises(bh.BetahatError, match="selected on its own rows"):
        fit.bootstrap_coefficients()
    copies = [
        bh.load(tmp_path / "model.json"),
        pickle.loads(pickle.dumps(fit)),
        fit.update(table),
        bh.merge([fit, fit]),
    ]
    for each in (fit, *copies):
        assert np.isnan([*np.asarray(each.p), *np.asarray(each.se), each.f_p]).all() and "97.5%" not in str(each)
        for call in (each.anova, lambda each=each: each.test("a = 0"), lambda each=each: each.with_vcov("HC1", table)):
            with pytest.raises(bh.BetahatError, match="selected on its own rows"):
                call()


def test_selected_fit_is_not_cross_validated_on_the_rows_that_selected_it():
    # The response is noise, yet the selected terms beat the mean by 2.9 standard errors on these rows.
    names = ["y", *(f"x{index}" for index in range(40))]
    table = dict(zip(names, np.random.default_rng(0).normal(size=(60, 41)).T, strict=True))
    fit = bh.select_terms("y ~ .", table)
    for call in (fit.loo_rmse, lambda: bh.compare([fit, "y ~ 1"], table)):
        with pytest.raises(bh.BetahatError, match="cross-validated error on them would be too low"):
            call()
    new_rows = dict(zip(names, np.random.default_rng(1).normal(size=(41, 500)), strict=True))
    assert fit.compute_metrics(new_rows)["r2"] < 0
    comparison = bh.compare([fit.formula, "y ~ 1"], new_rows)
    assert comparison["difference"][1] <= 2 * comparison["difference_se"][1]


def test_command_selects_and_saves(tmp_path):
    table, data_path, model_path = simulate_table(), tmp_path / "data.csv", tmp_path / "model.json"
    table.write_csv(data_path)
    flags = ["--method", "best", "--groups", "firm", "--folds", "4", "--json", "--save", str(model_path)]
    record = json.loads(CliRunner().invoke(main, ["select", str(data_path), "y ~ .", *flags]).stdout)
    expected = bh.select_terms("y ~ .", table, "best", groups="firm", folds=4).formula
    assert record["formula"] == bh.load(model_path).formula == expected
    assert record["p"]["Intercept"] is None


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ (a + b + c + t + w + firm)**2", {"method": "best"}, "at most 20 terms"),
        ("y ~ a * b * c * t * w", {"method": "best", "criterion": "bic"}, "at most 30 terms"),
        ("y ~ poly(a, 11) * poly(b, 11)", {"method": "backward"}, "more rows than coefficients"),
        ("y ~ a", {"method": "stepwise"}, "method"),
        ("y ~ a", {"criterion": "bic", "groups": "firm"}, "no folds"),
        ("y ~ a", {"criterion": "aic", "time": "t"}, "no folds.*time="),
        ("y ~ s(a)", {}, "least squares"),
        ("y ~ a | firm", {}, "absorbed"),
        ("y + b ~ a", {}, "one response"),
    ],
)
def test_unsupported_searches_are_refused(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.select_terms(formula, simulate_table(), **options)
