"""Tests, effects and diagnostics under frequencies, absorbed effects, ridge and several responses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.assertions import assert_same_table
from support.tables import build_log_linear_table

import betahat as bh

DATA = build_log_linear_table()
REPEATED = DATA[np.repeat(np.arange(len(DATA)), DATA["k"])]


def test_counts_act_as_repeated_rows():
    counted, repeated = (bh.fit("y ~ x * g + z", d, weights="w", freq=k) for d, k in ((DATA, "k"), (REPEATED, None)))
    for method in ("anova", "vif", "effects"):
        assert_same_table(getattr(counted, method)(), getattr(repeated, method)())
    assert_same_table(counted.influence(dfbetas=True), repeated.influence(dfbetas=True)[DATA["k"].cum_sum() - 1])
    assert counted.loo_rmse() == pytest.approx(repeated.loo_rmse())
    assert_same_table(counted.check()[[0, 1, 2, 4, 5]], repeated.check()[[0, 1, 2, 4, 5]])


def test_absorbed_levels_act_as_dummies():
    absorbed, dummies = (bh.fit(f, DATA, weights="w", vcov="HC3") for f in ("y ~ x * g | s + h", "y ~ s + h + x * g"))
    for kind in (1, 2, 3):
        assert_same_table(absorbed.anova(kind), dummies.anova(kind)[2:])
    assert_same_table(absorbed.effects(), dummies.effects()[5:])
    influence = absorbed.influence(dfbetas=True)
    assert_same_table(influence, dummies.influence(dfbetas=True)[influence.columns])
    assert_same_table(absorbed.check()[[0, 2, 3, 5]], dummies.check()[[0, 2, 3, 5]])


def test_several_responses():
    fits, single = bh.fit("y + log(w) ~ x + g", DATA), bh.fit("log(w) ~ x + g", DATA)
    for method in ("anova", "effects", "influence", "check", "unusual"):
        assert_same_table(getattr(fits["log(w)"], method)(), getattr(single, method)())
    assert_same_table(bh.compare([fits["log(w)"]]), bh.compare([single]))


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0 + x", "y ~ 0 + g", "y ~ 1 | s", "y ~ bins(x, 3) + rbf(z, w, 2)"])
def test_minimal_and_basis_models(formula):
    fit = bh.fit(formula, DATA)
    assert fit.anova(3)["ss"][-1] == fit.rss
    assert fit.influence()["leverage"].sum() == pytest.approx(fit.rank)
    assert (fit.vif()["vif"] > 1 - 1e-9).all()
    assert fit.effects().columns == ["term", "effect", "lower", "upper", "unit", "text"]
    assert (len(fit.check()), len(fit.unusual(500))) == (6, 90)


def test_ridge_has_no_tests():
    fit = bh.fit("y ~ x + z", DATA, ridge=5)
    for call in (fit.anova, lambda: fit.test("x"), lambda: fit.influence(dfbetas=True)):
        with pytest.raises(bh.BetahatError, match="ridge"):
            call()
    assert_allclose(fit.effects()["effect"], np.asarray(fit.coef)[1:])
    assert fit.effects()["lower"].is_nan().all()
    assert_same_table(fit.check(), bh.fit("y ~ x + z", DATA).check())


def test_automatic_ridge_of_a_stream_minimises_gcv():
    def compute_gcv(fit):
        return fit.rss / (fit.n - fit.influence(data=DATA)["leverage"].sum()) ** 2

    best = bh.fit("y ~ x + z + w + s", iter([DATA]), ridge="auto")
    assert all(
        compute_gcv(best) < compute_gcv(bh.fit(best.formula, DATA, ridge=best.ridge * factor))
        for factor in (0.99, 1.01)
    )


@pytest.mark.filterwarnings("ignore:The fit is perfect")
def test_a_perfect_fit():
    fit = bh.fit("I(2 * x) ~ x + z", DATA)
    assert np.isnan(fit.test("z").p)
    assert fit.anova()["p"].is_nan().all()
    assert fit.influence()["cooks_d"].is_nan().all()
    assert not fit.check()["found"].any()
    assert len(fit.unusual(2)) == 2
