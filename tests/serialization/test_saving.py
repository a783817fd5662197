import copy
import json
import pickle
import random
import subprocess
import sys
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.fits import ignore_warnings
from support.scenarios import Scenario

import betahat as bh
from betahat import limits
from betahat.serialization.json_file import compute_checksum

pytestmark = ignore_warnings

VERSION_1 = Path(__file__).parents[1] / "models" / "version-1"


def build_table(row_count=240):
    """Made without a random generator, so that it stays the table of the version 1 files."""
    i = np.arange(row_count)
    x, z, e = (i * 17 % 101) / 10 + 0.5, (i * 29 % 53) / 7, (i * 37 % 23 - 11) / 10
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "g": np.array(["a", "b", "é"])[i % 3],
            "grade": pl.Series(np.array(["low", "high"])[i // 5 % 2], dtype=pl.Enum(["low", "unused", "high"])),
            "store": i * 7 % 19 * 3,
            "month": i // 7 % 5 / 2,
            "flag": i % 7 < 3,
            "day": np.datetime64("2025-03-01") + i % 31,
            "gappy": np.where(i % 40 == 3, np.nan, i % 11),
            "alone": 1.0 * (i == 7),
            "w": 1.0 + i % 4 / 2,
            "count": i % 3 + i % 2,
            "y": 20 + 2 * x - z + i % 3 + e,
            "y2": x * z + e,
        }
    )


MODELS = {
    "plain": ("y ~ x + z", {}),
    "categoricals": ("log(y) ~ x * g + grade + flag + C(month, contrast='sum') + day", {}),
    "polynomials": ("y ~ poly(x, 4) + g * poly(z, 2, raw=True)", {"weights": "w", "vcov": "HC1"}),
    "splines": ("y ~ bs(x, df=5) + ns(z, df=3)", {"freq": "count", "vcov": "HC2"}),
    "bins": ("y ~ bins(x, 4, quantile=True) + bins(z, edges=[2, 5]) + gappy", {"vcov": bh.HAC(3)}),
    "radial": ("y ~ rbf(x, z, 2) + scale(gappy) + I(x - mean(x)) + offset(sd(z) * z)", {"vcov": "HC0"}),
    "absorbed": ("y ~ x + g | store + month", {"vcov": bh.Cluster("store", "grade")}),
    "absorbed_weighted": ("y ~ poly(x, 2, raw=True) + x:g | store", {"weights": "w"}),
    "ridge": ("y ~ x + z + g", {"ridge": "auto", "levels": {"g": ["b", "a", "é"]}}),
    "aliased": ("y ~ 0 + x + I(2 * x) + g + alone", {"vcov": "HC3"}),
    "dot": ("y ~ . - y2 - day - alone", {}),
    "perfect": ("I(2 * x) ~ x", {"vcov": "HC3"}),
    "constant": ("y ~ 1", {}),
    "second_response": ("y2 + y ~ x + g", {}),
}


def fit_model(name, row_count=240):
    formula, options = MODELS[name]
    fit = bh.fit(formula, build_table(row_count), **options)
    return fit["y"] if isinstance(fit, dict) else fit


def collect_results(fit):
    new = build_table(50).with_columns(pl.col("x") * 1.1)
    results = [fit.table().drop("term").to_numpy(), fit.covariance, fit.predict(new)]
    results.append([fit.n, fit.n_dropped, fit.rank, fit.rss, fit.r2, fit.f, fit.aic, fit.condition])
    if fit.ridge is None and ("|" not in fit.formula or fit.vcov == "classical"):
        results += [fit.interval(new, kind).to_numpy() for kind in ("prediction", "confidence")]
    return np.concatenate([np.ravel(result) for result in results])


def save_model(fit, directory):
    fit.save(directory / "model.json")
    return directory / "model.json"


def write_with_checksum(record, directory):
    """Write a record with the checksum that it should have."""
    path = directory / "edited.json"
    path.write_text(json.dumps(record | {"checksum": compute_checksum(record)}))
    return path


def test_a_fresh_process_gets_the_same_bits(tmp_path):
    fits = {name: fit_model(name) for name in MODELS}
    fits |= {f"large_{name}": fit_model(name, 130_000) for name in ("plain", "polynomials", "absorbed_weighted")}
    for name, fit in fits.items():
        fit.save(tmp_path / f"{name}.json")
    script = (
        "import sys, pathlib, numpy, betahat\nfrom serialization import test_saving\n"
        "for path in pathlib.Path(sys.argv[1]).glob('*.json'):\n"
        "    numpy.save(path.with_suffix('.npy'), test_saving.collect_results(betahat.load(path)))"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", script, tmp_path], cwd=Path(__file__).parents[1], check=True)
    for name, fit in fits.items():
        assert_array_equal(np.load(tmp_path / f"{name}.npy"), collect_results(fit), err_msg=name)


@pytest.mark.parametrize("name", MODELS)
def test_files_and_pickles_keep_the_complete_fit(name, tmp_path):
    fit = fit_model(name)
    text = save_model(fit, tmp_path).read_text(encoding="utf-8")
    json.loads(text, parse_constant=pytest.fail)
    for restored in (bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert (repr(restored), restored.notes, restored.vcov, restored.digits) == (
            repr(fit),
            fit.notes,
            fit.vcov,
            fit.digits,
        )
        assert_array_equal(collect_results(restored), collect_results(fit))
        assert_array_equal(restored.residuals(build_table()), fit.residuals())
        assert save_model(restored, tmp_path).read_text(encoding="utf-8") == text
        with pytest.raises(bh.BetahatError, match="data="):
            restored.residuals()


def test_a_fit_of_arrays_still_takes_a_matrix(tmp_path):
    X = build_table().select("x", "z").to_numpy()
    fit = bh.fit_arrays(X, build_table()["y"], weights=build_table()["w"])
    assert_array_equal(bh.load(save_model(fit, tmp_path)).predict(X), fit.predict(X))


@pytest.mark.parametrize(
    "levels", [[np.inf, -np.inf, 0.1], np.array([2**64 - 1, 2**64 - 2, 5], np.uint64), ["\ud800", '"\n', "</script>"]]
)
def test_odd_levels_survive(levels, tmp_path):
    data = {"g": np.array(levels)[np.arange(12) % 3], "y": np.arange(12.0) ** 2}
    fit = bh.fit("y ~ C(g)", data)
    assert_array_equal(bh.load(save_model(fit, tmp_path)).predict(data), fit.predict(data))


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_size_does_not_grow_with_the_chunks_and_digits_stay(weights, tmp_path):
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(1e4, 50, 3_000_000))
    data = {"x": x, "w": rng.uniform(1, 2, len(x)), "y": x + rng.normal(0, 30, len(x))}
    fit = bh.fit("y ~ x", data, weights=weights)
    shifts = fit._result.estimate.equations.sums.gram.rounding.shifts
    text = save_model(fit, tmp_path).read_text()
    assert len(shifts) > 4 and len(json.loads(text)["sums"]["rounding"]["spread"]) == 2
    assert not any(repr(value) in text for value in shifts[:, 1:].ravel().tolist())
    assert bh.load(tmp_path / "model.json").digits == pytest.approx(fit.digits, abs=1e-9)
    assert len(pickle.dumps(fit)) < 4000


def test_diamonds_take_tens_of_kilobytes(tmp_path):
    assert save_model(bh.fit("price ~ .", bh.datasets.diamonds(), vcov="HC1"), tmp_path).stat().st_size < 50_000


def test_levels_of_unused_rows_are_not_saved(tmp_path):
    data = build_table().with_columns(
        g=pl.when(pl.col("gappy").is_nan()).then(pl.lit("secret")).otherwise("g"),
        firm=pl.format("secret{}", "store").cast(pl.Enum([f"secret{k}" for k in range(60)])),
    )
    assert "secret" not in save_model(bh.fit("y ~ g + gappy", data, vcov=bh.Cluster("firm")), tmp_path).read_text(
        "utf-8"
    )


@pytest.mark.parametrize("name", MODELS)
def test_version_1_files_still_load(name):
    """These files are never written again. A later format adds a directory of its own."""
    expected = collect_results(fit_model(name))
    if name in ("ridge", "absorbed"):
        # A new fit has another penalty or correction, so these are this file's answers() under release 0.1.0.
        expected = np.array(json.loads((VERSION_1.parent / f"{name}_answers_0.1.0.json").read_text()), dtype=float)
    assert_allclose(collect_results(bh.load(VERSION_1 / f"{name}.json")), expected, rtol=1e-5, atol=1e-10)


def test_another_layout_of_the_same_json_loads(tmp_path):
    fit = fit_model("categoricals")
    path = save_model(fit, tmp_path)
    path.write_text(json.dumps(json.loads(path.read_bytes()), indent=8, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert_array_equal(collect_results(bh.load(path)), collect_results(fit))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    before = save_model(fit_model("plain"), tmp_path).read_bytes()
    monkeypatch.setattr(limits, "MAX_MODEL_FILE_BYTES", len(before) - 1)
    with pytest.raises(bh.BetahatError, match="too large"):
        save_model(fit_model("categoricals"), tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
    with pytest.raises(bh.BetahatError, match="too large"):
        bh.load(tmp_path / "model.json")


def test_bad_paths(tmp_path):
    for path in (tmp_path / "absent" / "model.json", tmp_path, None):
        for action in (bh.load, fit_model("plain").save):
            with pytest.raises(bh.BetahatError, match=r"Cannot|path must be"):
                action(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a betahat model"),
        (b"x,y\n1,2\n", "not a betahat model"),
        (b'{"a": 1}', "not a betahat model"),
        (b'{"format": "betahat model", "version": 3, "all": "new"}', "newer.*Upgrade"),
        (b'{"format": "betahat model", "version": true}', "version"),
        (b'{"format": "betahat model", "version": 1}', "checksum"),
        (b'{"format": "betahat model", "version": 1, "a": NaN}', "NaN"),
        (b'{"format": "betahat model", "version": 1, "a": 1e999}', "damaged"),
        (b'{"format": "betahat mo', "damaged"),
        (b'{"\xff": 1}', "damaged"),
        pytest.param(b'{"a":' + b"[" * 500_000, "damaged", id="deep"),
        pytest.param(b'{"a":' + b"9" * 100_000 + b"}", "damaged", id="long number"),
    ],
)
def test_other_files_are_rejected(content, message, tmp_path):
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(bh.BetahatError, match=message):
        bh.load(tmp_path / "model.json")


def set_value(record, location, value):
    for key in location[:-1]:
        record = record[key]
    record[location[-1]] = value


@pytest.mark.parametrize(
    ("name", "location", "value", "message"),
    [
        ("plain", ("formula",), "y ~ __import__('os') + z", "'__import__' is not supported"),
        ("plain", ("formula",), "y ~ x + other", "every column"),
        ("plain", ("formula",), "y ~ poly(x, 100000)", "degree"),
        ("plain", ("coefficients", 1, "estimate"), 2.5, "estimate that the sums give"),
        ("plain", ("rows", "used"), 200, "number of rows"),
        ("plain", ("sums", "products", "value", 1, 2), 1.0, "symmetric"),
        ("plain", ("sums", "products", "value", 3, 3), 1.0, "no rows could"),
        ("categoricals", ("tables", 0, "products", "value", 0, 0), 1.0, "disagree"),
        ("categoricals", ("tables", 0, "products", "value", 1, 0), 1.0, "add up"),
        ("categoricals", ("tables", 0, "cells", 0, 0), 3, "indices of levels"),
        ("categoricals", ("categoricals", 0, "levels", "values"), ["a", "a", "b"], "repeat"),
        ("splines", ("learned", 0, "values", "knots"), [0, 1], "what bs"),
        ("splines", ("covariance", "matrix", 0, 0), 1e3, "se that the sums give"),
    ],
)
def test_contradictions_are_rejected_under_a_valid_checksum(name, location, value, message, tmp_path):
    record = json.loads((VERSION_1 / f"{name}.json").read_bytes())
    set_value(record, location, value)
    with pytest.raises(bh.BetahatError, match=message):
        bh.load(write_with_checksum(record, tmp_path))


def iter_locations(value, location=()):
    yield location, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 3)):
            yield from iter_locations(value[key], (*location, key))


def mutate_record(record, rng):
    record = copy.deepcopy(record)
    locations = list(iter_locations(record))[1:]
    location, old = rng.choice(locations)
    candidates = [None, True, -1, 0, 1, 2, 10**30, 10**400, 0.0, 1e308, -1e-308, "", "x", "date", "text", [], [[]], {}]
    candidates += [[old], copy.deepcopy(rng.choice(locations)[1])]
    if isinstance(old, list):
        candidates += [old[1:], old * 2, old[::-1]] * 5
    elif isinstance(old, dict):
        candidates += [{key: value for key, value in old.items() if key != removed_key} for removed_key in old]
    elif type(old) in (int, float):
        candidates += [-old, old + 1, old * 1000] * 4
    set_value(record, location, rng.choice(candidates))
    return record


@pytest.mark.parametrize("name", MODELS)
def test_fuzzed_records_give_a_working_model_or_a_clear_error(name, tmp_path):
    record, rng, error_count = json.loads((VERSION_1 / f"{name}.json").read_bytes()), random.Random(name), 0
    for _ in range(100):
        try:
            fit = bh.load(write_with_checksum(mutate_record(record, rng), tmp_path))
            repr(fit)
            with warnings.catch_warnings(action="ignore"):
                collect_results(fit)
        except bh.BetahatError:
            error_count += 1
    assert error_count > 50


FUZZED_SCENARIOS = [
    ("imputed", "subset", "lag", "weights"),
    ("imputed", "lasso", "absorbed"),
    ("ridge", "slopes", "counts"),
    ("smooth", "dropped"),
    ("instruments", "DK", "absorbed"),
    ("CR2", "weights", "absorbed"),
    ("CR3", "slopes"),
    ("selected",),
]


def use_loaded_model(path, table):
    with warnings.catch_warnings(action="ignore"):
        fit = bh.load(path)
        repr(fit), fit.table(), fit.predict(table)
        for call in (partial(fit.interval, table), fit.anova, partial(fit.to_sql, "panel")):
            with suppress(bh.BetahatError):
                call()


@pytest.mark.parametrize("features", FUZZED_SCENARIOS, ids="-".join)
def test_fuzzed_current_records_give_a_working_model_or_a_clear_error(features, tmp_path):
    scenario, rng, error_count = Scenario(frozenset(features)), random.Random(0), 0
    record = json.loads(save_model(scenario.fit_model(tmp_path), tmp_path).read_bytes())
    for _ in range(60):
        try:
            use_loaded_model(write_with_checksum(mutate_record(record, rng), tmp_path), scenario.table)
        except bh.BetahatError:
            error_count += 1
    assert 30 < error_count < 60


def test_an_indefinite_cr2_record_gives_no_joint_test(tmp_path):
    record = json.loads(save_model(Scenario(frozenset({"CR2"})).fit_model(tmp_path), tmp_path).read_bytes())
    set_value(record, ("covariance", "satterthwaite", "diagonal", 0, 2, 2), -1000.0)
    assert np.isnan(bh.load(write_with_checksum(record, tmp_path)).f_p)


def test_fuzzed_bytes_never_change_an_answer(tmp_path):
    original, rng = (VERSION_1 / "splines.json").read_bytes(), random.Random(0)
    expected = collect_results(bh.load(VERSION_1 / "splines.json"))
    for _ in range(300):
        offset = rng.randrange(len(original))
        suffix = rng.choice([b"", original[offset + 1 :], bytes([rng.randrange(256)]) + original[offset + 1 :]])
        (tmp_path / "model.json").write_bytes(original[:offset] + suffix)
        try:
            fit = bh.load(tmp_path / "model.json")
        except bh.BetahatError:
            continue
        assert_array_equal(collect_results(fit), expected)
