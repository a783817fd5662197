"""Ridge penalties against dense linear algebra, and fold assignment against refits."""

import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from support.fits import ignore_warnings

import betahat as bh
from betahat.cli import main


def build_table(row_count=120):
    rng = np.random.default_rng(0)
    firm, x = rng.integers(0, 12, row_count), rng.normal(3, 2, row_count)
    level = rng.choice(4, row_count, p=[0.6, 0.25, 0.1, 0.05])
    return pl.DataFrame(
        {
            "x": x,
            "g": np.array(list("abcd"))[level],
            "firm": firm,
            "year": rng.integers(2000, 2004, row_count),
            "date": np.datetime64("2020-01-01") + rng.permutation(row_count),
            "w": rng.uniform(0.5, 2, row_count),
            "k": rng.integers(1, 4, row_count),
            "y": x / 2 + level / 2 + firm / 6 + rng.normal(size=row_count),
        }
    )


TABLE = build_table()


def build_indicators(column):
    return 1.0 * (column.to_numpy()[:, None] == np.unique(column.to_numpy()))


def test_ridge_penalises_every_level_unscaled():
    x, y, weights = TABLE["x", "y", "w"].to_numpy().T
    indicators, variance = build_indicators(TABLE["g"]), np.cov(x, aweights=weights, ddof=0)
    X = np.column_stack([np.ones(len(x)), x, indicators, x[:, None] * indicators])
    penalty = 7 * np.diag([0, variance, *[1] * 4, *[variance] * 4])
    fit = bh.fit("y ~ x * g", TABLE, ridge=7, weights="w")
    assert list(fit.coef)[2:6] == ["g[a]", "g[b]", "g[c]", "g[d]"]
    assert_allclose(np.asarray(fit.coef), np.linalg.solve(X.T * weights @ X + penalty, X.T @ (weights * y)))


@pytest.mark.parametrize("template", ["y ~ x + {}", "y ~ {} * poly(x, 2) | firm + year", "y ~ 0 + C(year) * {}"])
@pytest.mark.parametrize("ridge", [5, "auto"])
def test_ridge_does_not_depend_on_the_contrasts(template, ridge):
    terms = "g", "C(g, ref='d')", "C(g, contrast='sum')"
    expected, *others = (bh.fit(template.format(term), TABLE, ridge=ridge).predict(TABLE) for term in terms)
    assert_allclose(others, [expected] * 2, atol=1e-6)


def test_many_booleans_are_penalised_like_categoricals():
    flags = {f"flag{j}": values for j, values in enumerate(np.random.default_rng(1).random((10, len(TABLE))) < 0.2)}
    table = TABLE.select("y").with_columns(**flags)
    text_table = table.cast({pl.Boolean: pl.String})
    expected = bh.fit("y ~ .", text_table, ridge=9).predict(text_table)
    assert_allclose(bh.fit("y ~ .", table, ridge=9).predict(table), expected)


def test_automatic_ridge_minimises_the_error_of_refits():
    x, y = TABLE["x", "y"].to_numpy().T
    X = np.column_stack([np.ones(len(x)), x, build_indicators(TABLE["g"]), build_indicators(TABLE["firm"])])

    def compute_refit_error(strength):
        gram = X.T @ X + strength * np.diag([0, x.var(), *[1] * 16])
        coefficients = [np.linalg.solve(gram - np.outer(row, row), X.T @ y - row * y[i]) for i, row in enumerate(X)]
        return np.mean((y - np.vecdot(X, coefficients)) ** 2)

    fit = bh.fit("y ~ x + g + C(firm)", TABLE, ridge="auto")
    errors = [compute_refit_error(fit.ridge * factor) for factor in (1, 0.01, 0.99, 1.01, 100)]
    assert np.argmin(errors) == 0
    assert fit.loo_rmse() ** 2 == pytest.approx(errors[0])


@pytest.mark.parametrize("formula", ["y ~ x * g | firm + year", "y ~ 0 + x + g + offset(w)"])
@pytest.mark.parametrize("options", [{"weights": "w"}, {"weights": "w", "freq": "k"}])
def test_automatic_ridge_with_weights_and_absorbed_effects(formula, options):
    fit = bh.fit(formula, TABLE, ridge="auto", **options)
    for factor in (0.98, 1.02):
        assert fit.loo_rmse() < bh.fit(formula, TABLE, ridge=fit.ridge * factor, **options).loo_rmse()


def test_automatic_ridge_uses_gcv_without_a_second_pass():
    formula = "y ~ x + g"
    streamed, first = bh.fit(formula, iter([TABLE]), ridge="auto"), bh.fit(formula, TABLE[:60], ridge="auto")
    assert "leave-one-out" in first.notes[-1]
    for fit in (streamed, first.update(TABLE[60:]), bh.merge([first, bh.fit(formula, TABLE[60:], ridge="auto")])):
        assert "generalised" in fit.notes[-1]
        assert fit.ridge == pytest.approx(streamed.ridge, rel=1e-5)


def test_diagnostics_of_a_ridge_fit_use_contrasts():
    assert_allclose(bh.fit("y ~ x + g", TABLE, ridge=5).vif()["vif"], bh.fit("y ~ x + g", TABLE).vif()["vif"])


@ignore_warnings
def test_a_version_1_ridge_model_keeps_its_coding():
    from models.record_version_1 import OUTPUT_DIRECTORY, build_table

    released, table = bh.load(OUTPUT_DIRECTORY / "ridge_categoricals.json"), build_table()
    assert list(released.update(table).coef) == list(released.coef)
    with pytest.raises(bh.BetahatError, match="penalise categoricals differently"):
        bh.merge([released, bh.fit(released.formula, table, ridge=30)])


def compute_refit_errors(formula, splits, **options):
    """Return the squared errors of each pair of training and test rows."""
    return [(test["y"].to_numpy() - bh.fit(formula, train, **options).predict(test)) ** 2 for train, test in splits]


def compute_rmse(errors):
    return np.sqrt(np.concatenate(errors).mean())


@pytest.mark.filterwarnings("ignore:Some predictions extrapolate")
@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ x + date", {}), ("y ~ x | year", {}), ("y ~ x * C(k)", {"ridge": 3})]
)
def test_time_folds_are_expanding_windows(formula, options):
    ordered = TABLE.sort("date")
    splits = [(ordered[:start], ordered[start : start + 30]) for start in (30, 60, 90)]
    table = bh.compare([formula], TABLE, 3, time="date", **options)
    assert table["rmse", "n"].row(0) == pytest.approx(
        (compute_rmse(compute_refit_errors(formula, splits, **options)), 90)
    )


@ignore_warnings
def test_each_training_window_chooses_its_own_penalty():
    # Firms 0 and 1 are absent from the first window, so its fit has fewer absorbed levels.
    table = TABLE.remove((pl.col("firm") < 2) & (pl.col("year") == 2000))
    splits = [(table.filter(pl.col("year") < year), table.filter(year=year)) for year in (2001, 2002, 2003)]
    errors = np.concatenate(compute_refit_errors("y ~ x + w + k | firm", splits, ridge="auto"))
    actual = bh.compare(["y ~ x + w + k | firm"], table, time="year", ridge="auto")
    assert actual["rmse", "n"].row(0) == pytest.approx((np.sqrt(np.nanmean(errors)), np.isfinite(errors).sum()))


def test_automatic_ridge_without_a_varying_predictor():
    assert bh.fit("y ~ 1", TABLE, ridge="auto").coef["Intercept"] == pytest.approx(TABLE["y"].mean())


def test_rows_with_equal_times_stay_together():
    splits = [(TABLE.filter(pl.col("year") < year), TABLE.filter(year=year)) for year in (2001, 2002, 2003)]
    expected = compute_rmse(compute_refit_errors("y ~ x", splits))
    assert bh.compare(["y ~ x"], TABLE, time="year")["rmse"][0] == pytest.approx(expected)


def test_group_folds_hold_out_entire_groups(tmp_path):
    formulas, splits = ["y ~ 1", "y ~ x"], [(TABLE.remove(firm=firm), TABLE.filter(firm=firm)) for firm in range(12)]
    errors = [compute_refit_errors(formula, splits) for formula in formulas]
    rmse = np.array([compute_rmse(model_errors) for model_errors in errors])
    scores = [np.sum(null - line - (rmse[0] ** 2 - rmse[1] ** 2)) for null, line in zip(*errors, strict=True)]
    expected_se = np.sqrt(12 / 11 * np.sum(np.square(scores))) / len(TABLE) / rmse.sum()
    TABLE.with_columns(firm=pl.format("f{}", "firm")).write_csv(path := tmp_path / "table.csv")
    for data in (TABLE, path, [TABLE[:50], TABLE[50:]], TABLE.with_columns(pl.col("firm") + 10**17)):
        table = bh.compare(formulas, data, 20, groups="firm")
        assert_allclose([*table["rmse"], table["difference_se"][0]], [*rmse, expected_se])


@pytest.mark.parametrize("options", [{"time": "date"}, {"groups": "firm"}])
def test_a_missing_fold_value_drops_the_row(options):
    table, (column,) = TABLE.clone(), options.values()
    table[3, column] = None
    with pytest.warns(bh.BetahatWarning, match="Dropped 1 row"):
        actual = bh.compare(["y ~ x"], table, **options)
    assert_allclose(actual[:, 1:], bh.compare(["y ~ x"], table.drop_nulls(), **options)[:, 1:])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("y ~ date", {"time": "date"}, "date predictor 'date'"),
        (bh.fit("y ~ x", TABLE).with_vcov(bh.Cluster("firm")), {"groups": "firm"}, "cluster column 'firm'"),
        (bh.fit("y ~ x | firm", TABLE, vcov=bh.Cluster("firm")), {"shuffle": True}, "so the folds are shuffled"),
    ],
)
def test_default_folds_follow_dates_and_clusters(model, options, message):
    with pytest.warns(bh.BetahatWarning, match=message):
        actual = bh.compare([model], TABLE)
    assert actual.equals(bh.compare([model], TABLE, **options))
    assert actual.equals(bh.compare([model], TABLE, shuffle=True)) == ("shuffle" in options)


def build_unordered_query(table):
    rng = np.random.default_rng(0)
    return table.lazy().map_batches(lambda rows: rows[rng.permutation(len(rows))], projection_pushdown=False)


def test_folds_of_an_unordered_query_do_not_leak():
    noise = pl.DataFrame(np.random.default_rng(0).normal(size=(300, 61))).rename({"column_0": "y"})
    first, second = (bh.compare(["y ~ 1", "y ~ ."], build_unordered_query(rows)) for rows in (noise, noise.reverse()))
    assert first["rmse"][1] > 1.05 * first["rmse"][0]
    assert_allclose(first["rmse"], second["rmse"])


@pytest.mark.parametrize("options", [{"time": "date"}, {"groups": "firm"}])
def test_time_and_group_folds_do_not_depend_on_row_order(options):
    actual = bh.compare(["y ~ x"], build_unordered_query(TABLE), **options)
    assert_allclose(actual[:, 1:], bh.compare(["y ~ x"], TABLE, **options)[:, 1:])


def test_n_counts_scored_occurrences():
    table = TABLE.clone()
    table[0, "firm"] = 99
    with pytest.warns(bh.BetahatWarning, match="out of every model"):
        counts = bh.compare(["y ~ x", "y ~ C(firm)"], table, freq="k", ridge=1)["n"]
    assert counts.to_list() == [table["k"][1:].sum()] * 2


def test_rows_name_the_options_that_differ():
    fits = [bh.fit("y ~ x + g", TABLE, **options) for options in ({}, {"ridge": 5}, {"ridge": "auto"}, {"vcov": "HC1"})]
    table = bh.compare(fits)
    assert table["options"].to_list() == ["", "ridge=5", "ridge=auto", "vcov=HC1"]
    assert table["rank"][0] == 5
    assert all("parameters" in text for text in (str(table), repr(table), table._repr_html_()))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"time": "date", "groups": "firm"}, "time= and groups="),
        ("y ~ x", {"groups": "firm", "shuffle": True}, "groups= and shuffle=True"),
        ("y ~ x", {"groups": TABLE["firm"]}, "name of a column"),
        ("y ~ x", {"time": "dates"}, "no column 'dates'"),
        ("y ~ x", {"time": "g"}, "dates or numbers"),
        ("y ~ x", {"time": "year", "data": TABLE.filter(year=2000)}, "2 or more distinct times"),
        ("y ~ x", {"groups": "year", "data": TABLE.filter(year=2000)}, "2 or more groups"),
        ("y ~ x | firm", {"groups": "firm"}, "No row can be predicted"),
        ("k ~ g", {"data": build_unordered_query(TABLE)}, "Sort the query"),
    ],
)
def test_invalid_fold_options(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.compare([formula], **{"data": TABLE} | options)


@pytest.mark.parametrize(
    ("flags", "options"),
    [("--time year", {"time": "year"}), ("--groups firm", {"groups": "firm"}), ("--shuffle", {"shuffle": True})],
)
def test_command_line_fold_flags(flags, options, tmp_path):
    TABLE.write_csv(path := tmp_path / "table.csv")
    arguments = ["compare", str(path), "y ~ date", *flags.split()]
    (record,) = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert record == pytest.approx(bh.compare(["y ~ date"], TABLE, **options).row(0, named=True))
    headings = CliRunner().invoke(main, arguments).stdout.splitlines()[0].split()
    assert "parameters" in headings and "rank" not in headings
