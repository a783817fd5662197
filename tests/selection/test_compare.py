"""Cross-validation from fold sums, against fitting again without each fold."""

import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.selection.folds import ShuffledFolds

DATA = bh.datasets.diamonds().gather_every(150).with_columns(k=1 + pl.int_range(pl.len()) % 3)


def compute_refit_errors(formula, data, folds=5, seed=0, scale=True, **options):
    """Return each row's squared error."""
    fold, predicted = ShuffledFolds(folds, seed).assign_range(0, len(data)), np.empty(len(data))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bh.BetahatWarning)
        for is_held_out in (fold == fold_index for fold_index in range(folds)):
            fit = bh.fit(formula, data.filter(~is_held_out), **options)
            predicted[is_held_out] = fit.predict(data.filter(is_held_out), original_scale=scale)
    return (data["price"].to_numpy() - predicted) ** 2


def test_folds_are_balanced_shuffled_and_seeded():
    folds = ShuffledFolds(7, 0).assign_range(0, 1000)
    assert np.ptp(np.bincount(folds)) == 1
    assert np.array_equal(folds[123:523], ShuffledFolds(7, 0).assign_range(123, 400))
    assert (folds[7:] == folds[:-7]).mean() < 0.25
    assert (folds == ShuffledFolds(7, 1).assign_range(0, 1000)).mean() < 0.25


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("price ~ carat + depth", {}),
        ("price ~ 0 + carat + offset(100 * x)", {}),
        ("log(price) ~ log(carat) * cut + C(color, contrast='sum')", {"weights": "table"}),
        ("sqrt(price) ~ poly(carat, 3) + bins(depth, edges=[61, 62])", {"freq": "k"}),
        ("price ~ carat * cut | color + clarity", {"weights": "table"}),
        ("price ~ carat + x + cut", {"ridge": 20}),
        ("price ~ carat + x", {"ridge": "auto"}),
        ("price ~ carat + x + cut | color + clarity", {"ridge": "auto", "weights": "table"}),
        ("price ~ carat + I(2 * carat) + I(depth + 1e9)", {}),
    ],
)
def test_errors_are_those_of_refits(formula, options):
    weights = DATA[name] if (name := options.get("weights") or options.get("freq")) else None
    expected = np.sqrt(np.average(compute_refit_errors(formula, DATA, seed=4, **options), weights=weights))
    assert bh.compare([formula], DATA, 5, 4, **options)["rmse"][0] == pytest.approx(expected, rel=1e-7)


def test_differences_are_paired_by_row():
    formulas = ["price ~ carat", "log(price) ~ log(carat) + clarity"]
    table = bh.compare(formulas, DATA, 5, original_scale="mean")
    reference, logged = (compute_refit_errors(formula, DATA, scale="mean") for formula in formulas)
    rmse = np.sqrt([reference.mean(), logged.mean()])
    assert table["formula"].to_list() == formulas
    assert_allclose(table["difference"], rmse - rmse[1])
    assert_allclose(table["difference_se"], [np.std(reference - logged) / np.sqrt(len(DATA)) / rmse.sum(), 0])
    assert "aic" not in table.columns


def test_a_fold_for_each_row_is_leave_one_out():
    fit = bh.fit("log(price) ~ carat + depth", DATA[:40])
    table = bh.compare([fit], folds=40, original_scale=False)
    assert table["rmse", "aic"].row(0) == pytest.approx((fit.loo_rmse(), fit.aic))


@pytest.mark.parametrize("formula", ["price ~ carat + shop", "price ~ carat | shop", "price ~ shop:carat"])
@pytest.mark.parametrize("single_fold_level", ["a baseline", "z last"])
def test_a_level_of_one_fold_is_not_predicted(formula, single_fold_level):
    data = DATA.with_columns(shop=pl.col("cut").cast(str).str.to_lowercase())
    data[9, "shop"] = single_fold_level
    with pytest.warns(bh.BetahatWarning, match="Left 1 row out of every model"):
        table = bh.compare([formula, "price ~ carat"], data, 5)
    assert_allclose(table["rmse"] ** 2, [np.delete(compute_refit_errors(f, data), 9).mean() for f in table["formula"]])


def test_all_models_use_the_same_rows():
    data = DATA.clone()
    data[5, "depth"] = None
    with pytest.warns(bh.BetahatWarning, match=r"Dropped 1 row with missing values \(depth: 1\)") as caught:
        table = bh.compare(["price ~ carat", "price ~ . - k"], data, 5)
    assert len(caught) == 1
    assert table["n"].to_list() == [len(data) - 1] * 2
    data[5, "price"] = None
    assert table["rmse"][0] ** 2 == pytest.approx(np.nanmean(compute_refit_errors("price ~ carat", data)))


def test_the_form_of_the_table_changes_nothing(tmp_path):
    formulas = ["price ~ carat + cut", "log(price) ~ ns(carat, df=3)"]
    DATA.write_csv(path := tmp_path / "rows.csv")
    expected = bh.compare(formulas, DATA)[:, 1:]
    for data in ([DATA[:33], DATA[33:]], path, DATA.to_pandas()):
        assert_allclose(bh.compare(formulas, data, threads=2)[:, 1:], expected)
    assert_allclose(bh.compare([bh.fit(formula, DATA) for formula in formulas])[:, 1:], expected)
    arrays = bh.fit_arrays(DATA["carat", "x"].to_numpy(), DATA["price"], weights=DATA["table"])
    assert_allclose(bh.compare([arrays])[:, 1:], bh.compare(["price ~ carat + x"], DATA, weights="table")[:, 1:])


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "list of formulas"),
        (["price ~ x"], {"data": None}, "need a table"),
        (["price ~ x"], {"folds": 1}, "folds= must"),
        (["price ~ x"], {"seed": -1}, "seed= must"),
        (["price ~ x"], {"data": DATA[:4]}, "fill only 4"),
        (["price ~ x"], {"data": DATA[:0]}, "no usable rows"),
        (["price ~ x"], {"data": iter([DATA])}, "only once"),
        (["price ~ x", "carat ~ x"], {}, "different things"),
        (["price + carat ~ x"], {}, "one response"),
        ([bh.fit("price ~ x", DATA), bh.fit("price ~ x", DATA, weights="k")], {}, "same weights"),
        ([bh.fit("price ~ x", DATA), bh.fit("price ~ x", DATA[1:])], {"data": None}, "one table"),
    ],
)
def test_bad_comparisons(models, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.compare(models, **{"data": DATA} | options)
