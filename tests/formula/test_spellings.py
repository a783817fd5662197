"""Formulas pasted from R, patsy and fixest."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
RECORD = json.loads(Path(__file__).with_name("spellings_r.json").read_text())
DATA = pl.DataFrame(RECORD["data"], strict=False).with_columns(pl.col("d").str.to_date())


@pytest.mark.parametrize("formula", RECORD["fits"])
def test_formula_matches_r_with_missing_values(formula):
    expected = RECORD["fits"][formula]
    # Small chunks mix complete ones with incomplete ones, which take different paths.
    for data in (DATA, list(DATA.iter_slices(5))):
        fit = bh.fit(formula, data, weights="w")
        assert fit.n == expected["n"]
        assert_allclose(list(fit.coef.values()), expected["coef"], rtol=1e-8)
        assert_allclose(fit.predict(data), np.array(expected["predictions"], dtype=float), rtol=1e-8)


@pytest.mark.parametrize(
    ("spelling", "canonical"),
    [
        ("C(g, Treatment('b'))", "C(g, ref='b')"),
        ("C(k, Treatment(reference=3))", "C(k, ref=3)"),
        ("C(g, Sum)", "C(g, contrast='sum')"),
        ("C(g, Sum(omit='a'))", "C(g, ref='a', contrast='sum')"),
        ("relevel(g, 'c')", "C(g, ref='c')"),
        ("np.log(z) + np.sqrt(k) + np.arcsinh(x)", "log(z) + sqrt(k) + asinh(x)"),
        ("ln(z) + Q('x') + np.sin(np.pi * w)", "log(z) + x + sin(pi * w)"),
        ("np.where(x > 0, np.minimum(z, 3), 0)", "ifelse(x > 0, pmin(z, 3), 0)"),
        ("splines::ns(z, knots=c(4), Boundary.knots=c(0, 10))", "ns(z, knots=[4], boundary=[0, 10])"),
        ("I(x > 0 or not z < 5 and k == 2)", "I((x > 0) | ((z >= 5) & (k == 2)))"),
        ("I(~(x > 0) & flag)", "I((x <= 0) & flag)"),
        ("I(g in ['a', 'c']) + I(k not in (1, 4))", "I(g %in% c('a', 'c')) + I(!(k %in% c(1, 4)))"),
        ("I(2 * k % 4)", "I((2 * k) %% 4)"),
        ("I(x > 0 | z < 5) | factor(g)", "I(x > 0 or z < 5) | g"),
    ],
)
def test_spelling_equals_canonical_form(spelling, canonical):
    actual, expected = (list(bh.fit(f"y ~ {terms}", DATA).coef.values()) for terms in (spelling, canonical))
    assert_allclose(actual, expected, rtol=1e-12)


def test_names_keep_the_spelling():
    names = list(bh.fit("y ~ np.log(z) + factor(g) + Q('x')", DATA).coef)
    assert names == ["Intercept", "np.log(z)", "factor(g)[b]", "factor(g)[c]", "x"]


@pytest.mark.parametrize("name", ["T", "F", "and", "or", "not", "in", "year", "Sum"])
def test_column_named_like_a_keyword(name):
    expected = bh.fit("y ~ x + I(x - 1 > 0) + w:x + I(x > 0 and x < 1)", DATA).coef.values()
    formula = f"y ~ {name} + I({name} - 1 > 0) + w:{name} + I({name} > 0 and {name} < 1)"
    assert_allclose(list(bh.fit(formula, DATA.rename({"x": name})).coef.values()), list(expected))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("lg(z)", r"'lg' is not supported\. Compute"),
        ("x or z", r"write I\(x or z\)"),
        ("x & z", r"write I\(x & z\)"),
        ("I(x in z)", "must be constants"),
        ("I(k %in% 1:1e9)", "at most 1,000"),
        ("I(g > 'a')", "not a date"),
        ("month(g)", "used as a date, but it has the text"),
        ("ifelse(x > 0, 1)", "a condition and two values"),
        ("relevel(k, 2)", "name of the baseline"),
        ("fourier(d, period=0)", "period must be a positive"),
    ],
)
def test_error_names_the_cause(terms, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit(f"y ~ {terms}", DATA)


def test_cbind_lists_responses():
    fits = bh.fit("cbind(y, log(w)) ~ x", DATA)
    assert {name: fit.coef for name, fit in fits.items()} == {
        name: fit.coef for name, fit in bh.fit("y + log(w) ~ x", DATA).items()
    }


def test_t_is_true_unless_a_column_has_exactly_that_name(tmp_path):
    data = DATA.rename({"x": "t"})
    expected = bh.fit("y ~ I(flag == TRUE) + t", data, subset="k > 1")
    bh.fit("y ~ I(flag == T) + t", data, subset="(k > 1) != F").save(tmp_path / "model.json")
    assert_allclose(bh.load(tmp_path / "model.json").predict(data), expected.predict(data))
    assert bh.fit("y ~ T", data).coef["T"] == bh.fit("y ~ t", data).coef["t"]
    with pytest.raises(bh.BetahatError, match="no column"):
        bh.fit("y ~ I(t * F)", data)
