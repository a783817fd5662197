"""Labels in files: codes that look like numbers, and declared level orders."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import betahat as bh

CODES = {"code": ["038", "38", "7", "038", "38", "7"], "y": [10.0, 1, 2, 12, 3, 2]}


@pytest.mark.parametrize(("code", "expected"), [("038", [2, 9]), ("38", [6.5, -4.5])])
def test_a_comparison_with_text_keeps_the_spelling_of_a_csv_column(tmp_path, code, expected):
    path = tmp_path / "codes.csv"
    pd.DataFrame(CODES).to_csv(path, index=False)
    fit = bh.fit(f"y ~ I(code == '{code}')", path)
    assert np.asarray(fit.coef) == approx(expected)
    fit.save(tmp_path / "model.json")
    predictions = [expected[0] + expected[1] * (value == code) for value in CODES["code"]]
    for data in (path, CODES):
        assert bh.load(tmp_path / "model.json").predict(data) == approx(predictions)


def test_a_level_order_that_cannot_be_read_without_pyarrow_is_noted(tmp_path, monkeypatch):
    path = tmp_path / "codes.parquet"
    pd.DataFrame(CODES).astype({"code": pd.CategoricalDtype(["7", "38", "038"], ordered=True)}).to_parquet(path)
    fit = bh.fit("y ~ code", path)
    assert list(fit.coef)[1:] == ["code[38]", "code[038]"] and not fit.notes
    monkeypatch.setattr("betahat.sources.files.columnar.find_spec", lambda name: None)
    assert "The levels of 'code' are sorted" in " ".join(bh.fit("y ~ code", path).notes)
