"""What release 0.1.0 stored loads, and gives the results that it gave then."""

import json
import pickle
import subprocess
import sys

import joblib
import pytest
from models import record_version_1_objects as objects
from models.record_version_1 import OUTPUT_DIRECTORY, apply_estimator, build_table, describe_fit
from numpy.testing import assert_allclose
from support.fits import ignore_warnings

import betahat as bh
from betahat.formula.parser import parse_expression

pytestmark = [
    ignore_warnings,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]

EXPECTED = json.loads((OUTPUT_DIRECTORY / "expected.json").read_text())


def load_pickle(name):
    return pickle.loads((OUTPUT_DIRECTORY / f"{name}.pickle").read_bytes())


def assert_same_results(fit, expected):
    actual = describe_fit(fit)
    assert len(actual["terms"]) == len(expected["terms"])
    # The search for an automatic ridge penalty rounds differently on each processor.
    tolerance = 1e-5 if fit.ridge else 1e-9
    for key in ("coef", "se", "p", "statistics", "prediction"):
        assert_allclose(actual[key], expected[key], rtol=tolerance, atol=1e-12, err_msg=key)


@pytest.mark.parametrize("name", EXPECTED["fits"])
def test_model_files_and_pickles_give_the_released_results(name):
    for fit in (bh.load(OUTPUT_DIRECTORY / f"{name}.json"), load_pickle(name)):
        assert_same_results(fit, EXPECTED["fits"][name])
        assert fit.residuals(build_table()).shape == (240,)


@pytest.mark.parametrize("name", EXPECTED["fits"])
def test_saving_again_keeps_the_released_results(name, tmp_path):
    bh.load(OUTPUT_DIRECTORY / f"{name}.json").save(tmp_path / "model.json")
    assert_same_results(bh.load(tmp_path / "model.json"), EXPECTED["fits"][name])


@pytest.mark.parametrize("name", EXPECTED["estimators"])
def test_estimator_pickles_give_the_released_results(name):
    estimator = load_pickle(name)
    for restored in (estimator, pickle.loads(pickle.dumps(estimator))):
        assert_allclose(apply_estimator(name, restored), EXPECTED["estimators"][name], rtol=1e-9, atol=1e-12)


def test_a_pickled_estimator_keeps_its_sums():
    table = build_table()
    X, y = table["x", "z", "w"].to_numpy(), table["y"].to_numpy()
    estimator = load_pickle("linear_regression")
    assert_allclose(estimator.result_.se, bh.fit_arrays(X, y).se, rtol=1e-10)
    assert estimator.partial_fit(X, y).result_.n == 480


def load_object(name):
    return pickle.loads((objects.OUTPUT_DIRECTORY / f"{name}.pickle").read_bytes())


def test_other_objects_give_the_released_results():
    expected = json.loads((objects.OUTPUT_DIRECTORY / "expected.json").read_text())
    pickled = {path.stem: load_object(path.stem) for path in objects.OUTPUT_DIRECTORY.glob("*.pickle")}
    for loaded in (pickled, joblib.load(objects.OUTPUT_DIRECTORY / "all.joblib"), pickle.loads(pickle.dumps(pickled))):
        assert (loaded["cluster"], loaded["hac"]) == (bh.Cluster("firm", "year"), bh.HAC(3))
        assert loaded["unfitted"][3].vcov == bh.HAC(1)
        assert not any(hasattr(estimator, "result_") for estimator in loaded["unfitted"])
        assert loaded["unfitted"][1].partial_fit([[1.0], [3.0]], [1.0, 3.0]).coef_ == pytest.approx([0.5])
        for name, actual in objects.describe_objects(loaded).items():
            assert_allclose(actual, expected[name], rtol=1e-8, err_msg=name)


@pytest.mark.parametrize("name", ["cluster", "guess", "pipeline", "../released/ridge_wide", "../released/ridge"])
def test_a_fresh_process_needs_only_pickle(name):
    script = "import pickle, sys; print(repr(pickle.load(open(sys.argv[1], 'rb'))))"
    command = [sys.executable, "-c", script, objects.OUTPUT_DIRECTORY / f"{name}.pickle"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == f"{load_object(name)!r}\n"


def test_a_pickled_coefficient_vector_loads():
    coef = load_object("coefficients")
    assert type(coef) is type(load_pickle("hc1_absorbed").coef)
    assert dict(coef) == pytest.approx(dict(load_pickle("hc1_absorbed").coef))


def test_current_classes_are_not_instantiated_from_old_state(monkeypatch):
    for path in ("encoding.design.Design", "formula.syntax.Node", "inference.covariance.Covariance"):
        monkeypatch.setattr(f"betahat.{path}.__setstate__", lambda *_: pytest.fail("old state was set"), raising=False)
    assert load_pickle("basis").get_feature_names_out()[0] == "bs(x, df=4)[1]"


def test_a_truncated_pickle_does_not_affect_later_loads():
    content = (OUTPUT_DIRECTORY / "basis.pickle").read_bytes()
    with pytest.raises((pickle.UnpicklingError, EOFError)):
        # Without its frame header, the unpickler creates objects before it reaches the end.
        pickle.loads(content[:2] + content[11 : len(content) // 2])
    node = parse_expression("x + 1")
    assert pickle.loads(pickle.dumps(node)) == node
