"""The formula language: against R's terms and formulaic's matrices, and on any text at all."""

import random
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support.fits import detach_rows

import betahat as bh

rng = np.random.default_rng(0)
DATA = {name: rng.uniform(1, 2, 90) for name in "yabc"} | {
    "f": rng.choice(["p", "q", "r"], 90),
    "g": rng.choice(["u", "v"], 90),
    "k": rng.integers(4, 7, 90).astype(float),
    "flag": rng.random(90) < 0.5,
}


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ a*b*c", "Intercept a b c a:b a:c b:c a:b:c"),
        ("y ~ (a + b + c)^2 - a:c", "Intercept a b c a:b b:c"),
        ("y ~ b:a + a - 1", "a b:a"),
        ("y ~ (a + b)/c", "Intercept a b a:b:c"),
        ("y ~ -1 + a + 1", "Intercept a"),
        ("y ~ a + a + a:a", "Intercept a"),
        ("y ~ . - f - g - k - flag", "Intercept a b c"),
        ("y ~ 0 + a + f + g", "a f[p] f[q] f[r] g[v]"),
        ("y ~ f/a", "Intercept f[q] f[r] f[p]:a f[q]:a f[r]:a"),
        ("y ~ f*g", "Intercept f[q] f[r] g[v] f[q]:g[v] f[r]:g[v]"),
        ("y ~ C(k) + flag", "Intercept C(k)[5] C(k)[6] flag[True]"),
        ("y ~ C(f,ref='r')", "Intercept C(f,_ref='r')[p] C(f,_ref='r')[q]"),
        ("y ~ log( `a` ) + I(b^2) + poly(c,2)", "Intercept log(a) I(b**2) poly(c,_2)[1] poly(c,_2)[2]"),
        ("y ~ 1", "Intercept"),
        ("y ~ 0", ""),
    ],
)
def test_names_and_order_are_those_of_r(formula, names):
    assert list(bh.fit(formula, DATA).coef) == [name.replace("_", " ") for name in names.split()]


@pytest.mark.parametrize(
    ("terms", "formulaic_terms"),
    [
        ("a*f*g + b", "a*f*g + b"),
        ("0 + f:g + a:g", "0 + f:g + a:g"),
        ("f/g/a", "f/g/a"),
        ("C(f, contrast='sum') * C(g, contrast='sum') * a", "C(f, contr.sum) * C(g, contr.sum) * a"),
        ("scale(a) + center(b):f + poly(c, 3)", "scale(a) + center(b):f + poly(c, 3)"),
        ("I(-a**2 + 2**-b / c * 3 - 1) + I(a > b)", "I(-a**2 + 2**-b / c * 3 - 1) + I(1.0 * (a > b))"),
        ("sin(2*pi*a) + log1p(b) + I(f == 'q')", "np.sin(2*np.pi*a) + np.log1p(b) + I(1.0 * (f == 'q'))"),
        ("bs(a, df=6) + bs(b, knots=[1.5], degree=2):g", "bs(a, df=6) + bs(b, knots=[1.5], degree=2):g"),
    ],
)
def test_coefficients_match_formulaic(terms, formulaic_terms):
    X = model_matrix(formulaic_terms, pd.DataFrame(DATA), context={"np": np}).to_numpy(float)
    expected = np.linalg.lstsq(X, DATA["y"])[0]
    fit = bh.fit(f"y ~ {terms}", DATA)
    assert_allclose(np.sort(fit.coef), np.sort(expected), rtol=1e-8)
    assert_allclose(fit.fitted(), X @ expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a +", r"Expected a column.*\n  y ~ a \+\n {9}\^"),
        ("y ~ flg", "no column 'flg'. Did you mean 'flag'"),
        ("y ~ a**2", r"I\(a\*\*2\).*poly\(a, 2\)"),
        ("y ~ logit(a)", "'logit' is not supported. Compute it as a column"),
        ("y ~ __import__('os')", "not supported"),
        ("y ~ y + a", "is the response"),
        ("y ~ log(f)", "used as a number.*text 'q'|used as a number.*text 'p'|used as a number.*text 'r'"),
        ("f ~ a", "used as a number"),
        ("y ~ log(a - 1.5)", r"log\(a - 1.5\) is not a finite number at row \d+, where a is 1"),
        ("y ~ poly(a, 100000)", "from 1 to 50"),
        ("y ~ poly(k, 3)", "needs 4 distinct values, but there are 3"),
        ("y ~ poly(a, b, 2)", "one column"),
        ("y ~ bs(a, dof=5)", "Did you mean 'df'"),
        ("y ~ bs(a, knots=[7])", "knot 7 is not inside"),
        ("y ~ log(poly(a, 2))", "term of its own"),
        ("y ~ C(f, ref='z')", "no level 'z'"),
        ("y ~ rbf(a, 900):rbf(b, 900)", "more than 10,000 columns"),
        ("y ~ I(exp(300 * a))", "change its units"),
        ("y ~ " + "(" * 99 + "a" + ")" * 99, "nested"),
        ("y ~ (" + "+".join("abcdefghijklmnopqrstuvwxz") + ")**20", "no column|more than 10,000 terms"),
    ],
)
def test_errors_name_the_cause(formula, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit(formula, DATA)


def test_too_many_terms_are_rejected():
    data = dict.fromkeys("abcdefghijklmnopqrstuvwxyz", DATA["a"]) | {"Y": DATA["y"]}
    with pytest.raises(bh.BetahatError, match="more than 10,000 terms"):
        bh.fit(f"Y ~ ({'+'.join('abcdefghijklmnopqrstuvwxyz')})**20", data)


def assert_fits_or_raises(formula, data=DATA, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bh.BetahatWarning)
        try:
            fits = bh.fit(formula, data, **options)
        except bh.BetahatError:
            return
        for fit in fits.values() if isinstance(fits, dict) else [fits]:
            assert "rows" in str(fit)
            is_used = ~np.isnan(fitted := fit.fitted())
            assert is_used.sum() == fit.n
            assert_allclose(fit.predict(data)[is_used], fitted[is_used], atol=1e-9)
            assert_allclose(detach_rows(fit).predict(data), fit.predict(data))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text() | st.text("yabf ~+-*/:^|().,=<>01e`'[]", max_size=14).map("y ~ {}".format))
def test_any_text_fits_or_raises_our_error(text):
    assert_fits_or_raises(text)


LEAVES = [
    "a",
    "b",
    "y",
    "f",
    "g",
    "k",
    "flag",
    ".",
    "pi",
    "0",
    "1",
    "2",
    "3",
    "1e999",
    "1.5",
    "'p'",
    "True",
    "[1.2, 1.5]",
    "[]",
]
CALLS = ["I", "log", "exp", "C", "poly", "bs", "ns", "bins", "rbf", "scale", "mean", "sd", "offset", ""]
KEYWORDS = ["", "", "", "raw=", "df=", "knots=", "edges=", "centers=", "width=", "ref=", "quantile=", "boundary="]


def extend_expression(parts):
    option = st.tuples(st.just(", "), st.sampled_from(KEYWORDS), st.sampled_from(LEAVES)).map("".join)
    call = st.tuples(
        st.sampled_from(CALLS), st.just("("), parts, st.lists(option, max_size=2).map("".join), st.just(")")
    )
    return (call | st.tuples(parts, st.sampled_from(["+", "+", "-", "*", ":", "/", "**", ">", "==", "|"]), parts)).map(
        "".join
    )


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(
    st.sampled_from(["c", "c", "log(c)", "c + y", "flag"]),
    st.recursive(st.sampled_from(LEAVES), extend_expression, max_leaves=4),
)
def test_any_grammatical_formula_fits_or_raises_our_error(left, right):
    assert_fits_or_raises(f"{left} ~ {right}")


PANEL = DATA | {
    "firm": np.arange(90) // 15,
    "day": np.datetime64("2024-01-01") + 20 * (np.arange(90) % 15),
    "sparse": np.where(np.arange(90) % 11, DATA["a"] - 1.2, np.nan),
}
# Each underscore is replaced by an expression.
TEMPLATES = """
    factor(_); as.factor(_); relevel(_, 'q'); C(_, Treatment('q')); C(_, Sum); C(_, min_count=_); np.log(_); log(_, _)
    Q(_); cbind(_, _); I(_ & _); I(_ | _); I(!_); I(not _ or _); I(_ %in% c(_, _)); I(_ in [_, _]); I(_ %in% _:_)
    I(_ %% _); ifelse(_, _, _); pmin(_, _); pmax(_); asinh(_); is.na(_); I(_ > _); I(_ < _ <= _); _ == _; year(_)
    quarter(_); month(_); weekday(_); hour(_); fourier(_, period=_, order=2); lag(_); lag(_, _); lead(_, k=_); diff(_)
    i(_); i(_, _); i(_, _, ref=_); s(_); s(_, k=_); s(_, k=4, by=_); poly(_, 2, raw=True); bins(_, 3); scale(_)
    offset(_); _[_]; _^_; _:_; _ * _; _ + _; _ - _; _ / _; (_); -_; [_ ~ _]
""".strip().replace("\n", ";").split(";")  # fmt: skip
PANEL_LEAVES = [*PANEL, *PANEL, "1", "2", "4", "0", "-1", "1.5", "1e999", "'p'", "'2024-03-01'", "TRUE", "T", "."]
FORMULA_TEMPLATES = ["y ~ _", "y ~ a + _", "y ~ 0 + _", "_ ~ a", "y ~ a | _", "y ~ _ | firm[b]", "y ~ _ | firm + f"]
FORMULA_TEMPLATES += ["y ~ a | firm[_]", "y ~ _ | b ~ c", "y ~ a | _ ~ _", "y ~ a | firm | b ~ _"]
FUZZED_OPTIONS = [{}, {}, {"missing": "impute"}, {"ridge": 1}, {"lasso": 0.01}, {"vcov": "CR2:firm"}, {"subset": "_"}]


def expand_template(template, generator, depth=2):
    def draw_expression(match):
        if not depth or generator.random() < (0.15 if depth == 2 else 0.7):
            return generator.choice(PANEL_LEAVES)
        return expand_template(generator.choice(TEMPLATES).strip(), generator, depth - 1)

    return re.sub(r"\b_\b", draw_expression, template)


def draw_panel_model(generator):
    options = generator.choice(FUZZED_OPTIONS)
    if "subset" in options:
        return "y ~ a + f", {"subset": expand_template("_", generator)}
    return expand_template(generator.choice(FORMULA_TEMPLATES), generator), options


def test_any_panel_formula_fits_or_raises_our_error():
    generator = random.Random(0)
    for _ in range(1000):
        formula, options = draw_panel_model(generator)
        assert_fits_or_raises(formula, PANEL, entity="firm", time="day", **options)
