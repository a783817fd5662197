"""Influence measures against explicit leave-one-out refits, and the rows that unusual() returns."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.assertions import assert_same_table
from support.tables import build_log_linear_table

import betahat as bh

DATA = build_log_linear_table()


def test_leave_one_out_matches_refits():
    data, formula = DATA[:25], "y ~ x + g + offset(z)"
    fit = bh.fit(formula, data, weights="w")
    refits = [bh.fit(formula, pl.concat([data[:i], data[i + 1 :]]), weights="w") for i in range(25)]
    errors = np.array([data["y"][i] - refit.predict(data[i])[0] for i, refit in enumerate(refits)])
    assert fit.loo_rmse() == pytest.approx(np.sqrt(np.average(errors**2, weights=data["w"])))
    shifts = [(fit.coef["x"] - refit.coef["x"]) / (fit.se["x"] * refit.sigma / fit.sigma) for refit in refits]
    assert_allclose(fit.influence(dfbetas=True)["dfbetas_x"], shifts)


def test_leverage_one():
    fit = bh.fit("y ~ x + lone", DATA.with_columns(lone=pl.int_range(90) == 7))
    with pytest.warns(bh.BetahatWarning, match="1 row with leverage 1"):
        assert fit.influence()["cooks_d"].is_nan().arg_true().to_list() == [7]
    with pytest.warns(bh.BetahatWarning, match="leverage 1"):
        assert np.isnan(fit.loo_rmse())
    assert fit.unusual(1).row(0)[:2] == (7, "It alone fixes a coefficient (leverage 1), so an error in it cannot show.")


@pytest.mark.filterwarnings("ignore:Dropped 1 row")
@pytest.mark.parametrize("form", ["polars", "pandas", "arrow", "lists", "arrays", "chunks", "csv"])
def test_unusual_rows_are_the_original_ones(form, tmp_path):
    data = DATA.with_columns(reason=pl.lit("mine"), day=pl.date(2024, 1, 1) + pl.duration(days=pl.int_range(90)))
    data[3, "x"], data[40, "y"], data[70, "x"], data[70, "h"] = None, 30.0, 12.0, None
    data.write_csv(path := tmp_path / "rows.csv")
    forms = {
        "polars": lambda: data,
        "pandas": lambda: data.to_pandas().set_axis(range(500, 590)),
        "arrow": data.to_arrow,
        "lists": lambda: data.to_dict(as_series=False),
        "arrays": lambda: {column.name: column.to_numpy() for column in data},
        "chunks": lambda: [data[:50], data[50:]],
        "csv": lambda: path,
    }
    fit = bh.fit("y ~ x + z", forms[form]())
    unusual = fit.unusual(2).sort("row")
    assert unusual["row"].to_list() == [40, 70]
    assert "standard deviations above the fit" in unusual["reason"][0]
    assert "predictors are extreme" in unusual["reason"][1]
    unusual = unusual.drop("index", strict=False)
    assert unusual[:, 7:].with_columns(pl.col("day").cast(pl.Date)).rows() == data[[40, 70]].rows()
    assert_same_table(unusual[:, 2:7], fit.influence()[[40, 70]])
    assert fit.influence()["leverage"].is_nan().arg_true().to_list() == [3]


@pytest.mark.parametrize("k", [0, 1.5, True])
def test_unusual_rejects_invalid_k(k):
    with pytest.raises(bh.BetahatError, match="whole number"):
        bh.fit("y ~ x", DATA).unusual(k)
