"""A boolean column equals the text true or false in any letter case, in Python and in SQL."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh

FRAME = pl.DataFrame({"flag": [True, True, False, False, False], "y": [9.0, 11.0, 1.0, 2.0, 3.0]})
GROUP_MEANS = [10, 10, 2, 2, 2]


@pytest.mark.parametrize("condition", ["flag == 'true'", "flag == 'TRUE'", "flag != 'false'", "flag in ('true', 'x')"])
@pytest.mark.parametrize("is_file", [False, True])
def test_condition_selects_the_true_rows(condition, is_file, database, tmp_path):
    FRAME.write_csv(tmp_path / "rows.csv")
    data = tmp_path / "rows.csv" if is_file else FRAME
    fit = bh.fit(f"y ~ I({condition})", data)
    assert_allclose(fit.coef, [2, 8])
    assert_allclose(np.ravel(database.predict_rows(fit, FRAME)), GROUP_MEANS)
    assert_allclose(bh.fit("y ~ 1", data, subset=condition).coef, [10])


def test_letter_case_is_significant_in_a_text_column():
    table = {"flag": ["true", "true", "TRUE", "no", "no"], "y": FRAME["y"]}
    assert_allclose(bh.fit("y ~ I(flag == 'true')", table).coef, [2, 8])
