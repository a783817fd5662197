"""Codes that look like numbers keep their levels in new rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import betahat as bh


@pytest.mark.parametrize("missing", ["", "NA"])
@pytest.mark.parametrize("other_codes", [["2"], ["a", "b", "c", "d"]])
@pytest.mark.parametrize("formula", ["y ~ C(code)", "y ~ 1 | code"])
def test_numeric_codes_match_in_a_file_with_missing_values(formula, other_codes, missing, tmp_path):
    codes = ["0.50", "0.75", "1.00", *other_codes]
    rows = "".join(f"{index + noise},{code}\n" for index, code in enumerate(codes) for noise in (-0.25, 0.25))
    (tmp_path / "train.csv").write_text("y,code\n" + rows)
    (tmp_path / "test.csv").write_text(f"id,code\n1,1.00\n2,{missing}\n3,0.50\n4,0.75\n")
    fit = bh.fit(formula, tmp_path / "train.csv")
    with pytest.warns(bh.BetahatWarning, match="missing"):
        assert_allclose(fit.predict(tmp_path / "test.csv"), [2, np.nan, 0, 1], atol=1e-12)
