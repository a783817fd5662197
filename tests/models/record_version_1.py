"""Write version-1/released: models, pickles and their results, as release 0.1.0 (commit 3d80a46) produces them.

Run it only with that commit on the import path. The files are never written again.
"""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import polars as pl

OUTPUT_DIRECTORY = Path(__file__).parent / "version-1" / "released"
FEATURES = ["x", "z", "w"]


def build_table(row_count=240):
    """Use no random generator, so that every NumPy release gives the same rows."""
    index = np.arange(row_count)
    x, z, noise = (index * 17 % 101) / 10 + 0.5, (index * 29 % 53) / 7, (index * 37 % 23 - 11) / 10
    columns = {
        "x": x,
        "z": z,
        "w": 1.0 + index % 4 / 2,
        "g": np.array(["a", "b", "c", "a", "a"])[index % 5],
        "firm": np.where(index < 236, index // 8, index),
        "year": 2001 + index % 8,
        "day": np.datetime64("2025-03-01") + index % 6,
        "hour": np.datetime64("2025-03-01T00:00", "us") + index % 5 * np.timedelta64(7, "h"),
        "wait": (index % 9).astype("timedelta64[D]").astype("timedelta64[ms]"),
        "dose": np.array([0.1, 0.2, 0.3], dtype=np.float32)[index % 3],
        "y": 20 + 2 * x - z + index % 3 + index // 8 % 4 + noise,
        "y2": x * z + noise,
    }
    return pl.DataFrame(columns)


def build_new_rows():
    return build_table(50).with_columns(pl.col("x") * 1.1)


def fit_models(bh):
    table = build_table()
    return {
        "ridge_categoricals": bh.fit("y ~ x + g + C(year)", table, ridge=30),
        "ridge_auto_interaction": bh.fit("y ~ x * g + z | firm", table, ridge="auto", weights="w"),
        "chained_comparison": bh.fit("y ~ z + I(2 < x < 5) + I(5 > x == 0)", table),
        "float32_comparison": bh.fit("y ~ z + I(dose > 0.2) + C(dose)", table),
        "date_levels": bh.fit("y ~ x + C(day) + wait | hour", table),
        "clustered_absorbed": bh.fit("y ~ x + z | firm + year", table, vcov=bh.Cluster("firm")),
        "two_way_absorbed": bh.fit("y ~ x + z | firm", table, vcov=bh.Cluster("firm", "year")),
        "hc1_absorbed": bh.fit("y ~ x + z | firm", table, vcov="HC1"),
    }


def fit_estimators(bh):
    from betahat.sklearn import Basis, FormulaRegressor, LinearRegression, Ridge

    table = build_table()
    X, y, targets = table[FEATURES].to_numpy(), table["y"].to_numpy(), table["y", "y2"].to_numpy()
    return {
        "linear_regression": LinearRegression().fit(X, y),
        "linear_regression_weighted": LinearRegression(fit_intercept=False).fit(X, targets, X[:, 2]),
        "linear_regression_positive": LinearRegression(positive=True).fit(X, y),
        "linear_regression_large": LinearRegression().fit(np.tile(X, (300, 1)), np.tile(y, 300)),
        "ridge": Ridge(alpha=[3.0, 40.0]).fit(X, targets),
        "ridge_partial": Ridge(alpha=3.0).partial_fit(X[:100], y[:100]).partial_fit(X[100:], y[100:]),
        "ridge_wide": Ridge().fit(build_wide_matrix(), y[:20]),
        "formula_regressor": FormulaRegressor("log(y) ~ ns(x, df=3) + g", vcov=bh.Cluster("firm")).fit(table, y),
        "formula_regressor_hac": FormulaRegressor("x + z", vcov=bh.HAC(2)).fit(table, y),
        "formula_regressor_ridge": FormulaRegressor("x + g", ridge=30).fit(table, y),
        "basis": Basis("bs(x, df=4) + poly(z, 2) + bins(w, 2) + x:g + C(day)").fit(table),
        "basis_matrix": Basis("0 + poly(x0, 2, raw=True) + scale(x1) + C(x2)").fit(X),
    }


def build_wide_matrix():
    return np.sin(np.arange(20 * 250).reshape(20, 250) ** 1.5)


def apply_estimator(name, estimator):
    rows = build_new_rows()
    X = rows if name.startswith("formula") or name == "basis" else rows[FEATURES].to_numpy()
    if name.startswith("basis"):
        return estimator.transform(X)
    return estimator.predict(build_wide_matrix() if name == "ridge_wide" else X)


def describe_fit(fit):
    return {
        "terms": list(fit.coef),
        "coef": list(fit.coef.values()),
        "se": list(fit.se.values()),
        "p": list(fit.p.values()),
        "statistics": [fit.n, fit.rank, fit.df_resid, fit.rss, fit.ridge or 0.0],
        "prediction": fit.predict(build_new_rows()).tolist(),
    }


def main():
    import betahat as bh

    warnings.simplefilter("ignore", bh.BetahatWarning)
    expected = {"fits": {}, "estimators": {}}
    for name, fit in fit_models(bh).items():
        fit.save(OUTPUT_DIRECTORY / f"{name}.json")
        (OUTPUT_DIRECTORY / f"{name}.pickle").write_bytes(pickle.dumps(fit))
        expected["fits"][name] = describe_fit(fit)
    for name, estimator in fit_estimators(bh).items():
        (OUTPUT_DIRECTORY / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        expected["estimators"][name] = apply_estimator(name, estimator).tolist()
    (OUTPUT_DIRECTORY / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
