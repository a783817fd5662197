"""Absorbed effects that are eliminated iteratively, against their indicator columns and against fixest."""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat import limits
from betahat.estimation import levels
from betahat.estimation.fixed_effects import level_system, null_space
from betahat.inference.covariances import cluster_scores
from betahat.linalg import sparse_system

RECORD = json.loads((Path(__file__).parent / "panels_r.json").read_text())
FORMULA = "y ~ x + z | year + worker + firm"


@pytest.fixture
def always_iterate(monkeypatch):
    monkeypatch.setattr(levels, "MAX_EXPLICIT_LEVELS", 0)


def build_panel(graph, worker_count=150, firm_count=40, year_count=6):
    rng = np.random.default_rng(0)
    worker, year = np.divmod(np.arange(worker_count * year_count), year_count)
    steps = rng.integers(0, firm_count, len(worker))
    firm = {
        "random": steps,
        "ring": np.arange(len(worker)) % firm_count,
        "chain": worker * firm_count // worker_count + (steps % 7 == 0),
        "islands": worker % (firm_count // 4) * 4 + steps % 4,
    }[graph]
    x, z, noise = rng.standard_normal((3, len(worker))) + np.sin(firm)
    columns = {
        "worker": worker,
        "firm": firm,
        "year": year + 2000,
        "x": x + 50,
        "z": z,
        "g": rng.integers(0, 3, len(x)),
    }
    columns |= {"y": x - z + 3 * np.cos(worker) + noise + 100, "w": rng.uniform(0.2, 3, len(worker))}
    return pl.DataFrame(columns | {"cohort": worker % 9, "age": year - worker % 9}).sample(fraction=0.8, seed=0)


def build_indicators(data, effects):
    """An effect is some crossed columns and its slopes."""
    blocks = []
    for names, slopes in effects:
        codes = np.unique(data.select(names.split()).to_numpy(), axis=0, return_inverse=True)[1].ravel()
        indicators = np.eye(codes.max() + 1)[codes]
        blocks += [indicators, *(indicators * (data[name] - data[name].mean()).to_numpy()[:, None] for name in slopes)]
    return np.hstack(blocks)


@pytest.mark.parametrize("graph", ["random", "ring", "chain", "islands"])
@pytest.mark.parametrize(
    ("absorbed", "effects"),
    [
        ("firm + factor(worker)", [("firm", []), ("worker", [])]),
        ("year + worker + firm", [("year", []), ("worker", []), ("firm", [])]),
        ("worker + age + year", [("worker", []), ("age", []), ("year", [])]),
        ("worker + firm^g + cohort:year", [("worker", []), ("firm g", []), ("cohort year", [])]),
        ("worker[year]", [("worker", ["year"])]),
        ("firm[year, w] + worker[year] + year", [("firm", ["year", "w"]), ("worker", ["year"]), ("year", [])]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*with leverage 1 must fit exactly")
def test_fit_equals_projection_on_indicators(always_iterate, graph, absorbed, effects):
    data = build_panel(graph)
    fit, root = bh.fit(f"y ~ x + z | {absorbed}", data, weights="w"), data["w"].sqrt().to_numpy()
    vectors, singular_values, _ = np.linalg.svd(build_indicators(data, effects) * root[:, None], full_matrices=False)
    basis = vectors[:, singular_values > 1e-9]
    columns = data.select("x", "z", "y").to_numpy() * root[:, None]
    columns -= basis @ (basis.T @ columns)
    coefficients = np.linalg.lstsq(columns[:, :2], columns[:, 2])[0]
    residuals = columns[:, 2] - columns[:, :2] @ coefficients

    assert fit.df_resid == len(data) - basis.shape[1] - 2
    assert_allclose(np.asarray(fit.coef), coefficients, rtol=1e-11)
    assert fit.digits >= 10
    assert_allclose(fit.residuals(), residuals / root, atol=1e-8)
    assert_allclose(fit.predict(data), data["y"] - residuals / root, atol=1e-8)
    leverage = (basis**2).sum(axis=1) + (np.linalg.qr(columns[:, :2]).Q ** 2).sum(axis=1)
    assert_allclose(fit.influence()["leverage"], leverage, atol=1e-8)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("ignore:Dropped.*aliased", "ignore:The fit is perfect")
def test_slopes_on_large_numbers_keep_the_rank_and_the_aliases(seed):
    rng = np.random.default_rng(seed)
    data = build_panel(["random", "ring", "chain"][seed % 3], 40, rng.choice([4, 12, 40]), rng.choice([2, 3, 5]))
    data = data.with_columns(
        w=rng.lognormal(0, seed % 4, len(data)),
        b=1.0 * (pl.col("g") == 0),
        a=pl.col("worker").sin() * (pl.col("year") - 2000) + pl.col("firm").cos(),
    )
    effects = [("worker", ["year", *["b"] * (seed % 2)]), ("firm", ["year", "b"])]
    absorbed = " + ".join(f"{name}[{', '.join(slopes)}]" for name, slopes in effects)
    fit = bh.fit(f"y ~ a | {absorbed}", data, weights="w")
    assert fit.aliased == ("a",)
    assert fit.rank == np.linalg.matrix_rank(build_indicators(data, effects), 1e-9)
    assert_allclose(fit.residuals(), data["y"] - fit.predict(data), atol=1e-7)


@pytest.mark.parametrize("max_explicit_levels", [0, 500])
@pytest.mark.filterwarnings("ignore:Dropped.*missing values")
def test_fits_match_fixest(monkeypatch, max_explicit_levels):
    monkeypatch.setattr(levels, "MAX_EXPLICIT_LEVELS", max_explicit_levels)
    data = pl.DataFrame(RECORD["panel"], strict=False)
    for case in RECORD["cases"]:
        fit = bh.fit(case["formula"], data, vcov=case["vcov"], weights="w" if case["weighted"] else None)
        assert_allclose(np.asarray(fit.coef), case["coef"], rtol=1e-8, err_msg=str(case))
        assert_allclose(np.asarray(fit.se), case["se"], rtol=1e-6, err_msg=str(case))
        assert_allclose(fit.r2_within, case["r2_within"], rtol=1e-8, err_msg=str(case))


def test_within_r2_is_shown_only_with_absorbed_effects(tmp_path):
    data = build_panel("random")
    fit, plain = bh.fit("y ~ x | worker", data), bh.fit("y ~ x", data)
    assert f"{fit.r2_within:.4f}" in next(line for line in str(fit).splitlines() if "Within R²" in line)
    fit.report(tmp_path / "report.html")
    assert f"<b>{fit.r2_within:.4f}</b>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert np.isnan(plain.r2_within)
    assert "Within" not in str(plain)
    assert bh.fit("y ~ 1 | worker[year] + firm", data).r2_within == 0


def test_analyses_match_exact_elimination(monkeypatch):
    data, formula = build_panel("random"), "y ~ x + C(g) * z | worker + firm + year"
    expected = bh.fit(formula, data, weights="w")
    monkeypatch.setattr(levels, "MAX_EXPLICIT_LEVELS", 0)
    fit = bh.fit(formula, data, weights="w")

    assert fit.absorbed().drop("effect").equals(expected.absorbed().drop("effect"))
    assert_allclose(fit.absorbed()["effect"], expected.absorbed()["effect"], atol=1e-9)
    assert_allclose(fit.interval(data[:20]), expected.interval(data[:20]), rtol=1e-10)
    assert str(fit.check()) == str(expected.check())
    assert_allclose(fit.anova()["f"], expected.anova()["f"], rtol=1e-9)
    for vcov in ["HC0", "HC3", "cluster:firm", "cluster:cohort,firm", bh.HAC(2)]:
        assert_allclose(np.asarray(fit.with_vcov(vcov).se), np.asarray(expected.with_vcov(vcov).se), rtol=1e-9)
    for ridge in (3.0, "auto"):
        monkeypatch.setattr(levels, "MAX_EXPLICIT_LEVELS", 0)
        actual = np.asarray(bh.fit(formula, data, ridge=ridge).coef)
        monkeypatch.undo()
        assert_allclose(actual, np.asarray(bh.fit(formula, data, ridge=ridge).coef), rtol=1e-6)


def test_iteration_that_is_chosen_for_speed_keeps_the_results(monkeypatch):
    data, formula = build_panel("random", 1100, 40), "y ~ x + z | worker + firm"
    expected = bh.fit(formula, data)
    monkeypatch.setattr(levels, "_MAX_CHEAP_MEANS", 0)
    fit = bh.fit(formula, data)
    assert [len(each._result.estimate.equations.fixed_effects.terms) for each in (expected, fit)] == [1, 2]
    for vcov in "cluster:cohort", "cluster:firm,year", "CR2:cohort", "CR3:cohort":
        assert_allclose(fit.with_vcov(vcov).se, expected.with_vcov(vcov).se, rtol=1e-9)


@pytest.mark.parametrize("absorbed", ["worker + year", "year + worker"])
def test_coefficient_that_rests_on_one_cluster_given_the_effects_has_no_error(monkeypatch, absorbed):
    monkeypatch.setattr(levels, "MAX_EXPLICIT_LEVELS", 50)
    monkeypatch.setattr(levels, "_MAX_CHEAP_MEANS", 0)
    data = build_panel("random", 300, 40, 30).with_columns(
        a=pl.col("worker").sin() + pl.col("year").cos() + (pl.col("worker") == 7) * pl.col("z")
    )
    with pytest.warns(bh.BetahatWarning, match="a is NaN.*single cluster"):
        fit = bh.fit(f"y ~ x + a | {absorbed}", data, vcov="cluster:worker")
    assert len(fit._result.estimate.equations.fixed_effects.terms) == 2
    assert np.isfinite(fit.se["x"])


@pytest.mark.parametrize("vcov", ["cluster:firm", "cluster:worker", "cluster:firm,year"])
@pytest.mark.parametrize("absorbed", ["worker", "worker + firm[z]"])
def test_clustered_errors_from_whitened_rows_equal_those_from_level_sums(monkeypatch, vcov, absorbed):
    data, formula = build_panel("random", 1100, 40), f"y ~ x + C(g) | {absorbed}"
    actual = bh.fit(formula, list(data.iter_slices(2000)), vcov=vcov, weights="w")
    monkeypatch.setattr(cluster_scores, "_MAX_WHITENED_COLUMNS", 0)
    assert_allclose(actual.se, bh.fit(formula, data, vcov=vcov, weights="w").se, rtol=1e-9)


@pytest.mark.parametrize("graph", ["random", "ring", "chain"])
def test_columns_that_the_effects_absorb_are_aliased(graph):
    data = build_panel(graph, 6000, 900).with_columns(a=pl.col("firm").sin() + pl.col("worker").cos() + pl.col("year"))
    with pytest.warns(bh.BetahatWarning, match="2 aliased columns.*absorbed levels"):
        fit = bh.fit("y ~ x + a + z + I(z + sin(firm)) | year + worker + firm", data)
    expected = bh.fit(FORMULA, data)

    assert fit.aliased == ("a", "I(z + sin(firm))")
    assert fit.df_resid == expected.df_resid
    assert_allclose([fit.coef["x"], fit.coef["z"]], np.asarray(expected.coef), rtol=1e-11)


@pytest.mark.filterwarnings("ignore:Dropped.*aliased", "ignore:The fit is perfect")
def test_saturated_effects_converge():
    data = build_panel("random", 1000, 600).with_row_index()
    fit = bh.fit("y ~ g + x | worker + firm[z] + year + index", data)
    assert (fit.aliased, fit.df_resid) == (("g", "x"), 0)


def test_prediction_across_components_is_nan(always_iterate):
    fit = bh.fit(FORMULA, build_panel("islands"))
    rows = pl.DataFrame({"worker": [0, 0], "firm": [3, 4], "year": 2001, "x": 50.0, "z": 0.0})
    with pytest.warns(bh.BetahatWarning, match="do not connect"):
        assert np.isnan(fit.predict(rows)).tolist() == [False, True]


def test_listed_effects_and_slopes_reproduce_predictions():
    data = build_panel("islands")
    fit = bh.fit("y ~ x | firm[year] + worker", data)
    effects = {(term, int(level)): effect for term, level, effect in fit.absorbed().rows()}
    expected = [
        fit.coef["x"] * x + effects["firm", firm] + effects["firm[year]", firm] * year + effects["worker", worker]
        for x, firm, year, worker in data.select("x", "firm", "year", "worker").rows()
    ]
    assert_allclose(fit.predict(data), expected, rtol=1e-10)


@pytest.mark.parametrize(("formula", "weights"), [(FORMULA, None), ("y ~ x + z | worker + firm^g + cohort[year]", "w")])
def test_every_route_gives_the_same_model(tmp_path, formula, weights):
    data = build_panel("chain", 2400, 600).sort("firm")
    options = {"weights": weights, "vcov": "cluster:cohort"}
    expected = bh.fit(formula, data, **options)
    data.write_parquet(tmp_path / "panel.parquet")
    expected.save(tmp_path / "model.json")
    for fit in [
        bh.fit(formula, tmp_path / "panel.parquet", **options),
        bh.fit(formula, list(data.iter_slices(1000)), **options),
        bh.fit(formula, dd.from_pandas(data.to_pandas(), npartitions=3), **options),
        bh.load(tmp_path / "model.json"),
        pickle.loads(pickle.dumps(expected)),
    ]:
        assert_allclose([*fit.coef.values(), *fit.se.values()], [*expected.coef.values(), *expected.se.values()], 1e-9)
        assert_allclose(fit.predict(data[:99]), expected.predict(data[:99]), atol=1e-7)

    # The first rows have few enough firms for exact elimination.
    first, rest = bh.fit(formula, data[:2000], weights=weights), bh.fit(formula, data[2000:], weights=weights)
    for fit in [first.update(data[2000:]), rest.update(data[:2000]), bh.merge([first, rest]), bh.merge([rest, first])]:
        assert fit.df_resid == expected.df_resid
        assert_allclose(np.asarray(fit.coef), np.asarray(expected.coef), rtol=1e-11)


@pytest.mark.parametrize("absorbed", ["worker + firm[year] + year", "worker[year] + firm[year]"])
def test_slopes_on_a_poorly_connected_graph_converge_in_few_steps(monkeypatch, absorbed):
    monkeypatch.setattr(sparse_system, "MAX_ITERATIONS", 100)
    data = build_panel("chain", 6000, 1500).with_columns(
        y=2 * pl.col("x") + pl.col("worker").cos() + pl.col("firm").sin() * (pl.col("year") - 2000)
    )
    with pytest.warns(bh.BetahatWarning, match="perfect"):
        fit = bh.fit(f"y ~ x | {absorbed}", data)
    assert_allclose(fit.coef["x"], 2, rtol=1e-13)
    assert_allclose(fit.predict(data), data["y"], atol=1e-7)


def test_eliminating_the_second_largest_factor_gives_the_same_fit(monkeypatch):
    data, formula = build_panel("chain", 600, 150), "y ~ x + z | worker + firm^year"
    data = data.with_columns(firm=pl.when(pl.col("worker") < 50).then(0).otherwise("firm"))
    expected = bh.fit(formula, data, vcov="cluster:firm")
    monkeypatch.setattr(limits, "MAX_COLUMNS", 100)
    fit = bh.fit(formula, data, vcov="cluster:firm")
    first_terms = [each._result.estimate.equations.fixed_effects.terms[0].grouping for each in (fit, expected)]
    assert first_terms[0] != first_terms[1]
    assert fit.df_resid == expected.df_resid
    assert_allclose(fit.table().drop("term"), expected.table().drop("term"), rtol=1e-8)
    assert_allclose(fit.absorbed()["effect"], expected.absorbed()["effect"], atol=1e-7)


def test_failure_to_converge_is_an_error(always_iterate, monkeypatch):
    monkeypatch.setattr(sparse_system, "MAX_ITERATIONS", 3)
    with pytest.raises(bh.BetahatError, match="did not converge"):
        bh.fit(FORMULA, build_panel("chain"))


def test_digits_account_for_the_iteration(always_iterate, monkeypatch):
    data = build_panel("random")
    expected = np.asarray(bh.fit(FORMULA, data).coef)
    monkeypatch.setattr(sparse_system.SparseSystem.solve, "__defaults__", (1e-3, 0))
    monkeypatch.setattr(level_system, "_MAX_UNREFINED_ERROR", 1)
    with pytest.warns(bh.BetahatWarning, match="digits of the coefficients"):
        fit = bh.fit(FORMULA, data)
    assert 1e-12 < np.abs(np.asarray(fit.coef) / expected - 1).max() < 10 ** (1 - fit.digits)


def test_uncounted_redundant_levels_are_reported(always_iterate, monkeypatch):
    formula, data = "y ~ x | worker[year] + firm[year]", build_panel("islands")
    expected = bh.fit(formula, data).df_resid
    monkeypatch.setattr(null_space, "MAX_PROBES", 4)
    assert bh.fit(formula, data).df_resid == expected
    monkeypatch.setattr(limits, "MAX_COLUMNS", 20)
    with pytest.warns(bh.BetahatWarning, match="df_resid is a lower bound"):
        assert bh.fit(formula, data).df_resid < expected


def test_leverage_of_too_many_levels_is_refused(always_iterate, monkeypatch):
    fit = bh.fit(FORMULA, build_panel("random"))
    monkeypatch.setattr(limits, "MAX_COLUMNS", 20)
    with pytest.raises(bh.BetahatError, match=r"leverage.*HC1"):
        fit.with_vcov("HC3")


def test_crossed_levels_that_contain_the_separator_stay_distinct():
    data = {"a": ["p:q", "p"] * 3, "b": ["r", "q:r"] * 3, "x": [1.0, 2, 4, 3, 9, 5], "y": [1.0, 5, 2, 2, 7, 3]}
    assert len(bh.fit("y ~ x | a^b", data).absorbed()) == 2


@pytest.mark.parametrize(
    ("absorbed", "message"),
    [("firm[[year]]", "always come with"), ("firm[C(g)]", "single number"), ("firm * g", "After the bar")],
)
def test_invalid_effects_are_refused(absorbed, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit(f"y ~ x | {absorbed}", build_panel("random"))


def test_columns_that_years_with_many_rows_absorb_are_aliased():
    worker, year = np.divmod(np.arange(1_000_000), 10)
    firm, (x, y) = np.arange(len(worker)) % 4348, np.random.default_rng(0).standard_normal((2, len(worker)))
    columns = {f"a{k}": np.sin(year * (k + 0.1)) for k in range(1, 11)}
    data = {"worker": worker, "firm": firm, "year": year, "x": x, "y": y} | columns
    with pytest.warns(bh.BetahatWarning, match="aliased columns"):
        fit = bh.fit(f"y ~ x + {' + '.join(columns)} | worker + firm + year", data)
    assert fit.aliased == tuple(columns)


def test_rounding_floor_of_a_long_ring_is_not_a_failure_to_converge():
    # A row's firm and year have the same parity, which makes a second year redundant.
    worker, year = np.divmod(np.arange(1_000_000), 10)
    firm, x = np.arange(len(worker)) % 4348, np.random.default_rng(0).standard_normal(len(worker))
    data = {"worker": worker, "firm": firm, "year": year, "x": x, "y": 2 * x + np.sin(firm) + np.cos(worker) + year}
    with pytest.warns(bh.BetahatWarning, match="perfect"):
        fit = bh.fit("y ~ x | worker + firm + year", data)
    assert fit.rank == 1 + 100_000 + (4348 - 1) + (10 - 2)
    assert_allclose(fit.coef["x"], 2, rtol=1e-14)
