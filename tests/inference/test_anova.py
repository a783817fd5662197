"""ANOVA tables and comparisons of nested fits against explicit refits."""

import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.assertions import assert_same_table
from support.tables import build_log_linear_table

import betahat as bh

DATA = build_log_linear_table()


@pytest.mark.filterwarnings("ignore:Dropped 1 aliased")
def test_an_empty_level_combination():
    data = DATA.filter((pl.col("g") != "c") | (pl.col("h") != "v"))
    fit = bh.fit("y ~ g * h", data)
    rss = {right: bh.fit(f"y ~ {right}", data).rss for right in ("g", "h", "g + h")}
    assert_allclose(fit.anova(2)["ss"][:3], [rss["h"] - rss["g + h"], rss["g"] - rss["g + h"], rss["g + h"] - fit.rss])
    assert fit.anova(2)["df"][:3].to_list() == [2, 1, 1]
    with pytest.raises(bh.BetahatError, match="empty cell"):
        fit.anova(3)
    assert list(fit.effects().filter(pl.col("effect").is_nan())["term"]) == [
        "g[c] at h[v]",
        "h[v] at g[c]",
        "g[c]:h[v]",
    ]


def test_kind_3_ignores_the_contrasts():
    assert_same_table(*(bh.fit(f"y ~ {g} * h + x", DATA).anova(3) for g in ("C(g, ref='c')", "C(g, contrast='sum')")))


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("right", ["{} * g + z", "0 + {} + g", "{} * z"])
def test_raw_powers_are_tested_as_reported(right, kind):
    raw = bh.fit("y ~ " + right.format("poly(x, 1, raw=True)"), DATA)
    reference = bh.fit("y ~ " + right.format("x"), DATA)
    assert_same_table(raw.anova(kind), reference.anova(kind))


def test_high_raw_powers_lose_no_digits():
    raw, orthogonal = (bh.fit(f"y ~ poly(x, 18, raw={raw}) + z", DATA) for raw in (True, False))
    assert_same_table(raw.anova(3), orthogonal.anova(3))
    assert_same_table(raw.vif(), orthogonal.vif())


def test_nested_fits_need_not_share_terms():
    small, large = bh.fit("y ~ x + offset(z)", DATA), bh.fit("y ~ poly(x, 2) + z | s", DATA)
    f = (small.rss - large.rss) / 6 / large.sigma**2
    assert bh.anova(large, small).row(1)[3:6] == pytest.approx((6, small.rss - large.rss, f))
    X, y = DATA["x", "z", "w"].to_numpy(), DATA["y"]
    assert bh.anova(bh.fit_arrays(X[:, 1:], y), full := bh.fit_arrays(X, y))["p"][1] == pytest.approx(full.p["x0"])


def test_nested_fits_follow_the_covariance():
    large = bh.fit("y ~ x + g", DATA, vcov=bh.Cluster("s"))
    assert bh.anova(bh.fit("y ~ x", DATA), large)["p"][1] == pytest.approx(large.test("g[b], g[c]").p)


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ z + w", DATA, {}, "not a special case"),
        ("log(y) ~ x + z", DATA, {}, "different responses"),
        ("y ~ x + z", DATA[1:], {}, "different rows"),
        ("y ~ x + z", build_log_linear_table(seed=1), {}, "differ in their rows"),
        ("y ~ x + z", DATA, {"weights": "w"}, "or weights"),
        ("y ~ x + z", DATA, {"ridge": 1}, "ridge"),
        ("y ~ poly(x, 2)", DATA, {"vcov": "HC1"}, "with terms added"),
    ],
)
def test_fits_that_are_not_nested(formula, data, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.anova(bh.fit("y ~ x", DATA), bh.fit(formula, data, **options))
