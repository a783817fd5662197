"""Linear hypotheses against the coefficient table and restricted fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.tables import build_log_linear_table

import betahat as bh

DATA = build_log_linear_table()


def test_one_hypothesis_is_a_row_of_the_table():
    fit = bh.fit("y ~ log(x) * g + I(z**2) + poly(w, 2)", DATA, vcov="HC2")
    for name in fit.coef:
        for text in (name, f"`{name}` == 0", f"-(2 * {name} + 1) / 2 = -.5e0"):
            test = fit.test(text)
            expected = [abs(fit.coef[name]), fit.se[name], fit.t[name] ** 2, fit.p[name]]
            assert_allclose([abs(test.estimate), test.se, test.f, test.p], expected, rtol=1e-9)
    assert str(fit.test("g[b]")).startswith("Hypothesis: g[b] = 0\nLeft less right: ")


def test_names_may_contain_any_symbol():
    data = {"y": DATA["y"], "a": DATA["x"], "b": DATA["z"], "a-b": DATA["w"], "1st, or = 2": DATA["k"]}
    fit = bh.fit("y ~ .", data)
    assert fit.test("a-b").estimate == pytest.approx(fit.coef["a-b"])
    for text in ("a - b", "`a`-`b`"):
        assert fit.test(text).estimate == pytest.approx(fit.coef["a"] - fit.coef["b"])
    assert fit.test("1st, or = 2 = 3").estimate == pytest.approx(fit.coef["1st, or = 2"] - 3)


def test_redundant_hypotheses_count_once():
    fit = bh.fit("y ~ x + z + w", DATA)
    chained, redundant = fit.test("x = z = w"), fit.test(["x = z", "z = w, w = x"])
    restricted = bh.anova(bh.fit("y ~ I(x + z + w)", DATA), fit)
    assert (chained.df, redundant.df, chained.estimate) == (2, 2, None)
    assert_allclose([chained.f, redundant.f], restricted["f"][1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("xx = 0", "no coefficient 'xx'. Did you mean 'x'"),
        ("g[d]", r"no coefficient 'g\[d\]'"),
        ("log(-x * x)", "undefined at the fit's coefficients"),
        ("g = 1", "no coefficient 'g'"),
        ("x / 0", "divides by zero"),
        ("x = x", "says nothing"),
        ("x = 1, x = 2", "contradict"),
        ("x > 0", "Expected"),
        ("", "Expected a coefficient"),
        ("(" * 99 + "x", "nested"),
        ([], "is text"),
        (3, "is text"),
    ],
)
def test_bad_hypotheses(text, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit("y ~ x + z + g", DATA).test(text)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + C(g)"])
@pytest.mark.parametrize("text", ["g", "C(g)", " C(g) = 0"])
def test_term_restricts_all_its_coefficients(formula, text):
    fit = bh.fit(formula, DATA, vcov="HC1")
    assert fit.test(text).f == pytest.approx(fit.anova()["f"][1])
    assert fit.test(f"{text}, x = 1").df == fit.anova()["df"][1] + 1


def test_single_restriction_has_interval():
    fit = bh.fit("y ~ x + z", DATA)
    test = fit.test("x", level=0.9)
    assert_allclose([test.lower, test.upper], fit.table(0.9).select("lower", "upper").row(1))
    assert fit.test("x, z").lower is None
    with pytest.raises(bh.BetahatError, match="method"):
        fit.test("x", method="score")


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("-x / (2 * I(z**2)) = 20", lambda a, b: -a / (2 * b) - 20),
        ("x * I(z^2)", lambda a, b: a * b),
        ("-x^2 + 2**I(z**2) = 3**2", lambda a, b: -(a**2) + 2**b - 9),
        ("exp(x) - 1 = log(sqrt(1 + I(z**2)**2))", lambda a, b: np.exp(a) - 1 - np.log(np.sqrt(1 + b**2))),
    ],
)
def test_delta_method_matches_complex_step_gradient(text, function):
    fit = bh.fit("y ~ x + I(z**2)", DATA, vcov="HC1")
    point, test = np.asarray(fit.coef)[1:], fit.test(text)
    gradient = [function(*(point + 1e-30j * step)).imag / 1e-30 for step in np.eye(2)]
    tangent = fit.test(f"{gradient[0]} * x + {gradient[1]} * I(z**2)")
    assert_allclose([test.estimate, test.se], [function(*point), tangent.se], rtol=1e-11)


@pytest.mark.filterwarnings("ignore:Dropped 1 aliased")
def test_aliased_columns():
    fit, reference = bh.fit("y ~ x + z + I(x + z) + w", DATA), bh.fit("y ~ x + z + w", DATA)
    with pytest.raises(bh.BetahatError, match="not estimable"):
        fit.test("x")
    assert fit.test("x - z").f == pytest.approx(reference.test("x - z").f)
    assert fit.test("x + I(x + z)").f == pytest.approx(reference.test("x").f)
    assert fit.anova(1)["df"].to_list() == [1, 1, 0, 1, 86]
    for kind in (2, 3):
        assert fit.anova(kind)["df"].to_list() == [0, 0, 0, 1, 86]
        assert fit.anova(kind)["f"][3] == pytest.approx(reference.t["w"] ** 2)
    assert_allclose(fit.vif()["vif"], [np.inf] * 3 + [reference.vif()["vif"][2]])
    assert fit.influence(dfbetas=True)["dfbetas_I(x + z)"].is_nan().all()
