from fractions import Fraction
from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.assertions import assert_same_fit
from support.exact import solve_normal_equations
from support.fits import detach_rows, ignore_warnings

import betahat as bh


def build_table(row_count=600):
    """The three thirds differ in the range of x, and in their levels."""
    rng, third = np.random.default_rng(1), np.arange(row_count) * 3 // row_count
    x, z = rng.uniform(-third, 10 + 4 * third), rng.normal(third, 1 + third)
    g = np.array(["d", "c", "b", "a"])[third + rng.integers(0, 2, row_count)]
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "g": g,
            "h": rng.choice(["p", "q", "r"], row_count),
            "store": rng.integers(0, 12, row_count) + 8 * third,
            "w": rng.uniform(0.5, 2, row_count),
            "count": rng.integers(0, 4, row_count),
            "y": np.sin(x) + x * z / 5 + (g == "b") + rng.normal(size=row_count),
        }
    )


def split_in_thirds(data):
    return list(data.iter_slices(len(data) // 3))


assert_equivalent = partial(assert_same_fit, rtol=1e-9, equal_attributes=["n_dropped"])


FIXED_BASES = [
    ("y ~ x * g + z", {}),
    ("y ~ 0 + g + C(h, contrast='sum'):x + offset(z)", {"weights": "w", "freq": "count"}),
    ("y ~ x + bins(z, edges=[0, 1]) | store + h", {"weights": "w"}),
    ("y ~ g * poly(x, 4, raw=True) + poly(z, 2, raw=True)", {"weights": "w"}),
    ("y ~ poly(x, 2, raw=True) * poly(z, 2, raw=True) | store", {}),
    ("y ~ 0 + poly(x, 3, raw=True) + x:poly(z, 2, raw=True)", {}),
    ("y ~ ns(x, knots=[3, 6], boundary=[0, 10]) + rbf(z, centers=[0, 2])", {}),
    ("y ~ poly(x, 2, raw=True) + g", {"ridge": 3}),
]
REFITTED_BASES = [
    ("y ~ bs(x, knots=[3, 5, 5, 7]) * h + z", {"weights": "w"}),
    ("y ~ 0 + bs(x, knots=[4], degree=2) + bs(z)", {}),
    ("y ~ x + bs(x, knots=[3, 6]) | store", {}),
    ("y ~ poly(x, 5) * h + poly(z, 2)", {"freq": "count"}),
    ("y ~ center(x) * scale(z) + g", {}),
]


@ignore_warnings
@pytest.mark.parametrize(("formula", "options"), FIXED_BASES + REFITTED_BASES)
def test_a_merge_equals_the_fit_of_all_rows(formula, options):
    data = build_table()
    full_fit = bh.fit(formula, data, **options)
    merged = bh.merge(detach_rows(bh.fit(formula, partition, **options)) for partition in split_in_thirds(data))
    for fit in (merged, detach_rows(merged)):
        assert_equivalent(fit, full_fit, rtol=1e-5 if "ridge" in options else 1e-9)
        assert_allclose(fit.residuals(data), full_fit.residuals(), atol=1e-5 if "ridge" in options else 1e-11)
    assert merged.notes == full_fit.notes


@ignore_warnings
@pytest.mark.parametrize(("formula", "options"), FIXED_BASES)
def test_an_update_equals_the_fit_of_all_rows(formula, options):
    first, second, third = split_in_thirds(build_table())
    updated = detach_rows(bh.fit(formula, first, **options)).update(second).update(iter([third]))
    full_fit = bh.fit(formula, build_table(), **options)
    assert_equivalent(updated, full_fit, rtol=1e-5 if "ridge" in options else 1e-9)
    assert updated.notes == full_fit.notes


def test_an_update_keeps_its_knots_and_warns_once():
    first, second, third = split_in_thirds(build_table())
    updated = bh.fit("y ~ ns(x, df=3)", first).update(second).update(third)
    knots, ends = np.quantile(first["x"], [1 / 3, 2 / 3]).tolist(), [first["x"].min(), first["x"].max()]
    explicit = bh.fit(f"y ~ ns(x, knots={knots}, boundary={ends})", build_table())
    assert_allclose(np.asarray(updated.coef), np.asarray(explicit.coef), rtol=1e-10)
    assert ["ns(x, df=3)" in note for note in updated.notes] == [True]
    # The new rows are training rows now, so they get no warning.
    assert_allclose(updated.predict(third), explicit.fitted()[400:], atol=1e-12)


def test_weighted_partitions_keep_the_first_basis_with_a_note():
    merged = bh.merge(bh.fit("y ~ poly(x, 3)", partition, weights="w") for partition in split_in_thirds(build_table()))
    assert_allclose(merged.fitted(), bh.fit("y ~ poly(x, 3)", build_table(), weights="w").fitted(), atol=1e-12)
    assert "poly(x, 3)" in merged.notes[0]


@ignore_warnings
def test_partitions_may_each_be_rank_deficient_and_have_missing_values():
    data = build_table(30).with_columns(z=pl.when(pl.col("store") % 5 > 0).then("z"))
    formula = "y ~ poly(x, 4, raw=True) + z + g"
    fits = [bh.fit(formula, partition) for partition in data.iter_slices(5)]
    assert all(fit.aliased for fit in fits)
    assert_equivalent(bh.merge(fits), bh.fit(formula, data))


@ignore_warnings
def test_a_row_at_a_time():
    data, formula = build_table(150), "y ~ poly(x, 3, raw=True) + g"
    data = data.sort("x")
    fit = bh.fit(formula, data[:1])
    for row in data[1:].iter_slices(1):
        fit = fit.update(row)
    assert_equivalent(fit, bh.fit(formula, data))
    assert_allclose(fit.residuals(), bh.fit(formula, data).residuals(), atol=1e-11)


@ignore_warnings
@pytest.mark.parametrize("convert", ["merge", "update", "stream"])
@pytest.mark.parametrize("origin", [0.0, 2000.0])
def test_far_apart_powers_keep_the_digits_that_they_claim(convert, origin):
    rng = np.random.default_rng(2)
    x = origin + np.concatenate([rng.uniform(0, 0.1, 20), rng.uniform(5, 40, 20)])
    data, formula = pl.DataFrame({"x": x, "y": np.sin(x) + rng.normal(size=40)}), "y ~ poly(x, 4, raw=True)"
    first = bh.fit(formula, iter([data[:20]]) if convert == "stream" else data[:20])
    fit = first.update(data[20:]) if convert == "update" else bh.merge([first, bh.fit(formula, data[20:])])

    rows = np.array([[*(Fraction(value) ** k for k in range(5)), Fraction(y)] for value, y in data.rows()])
    exact = np.array(solve_normal_equations((rows.T @ rows).tolist())[0], dtype=float)
    norms = np.linalg.norm(rows[:, :-1].astype(float), axis=0)
    error = np.linalg.norm((np.asarray(fit.coef) - exact) * norms) / np.linalg.norm(exact * norms)
    assert error < min(10 ** (0.5 - fit.digits), 1e-10)
    # A stream must sum raw powers. Ten digits are claimed up to a condition number of 1e10; this one's is 4e10.
    assert fit.digits > 10 or (convert == "stream" and fit.condition > 1e10)


def test_large_partitions_summed_in_float64():
    data, formula = build_table(240_000), "y ~ bs(x, knots=[3, 6]) + poly(z, 2, raw=True) + g"
    merged, full_fit = (
        bh.merge(detach_rows(bh.fit(formula, partition)) for partition in split_in_thirds(data)),
        bh.fit(formula, data),
    )
    assert_equivalent(merged, full_fit)
    assert full_fit.digits - 2 < merged.digits < 15


@ignore_warnings
def test_columns_and_terms_may_come_in_any_order():
    data = build_table().drop("store", "count")
    first, second, third = split_in_thirds(data)
    formula = "y ~ .**2 - x:w"
    fits = [bh.fit(formula, first), bh.fit(formula, second.select(reversed(data.columns))), bh.fit(formula, third)]
    assert_equivalent(bh.merge(fits), bh.fit(formula, data))
    fits = [bh.fit("y ~ poly(x, 2) * poly(z, 3) + g", first), bh.fit("y~g+poly(z,3)*poly(x,2)", data[200:])]
    assert_equivalent(bh.merge(fits), bh.fit(fits[0].formula, data))


@pytest.mark.parametrize("vcov", ["HC3", bh.Cluster("store"), bh.HAC(3)])
def test_robust_errors_are_recomputed_or_rejected(vcov, tmp_path):
    data, (first, second, third) = build_table(), split_in_thirds(build_table())
    second.write_csv(tmp_path / "second.csv")
    fit, full_fit = bh.fit("y ~ x + g", first, vcov=vcov), bh.fit("y ~ x + g", data, vcov=vcov)
    updated = fit.update(tmp_path / "second.csv").update(third.rename({"x": "X"}))
    assert_equivalent(updated, full_fit)
    assert_allclose(updated.residuals(), full_fit.residuals(), atol=1e-12)
    assert_equivalent(bh.merge([fit, bh.fit("y ~ x + g", data[200:], vcov=vcov)]), full_fit)
    (tmp_path / "second.csv").unlink()
    for stale in (
        lambda: detach_rows(fit).update(second),
        lambda: fit.update(iter([second])),
        lambda: updated.update(first),
        lambda: bh.merge([fit, detach_rows(fit)]),
    ):
        with pytest.raises(bh.BetahatError, match=r"with_vcov\('classical'\)"):
            stale()
    assert_equivalent(detach_rows(fit).with_vcov("classical").update(data[200:]).with_vcov(vcov, data=data), full_fit)


def test_rows_changed_in_place_are_detected():
    old, new = (
        {name: partition[name].to_numpy().copy() for name in "xy"} for partition in split_in_thirds(build_table())[:2]
    )
    updated = bh.fit("y ~ x", old).update(new)
    new["y"] += 1
    with pytest.raises(bh.BetahatError, match="changed"):
        updated.residuals()


def test_arrays_and_several_responses():
    data = build_table()
    X, y, w = data.select("x", "z").to_numpy(), data["y"].to_numpy(), data["w"].to_numpy()
    first = bh.fit_arrays(X[:99], y[:99], weights=w[:99])
    assert_equivalent(first.update((X[99:], y[99:], w[99:])), bh.fit_arrays(X, y, weights=w))
    for fit, rows in ((first, (X, y)), (bh.fit_arrays(X, y), (X, y, w))):
        with pytest.raises(bh.BetahatError, match=r"Only one .* has weights"):
            fit.update(rows)
    assert_equivalent(bh.fit("z + y ~ x", data[:99])["y"].update(data[99:]), bh.fit("y ~ x", data))


def test_no_new_rows_change_nothing():
    fit = bh.fit("y ~ poly(x, 2, raw=True) + g", build_table())
    assert_array_equal(np.asarray(fit.update(build_table()[:0]).coef), np.asarray(fit.coef))
    with pytest.warns(bh.BetahatWarning, match="Dropped 5 rows"):
        updated = fit.update(build_table()[:5].with_columns(g=None))
    assert_array_equal(updated.residuals(), [*fit.residuals(), *[np.nan] * 5])


def test_each_partition_may_have_different_categories():
    partitions = [partition.to_pandas().astype({"g": "category"}) for partition in split_in_thirds(build_table())]
    full_fit = bh.fit("y ~ g", build_table())
    assert_equivalent(bh.merge(bh.fit("y ~ g", partition) for partition in partitions), full_fit)
    assert_equivalent(bh.fit("y ~ g", partitions[0]).update(partitions[1:]), full_fit)


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("bs(x, df=5)", "explicit knots"),
        ("ns(x, knots=[5])", "and a boundary"),
        ("bins(x, 3)", "explicit edges"),
        ("rbf(x, 3)", "explicit centres"),
        ("center(x) + I(center(x)**2)", "write the numbers out"),
        ("I(x - mean(x))", "write the numbers out"),
        ("z:poly(x, 2)", "raw=True"),
    ],
)
def test_incompatible_bases_are_rejected(term, advice):
    with pytest.raises(bh.BetahatError, match=advice):
        bh.merge(bh.fit(f"y ~ {term}", partition) for partition in split_in_thirds(build_table()))


@ignore_warnings
def test_different_models_are_rejected():
    data = build_table()
    fit = bh.fit("y ~ x + store", data)
    for other, cause in [
        (bh.fit("y ~ x", data), "different models"),
        (bh.fit("y ~ 0 + x + store", data), "different models"),
        (bh.fit(fit.formula, data, weights="w"), "weights="),
        (bh.fit(fit.formula, data, ridge=1), "ridge="),
        (bh.fit(fit.formula, data, vcov="HC1"), "vcov="),
        (bh.fit(fit.formula, data.with_columns(store="g")), "type of column 'store'"),
        (bh.fit(fit.formula, data, levels={"store": range(40)}), "categorical"),
        ("model.json", "list of one or more fits"),
    ]:
        with pytest.raises(bh.BetahatError, match=cause):
            bh.merge([fit, other])
    with pytest.raises(bh.BetahatError, match="dot covers 'z'"):
        bh.merge([bh.fit("y ~ .", data), bh.fit("y ~ .", data.drop("z"))])
    with pytest.raises(bh.BetahatError, match="'x' holds dates in the new rows"):
        fit.update(data.with_columns(pl.col("store").cast(pl.Date).alias("x")))
