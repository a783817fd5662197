"""with_coef and condition refer to the reported columns, not to the internal ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.tables import build_log_linear_table

import betahat as bh

DATA = build_log_linear_table()


@pytest.mark.parametrize("right", ["0 + {} + g", "0 + {} * g", "z:{} + z", "{} * g"])
def test_with_coef_uses_the_reported_raw_powers(right):
    raw, reference = (bh.fit("y ~ " + right.format(x), DATA) for x in ("poly(x, 1, raw=True)", "x"))
    theta = np.arange(1.0, len(raw.coef) + 1)
    assert_allclose(raw.with_coef(theta).predict(DATA), reference.with_coef(theta).predict(DATA))
    assert_allclose(raw.with_coef(theta).gradient, reference.with_coef(theta).gradient)
    assert raw.condition == pytest.approx(reference.condition)
