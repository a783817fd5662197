"""Small inputs on which well-known regression tools go wrong. The values are exact, to seven digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import betahat as bh

i = np.arange(40)
e = (i * 37 % 23 - 11) / 10
u = (i * 17 % 41) / 4


def approximate_value(value):
    return pytest.approx(value, rel=6e-7)


def expect_warning(cause):
    return pytest.warns(bh.BetahatWarning, match=cause)


def test_large_offset():
    assert bh.fit("y ~ t", {"t": 1.75e9 + i, "y": 3 + 0.5 * i + e}).coef["t"] == approximate_value(0.5044653)


def test_mixed_units():
    data = {"money": 5e5 * u, "flag": i % 2, "y": 2e-6 * 5e5 * u + 5 * (i % 2) + e}
    assert bh.fit("y ~ money + flag", data).coef["flag"] == approximate_value(5.050881)


def test_tiny_units():
    fit = bh.fit("y ~ x + z", {"x": 1e-9 * u, "z": i, "y": 2 * u + 0.1 * i + e})
    assert (fit.coef["x"], fit.se["x"]) == approximate_value((2.033455e9, 3.623869e7))


def test_powers_of_a_year():
    fit = bh.fit("y ~ x + I(x**2) + I(x**3)", {"x": 1985 + i, "y": 0.002 * (i - 20) ** 3 + e})
    assert fit.predict({"x": [2024]}) == approximate_value([13.95702])


def test_integer_overflow():
    fit = bh.fit("y ~ x + I(x**2)", {"x": (2000 * i).astype("int32"), "y": 0.004 * i**2 + e / 10})
    assert fit.coef["I(x**2)"] == approximate_value(9.914832e-10)


def test_dummy_trap():
    data = {name: 1.0 * (i % 3 == k) for k, name in enumerate("abg")} | {"u": u, "y": 10 + u + 2 * (i % 3) + e}
    with expect_warning("g is a linear combination of Intercept, a, b"):
        fit = bh.fit("y ~ u + a + b + g", data)
    assert np.isnan(fit.coef["g"])
    assert fit.aliased == ("g",)


def test_empty_level_combination():
    a, b = 1.0 * (i % 3 == 1), 1.0 * (i % 3 == 2)
    with expect_warning("a:b is zero in every row"):
        fit = bh.fit("y ~ a * b", {"a": a, "b": b, "y": 5 + 2 * a + 3 * b + e})
    with expect_warning("not estimable"):
        assert np.isnan(fit.predict({"a": [1, 1], "b": [1, 0]})).tolist() == [True, False]


def test_unseen_level():
    fit = bh.fit("y ~ g", {"g": np.array(list("abc"))[i % 3], "y": 10 * (i % 3) + e})
    with expect_warning("unseen level.*'z' at row 0"):
        assert np.isnan(fit.predict({"g": ["z", "a"]})).tolist() == [True, False]


def test_mean_in_a_formula():
    fit = bh.fit("y ~ I(x - mean(x))", {"x": i, "y": 1 + 2 * i + e})
    assert fit.predict({"x": [35, 39]}) == approximate_value([71.04921, 79.06707])


def test_bins_on_new_rows():
    fit = bh.fit("y ~ bins(x, 2)", {"x": i, "y": 1 + 2 * i + e})
    assert fit.predict({"x": [30, 39]}) == approximate_value([59.95, 59.95])


def test_beyond_the_knots():
    with expect_warning("perfect"):
        fit = bh.fit("y ~ bs(x, df=5)", {"x": i, "y": 1 + 2 * i})
    with expect_warning("x is outside the training range"):
        assert fit.predict({"x": [45]}) == approximate_value([91])


def test_missing_values_in_different_rows():
    x, y, w = u.copy(), 1 + 2 * u + e, 1.0 + i % 4
    x[3] = y[8] = w[20] = np.nan
    with expect_warning("Dropped 3 rows"):
        fit = bh.fit("y ~ x", {"x": x, "y": y, "w": w}, weights="w")
    assert (fit.coef["x"], fit.n_dropped) == (approximate_value(2.030819), 3)
    assert np.flatnonzero(np.isnan(fit.residuals())).tolist() == [3, 8, 20]


def test_missing_value_in_new_rows():
    fit = bh.fit("y ~ x", {"x": u, "y": 50 + 2 * u + e})
    with expect_warning("x is missing"):
        assert_allclose(fit.predict({"x": [1, np.nan, 3]}), [51.84466, np.nan, 55.91275], rtol=1e-7)


def test_log_of_zero():
    y = np.exp(0.3 * u)
    y[5] = 0
    with pytest.raises(bh.BetahatError, match=r"log\(y\) .* row 5, where y is 0"):
        bh.fit("log(y) ~ x", {"x": u, "y": y})


def test_zero_weights():
    fit = bh.fit("y ~ x", {"x": u, "y": 1 + 2 * u + e, "w": 1.0 * (i < 10)}, weights="w")
    assert (fit.se["x"], fit.df_resid) == (approximate_value(0.07755231), 8)


def test_implicit_intercept():
    assert bh.fit("y ~ 0 + a + b", {"a": i % 2, "b": 1 - i % 2, "y": 100 + 0.3 * (i % 2) + e}).r2 == approximate_value(
        0.0542258
    )


def test_leverage_one():
    with expect_warning("leverage 1"):
        fit = bh.fit("y ~ x + s", {"x": u, "s": 1.0 * (i == 7), "y": 1 + 2 * u + e}, vcov="HC3")
    assert fit.se["x"] == approximate_value(0.03637155)
    assert np.isnan(fit.se["s"])


def test_columns_reordered():
    fit = bh.fit("y ~ a + b", {"a": u, "b": i, "y": 1 + 2 * u - 3 * i + e})
    assert fit.predict({"b": [30], "a": [2]}) == approximate_value([-85.07602])


def test_perfect_fit():
    with expect_warning("perfect"):
        fit = bh.fit("y ~ x + z", {"x": u, "z": i, "y": 3 + 2 * u})
    assert np.isnan(np.asarray(fit.p)).all()


def test_numbers_as_text():
    x = [str(k / 4) for k in range(150)]
    x[70] = "12 kg"
    with pytest.raises(bh.BetahatError, match="'12 kg' at row 70"):
        bh.fit("y ~ x", {"x": x, "y": np.arange(150.0)})


def test_dates():
    fit = bh.fit("y ~ t", {"t": np.datetime64("2025-03-01") + i, "y": 3 + 0.5 * i + e})
    assert fit.coef["t"] == approximate_value(0.5044653)
    assert "days since 1970" in fit.notes[0]


@pytest.mark.parametrize("level", ["F", "1"])
def test_single_level_in_a_file(tmp_path, level):
    colours = np.array([level, "G", "H"])[i % 3]
    y = 10 * (i % 3) + e
    (tmp_path / "new.csv").write_text(f"colour\n{level}\n{level}\n")
    predicted = bh.fit("y ~ colour", {"colour": colours, "y": y}).predict(tmp_path / "new.csv")
    assert predicted == approximate_value([y[colours == level].mean()] * 2)
