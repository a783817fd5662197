import json

import duckdb
import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

import betahat as bh
from betahat.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def build_table(seed, row_count=200):
    rng = np.random.default_rng(seed)
    x, g, w = rng.normal(size=row_count), rng.choice(["a", "b"], row_count), rng.integers(1, 4, row_count)
    return pl.DataFrame({"y": np.exp(x / 2 + rng.normal(size=row_count) / 3), "x": x, "g": g, "w": w})


TRAIN, TEST = build_table(0), build_table(1)


def run_cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("option", [None, "weights", "freq"])
@pytest.mark.parametrize("original_scale", [True, False])
def test_metrics_equal_scikit_learn(option, original_scale):
    fit = bh.fit("log(y) ~ x + g", TRAIN, **({option: "w"} if option else {}))
    observed, weights = (TEST["y"] if original_scale else TEST["y"].log()).to_numpy(), TEST["w"] if option else None
    predicted, lower, upper = fit.interval(TEST, level=0.8, original_scale=original_scale).to_numpy().T
    functions = {"rmse": root_mean_squared_error, "mae": mean_absolute_error, "r2": r2_score}
    expected = {name: function(observed, predicted, sample_weight=weights) for name, function in functions.items()}
    expected["coverage"] = np.average((lower <= observed) & (observed <= upper), weights=weights)
    expected |= {"n": TEST["w"].sum() if option == "freq" else len(TEST), "n_unscored": 0}
    for table in (TEST, list(TEST.iter_slices(17))):
        assert fit.compute_metrics(table, 0.8, original_scale) == pytest.approx(expected, rel=1e-12)


def test_r2_keeps_its_digits_under_a_large_mean():
    train, test = (table.with_columns((pl.col("y") * 64).round() / 64) for table in (TRAIN, TEST))
    shifted = bh.fit("y ~ x", train.with_columns(pl.col("y") + 2**30)).compute_metrics(
        test.with_columns(pl.col("y") + 2**30)
    )
    assert_allclose(shifted["r2"], bh.fit("y ~ x", train).compute_metrics(test)["r2"], rtol=1e-6)


def test_unscored_rows_are_counted_and_explained():
    fit, extra = (
        bh.fit("y ~ x + g", TRAIN),
        pl.DataFrame({"y": [None, 1.0, 1.0], "x": [0.0, None, 0.0], "g": ["a", "a", "z"]}),
    )
    with pytest.warns(bh.BetahatWarning, match="y is missing or not finite in 1 row"):
        metrics = fit.compute_metrics(pl.concat([TEST.drop("w"), extra]))
    assert metrics == pytest.approx(fit.compute_metrics(TEST) | {"n_unscored": 3})
    for table, message in (
        (extra, "No row can be scored.*unseen level"),
        (TEST.drop("y"), "no column 'y'"),
        (TEST[:0], "empty"),
    ):
        with pytest.raises(bh.BetahatError, match=message):
            fit.compute_metrics(table)


def test_penalised_fit_has_no_coverage():
    metrics = bh.fit("y ~ x", TRAIN, ridge=1).compute_metrics(TEST)
    assert np.isnan(metrics["coverage"])
    assert metrics["n"] == len(TEST)


def test_evaluate_prints_the_metrics(tmp_path):
    fit, model, data = bh.fit("log(y) ~ x", TRAIN), tmp_path / "model.json", tmp_path / "test.csv"
    fit.save(model)
    TEST.write_csv(data)
    printed = {name: float(value) for name, value in map(str.split, run_cli("evaluate", model, data).splitlines())}
    assert printed == pytest.approx(fit.compute_metrics(TEST), rel=1e-5)
    printed = json.loads(run_cli("evaluate", model, data, "--json", "--model-scale", "--level", 0.5))
    assert printed == pytest.approx(fit.compute_metrics(TEST, 0.5, False))


@pytest.mark.parametrize("penalty", [("--lasso", "auto"), ("--ridge", "auto"), ()], ids=str)
@pytest.mark.parametrize("split", ["random", "pools in test", "pools in training"])
def test_every_raw_ames_row_is_scored(shared, tmp_path, split, penalty):
    header, *lines = (shared / "data/real/ames_train.csv").read_text().splitlines()
    has_pool = np.array([line.split(",")[header.split(",").index("PoolQC")] != "NA" for line in lines])
    is_test = np.random.default_rng(0).permutation(len(lines)) < 365
    is_test = {"random": is_test, "pools in test": is_test | has_pool, "pools in training": is_test & ~has_pool}[split]
    train, test, model = tmp_path / "train.csv", tmp_path / "test.csv", tmp_path / "model.json"
    for path, mask in ((train, ~is_test), (test, is_test)):
        path.write_text("\n".join([header, *np.array(lines)[mask]]))
    run_cli("fit", train, "log(SalePrice) ~ . - Id", "--missing", "impute", *penalty, "--save", model)
    metrics = json.loads(run_cli("evaluate", model, test, "--json", "--model-scale"))
    assert (metrics["n"], metrics["n_unscored"]) == (is_test.sum(), 0)
    assert metrics["r2"] > 0.7
    query = run_cli("export", model, "--sql", "--table", "houses")
    with duckdb.connect() as database:
        database.read_csv(test, na_values="NA").create("houses")
        predictions = database.sql(query).order("Id").pl()["prediction"]
    expected = pl.read_csv(run_cli("predict", model, test).encode(), columns=["prediction"])["prediction"]
    assert_allclose(predictions, expected, rtol=1e-10, equal_nan=False)
