import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from support.fits import ignore_warnings

import betahat as bh
from betahat.cli import main

GLMNET = json.loads(Path(__file__).with_name("lasso_r.json").read_text())
FORMULA = "y ~ a + b + c + g"


def build_table(row_count=200):
    rng = np.random.default_rng(0)
    a, b, c, error = rng.normal(size=(4, row_count))
    g, count = rng.integers(3, size=row_count), rng.integers(1, 4, row_count)
    columns = {"y": a + 0.2 * b + (g == 1) + error, "a": a, "b": 10 * b + a, "c": c, "g": np.array(list("pqr"))[g]}
    return pl.DataFrame(columns | {"count": count, "fold": np.arange(row_count) % 4, "day": np.arange(row_count)})


def fit_glmnet_case(case):
    data = {f"x{j}": column for j, column in enumerate(np.array(case["x"]).T)}
    data |= {name: case[name] for name in ("y", "w", "fold")}
    return data, bh.fit_path("y ~ .", data, case["l1_ratio"], 12, 5, groups="fold", weights="w")


@pytest.mark.parametrize("case", GLMNET.values(), ids=GLMNET)
def test_path_agrees_with_glmnet(case):
    data, path = fit_glmnet_case(case)
    expected = np.array(case["coefficients"])
    assert_allclose(path.table()["penalty"], case["penalties"], rtol=1e-12)
    assert_allclose(path.table(coefficients=True)["estimate"], expected[:, 1:].ravel(), atol=1e-8)
    fit = bh.fit("y ~ . - fold", data, weights="w", lasso=case["penalties"][5], l1_ratio=case["l1_ratio"])
    assert_allclose(fit.coef, expected[5], atol=1e-7)


@pytest.mark.parametrize("name", ["tall", "weighted", "wide"])
def test_cross_validation_agrees_with_glmnet(name):
    case, path = GLMNET[name], fit_glmnet_case(GLMNET[name])[1]
    assert_allclose(path.table().select("mse", "mse_se"), np.transpose([case["mse"], case["mse_se"]]), rtol=1e-7)
    assert_allclose([path.best.lasso, path.best_1se.lasso], [case["best"], case["best_1se"]], rtol=1e-12)


@ignore_warnings
@pytest.mark.parametrize("seed", range(150))
def test_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    row_count, column_count = rng.integers(3, 60), rng.integers(4, 90)
    X = rng.normal(size=(row_count, column_count)) * 10.0 ** -rng.choice([0, 0, 1, 3, 5, 7, 9])
    X = X + rng.normal(size=(row_count, 1)) if seed % 3 else 1.0 * (X > 0)
    X[:, 1], X[:, 2], X[:, 3] = -X[:, 0], X[:, 0] + X[:, -1], X[:, 3] if seed % 2 else 7
    y, weights = X[:, 0] + rng.normal(size=row_count), rng.uniform(0.1, 2, row_count)
    X *= 10.0 ** rng.integers(-6, 7, column_count)
    penalty, l1_ratio = 10 ** rng.uniform(-7, 0), rng.choice([1, 1, 1, 0.999, 0.5, 0])
    fit = bh.fit_arrays(X, y, weights=weights, lasso=penalty, l1_ratio=l1_ratio)
    weights /= weights.sum()
    varying, coefficients = np.ptp(X, axis=0) > 0, np.asarray(fit.coef)
    residuals, centered = y - coefficients[0] - X @ coefficients[1:], (X - weights @ X)[:, varying]
    scales = np.sqrt(weights @ centered**2)
    slopes = coefficients[1:][varying] * scales
    gradient = (weights * residuals) @ centered / scales - penalty * (1 - l1_ratio) * slopes
    violations = np.where(
        slopes, abs(gradient - penalty * l1_ratio * np.sign(slopes)), abs(gradient) - penalty * l1_ratio
    )
    assert max(violations.max(), abs(weights @ residuals)) < 1e-11 * (1 + abs(slopes).sum())
    assert not coefficients[1:][~varying].any()


@pytest.mark.parametrize("formula", [FORMULA, "y ~ a * g + I(c > 0)", "y ~ 0 + a + g", "y ~ a + b | g + fold"])
def test_zero_l1_ratio_is_ridge(formula):
    data = build_table()
    fit, expected = bh.fit(formula, data, lasso=0.1, l1_ratio=0), bh.fit(formula, data, ridge=20)
    assert_allclose([*fit.coef.values(), fit.df_resid], [*expected.coef.values(), expected.df_resid], rtol=1e-10)


def test_predictions_do_not_depend_on_coding_or_shifts():
    data = build_table().with_columns(flag=pl.col("a") > 0.5)
    expected = bh.fit("y ~ b + g + flag", data, lasso=0.02).predict(data)
    recoded = data.with_columns(pl.col("flag").cast(pl.String), pl.col("b") + 1e9)
    fit = bh.fit("y ~ b + g + flag", recoded, lasso=0.02, levels={"g": ["r", "q", "p"]})
    assert_allclose(fit.predict(recoded), expected, atol=1e-6)


def test_counts_equal_repeated_rows():
    data = build_table()
    repeated = data[np.repeat(np.arange(len(data)), data["count"])]
    for formula in (FORMULA, "y ~ a + b"):
        actual = bh.fit_path(formula, data, freq="count", groups="fold").table()
        assert_allclose(actual, bh.fit_path(formula, repeated, groups="fold").table(), rtol=1e-9)


@ignore_warnings
@pytest.mark.parametrize("formula", [FORMULA, "y ~ a + b + offset(c)", "y ~ 0 + a + b"])
@pytest.mark.parametrize("folds", [{}, {"time": "day"}, {"groups": "fold"}])
def test_errors_from_sums_equal_errors_of_rows(formula, folds):
    data = build_table().with_columns(a=pl.when(pl.col("day") != 7).then("a"))
    actual = bh.fit_path(formula, data, 0.7, [0.05], weights="count", **folds).table()["rmse"]
    expected = bh.compare([formula], data, lasso=0.05, l1_ratio=0.7, weights="count", **folds)["rmse"]
    assert_allclose(actual, expected, rtol=1e-10)


def test_absorbed_errors_are_increases_in_within_rss():
    data, total = build_table(), 0
    for fold in range(4):
        training = data.filter(pl.col("fold") != fold)
        slope = bh.fit("y ~ a | g", training, lasso=0.1).coef["a"]
        residual = pl.col("y") - slope * pl.col("a")
        rss = ((residual - residual.mean().over("g")) ** 2).sum()
        total += data.select(rss).item() - training.select(rss).item()
    assert_allclose(bh.fit_path("y ~ a | g", data, penalties=[0.1], groups="fold").table()["mse"], total / len(data))


@pytest.mark.parametrize("formula", [FORMULA, "y ~ a + b + c"])
def test_auto_is_the_best_of_the_path_on_any_table(formula, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    data = build_table()
    data.write_csv(tmp_path / "data.csv")
    expected = bh.fit_path(formula, data).best
    for table in (data, tmp_path / "data.csv", [data[:70], data[70:]], dd.from_pandas(data.to_pandas(), npartitions=3)):
        assert_allclose(bh.fit(formula, table, lasso="auto").coef, expected.coef, atol=1e-10)


def test_date_predictor_gives_time_folds():
    data = build_table().with_columns(pl.col("day").cast(pl.Date))
    with pytest.warns(bh.BetahatWarning, match=r"follow the date predictor 'day'.*fit_path\(\)"):
        fit = bh.fit("y ~ a + b + c + day", data, lasso="auto")
    assert fit.lasso == bh.fit_path("y ~ a + b + c + day", data, time="day").best.lasso


def test_compare_tunes_within_training_folds():
    data, errors = build_table(), []
    for fold in range(4):
        training, test = data.filter(pl.col("fold") != fold), data.filter(fold=fold)
        errors.extend(test["y"].to_numpy() - bh.fit_path(FORMULA, training, groups="fold").best.predict(test))
    actual = bh.compare([FORMULA], data, lasso="auto", groups="fold")["rmse"]
    assert_allclose(actual, np.sqrt(np.mean(np.square(errors))))


def test_save_update_and_merge(tmp_path):
    data = build_table()
    fit = bh.fit(FORMULA, data, lasso="auto", l1_ratio=0.8)
    fit.save(tmp_path / "model.json")
    for loaded in (bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert (loaded.lasso, str(loaded)) == (fit.lasso, str(fit))
    first, second = (bh.fit(FORMULA, rows, lasso=0.1) for rows in (data[:90], data[90:]))
    for merged in (first.update(data[90:]), bh.merge([first, second])):
        assert_allclose(merged.coef, bh.fit(FORMULA, data, lasso=0.1).coef, atol=1e-12)
    updated, streamed = fit.update(data), bh.fit(FORMULA, iter([data, data]), lasso="auto", l1_ratio=0.8)
    assert "corrected AIC" in str(updated.notes)
    assert updated.lasso == pytest.approx(streamed.lasso)


def test_no_inference_but_output_works(tmp_path):
    fit = bh.fit(FORMULA, build_table(), lasso=0.15)
    assert fit.coef["c"] == 0
    assert np.isnan(fit.table().select("se", "p").to_numpy()).all()
    assert "lasso penalty 0.15" in str(fit)
    assert fit.plot().data
    fit.report(tmp_path / "report.html")
    for call in (fit.anova, fit.loo_rmse, lambda: fit.test("a = 0"), lambda: fit.with_vcov("HC1")):
        with pytest.raises(bh.BetahatError, match="lasso fit selects"):
            call()


@ignore_warnings
@pytest.mark.parametrize("formula", ["y ~ 1", "I(0 * y) ~ a", "y ~ I(0 * a)"])
def test_degenerate_models_have_a_path(formula):
    path = bh.fit_path(formula, build_table())
    assert path.table()["nonzero"].max() == 0
    assert path.plot().data
    assert "lasso" in str(path.best)


def test_plot_escapes_names():
    figure = bh.fit_path("y ~ `<b>a` + b", build_table().rename({"a": "<b>a"})).plot()
    assert [trace.name for trace in figure.data if trace.showlegend] == ["b", "&lt;b&gt;a"]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (bh.fit, {"lasso": -1}, "lasso= must be"),
        (bh.fit, {"lasso": 1, "l1_ratio": 2}, "from 0 to 1"),
        (bh.fit, {"l1_ratio": 0.5}, "needs a penalty"),
        (bh.fit, {"lasso": 1, "ridge": 1}, "cannot be combined"),
        (bh.fit, {"lasso": "auto", "subset": "day < 6"}, "uses 10 folds"),
        (bh.fit_path, {"penalties": [1, 0]}, "positive numbers"),
        (bh.fit_path, {"penalties": "many"}, "positive numbers"),
    ],
)
def test_invalid_options(function, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        function(FORMULA, build_table(), **options)


def test_command_line_flags(tmp_path):
    build_table().write_csv(path := tmp_path / "data.csv")
    result = CliRunner().invoke(main, ["fit", str(path), FORMULA, "--lasso", "auto", "--l1-ratio", "0.5", "--json"])
    assert json.loads(result.stdout)["lasso"] == pytest.approx(bh.fit(FORMULA, path, lasso="auto", l1_ratio=0.5).lasso)
