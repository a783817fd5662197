"""The oracles are fits of tables that the tests impute and pool by hand, and explicit least squares."""

import pickle
from datetime import date, timedelta

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.sklearn import FormulaRegressor

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def build_table(row_count=240, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(1, 5, (2, row_count))
    g, store = rng.choice(3, row_count, p=[0.6, 0.3, 0.1]), rng.integers(8, 14, row_count)
    table = pl.DataFrame(
        {
            "y": x + z * g + store / 3 + rng.normal(size=row_count),
            "x": x,
            "z": z,
            "g": np.array(["a", "b", "c"])[g],
            "store": store,
            "flag": rng.random(row_count) < 0.5,
            "w": rng.uniform(0.5, 2, row_count),
            "count": rng.integers(1, 4, row_count),
        }
    )
    return table.with_columns(
        pl.when(pl.Series(rng.random(row_count) > 0.15)).then(name) for name in ("y", "x", "g", "store", "flag")
    )


def impute_by_hand(table, training):
    return table.with_columns(
        pl.col("x").fill_null(training.drop_nulls("y")["x"].mean()),
        pl.col("g", "store", "flag").cast(pl.String).fill_null("~"),
        x_missing=pl.col("x").is_null().cast(pl.Float64),
    )


TRAIN, TEST = build_table(), build_table(60, seed=1)


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"ridge": 0.5}, {"ridge": "auto"}, {"lasso": 0.01}, {"vcov": "HC3"}], ids=str
)
@pytest.mark.parametrize(
    "terms",
    [
        "x + z",
        "x * g + flag",
        "log(x) + C(store)",
        "poly(x, 2) + bs(z, df=4)",
        "bins(x, 3) + I(g == 'a')",
        "x + g | store",
    ],
)
def test_fit_equals_that_of_a_table_imputed_by_hand(terms, options):
    fit = bh.fit(f"y ~ {terms}", TRAIN, missing="impute", **options)
    expected = bh.fit(f"y ~ x_missing + {terms}", impute_by_hand(TRAIN, TRAIN), **options)
    assert (fit.n, fit.rank) == (TRAIN["y"].count(), expected.rank)
    assert_allclose(fit.predict(TEST), expected.predict(impute_by_hand(TEST, TRAIN)), rtol=1e-7)
    assert_allclose(fit.residuals(), expected.residuals(), atol=1e-7)
    if options.keys().isdisjoint(("ridge", "lasso")) and "|" not in terms:
        assert_allclose(fit.interval(TEST), expected.interval(impute_by_hand(TEST, TRAIN)), atol=1e-9)


def test_names_and_notes():
    fit = bh.fit("y ~ x + z + C(store) + flag", TRAIN, missing="impute")
    stores = [f"C(store)[{level}]" for level in (9, 10, 11, 12, 13, "(missing)")]
    assert list(fit.coef.keys()) == ["Intercept", "x", "z", *stores, "flag[True]", "flag[(missing)]", "is.na(x)"]
    counts, notes = TRAIN.drop_nulls("y").null_count().row(0, named=True), " ".join(fit.notes)
    assert f"Imputed {counts['x']} missing values with the training mean" in notes
    assert f"Imputed {counts['store'] + counts['flag']} missing values with the level '(missing)'" in notes
    assert f"Dropped {TRAIN['y'].null_count()} rows" in notes


def test_column_that_was_complete_gets_its_mean_and_no_indicator():
    fit = bh.fit("y ~ z", TRAIN, missing="impute")
    assert list(fit.coef.keys()) == ["Intercept", "z"]
    assert_allclose(fit.predict(pl.DataFrame({"z": [None]})), TRAIN["y"].mean())


def test_column_used_as_a_number_and_as_a_categorical():
    fit = bh.fit("y ~ store:z + C(store)", TRAIN, missing="impute")
    table = TRAIN.drop_nulls("y").with_columns(number=pl.col("store").fill_null(pl.col("store").mean()))
    assert_allclose(fit.rss, bh.fit("y ~ number:z + C(store)", table.with_columns(pl.col("store").fill_null(0))).rss)


def test_dates_keep_their_names_and_text_dates_are_imputed():
    days = [None if i % 7 == 0 else date(2020, 1, 1) + timedelta(200 * (i % 3)) for i in range(len(TRAIN))]
    table = TRAIN.with_columns(day=pl.Series(days))
    names = list(bh.fit("y ~ C(day)", table, missing="impute").coef.keys())
    assert list(names[1:]) == ["C(day)[2020-07-19]", "C(day)[2021-02-04]", "C(day)[(missing)]"]
    text_table = table.with_columns(pl.col("day").cast(pl.String))
    fits = [bh.fit("y ~ year(day)", each, missing="impute") for each in (table, text_table)]
    assert_allclose(*(np.asarray(fit.coef) for fit in fits))
    assert fits[0].n == TRAIN["y"].count()


def test_counts_equal_repeated_rows():
    formula, repeated = "y ~ x + C(store, min_count=55)", TRAIN[np.repeat(np.arange(len(TRAIN)), TRAIN["count"])]
    fit, expected = bh.fit(formula, TRAIN, freq="count", missing="impute"), bh.fit(formula, repeated, missing="impute")
    assert "C(store, min_count=55)[(other)]" in list(fit.coef.keys())
    assert_allclose(fit.interval(TEST), expected.interval(TEST))
    assert list(fit.notes) == list(expected.notes)


def test_subset_and_clusters_read_the_values_before_imputation():
    fit = bh.fit("y ~ x + g", TRAIN, missing="impute", subset="x > 2", vcov=bh.Cluster("store"))
    assert fit.n == len(TRAIN.drop_nulls(["y", "store"]).filter(pl.col("x") > 2))
    assert "is.na(x)" not in list(fit.coef.keys())


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"ridge": 2.0}, {"lasso": 0.05}], ids=str)
@pytest.mark.parametrize(
    "terms", ["x + g", "z * g + g * flag", "0 + C(g, contrast='sum'):z", "z | g", "z | store + g", "x | g[z]"]
)
def test_unseen_level_gets_the_training_average(terms, options):
    fit, rows = bh.fit(f"y ~ {terms}", TRAIN, missing="impute", **options), TEST[:9]
    weights = TRAIN.drop_nulls("y").group_by("g").agg(pl.col("w").sum() if "weights" in options else pl.len())
    predictions = [fit.predict(rows.with_columns(g=pl.lit(level, pl.String))) for level in weights["g"]]
    with pytest.warns(bh.BetahatWarning, match="unseen level .averaged. in 9 rows"):
        actual = fit.predict(rows.with_columns(g=pl.lit("new")))
    assert np.isfinite(actual).all()
    assert_allclose(actual, np.average(predictions, axis=0, weights=weights[:, 1]))


@pytest.mark.parametrize("formula", ["y ~ z + g", "y ~ z | g"])
def test_interval_of_an_unseen_level_is_that_of_the_average_row(formula):
    table = TRAIN.drop_nulls(["y", "g"])
    X = np.column_stack([table["z"], table["g"].to_dummies()])
    row, fit = np.append(4.5, X[:, 1:].mean(axis=0)), bh.fit(formula, table, missing="impute")
    reference = bh.fit("y ~ 0 + .", {"y": table["y"], **{f"x{i}": column for i, column in enumerate(X.T)}})
    expected = reference.interval({f"x{i}": [value] for i, value in enumerate(row)}, "confidence")
    assert_allclose(fit.interval({"z": [4.5, 4.5], "g": ["new", None]}, "confidence"), np.tile(expected, (2, 1)))


def test_row_that_needs_an_aliased_coefficient_is_predicted_without_an_interval():
    table = TRAIN.with_columns(z=pl.when(pl.col("x").is_not_null()).then("z"))
    with pytest.warns(bh.BetahatWarning, match="aliased coefficient is taken as zero in 1 row"):
        limits = bh.fit("y ~ x + z", table, missing="impute").interval({"x": [None, 2.0], "z": [3.0, 3.0]})
    assert np.isfinite(limits.to_numpy()).tolist() == [[True, False, False], [True, True, True]]


def test_empty_training_column_is_left_out_whatever_its_later_type():
    for dtype in (pl.Null, pl.Float64, pl.String):
        fit = bh.fit("y ~ z * pool", TRAIN.with_columns(pool=pl.lit(None, dtype)), missing="impute")
        assert any("only missing values (pool)" in note for note in fit.notes)
        assert_allclose(fit.predict(TEST.with_columns(pool=pl.lit("Ex"))), bh.fit("y ~ z", TRAIN).predict(TEST))


def test_empty_test_column_of_any_type_is_imputed():
    fit = bh.fit("y ~ x + g + C(store)", TRAIN, missing="impute")
    expected = fit.predict(TEST.with_columns(pl.when(False).then(name) for name in ("x", "g", "store")))
    assert np.isfinite(expected).all()
    for dtype in (pl.Null, pl.Float64, pl.String):
        assert_allclose(
            fit.predict(TEST.with_columns(**dict.fromkeys(("x", "g", "store"), pl.lit(None, dtype)))), expected
        )


@pytest.mark.parametrize("terms", ["z * {}", "z | {}"])
def test_min_count_pools_rare_and_unseen_levels(terms):
    codes = np.repeat([20, 100, 3, 4, 5, 6], [100, 120, 10, 4, 3, 3])
    table, new = (
        TRAIN.with_columns(y=pl.col("y").fill_null(0), k=codes),
        TEST[:4].with_columns(k=np.array([3, 4, 7, 20])),
    )
    fit = bh.fit("y ~ " + terms.format("C(k, min_count=10)"), table, weights="w")
    pooled = pl.col("k").replace([5, 6, 7], 4)
    expected = bh.fit("y ~ " + terms.format("C(k)"), table.with_columns(pooled), weights="w")
    assert_allclose(
        np.asarray(fit.coef),
        np.asarray(bh.fit(expected.formula, table.with_columns(pooled.replace(4, 999)), weights="w").coef),
    )
    assert_allclose(fit.interval(new), expected.interval(new.with_columns(pooled)))
    assert "Pooled 3 rare levels of C(k, min_count=10) as '(other)'." in fit.notes


def test_every_kind_of_table_and_saved_model_agrees(tmp_path):
    formula, new = "y ~ x * g + C(store, min_count=30)", TEST.with_columns(pl.col("g").replace("c", "new"))
    fit = bh.fit(formula, TRAIN, missing="impute")
    TRAIN.write_csv(tmp_path / "train.csv")
    fit.save(tmp_path / "model.json")
    tables = [
        tmp_path / "train.csv",
        list(TRAIN.iter_slices(7)),
        dd.from_pandas(TRAIN.drop("flag").to_pandas(), npartitions=3),
    ]
    others = [bh.fit(formula, table, missing="impute") for table in tables]
    for other in (*others, bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert (list(other.coef.keys()), list(other.notes)) == (list(fit.coef.keys()), list(fit.notes))
        assert_allclose(other.interval(new), fit.interval(new))


@pytest.mark.parametrize("options", [{}, {"ridge": 1.0}, {"weights": "w"}], ids=str)
@pytest.mark.parametrize("terms", ["x + z * g", "x + z | g"])
def test_cross_validation_scores_levels_of_the_test_fold_only(terms, options):
    # Each of the three groups is a fold, and has a level of its own.
    table = TRAIN.drop_nulls(["y", "x"]).with_columns(fold=pl.int_range(pl.len()) % 3)
    table = table.with_columns(g=pl.when(pl.col("z") > 4.3).then(pl.format("A{}", "fold")).otherwise("g"))
    result = bh.compare([f"y ~ {terms}"], table, folds=3, groups="fold", missing="impute", **options)
    parts = table.partition_by("fold")
    fits = [bh.fit(f"y ~ {terms}", parts[:i] + parts[i + 1 :], missing="impute", **options) for i in range(3)]
    errors = np.concatenate([part["y"].to_numpy() - fit.predict(part) for fit, part in zip(fits, parts, strict=True)])
    weights = pl.concat(parts)["w"] if "weights" in options else None
    assert result["n"][0] == len(table)
    # The penalty of a slope within a level is scaled by a variance over all folds.
    assert_allclose(
        result["rmse"][0], np.average(errors**2, weights=weights) ** 0.5, rtol=1e-3 if "ridge" in options else 1e-9
    )


def test_compare_inherits_imputation_and_keeps_the_rows_that_other_models_impute():
    fit = bh.fit("y ~ x + C(store)", TRAIN, missing="impute")
    result = bh.compare([fit, "y ~ store + g"], TRAIN)
    assert result["n"].to_list() == [TRAIN["y"].count()] * 2
    assert_allclose(result["rmse"][1], bh.compare(["y ~ store + g"], TRAIN, missing="impute")["rmse"][0])


def test_grouped_fits_impute_predictors_but_not_groups():
    table = bh.fit_by("y ~ x", TRAIN, by="g", missing="impute")
    filled = impute_by_hand(TRAIN.drop_nulls("g"), TRAIN.drop_nulls("g"))
    assert_allclose(table["estimate"], bh.fit_by("y ~ x + x_missing", filled, by="g")["estimate"])


def test_formula_regressor_imputes():
    table = TRAIN.drop_nulls("y")
    model = FormulaRegressor("x + g", missing="impute").fit(table.drop("y").to_pandas(), table["y"])
    assert_allclose(
        model.predict(TEST.drop("y").to_pandas()), bh.fit("y ~ x + g", TRAIN, missing="impute").predict(TEST)
    )


def test_effects_and_presentation_use_the_imputed_rows(tmp_path):
    fit = bh.fit("y ~ x * g + z", TRAIN, missing="impute")
    expected = bh.fit("y ~ x * g + z + x_missing", impute_by_hand(TRAIN, TRAIN))
    assert_allclose(fit.estimate_slopes("x")["se"], expected.estimate_slopes("x")["se"])
    assert_allclose(fit.estimate_contrasts("g")["estimate"], expected.estimate_contrasts("g")["estimate"])
    assert "is.na(x)" in str(fit)
    assert bh.fit("y ~ x + g", TRAIN, missing="impute").plot() is not None
    fit.report(tmp_path / "report.html")
    assert "is.na(x)" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("formula", "options", "name"),
    [("y ~ x", {"missing": "impute"}, "impute"), ("y ~ C(g, min_count=5)", {}, "min_count")],
)
def test_operations_that_cannot_refit_the_preprocessing_raise(formula, options, name):
    fit = bh.fit(formula, TRAIN, **options)
    for operation in (lambda: fit.update(TEST), lambda: bh.merge([fit, fit])):
        with pytest.raises(bh.BetahatError, match=f"{name}.* cannot be updated or merged"):
            operation()
    with pytest.raises(bh.BetahatError, match=f"{name}.* only once"):
        bh.fit(formula, TRAIN.iter_slices(50), **options)


@pytest.mark.parametrize(
    ("formula", "table", "missing", "message"),
    [
        ("y ~ x", TRAIN.filter(pl.col("x").is_null()), "drop", "no usable rows.*missing=.impute."),
        ("y ~ x", TRAIN.filter(pl.col("y").is_null()), "impute", r"no usable rows.*\(y: \d+\)"),
        ("y ~ x", TRAIN.with_columns(pl.col("x") / 0), "impute", "'x' is inf at row"),
        ("y ~ C(g, min_count=0.5)", TRAIN, "drop", "min_count must be a whole number"),
        ("y ~ 1 | x ~ z", TRAIN, "impute", "impute.* cannot be used with instruments"),
    ],
)
def test_errors(formula, table, missing, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit(formula, table, missing=missing)


def test_effects_separate_a_column_from_its_indicator():
    fit = bh.fit("y ~ x + z", TRAIN, missing="impute")
    assert_allclose(fit.effects()["effect"], [fit.coef[name] for name in ("x", "z", "is.na(x)")])


def test_intervals_with_unseen_levels_of_large_absorbed_effects(monkeypatch):
    row = pl.int_range(pl.len())
    table = build_table(6000).with_columns(worker=row % 600, firm=row % 541)
    fit = bh.fit("y ~ x | worker + firm", table, missing="impute")
    new = {"x": [None, 2.0, 2.0], "worker": [1, 1, -1], "firm": [2, -1, -1]}
    with pytest.warns(bh.BetahatWarning, match="leaves the interval undefined in 1 row"):
        limits = fit.interval(new, "confidence").to_numpy()
    assert np.isfinite(limits).tolist() == [[True] * 3, [True, False, False], [True] * 3]
    assert_allclose(
        fit.predict({"x": [table.drop_nulls("y")["x"].mean()], "worker": [-1], "firm": [-1]}),
        table["y"].mean() - fit.coef["is.na(x)"] * table.drop_nulls("y")["x"].is_null().mean(),
    )
    monkeypatch.setattr("betahat.estimation.row_maps._MAX_TABLE_ELEMENTS", 0)
    assert_allclose(fit.interval(new, "confidence"), limits)
